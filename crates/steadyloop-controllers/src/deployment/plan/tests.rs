use serde_json::{Value, json};

use super::*;
use crate::pod::sample::{at, merged};
use crate::view::decoded;

fn template(image: &str) -> Value {
    json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"image": image}]}})
}

/// Ten replicas of `new`, which may surge to 13 and fall to 8.
fn deployment(more: Value) -> Deployment {
    let strategy = json!({"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}});
    let spec = json!({"replicas": 10, "template": template("new"), "strategy": strategy, "progressDeadlineSeconds": 60});
    decoded(merged(
        json!({"metadata": {"name": "web", "annotations": {REVISION: "2"}}, "spec": spec}),
        more,
    ))
}

fn set(image: &str, replicas: i32, pods: i32, available: i32) -> Value {
    let hashed = json!({"metadata": {"labels": {"pod-template-hash": "theirs"}}});
    let revision = if image == "new" { "2" } else { "1" };
    json!({
        "metadata": {"name": image, "annotations": {REVISION: revision, DESIRED_REPLICAS: "10", MAX_REPLICAS: "13"}},
        "spec": {"replicas": replicas, "template": merged(template(image), hashed)},
        "status": {"replicas": pods, "availableReplicas": available},
    })
}

fn planned(more: Value, sets: &[Value]) -> Plan {
    let sets = sets.iter().map(|set| Arc::new(decoded(set.clone()))).collect();
    plan(&deployment(more), sets, |set| set.meta.name() == "lingering", at(1000))
}

fn steps(plan: &Plan) -> String {
    let create = plan.create.iter().map(|wanted| format!("+{}", wanted.replicas));
    let update =
        plan.update.iter().map(|(set, wanted)| format!("{}={}", set.meta.name(), wanted.replicas));
    let delete = plan.delete.iter().map(|set| format!("-{}", set.meta.name()));
    create.chain(update).chain(delete).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_rolling_update_stays_in_its_bounds() {
    let unobserved = merged(set("old", 8, 0, 0), json!({"metadata": {"generation": 2}}));
    let cases = [
        (vec![], "+10"),
        (vec![set("old", 10, 10, 10)], "+3"),
        (vec![set("old", 10, 10, 10), set("new", 3, 3, 0)], "old=8"),
        (vec![set("old", 8, 10, 10), set("new", 3, 3, 0)], ""),
        (vec![unobserved, set("new", 3, 3, 0)], ""),
        (vec![set("old", 8, 8, 8), set("new", 3, 3, 0)], "new=5"),
        (vec![set("old", 8, 8, 8), set("new", 5, 5, 0)], ""),
        (vec![set("old", 8, 8, 8), set("new", 5, 5, 2)], "old=6"),
        (vec![set("old", 10, 10, 4), set("new", 3, 3, 0)], "old=8"),
        (vec![set("broken", 5, 5, 0), set("old", 8, 8, 8), set("new", 0, 0, 0)], "broken=0"),
        (vec![set("old", 0, 0, 0), set("new", 10, 10, 10)], ""),
    ];
    for (sets, expected) in cases {
        assert_eq!(steps(&planned(json!({}), &sets)), expected, "{}", json!(sets));
    }
}

#[test]
fn recreating_waits_for_the_last_old_pod() {
    let cases = [
        (set("old", 10, 10, 10), "old=0"),
        (set("old", 0, 1, 0), ""),
        (set("lingering", 0, 0, 0), ""),
        (set("old", 0, 0, 0), "+10"),
    ];
    for (set, expected) in cases {
        assert_eq!(
            steps(&planned(json!({"spec": {"strategy": {"type": "Recreate"}}}), &[set])),
            expected
        );
    }
}

#[test]
fn scaling_during_a_rollout_is_proportional() {
    let sets = [set("old", 8, 8, 8), set("new", 5, 5, 0)];
    for (replicas, expected) in [(20, "old=15 new=10"), (4, "old=3 new=2"), (0, "old=0 new=0")] {
        assert_eq!(steps(&planned(json!({"spec": {"replicas": replicas}}), &sets)), expected);
    }
    let huge = planned(json!({"spec": {"replicas": i32::MAX}}), &sets);
    assert_eq!(huge.update.iter().map(|(_, wanted)| wanted.replicas).sum::<i32>(), i32::MAX);
}

#[test]
fn a_paused_deployment_scales_but_does_not_roll() {
    let paused = |replicas| json!({"spec": {"paused": true, "replicas": replicas}});
    assert_eq!(steps(&planned(paused(10), &[set("old", 10, 10, 10)])), "");
    assert_eq!(steps(&planned(paused(12), &[set("old", 10, 10, 10)])), "old=12");
    assert_eq!(steps(&planned(paused(10), &[set("old", 10, 10, 10), set("new", 3, 3, 3)])), "");
}

#[test]
fn a_set_that_is_rolled_back_to_gets_the_next_revision() {
    let later =
        merged(set("later", 10, 10, 10), json!({"metadata": {"annotations": {REVISION: "3"}}}));
    let plan = planned(json!({}), &[set("new", 0, 0, 0), later]);
    let annotations = &plan.update[0].1.annotations;
    assert_eq!((&*annotations[REVISION], &*annotations[REVISION_HISTORY]), ("4", "2"));
    assert_eq!(plan.revision, Some(4));
}

#[test]
fn history_is_trimmed_once_the_rollout_is_complete() {
    let limit = json!({"spec": {"revisionHistoryLimit": 1}});
    let sets = |available| [set("a", 0, 0, 0), set("b", 0, 0, 0), set("new", 10, 10, available)];
    assert_eq!(steps(&planned(limit.clone(), &sets(9))), "");
    assert_eq!(steps(&planned(limit, &sets(10))), "-a");
}

#[test]
fn the_progress_deadline_counts_from_the_last_progress() {
    let cases = [
        (950, 0, "ReplicaSetUpdated", Some(1010)),
        (940, 0, "ProgressDeadlineExceeded", None),
        (940, 1, "ReplicaSetUpdated", Some(1060)),
        (940, 10, "NewReplicaSetAvailable", None),
    ];
    for (since, available, reason, look_again) in cases {
        let last = json!({"type": "Progressing", "status": "True", "reason": "ReplicaSetUpdated", "lastUpdateTime": at(since)});
        let before =
            json!({"status": {"replicas": 10, "updatedReplicas": 10, "conditions": [last]}});
        let plan = planned(before, &[set("new", 10, 10, available)]);
        assert_eq!(plan.status.conditions.get("Progressing").unwrap().reason, reason);
        assert_eq!(plan.look_again, look_again.map(at));
    }
}

#[test]
fn of_sets_that_differ_only_in_spelling_the_one_in_use_stays() {
    let sized = |size| json!({"spec": {"template": {"spec": {"overhead": {"memory": size}}}}});
    let earlier = json!({"metadata": {"name": "earlier", "annotations": {REVISION: "1"}}});
    let earlier = merged(merged(set("new", 0, 0, 0), earlier), sized("1Gi"));
    let in_use = merged(set("new", 10, 10, 10), sized("1073741824"));
    for size in ["1Gi", "1073741824"] {
        assert_eq!(steps(&planned(sized(size), &[earlier.clone(), in_use.clone()])), "", "{size}");
    }
}
