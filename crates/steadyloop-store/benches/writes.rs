//! The cost of a new store, of durable writes, and of a pod's writes at two sizes.
//!
//! Run it with `cargo bench -p steadyloop-store`.
#![allow(clippy::disallowed_methods, reason = "a benchmark reads the real time")]

use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use steadyloop_store::http::Request;
use steadyloop_store::{Options, Store};

const PODS: &str = "/api/v1/namespaces/default/pods";

fn main() {
    drop(Store::new(Options::default()));
    let new = time(1000, |_| assert_eq!(Store::new(Options::default()).version(), 4));
    println!("a new store: {new:.1?}");
    durable_writes(1);
    durable_writes(16);
    for pods in [10_000, 100_000] {
        let store = Store::new(Options::default());
        let _unread =
            store.handle(&Request::get(format!("{PODS}?watch=1")).body(Vec::new()).unwrap());
        let step = |method: &str, path: &str, body: serde_json::Value| {
            let (path, body) = (format!("{PODS}{path}"), body.to_string());
            time(pods, |index| {
                let name = format!("web-{index}");
                let media_type = if method == "PATCH" {
                    "application/strategic-merge-patch+json"
                } else {
                    "application/json"
                };
                let request = Request::builder().method(method).uri(path.replace("NAME", &name));
                let request = request
                    .header("content-type", media_type)
                    .body(body.replace("NAME", &name).into());
                assert!(store.handle(&request.unwrap()).status().is_success());
            })
        };
        let create = step("POST", "", pod());
        let bind = step("POST", "/NAME/binding", json!({ "target": { "name": "node-1" } }));
        let report = step("PATCH", "/NAME/status", status());
        assert_eq!(store.version(), 4 + 3 * u64::from(pods));
        println!(
            "{pods} pods, each: create {create:.1?}, bind {bind:.1?}, patch status {report:.1?}"
        );
    }
}

/// More writers should not make each write slower in proportion, since they share commits.
fn durable_writes(writers: u32) {
    const EACH: u32 = 300;
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), Options::default()).unwrap();
    let body = pod().to_string().replace(r#""name":"NAME""#, r#""generateName":"web-""#);
    let create = |_| drop(store.handle(&Request::post(PODS).body(body.clone().into()).unwrap()));
    let all = time(1, |_| {
        thread::scope(|scope| {
            for _ in 0..writers {
                scope.spawn(|| (0..EACH).for_each(create));
            }
        })
    });
    assert_eq!(store.version(), u64::from(4 + writers * EACH));
    println!(
        "on disk, {writers} writers: {:.0} creates a second",
        f64::from(writers * EACH) / all.as_secs_f64()
    );
}

fn time(count: u32, work: impl FnMut(u32)) -> Duration {
    let start = Instant::now();
    (0..count).for_each(work);
    start.elapsed() / count
}

fn pod() -> serde_json::Value {
    let owner = json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true });
    let container = json!({
        "name": "web", "image": "web:1", "ports": [{ "containerPort": 80 }],
        "resources": { "requests": { "cpu": "100m", "memory": "100Mi" } },
    });
    json!({
        "metadata": { "name": "NAME", "labels": { "app": "web" }, "ownerReferences": [owner] },
        "spec": { "containers": [container] },
    })
}

fn status() -> serde_json::Value {
    let now = "2030-01-01T00:00:00Z";
    let conditions = ["Initialized", "ContainersReady", "Ready"]
        .map(|kind| json!({ "type": kind, "status": "True", "lastTransitionTime": now }));
    let container =
        json!({ "name": "web", "ready": true, "state": { "running": { "startedAt": now } } });
    json!({ "status": {
        "phase": "Running", "podIP": "10.0.0.1", "conditions": conditions, "containerStatuses": [container],
    } })
}
