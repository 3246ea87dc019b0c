//! What a website is made of. Each has only the fields that the operator cares about, so that
//! server-side apply leaves the others to the server and to other managers.

use serde_json::{Value, json};
use steadyloop_kube::{ObjectKey, Selector, child_of};

use crate::website::Website;

const LABEL: &str = "example.com/website";

/// Chooses the children of every website.
pub(crate) fn selector() -> Selector {
    LABEL.parse().expect("a label's name is a selector")
}

/// The name of each child. The prefix keeps it apart from objects that people made.
pub(crate) fn key_for(site: &Website) -> ObjectKey {
    let key = ObjectKey::of(site);
    key.sibling(&format!("website-{}", key.name()))
}

pub(crate) fn page(site: &Website) -> Value {
    json!({ "metadata": metadata(site), "data": { "index.html": site.spec.html } })
}

pub(crate) fn deployment(site: &Website) -> Value {
    let pod = json!({
        "containers": [{
            "name": "server",
            "image": "nginx:stable",
            "volumeMounts": [{ "name": "page", "mountPath": "/usr/share/nginx/html" }],
        }],
        "volumes": [{ "name": "page", "configMap": { "name": key_for(site).name() } }],
    });
    json!({
        "metadata": metadata(site),
        "spec": {
            "replicas": site.spec.replicas,
            "selector": { "matchLabels": labels(site) },
            "template": { "metadata": { "labels": labels(site) }, "spec": pod },
        },
    })
}

pub(crate) fn service(site: &Website) -> Value {
    let spec = json!({ "selector": labels(site), "ports": [{ "port": 80, "protocol": "TCP" }] });
    json!({ "metadata": metadata(site), "spec": spec })
}

fn metadata(site: &Website) -> Value {
    let mut metadata = json!(child_of(site, key_for(site).name()));
    metadata["labels"] = labels(site);
    metadata
}

fn labels(site: &Website) -> Value {
    json!({ LABEL: site.metadata.name })
}
