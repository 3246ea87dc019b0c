//! The workload controllers on a data folder whose templates are in an earlier release's form.

use std::collections::BTreeSet;
use std::path::Path;

use steadyloop::{Context, Stop};
use steadyloop_cluster::Cluster;
use steadyloop_kube::Client;
use steadyloop_kube::transport::http::Request;
use steadyloop_tests::eventually;

use super::*;

const APPS: &str = "/apis/apps/v1/namespaces/default";
const WORKLOADS: [(&str, &str); 3] = [
    ("deployments", "readyReplicas"),
    ("statefulsets", "readyReplicas"),
    ("daemonsets", "numberReady"),
];

fn send(client: &Client, method: &str, path: &str, body: &Value) -> Value {
    let media_type =
        if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let request = Request::builder().method(method).uri(path).header("content-type", media_type);
    let request = request.body(body.to_string().into()).unwrap();
    let answer = client.transport().send(&Context::background(), request).unwrap();
    let body: Value = serde_json::from_slice(answer.body()).unwrap();
    assert!(answer.status().is_success(), "{body}");
    body
}

fn get(client: &Client, path: &str) -> Value {
    send(client, "GET", path, &Value::Null)
}

fn running<T>(folder: &Path, work: impl FnOnce(&Client) -> T) -> T {
    let cluster = Cluster::builder().nodes(1).data_dir(folder).build().unwrap();
    let manager = cluster.manager();
    std::thread::scope(|scope| {
        let (_stops_on_drop, stop) = Stop::new();
        scope.spawn(move || manager.run_until(1, &stop).unwrap());
        work(cluster.client())
    })
}

/// Waits until the workload has `count` pods that are ready and of its present template.
fn await_rollout(client: &Client, (plural, ready): (&str, &str), count: u64) {
    eventually(plural, || {
        let workload = get(client, &format!("{APPS}/{plural}/{plural}"));
        let status = &workload["status"];
        assert_eq!(status["collisionCount"].as_u64().unwrap_or(0), 0);
        let updated = status.get("updatedReplicas").unwrap_or(&status["updatedNumberScheduled"]);
        let is_observed: bool = status["observedGeneration"] == workload["metadata"]["generation"];
        (is_observed && status[ready] == count && *updated == count).then_some(())
    });
}

fn pod_uids(client: &Client) -> BTreeSet<String> {
    let pods = get(client, "/api/v1/namespaces/default/pods");
    let live =
        items(&pods["items"]).iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    live.map(|pod| pod["metadata"]["uid"].to_string()).collect()
}

/// Puts in an amount that is now rounded, and fields of features that are off.
fn make_old(folder: &Path) {
    let database = rusqlite::Connection::open(folder.join("cluster.db")).unwrap();
    let mut query =
        database.prepare("SELECT resource, key, CAST(json AS TEXT) FROM objects").unwrap();
    let rows = query.query_map([], |row| <(String, String, String)>::try_from(row)).unwrap();
    for (resource, key, json) in Vec::from_iter(rows.map(Result::unwrap)) {
        let json = json
            .replace(r#""cpu":"7m""#, r#""cpu":"100u""#)
            .replace(r#""hostname":"old""#, r#""hostnameOverride":"old""#)
            .replace(r#""emptyDir":{}"#, r#""image":{"reference":"data"}"#);
        let update = "UPDATE objects SET json = ?1, crc32 = ?2 WHERE resource = ?3 AND key = ?4";
        let values = (json.as_bytes(), crc32fast::hash(json.as_bytes()), resource, key);
        database.execute(update, values).unwrap();
    }
}

#[test]
fn no_pod_is_replaced_and_a_deleted_replica_set_comes_back_once() {
    let folder = tempfile::tempdir().unwrap();
    let first_pods = running(folder.path(), |client| {
        for workload @ (plural, _) in WORKLOADS {
            let mut pod = asking_for_cpu("7m");
            pod["hostname"] = json!("old");
            pod["volumes"] = json!([{ "name": "data", "emptyDir": {} }]);
            let spec = json!({ "selector": { "matchLabels": { "app": plural } }, "template": template(plural, pod) });
            let object = json!({ "metadata": { "name": plural }, "spec": spec });
            send(client, "POST", &format!("{APPS}/{plural}"), &object);
            await_rollout(client, workload, 1);
        }
        pod_uids(client)
    });
    make_old(folder.path());
    running(folder.path(), |client| {
        let edit = |plural: &str, spec: Value| {
            send(client, "PATCH", &format!("{APPS}/{plural}/{plural}"), &json!({ "spec": spec }))
        };
        for workload @ (plural, _) in WORKLOADS {
            let edited = edit(plural, json!({ "revisionHistoryLimit": 10, "minReadySeconds": 1 }));
            assert_eq!(edited["spec"]["template"]["spec"]["hostnameOverride"], "old");
            await_rollout(client, workload, 1);
        }
        assert_eq!(pod_uids(client), first_pods);

        let sets = format!("{APPS}/replicasets");
        send(client, "DELETE", &sets, &json!({}));
        edit("deployments", json!({ "replicas": 2 }));
        await_rollout(client, WORKLOADS[0], 2);
        assert_eq!(items(&get(client, &sets)["items"]).len(), 1);
    });
}
