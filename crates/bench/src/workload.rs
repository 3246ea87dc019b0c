//! The objects that the Kubernetes cases run on.

use steadyloop_kube::json;
use steadyloop_kube::serde_json::Value;

pub(crate) fn replica_set(name: &str, replicas: usize) -> Value {
    let container = json!({
        "name": "web", "image": "registry.example/web:1.0",
        "ports": [{ "name": "http", "containerPort": 8080 }],
        "env": [{ "name": "MODE", "value": "production" }],
        "resources": { "requests": { "cpu": "10m", "memory": "16Mi" } },
    });
    json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet",
        "metadata": { "name": name, "namespace": "default" },
        "spec": {
            "replicas": replicas,
            "selector": { "matchLabels": { "app": name } },
            "template": { "metadata": { "labels": { "app": name } }, "spec": { "containers": [container] } },
        },
    })
}

pub(crate) fn deployment(name: &str, replicas: usize) -> Value {
    let mut deployment: Value = replica_set(name, replicas);
    deployment["kind"] = "Deployment".into();
    deployment
}

pub(crate) fn service(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": { "name": name, "namespace": "default" },
        "spec": { "selector": { "app": name }, "ports": [{ "port": 80, "targetPort": "http" }] },
    })
}

pub(crate) fn list(items: impl Iterator<Item = Value>) -> String {
    json!({ "apiVersion": "v1", "kind": "List", "items": items.collect::<Value>() }).to_string()
}
