use serde_json::json;
use steadyloop_tests::{release, workload};

use super::*;

fn deployed(spec: Value) -> (TestCluster, Stage) {
    let (cluster, stage) = start();
    stage.create("deployments", workload("web", spec));
    cluster.settle();
    (cluster, stage)
}

fn progressing(reason: &str) -> Value {
    json!({"status": {"conditions": [{"type": "Progressing", "reason": reason}]}})
}

#[test]
fn rolling_back_reuses_the_old_set_and_history_is_limited() {
    let (cluster, stage) = deployed(json!({"replicas": 2, "revisionHistoryLimit": 1}));
    let at = |revision| json!({"metadata": {"annotations": {"deployment.kubernetes.io/revision": revision}}});
    let first = stage.names("replicasets");
    for version in ["2", "1", "3"] {
        stage.patch("deployments", "web", release(version));
        cluster.settle();
        assert_eq!(versions(&stage), version.repeat(2));
        assert_eq!(stage.names("replicasets").len(), 2);
    }
    assert_eq!(those(&stage, "replicasets", at("3")), first);
    assert_has(&stage.get("deployments", "web"), at("4"));
    assert_has(&stage.get("deployments", "web"), progressing("NewReplicaSetAvailable"));
}

#[test]
fn recreating_starts_no_pod_while_an_old_one_terminates() {
    let slow = json!({"metadata": {"annotations": {"steadyloop/stop-after": "10s"}}});
    let (cluster, stage) =
        deployed(json!({"replicas": 2, "strategy": {"type": "Recreate"}, "template": slow}));
    stage.patch("deployments", "web", release("2"));
    cluster.advance(seconds(9));
    assert_eq!(versions(&stage), "11");
    cluster.advance(seconds(2));
    assert_eq!(versions(&stage), "22");
}

#[test]
fn a_paused_deployment_waits_and_then_rolls() {
    let (cluster, stage) = deployed(json!({"replicas": 1}));
    stage.patch("deployments", "web", json!({"spec": {"paused": true, "replicas": 2}}));
    stage.patch("deployments", "web", release("2"));
    cluster.settle();
    assert_eq!(versions(&stage), "11");
    assert_has(&stage.get("deployments", "web"), progressing("DeploymentPaused"));
    stage.patch("deployments", "web", json!({"spec": {"paused": false}}));
    cluster.settle();
    assert_eq!(versions(&stage), "22");
}

#[test]
fn a_stuck_rollout_keeps_its_minimum_times_out_and_scales_in_proportion() {
    let (cluster, stage) = deployed(json!({"replicas": 4, "progressDeadlineSeconds": 30}));
    let broken = json!({"metadata": {"annotations": {"steadyloop/ready-after": "never"}}});
    stage.patch("deployments", "web", json!({"spec": {"template": broken}}));
    cluster.advance(seconds(32));
    let deployment = || stage.get("deployments", "web");
    assert_has(&deployment(), progressing("ProgressDeadlineExceeded"));
    assert_has(&deployment()["status"], json!({"replicas": 5, "availableReplicas": 3}));
    stage.patch("deployments", "web", json!({"spec": {"replicas": 8}}));
    cluster.settle();
    assert_has(&deployment()["status"], json!({"replicas": 10, "updatedReplicas": 4}));
}

#[test]
fn when_two_templates_hash_alike_the_rollout_goes_on() {
    let taken = deployed(json!({"replicas": 1})).1.names("replicasets").remove(0);
    let (cluster, stage) = start();
    stage.create("replicasets", workload(&taken, json!({"replicas": 0})));
    stage.create("deployments", workload("web", json!({"replicas": 1})));
    cluster.settle();
    assert_has(
        &stage.get("deployments", "web")["status"],
        json!({"collisionCount": 1, "availableReplicas": 1}),
    );
}
