use serde_json::{Value, json};

use super::*;
use crate::job::ended::{Failures, TRACKING};
use crate::job::view::SUCCESS_CRITERIA_MET;
use crate::pod::sample::{Sample, at, merged, names, pod};
use crate::pod::{COMPLETION_INDEX, INDEX_FAILURES};
use crate::view::decoded;

fn tracked(name: &str) -> Sample {
    pod(name).and(json!({"metadata": {"finalizers": [TRACKING]}}))
}

fn indexed(name: &str, index: i32) -> Sample {
    tracked(name).annotation(COMPLETION_INDEX, &index.to_string())
}

/// At second 1000, for a job of three completions, two at a time, that started at 900.
fn planned(spec: Value, status: Value, pods: &[Sample]) -> Plan {
    let job = json!({
        "metadata": {},
        "spec": merged(json!({"parallelism": 2, "completions": 3, "backoffLimit": 2}), spec),
        "status": merged(json!({"startTime": at(900)}), status),
    });
    plan(&decoded(job), &Vec::from_iter(pods.iter().map(Sample::build)), at(1000))
}

fn reason<'a>(plan: &'a Plan, type_: &str) -> &'a str {
    plan.status.conditions.holding(type_).map_or("", |condition| &condition.reason)
}

fn new_indexes(plan: &Plan) -> Vec<i32> {
    plan.staffing.create.iter().filter_map(|pod| pod.index).collect()
}

#[test]
fn parallelism_and_completions_bound_the_running_pods() {
    let queue = json!({"completions": null});
    let waits = json!({"podReplacementPolicy": "Failed"});
    let cases = [
        (json!({}), 0, vec![], 2, vec![]),
        (json!({}), 2, vec![], 1, vec![]),
        (json!({}), 2, vec![tracked("a").ready(0), tracked("b")], 0, vec!["b"]),
        (json!({}), 2, vec![pod("a").ready(0), tracked("b")], 0, vec!["a"]),
        (json!({}), 0, vec![tracked("a").terminating()], 2, vec![]),
        (waits, 0, vec![tracked("a").terminating()], 1, vec![]),
        (queue.clone(), 0, vec![tracked("a")], 1, vec![]),
        (queue, 1, vec![tracked("a")], 0, vec![]),
        (json!({"suspend": true}), 0, vec![tracked("a")], 0, vec!["a"]),
    ];
    for (spec, succeeded, pods, create, dismiss) in cases {
        let Staffing { create: new, dismiss: old, .. } =
            planned(spec.clone(), json!({"succeeded": succeeded}), &pods).staffing;
        assert_eq!((new.len(), names(&old)), (create, dismiss), "{spec} after {succeeded}");
    }
}

#[test]
fn an_ended_pod_is_listed_then_let_go_then_counted() {
    let listed = json!({"uncountedTerminatedPods": {"succeeded": ["a"]}});
    let steps = [
        (json!({}), vec![tracked("a").exited(0, 0)], (0, 1, 1)),
        (listed.clone(), vec![tracked("a").exited(0, 0)], (0, 1, 1)),
        (listed.clone(), vec![pod("a").exited(0, 0)], (1, 0, 0)),
        (listed, vec![], (1, 0, 0)),
        (json!({"succeeded": 1}), vec![pod("a").exited(0, 0)], (1, 0, 0)),
    ];
    for (status, pods, expected) in steps {
        let Plan { status: next, let_go, staffing, .. } =
            planned(json!({"parallelism": 9}), status.clone(), &pods);
        let listed = next.uncounted_terminated_pods.succeeded.len();
        assert_eq!((next.succeeded, listed, let_go.len()), expected, "{status}");
        assert_eq!(staffing.create.len(), 2);
    }
}

#[test]
fn each_way_to_fail_has_its_reason() {
    let rule = |action| json!({"podFailurePolicy": {"rules": [{"action": action, "onExitCodes": {"operator": "In", "values": [42]}}]}});
    let on_failure = json!({"template": {"spec": {"restartPolicy": "OnFailure"}}});
    let restarted =
        tracked("a").and(json!({"status": {"containerStatuses": [{"restartCount": 2}]}}));
    let per_index = |most| json!({"completionMode": "Indexed", "completions": 1, "backoffLimitPerIndex": 0, "maxFailedIndexes": most});
    let cases = [
        (json!({}), 1, tracked("a").exited(1, 0), ""),
        (json!({}), 2, tracked("a").exited(1, 0), "BackoffLimitExceeded"),
        (json!({}), 0, restarted.clone(), ""),
        (on_failure, 0, restarted, "BackoffLimitExceeded"),
        (json!({"activeDeadlineSeconds": 101}), 0, tracked("a"), ""),
        (json!({"activeDeadlineSeconds": 100}), 0, tracked("a"), "DeadlineExceeded"),
        (json!({"activeDeadlineSeconds": i64::MAX}), 0, tracked("a"), ""),
        (rule("FailJob"), 0, tracked("a").exited(42, 0), "PodFailurePolicy"),
        (rule("FailJob"), 0, tracked("a").exited(1, 0), ""),
        (rule("Ignore"), 2, tracked("a").exited(42, 0), ""),
        (per_index(0), 0, indexed("a", 0).exited(1, 0), "MaxFailedIndexesExceeded"),
        (per_index(1), 0, indexed("a", 0).exited(1, 0), "FailedIndexes"),
    ];
    for (spec, failed, pod, expected) in cases {
        let plan = planned(spec.clone(), json!({"failed": failed}), &[pod]);
        assert_eq!(
            (reason(&plan, FAILURE_TARGET), reason(&plan, FAILED)),
            (expected, ""),
            "{spec}"
        );
    }
}

