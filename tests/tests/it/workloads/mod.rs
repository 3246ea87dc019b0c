//! The controllers that run pods, on the test cluster.

mod cronjob;
mod daemonset;
mod deployment;
mod faults;
mod job;
mod quantities;
mod replication;
mod statefulset;

use std::time::Duration;

use serde_json::Value;
use steadyloop_cluster::TestCluster;
use steadyloop_tests::{Stage, includes};

fn start() -> (TestCluster, Stage) {
    let cluster = TestCluster::new();
    let stage = stage_of(&cluster);
    (cluster, stage)
}

fn stage_of(cluster: &TestCluster) -> Stage {
    Stage::new(cluster.client(), cluster.context(), "default")
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[track_caller]
fn assert_has(whole: &Value, part: Value) {
    assert!(includes(whole, &part), "expected {part} in {whole}");
}

/// The names of the objects that include `part`.
fn those(stage: &Stage, plural: &str, part: Value) -> Vec<String> {
    let objects = stage.list(plural).into_iter().filter(|object| includes(object, &part));
    objects.map(|object| object["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

fn has_event(stage: &Stage, reason: &str) -> bool {
    stage.list("events").iter().any(|event| event["reason"] == reason)
}

/// The controllers' write requests that begin with `start`.
fn writes(cluster: &TestCluster, start: &str) -> Vec<String> {
    cluster.writes().into_iter().filter(|write| write.starts_with(start)).collect()
}

/// The version of each pod's image, in the order of the pods' names.
fn versions(stage: &Stage) -> String {
    let image =
        |pod: &Value| pod["spec"]["containers"][0]["image"].as_str().unwrap().replace("app:", "");
    stage.list("pods").iter().map(image).collect()
}
