//! What a website is made of. Only the fields that matter are set; the rest are left to others.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use steadyloop_kube::{ObjectContext, Result, json};

use crate::website::Website;

/// Applies the page, its Service and its servers, all called `name`, and counts the ready servers.
pub(crate) fn apply(site: &Website, cx: &ObjectContext, name: &str) -> Result<i32> {
    let labels = json!({ "example.com/website": site.metadata.name });
    cx.apply_child::<ConfigMap>(name, json!({ "data": { "index.html": site.spec.html } }))?;
    let service = json!({ "spec": { "selector": labels, "ports": [{ "port": 80 }] } });
    cx.apply_child::<Service>(name, service)?;
    let pod = json!({
        "containers": [{
            "name": "server",
            "image": "nginx:stable",
            "volumeMounts": [{ "name": "page", "mountPath": "/usr/share/nginx/html" }],
        }],
        "volumes": [{ "name": "page", "configMap": { "name": name } }],
    });
    let spec = json!({
        "replicas": site.spec.replicas,
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": pod },
    });
    let servers = cx.apply_child::<Deployment>(name, json!({ "spec": spec }))?;
    Ok(servers.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0))
}
