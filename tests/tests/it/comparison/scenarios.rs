//! Scenarios for the controllers that run pods.

use serde_json::{Value, json};
use steadyloop_tests::{Stage, eventually, job, release, workload};

/// Each half acts, and waits until the controllers have done their part.
pub(super) struct Scenario {
    pub(super) name: &'static str,
    pub(super) first: fn(&Stage),
    pub(super) second: fn(&Stage),
}

pub(super) const SCENARIOS: &[Scenario] = &[
    Scenario { name: "replication", first: replicate, second: rescale },
    Scenario { name: "job", first: start_jobs, second: resume_job },
    Scenario { name: "deployment", first: deploy, second: roll_out_and_back },
    Scenario { name: "statefulset", first: start_members, second: update_above_partition },
    Scenario { name: "daemonset", first: start_daemons, second: update_daemons },
    Scenario { name: "cronjob", first: suspend_schedule, second: make_up_for_missed_start },
];

fn ready(replicas: i32) -> Value {
    json!({"replicas": replicas, "availableReplicas": replicas})
}

fn ended(condition: &str) -> Value {
    json!({"conditions": [{"type": condition, "status": "True"}]})
}

fn replicate(stage: &Stage) {
    stage.create("replicasets", workload("set", json!({"replicas": 3})));
    let mut old = workload("old", json!({"replicas": 1}));
    old["spec"]["selector"] = json!({"app": "old"});
    stage.create("pods", json!({"metadata": {"name": "orphan", "labels": {"app": "old"}}, "spec": old["spec"]["template"]["spec"]}));
    let done = json!({"containers": old["spec"]["template"]["spec"]["containers"], "restartPolicy": "Never"});
    stage.create(
        "pods",
        json!({"metadata": {"name": "done", "labels": {"app": "old"}}, "spec": done}),
    );
    stage.wait_for_status("pods", "done", json!({"phase": "Succeeded"}));
    // Else a controller may see the set before the pod, and make another.
    stage.wait_for_status("pods", "orphan", ended("Ready"));
    stage.create("replicationcontrollers", old);
    stage.wait_for_status("replicasets", "set", ready(3));
    stage.wait_for_status("replicationcontrollers", "old", ready(1));
}

fn rescale(stage: &Stage) {
    stage.patch("replicasets", "set", json!({"spec": {"replicas": 1}}));
    stage.patch("pods", "orphan", json!({"metadata": {"labels": {"app": "released"}}}));
    stage.patch("replicationcontrollers", "old", json!({"spec": {"replicas": 2}}));
    stage.wait_for_status("replicasets", "set", ready(1));
    stage.wait_for_status("replicationcontrollers", "old", ready(2));
}

fn start_jobs(stage: &Stage) {
    let indexed = json!({"completions": 3, "parallelism": 2, "completionMode": "Indexed"});
    let per_index =
        json!({"completions": 2, "completionMode": "Indexed", "backoffLimitPerIndex": 0});
    let fails = json!({"steadyloop/exit-code": "42"});
    let rule = json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}});
    stage.create("jobs", job("indexed", indexed, json!({})));
    stage.create("jobs", job("failing", json!({"backoffLimit": 0}), fails.clone()));
    stage.create(
        "jobs",
        job("fatal", json!({"podFailurePolicy": {"rules": [rule]}}), fails.clone()),
    );
    stage.create("jobs", job("per-index", per_index, fails));
    stage.create("jobs", job("later", json!({"completions": 2, "suspend": true}), json!({})));
    stage.wait_for_status("jobs", "indexed", ended("Complete"));
    for name in ["failing", "fatal", "per-index"] {
        stage.wait_for_status("jobs", name, ended("Failed"));
    }
    stage.wait_for_status("jobs", "later", ended("Suspended"));
}

fn resume_job(stage: &Stage) {
    stage.patch("jobs", "later", json!({"spec": {"suspend": false}}));
    stage.wait_for_status("jobs", "later", ended("Complete"));
    stage.patch("jobs", "failing", json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    eventually("the expired job is deleted", || {
        let job = stage.get("jobs", "failing");
        (job.is_null() || job["metadata"]["deletionTimestamp"].is_string()).then_some(())
    });
}

fn rolled_out(stage: &Stage, name: &str) {
    let conditions = json!([{"reason": "NewReplicaSetAvailable"}]);
    let status = json!({"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2, "conditions": conditions});
    stage.wait_for_status("deployments", name, status);
}

fn deploy(stage: &Stage) {
    let recreate =
        json!({"replicas": 2, "strategy": {"type": "Recreate"}, "revisionHistoryLimit": 0});
    stage.create("deployments", workload("web", json!({"replicas": 2})));
    stage.create("deployments", workload("single", recreate));
    stage.create("deployments", workload("sized", scratch_space("1Gi")));
    for name in ["web", "single", "sized"] {
        rolled_out(stage, name);
    }
}

fn scratch_space(size: &str) -> Value {
    let volume = json!({"name": "scratch", "emptyDir": {"sizeLimit": size}});
    json!({"replicas": 2, "template": {"spec": {"volumes": [volume]}}})
}

fn roll_out_and_back(stage: &Stage) {
    stage.patch("deployments", "sized", json!({"spec": scratch_space("1073741824")}));
    for (name, version) in [("single", "2"), ("web", "2"), ("web", "1")] {
        stage.patch("deployments", name, release(version));
        rolled_out(stage, name);
    }
}

fn start_members(stage: &Stage) {
    let storage =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let spec = json!({
        "replicas": 3,
        "serviceName": "db",
        "updateStrategy": {"rollingUpdate": {"partition": 1}},
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage}],
        // Nothing binds claims here, so the pods go past the scheduler.
        "template": {"spec": {"nodeName": "node-0"}},
    });
    stage.create("statefulsets", workload("db", spec));
    stage.wait_for_status("statefulsets", "db", ready(3));
}

fn update_above_partition(stage: &Stage) {
    stage.patch("statefulsets", "db", json!({"spec": {"replicas": 2}}));
    stage.wait_for_status("statefulsets", "db", ready(2));
    stage.patch("statefulsets", "db", release("2"));
    stage.wait_for_status(
        "statefulsets",
        "db",
        json!({"updatedReplicas": 1, "availableReplicas": 2}),
    );
}

fn on_every_node() -> Value {
    json!({"updatedNumberScheduled": 2, "numberAvailable": 2})
}

fn start_daemons(stage: &Stage) {
    stage.create("daemonsets", workload("agent", json!({})));
    stage.wait_for_status("daemonsets", "agent", on_every_node());
}

fn update_daemons(stage: &Stage) {
    stage.patch("daemonsets", "agent", release("2"));
    stage.wait_for_status("daemonsets", "agent", on_every_node());
}

fn suspend_schedule(stage: &Stage) {
    let template = json!({"spec": job("", json!({}), json!({}))["spec"]});
    let spec = json!({"schedule": "0 0 1 1 *", "timeZone": "Asia/Tokyo", "suspend": true, "jobTemplate": template});
    stage.create("cronjobs", json!({"metadata": {"name": "yearly"}, "spec": spec}));
    stage.patch(
        "cronjobs",
        "yearly",
        json!({"status": {"lastScheduleTime": "2020-06-01T00:00:00Z"}}),
    );
}

fn make_up_for_missed_start(stage: &Stage) {
    stage.patch("cronjobs", "yearly", json!({"spec": {"suspend": false}}));
    eventually("the missed start has succeeded", || {
        stage.get("cronjobs", "yearly")["status"].get("lastSuccessfulTime").map(drop)
    });
}
