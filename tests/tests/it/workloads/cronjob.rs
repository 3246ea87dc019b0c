use serde_json::json;
use steadyloop_tests::job;

use super::*;

/// Every minute, for three starts, with jobs that run for `time`.
fn after_three_starts(mut spec: Value, time: &str) -> (TestCluster, Stage) {
    let (cluster, stage) = start();
    spec["schedule"] = json!("@every 1m");
    spec["jobTemplate"] =
        json!({"spec": job("", json!({}), json!({"steadyloop/run-for": time}))["spec"]});
    stage.create("cronjobs", json!({"metadata": {"name": "report"}, "spec": spec}));
    cluster.advance(seconds(190));
    (cluster, stage)
}

#[test]
fn the_concurrency_policy_decides_what_overlaps() {
    for (policy, started, active) in [("Allow", 3, 3), ("Forbid", 1, 1), ("Replace", 3, 1)] {
        let (cluster, stage) = after_three_starts(json!({"concurrencyPolicy": policy}), "forever");
        let listed = stage.get("cronjobs", "report")["status"]["active"].as_array().unwrap().len();
        let counts = (writes(&cluster, "create jobs").len(), stage.names("jobs").len(), listed);
        assert_eq!(counts, (started, active, active), "{policy}");
    }
}

#[test]
fn a_start_is_not_repeated_when_history_keeps_no_job() {
    let (cluster, stage) = after_three_starts(json!({"successfulJobsHistoryLimit": 0}), "1s");
    assert_eq!((writes(&cluster, "create jobs").len(), stage.names("jobs").len()), (3, 0));
    assert!(stage.get("cronjobs", "report")["status"]["lastSuccessfulTime"].is_string());
}

#[test]
fn a_missed_start_is_made_up_for_only_within_its_deadline() {
    for (deadline, jobs) in [(30, 1), (5, 0)] {
        let (cluster, stage) =
            after_three_starts(json!({"suspend": true, "startingDeadlineSeconds": deadline}), "1s");
        stage.patch("cronjobs", "report", json!({"spec": {"suspend": false}}));
        cluster.advance(seconds(5));
        assert_eq!(stage.names("jobs").len(), jobs);
        assert_eq!(has_event(&stage, "MissSchedule"), jobs == 0);
    }
}
