use serde_json::json;
use steadyloop_tests::job;

use super::*;

fn status(stage: &Stage) -> Value {
    stage.get("jobs", "work")["status"].take()
}

fn ended(type_: &str, reason: &str) -> Value {
    json!({"active": null, "conditions": [{"type": type_, "status": "True", "reason": reason}]})
}

fn lasting(time: &str) -> Value {
    json!({"steadyloop/run-for": time})
}

#[test]
fn a_job_runs_its_completions_no_more_than_parallelism_at_a_time() {
    let (cluster, stage) = start();
    let spec = json!({"completions": 5, "parallelism": 2, "completionMode": "Indexed"});
    stage.create("jobs", job("work", spec, lasting("10s")));
    cluster.advance(seconds(15));
    assert_has(&status(&stage), json!({"active": 2, "ready": 2, "completedIndexes": "0,1"}));
    cluster.advance(seconds(20));
    assert_has(&status(&stage), ended("Complete", "CompletionsReached"));
    assert_has(&status(&stage), json!({"succeeded": 5, "completedIndexes": "0-4"}));
    assert_eq!(those(&stage, "pods", json!({"metadata": {"finalizers": null}})).len(), 5);
    assert_eq!(those(&stage, "pods", json!({"spec": {"hostname": "work-4"}})).len(), 1);
}

#[test]
fn a_finished_pod_that_is_deleted_before_it_is_counted_is_counted_once() {
    let cluster = TestCluster::builder().controllers(["job"]).nodes(0).build();
    let stage = stage_of(&cluster);
    stage.create("jobs", job("work", json!({"completions": 2}), json!({})));
    cluster.settle();
    let pod = &stage.names("pods")[0];
    stage.patch("pods", pod, json!({"status": {"phase": "Succeeded"}}));
    stage.delete("pods", pod);
    cluster.control_plane().restart();
    cluster.settle();
    assert_has(&status(&stage), json!({"succeeded": 1, "failed": null, "active": 1}));
    assert!(stage.get("pods", pod).is_null());
}

#[test]
fn failures_back_off_until_the_limit_fails_the_job() {
    let (cluster, stage) = start();
    stage.create(
        "jobs",
        job("work", json!({"backoffLimit": 2}), json!({"steadyloop/exit-code": "1"})),
    );
    for (wait, failed) in [(8, 1), (20, 2), (5, 3)] {
        cluster.advance(seconds(wait));
        assert_has(&status(&stage), json!({"failed": failed}));
    }
    assert_has(&status(&stage), ended("Failed", "BackoffLimitExceeded"));
    assert!(has_event(&stage, "BackoffLimitExceeded"));
}

#[test]
fn suspending_counts_no_failure_and_stops_the_deadline() {
    let (cluster, stage) = start();
    stage.create("jobs", job("work", json!({"activeDeadlineSeconds": 20}), lasting("forever")));
    cluster.advance(seconds(15));
    stage.patch("jobs", "work", json!({"spec": {"suspend": true}}));
    cluster.advance(seconds(30));
    assert!(stage.names("pods").is_empty());
    stage.patch("jobs", "work", json!({"spec": {"suspend": false}}));
    cluster.advance(seconds(15));
    assert_has(&status(&stage), json!({"active": 1, "failed": null}));
    cluster.advance(seconds(10));
    assert_has(&status(&stage), ended("Failed", "DeadlineExceeded"));
}

#[test]
fn the_pod_failure_policy_ignores_or_ends() {
    for (action, expected) in [
        ("Ignore", json!({"failed": null, "conditions": null})),
        ("FailJob", ended("Failed", "PodFailurePolicy")),
    ] {
        let (cluster, stage) = start();
        let rule = json!({"action": action, "onExitCodes": {"operator": "In", "values": [42]}});
        let spec = json!({"backoffLimit": 1, "podFailurePolicy": {"rules": [rule]}});
        stage.create("jobs", job("work", spec, json!({"steadyloop/exit-code": "42"})));
        cluster.advance(seconds(35));
        assert_has(&status(&stage), expected);
        assert_eq!(stage.names("pods").len(), if action == "Ignore" { 3 } else { 1 });
    }
}

#[test]
fn the_pods_of_a_deleted_job_lose_their_finalizer() {
    let (cluster, stage) = start();
    stage.create("jobs", job("work", json!({}), lasting("forever")));
    cluster.settle();
    stage.delete("jobs", "work");
    cluster.settle();
    assert_eq!(stage.names("pods").len(), 1, "a Job's pods are orphaned by default");
    assert_eq!(those(&stage, "pods", json!({"metadata": {"finalizers": null}})).len(), 1);
}

#[test]
fn a_finished_job_expires() {
    let (cluster, stage) = start();
    stage.create("jobs", job("work", json!({"ttlSecondsAfterFinished": 30}), lasting("10s")));
    cluster.advance(seconds(38));
    assert!(writes(&cluster, "delete jobs").is_empty());
    cluster.advance(seconds(4));
    assert_eq!(writes(&cluster, "delete jobs").len(), 1);
}