#[test]
fn a_failing_job_stops_and_counts_its_pods_before_it_ends() {
    let spec = json!({"activeDeadlineSeconds": 1});
    let first = planned(spec.clone(), json!({}), &[tracked("a")]);
    assert_eq!((names(&first.stop), names(&first.let_go)), (vec!["a"], vec!["a"]));
    let uncounted = json!({"failed": first.status.uncounted_terminated_pods.failed});
    let status =
        json!({"conditions": first.status.conditions, "uncountedTerminatedPods": uncounted});
    assert_eq!(
        reason(&planned(spec.clone(), status.clone(), &[pod("a").terminating()]), FAILED),
        ""
    );
    let last = planned(spec, status, &[]);
    assert_eq!((reason(&last, FAILED), last.status.failed), ("DeadlineExceeded", 1));
}

#[test]
fn failures_back_off_until_a_success() {
    let cases = [
        (vec![pod("a").exited(1, 995)], Some(1005)),
        (vec![pod("a").exited(1, 970), pod("b").exited(1, 985)], Some(1005)),
        (vec![pod("a").exited(1, 990)], None),
        (vec![pod("a").exited(1, 995), pod("b").exited(0, 996)], None),
    ];
    for (pods, resume_at) in cases {
        let plan = planned(json!({}), json!({}), &pods);
        assert_eq!(plan.look_again, resume_at.map(at));
        assert_eq!(plan.staffing.create.is_empty(), resume_at.is_some());
    }
}

#[test]
fn each_index_runs_once() {
    let spec = json!({"completionMode": "Indexed", "completions": 6, "parallelism": 3});
    let pods = [indexed("a", 1), indexed("b", 2).exited(0, 0), indexed("c", 0).exited(0, 0)];
    let plan = planned(spec.clone(), json!({"completedIndexes": "0,4"}), &pods);
    assert_eq!((&*plan.status.completed_indexes, plan.status.succeeded), ("0,2,4", 3));
    assert_eq!(new_indexes(&plan), [3, 5]);

    let pods = [indexed("twin", 1), indexed("b", 1).ready(0), indexed("beyond", 6).ready(0)];
    assert_eq!(names(&planned(spec, json!({}), &pods).staffing.dismiss), ["beyond", "twin"]);
}

#[test]
fn an_index_keeps_its_failed_pod_until_the_successor_carries_the_count() {
    let spec = json!({"completionMode": "Indexed", "completions": 1, "backoffLimitPerIndex": 2});
    let failed = |time| indexed("a", 0).annotation(INDEX_FAILURES, "1").exited(1, time);
    assert_eq!(planned(spec.clone(), json!({}), &[failed(990)]).look_again, Some(at(1010)));

    let plan = planned(spec.clone(), json!({}), &[failed(0)]);
    assert_eq!(plan.staffing.create[0].failures, Some(Failures { counted: 2, ignored: 0 }));
    assert!(plan.let_go.is_empty());
    let successor = indexed("b", 0).annotation(INDEX_FAILURES, "2");
    assert_eq!(names(&planned(spec, json!({}), &[failed(0), successor]).let_go), ["a"]);
}

#[test]
fn a_success_policy_ends_the_job_early_and_fails_no_pod() {
    let cases = [
        (json!({"succeededIndexes": "0,2"}), "SuccessPolicy"),
        (json!({"succeededIndexes": "0-2"}), ""),
        (json!({"succeededIndexes": "1,2", "succeededCount": 1}), "SuccessPolicy"),
        (json!({"succeededCount": 3}), ""),
    ];
    for (rule, expected) in cases {
        let spec = json!({"completionMode": "Indexed", "successPolicy": {"rules": [rule]}});
        let plan = planned(spec, json!({"completedIndexes": "0,2"}), &[indexed("a", 1)]);
        assert_eq!(reason(&plan, SUCCESS_CRITERIA_MET), expected, "{rule}");
        assert_eq!(plan.stop.is_empty(), expected.is_empty());
        assert!(plan.status.uncounted_terminated_pods.failed.is_empty());
    }
}

#[test]
fn resuming_starts_the_deadline_again() {
    let suspended = json!({"conditions": [{"type": SUSPENDED, "status": "True"}]});
    let plan = planned(json!({"activeDeadlineSeconds": 50}), suspended, &[]);
    assert_eq!((plan.look_again, plan.staffing.create.len()), (Some(at(1050)), 2));
    assert_eq!(reason(&plan, SUSPENDED), "");
}
