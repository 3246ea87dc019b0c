//! The Kubernetes client against whole servers.

mod calls;
mod connections;
mod discovery;
mod if_changed;
mod leases;
mod real_server;
mod versions;
mod webhooks;
mod writes_in_doubt;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use serde_json::{Value, from_value, json};
use steadyloop::Context;
use steadyloop_kube::{Client, ObjectKey};

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

fn config_map(name: &str, labels: Value) -> ConfigMap {
    from_value(json!({ "metadata": { "name": name, "labels": labels } })).unwrap()
}

fn pod(name: &str) -> Pod {
    let spec = json!({ "containers": [{ "name": "main", "image": "example" }] });
    from_value(json!({ "metadata": { "name": name }, "spec": spec })).unwrap()
}

fn create_namespace(client: &Client, name: &str) {
    let namespace: Namespace = from_value(json!({ "metadata": { "name": name } })).unwrap();
    client.api().create(&Context::background(), &namespace).unwrap();
}
