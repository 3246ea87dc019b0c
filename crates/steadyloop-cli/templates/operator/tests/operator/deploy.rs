//! The source of the files in deploy/. `STEADYLOOP_UPDATE=1 cargo test` rewrites them.

use operator::{App, NAME, NAMESPACE, OBSERVE_PORT};
use serde_json::{Value, json};
use steadyloop_cluster::{Permissions, assert_manifest};
use steadyloop_kube::CustomResourceExt;
use steadyloop_webhook::Webhooks;

/// Where you push the image that the Dockerfile builds.
const REGISTRY: &str = "registry.example";

/// The files are numbered because kubectl applies a folder in the order of its names.
pub fn assert_current(permissions: &Permissions) {
    // With a second version and `Webhooks::converting`, use `operator::webhooks().definitions()`.
    assert_manifest("deploy/1-crd.yaml", [App::crd()]);
    assert_manifest("deploy/2-rbac.yaml", permissions.manifests());
    assert_manifest("deploy/3-deployment.yaml", [deployment()]);
    assert_manifest("deploy/4-webhooks.yaml", operator::webhooks().manifests());
}

fn deployment() -> Value {
    let labels = json!({ "app.kubernetes.io/name": NAME });
    let container = json!({
        "name": "operator",
        "image": format!("{REGISTRY}/{NAME}:{}", env!("CARGO_PKG_VERSION")),
        "env": [
            { "name": "OBSERVE_ADDRESS", "value": format!("0.0.0.0:{OBSERVE_PORT}") },
            { "name": "WEBHOOK_ADDRESS", "value": format!("0.0.0.0:{}", Webhooks::PORT) },
        ],
        "ports": [
            { "name": "observe", "containerPort": OBSERVE_PORT },
            { "name": "webhooks", "containerPort": Webhooks::PORT },
        ],
        // So that a pod has left the webhooks' Service before it stops serving.
        "lifecycle": { "preStop": { "sleep": { "seconds": 3 } } },
        "livenessProbe": { "httpGet": { "path": "/healthz", "port": "observe" } },
        "readinessProbe": Webhooks::readiness_probe(),
        "resources": { "requests": { "cpu": "50m", "memory": "64Mi" } },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
            "seccompProfile": { "type": "RuntimeDefault" },
        },
    });
    let pod = json!({ "serviceAccountName": NAME, "containers": [container] });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": { "name": NAME, "namespace": NAMESPACE },
        "spec": {
            "replicas": 2,
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": pod },
        },
    })
}
