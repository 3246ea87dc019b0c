//! A program of its own with one test, because the heap that it counts is the whole process's.

use std::alloc::System;
use std::ops::Range;

use cap::Cap;
use serde_json::{Value, json};
use steadyloop_store::http::Request;
use steadyloop_store::{Options, Store};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

fn send(store: &Store, method: &str, path: &str, body: &Value) {
    let request = Request::builder().method(method).uri(path).body(body.to_string().into_bytes());
    let status = store.handle(&request.unwrap()).status();
    assert!(status.is_success(), "{method} {path}: {status}");
}

/// Each holds 90 KB of objects, of three kinds.
fn churn_namespaces(store: &Store, numbers: Range<usize>) {
    let annotations = json!({ "note": "x".repeat(30_000) });
    for number in numbers {
        let name = format!("tenant-{number}");
        let namespace = json!({ "metadata": { "name": name } });
        let metadata = json!({ "name": "a", "annotations": annotations });
        let object = json!({ "metadata": metadata, "involvedObject": { "namespace": name } });
        let path = format!("/api/v1/namespaces/{name}");
        send(store, "POST", "/api/v1/namespaces", &namespace);
        for plural in ["configmaps", "endpoints", "events"] {
            send(store, "POST", &format!("{path}/{plural}"), &object);
            send(store, "DELETE", &format!("{path}/{plural}/a"), &Value::Null);
        }
        send(store, "DELETE", &path, &Value::Null);
        send(store, "PUT", &format!("{path}/finalize"), &namespace);
    }
}

#[test]
fn memory_levels_off_as_namespaces_come_and_go() {
    let store = Store::new(Options::default());
    churn_namespaces(&store, 0..200);
    let full = HEAP.allocated();
    churn_namespaces(&store, 200..400);
    assert_eq!(store.objects().len(), 4, "only the first namespaces are left");
    let growth = HEAP.allocated().saturating_sub(full);
    assert!(growth < 200 * 2000, "from {full} bytes, it grew by {growth}");
}
