//! The stock controllers other than those of workloads, on the test cluster.

mod broken_kinds;
mod cleanup;
mod nodes;
mod old_folder;
mod outage;
mod protection;
mod quotas;
mod scheduling;
mod services;
mod undecodable;
mod under_faults;
mod volumes;

use std::time::Duration;

use serde_json::{Value, json};
use steadyloop_cluster::TestCluster;
use steadyloop_kube::{DynamicObject, Kind, ObjectKey};

pub(crate) fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn template(app: &str, mut spec: Value) -> Value {
    if spec["containers"].is_null() {
        spec["containers"] = json!([{ "name": "main", "image": "app" }]);
    }
    json!({ "metadata": { "labels": { "app": app } }, "spec": spec })
}

pub(crate) fn pod(name: &str, spec: Value) -> Value {
    let mut pod = template(name, spec);
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) =
        (json!("v1"), json!("Pod"), json!(name));
    pod
}

fn replica_set(name: &str, replicas: usize, spec: Value) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": { "name": name },
        "spec": { "replicas": replicas, "selector": { "matchLabels": { "app": name } }, "template": template(name, spec) },
    })
}

pub(crate) fn service(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": { "name": name },
        "spec": { "selector": { "app": name }, "ports": [{ "port": 80 }] },
    })
}

pub(crate) fn claim(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": name },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
    })
}

pub(crate) fn mounting(claim: &str) -> Value {
    json!({ "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }] })
}

pub(crate) fn asking_for_cpu(cpu: &str) -> Value {
    json!({ "containers": [{ "name": "main", "image": "app", "resources": { "requests": { "cpu": cpu } } }] })
}

pub(crate) fn quota(hard: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "ResourceQuota", "metadata": { "name": "limits" }, "spec": { "hard": hard } })
}

pub(crate) fn shop_definition() -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": { "name": "shops.example.com" },
        "spec": {
            "group": "example.com", "scope": "Namespaced", "names": { "plural": "shops", "kind": "Shop" },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": { "type": "object" } } }],
        },
    })
}

/// Every object of `K`'s kind, as JSON.
fn all<K: steadyloop_kube::Typed>(cluster: &TestCluster) -> Vec<Value> {
    let objects =
        cluster.client().dynamic::<DynamicObject>(&Kind::of::<K>()).list(cluster.context());
    objects.unwrap().into_iter().map(|object| json!(object)).collect()
}

/// An object of the default namespace or of none, as JSON, or null.
fn one<K: steadyloop_kube::Typed>(cluster: &TestCluster, name: &str) -> Value {
    let api = cluster.client().dynamic::<DynamicObject>(&Kind::of::<K>());
    json!(api.get(cluster.context(), &ObjectKey::new("default", name)).unwrap())
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .iter()
        .find(|it| it["type"] == type_)
        .unwrap_or(&Value::Null)
}
