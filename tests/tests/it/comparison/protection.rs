//! Disruption budgets and the protection of storage, under each program.

use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_cluster::StockControllers;
use steadyloop_tests::{Stage, eventually, workload};

use super::Contest;
use crate::control_plane::{claim, mounting, pod};

const CONTROLLERS: &[&str] = &[
    "disruption-controller",
    "persistentvolumeclaim-protection-controller",
    "persistentvolume-protection-controller",
];

#[test]
#[ignore = "needs a real control plane"]
fn budgets_and_finalizers_end_as_under_kube_controller_manager() {
    let contest = Contest::start(CONTROLLERS);
    let play = |name| {
        let stage = Stage::new(&contest.plane.client(), &Context::background(), name);
        protect_storage(&stage);
        count_budgets(&stage)
    };
    let turn = contest.their_turn(&[]);
    let expected = play("theirs");
    drop(turn);
    let _turn = contest.our_turn(StockControllers::new());
    assert_eq!(play("steady"), expected);
}

/// The status of each kind of budget over the same pods, of which three of four are ready.
fn count_budgets(stage: &Stage) -> Vec<Value> {
    stage.create("statefulsets", workload("set", json!({ "replicas": 2 })));
    stage.create(
        "replicationcontrollers",
        json!({ "metadata": { "name": "old" }, "spec": {
            "replicas": 3, "template": workload("old", json!({}))["spec"]["template"],
        }}),
    );
    let owner = |plural: &str, name: &str, api_version: &str, kind: &str| {
        let uid = stage.get(plural, name)["metadata"]["uid"].clone();
        json!([{ "apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true }])
    };
    let (set, old) = (
        owner("statefulsets", "set", "apps/v1", "StatefulSet"),
        owner("replicationcontrollers", "old", "v1", "ReplicationController"),
    );
    for (name, owners, ready) in [
        ("a", &set, "True"),
        ("b", &set, "False"),
        ("c", &old, "True"),
        ("d", &Value::Null, "True"),
    ] {
        let mut member = pod(name, json!({}));
        member["metadata"]["ownerReferences"] = owners.clone();
        stage.create("pods", member);
        stage.patch(
            "pods",
            name,
            json!({ "status": { "conditions": [{ "type": "Ready", "status": ready }] } }),
        );
    }
    let specs = [
        (json!({ "selector": {}, "minAvailable": 2 }), 3),
        (json!({ "selector": {}, "minAvailable": "50%" }), 3),
        (json!({ "selector": {}, "maxUnavailable": 3 }), 3),
        (json!({ "selector": {}, "maxUnavailable": "10%" }), 3),
        (json!({ "selector": { "matchLabels": { "app": "d" } }, "maxUnavailable": 1 }), 1),
        (json!({ "minAvailable": 1 }), 0),
    ];
    let status = |(number, (spec, healthy)): (usize, (Value, i32))| {
        let name = format!("budget-{number}");
        stage.create("poddisruptionbudgets", json!({ "metadata": { "name": name }, "spec": spec }));
        stage.wait_for_status(
            "poddisruptionbudgets",
            &name,
            json!({ "observedGeneration": 1, "currentHealthy": healthy }),
        );
        let mut status = stage.get("poddisruptionbudgets", &name)["status"].take();
        status["conditions"][0]["lastTransitionTime"].take();
        status
    };
    specs.into_iter().enumerate().map(status).collect()
}

fn protect_storage(stage: &Stage) {
    let name: &str = stage.namespace();
    let mut spec = mounting("used");
    spec["nodeName"] = json!("node-0");
    stage.create("pods", pod("user", spec));
    stage.create("persistentvolumes", json!({ "metadata": { "name": name }, "spec": {
        "accessModes": ["ReadWriteOnce"], "capacity": { "storage": "1Gi" }, "csi": { "driver": "example.com", "volumeHandle": name },
    }}));
    stage.patch("persistentvolumes", name, json!({ "status": { "phase": "Bound" } }));
    stage.delete("persistentvolumes", name);
    for name in ["used", "unused"] {
        stage.create("persistentvolumeclaims", claim(name));
        stage.delete("persistentvolumeclaims", name);
    }
    let await_left = |plural: &str, left: &[&str]| {
        eventually(plural, || (stage.names(plural) == left).then_some(()))
    };
    await_left("persistentvolumeclaims", &["used"]);
    assert_eq!(stage.names("persistentvolumes"), [name]);
    stage.delete_with(
        "pods",
        "user",
        &steadyloop_kube::Delete::new().grace(std::time::Duration::ZERO),
    );
    stage.patch("persistentvolumes", name, json!({ "status": { "phase": "Released" } }));
    await_left("persistentvolumeclaims", &[]);
    await_left("persistentvolumes", &[]);
}
