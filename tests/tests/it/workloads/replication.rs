use serde_json::json;
use steadyloop_tests::workload;

use super::*;

#[test]
fn a_lost_pod_is_replaced_under_a_new_name() {
    let (cluster, stage) = start();
    stage.create("replicasets", workload("web", json!({"replicas": 2})));
    cluster.settle();
    for lost in stage.names("pods") {
        stage.delete("pods", &lost);
        cluster.settle();
        let names = stage.names("pods");
        assert!(names.len() == 2 && !names.contains(&lost), "{lost} in {names:?}");
    }
    assert!(has_event(&stage, "SuccessfulCreate"));
}

#[test]
fn orphans_are_adopted_and_relabelled_pods_released() {
    let (cluster, stage) = start();
    let mut set = workload("web", json!({"replicas": 1}));
    set["spec"]["selector"] = json!({"app": "web"});
    let mut orphan = set["spec"]["template"].clone();
    orphan["metadata"]["name"] = json!("orphan");
    stage.create("pods", orphan);
    cluster.settle();
    stage.create("replicationcontrollers", set);
    cluster.settle();
    let owned =
        || those(&stage, "pods", json!({"metadata": {"ownerReferences": [{"name": "web"}]}}));
    assert_eq!(owned(), ["orphan"]);

    stage.patch("pods", "orphan", json!({"metadata": {"labels": {"app": "debug"}}}));
    cluster.settle();
    assert_eq!((owned().len(), stage.names("pods").len()), (1, 2));
    assert_ne!(owned(), ["orphan"]);
}

#[test]
fn the_pod_with_the_lowest_deletion_cost_goes_first() {
    let (cluster, stage) = start();
    stage.create("replicasets", workload("web", json!({"replicas": 3})));
    cluster.settle();
    let mut names = stage.names("pods");
    let annotations = json!({"controller.kubernetes.io/pod-deletion-cost": "-5"});
    stage.patch("pods", &names.remove(1), json!({"metadata": {"annotations": annotations}}));
    cluster.settle();
    stage.patch("replicasets", "web", json!({"spec": {"replicas": 2}}));
    cluster.settle();
    assert_eq!(stage.names("pods"), names);
}

#[test]
fn a_replica_is_available_after_min_ready_seconds() {
    let (cluster, stage) = start();
    stage.create("replicasets", workload("web", json!({"replicas": 2, "minReadySeconds": 30})));
    let status = || stage.get("replicasets", "web")["status"].take();
    cluster.advance(seconds(28));
    assert_has(&status(), json!({"readyReplicas": 2, "availableReplicas": null}));
    cluster.advance(seconds(3));
    assert_has(&status(), json!({"availableReplicas": 2}));
}

#[test]
fn when_every_pod_is_refused_it_starts_slowly_and_says_why() {
    let (cluster, stage) = start();
    let hard = json!({"pods": "0"});
    stage.create("resourcequotas", json!({"metadata": {"name": "none"}, "spec": {"hard": hard}}));
    stage.patch("resourcequotas", "none", json!({"status": {"hard": hard, "used": hard}}));
    stage.create("replicasets", workload("web", json!({"replicas": 100})));
    cluster.advance(seconds(60));
    let tries = writes(&cluster, "create pods default").len();
    assert!((2..25).contains(&tries), "{tries} tries");
    let failure = json!({"conditions": [{"type": "ReplicaFailure", "reason": "FailedCreate"}]});
    assert_has(&stage.get("replicasets", "web")["status"], failure);
    assert!(has_event(&stage, "FailedCreate"));

    stage.delete("resourcequotas", "none");
    stage.patch("replicasets", "web", json!({"spec": {"replicas": 2}}));
    cluster.advance(seconds(1));
    assert_has(
        &stage.get("replicasets", "web")["status"],
        json!({"replicas": 2, "conditions": null}),
    );
}

#[test]
fn when_every_pod_fails_at_once_it_backs_off_and_says_why() {
    let (cluster, stage) = start();
    stage.create("replicasets", workload("web", json!({"replicas": 1})));
    for _ in 0..60 {
        cluster.advance(seconds(1));
        for pod in those(&stage, "pods", json!({"status": {"phase": "Running"}})) {
            cluster.fail_pod(&pod);
        }
    }
    let made = stage.names("pods").len();
    assert!((3..10).contains(&made), "{made} pods in a minute");
    assert!(has_event(&stage, "PodsFailing"));
    cluster.advance(seconds(300));
    assert_has(
        &stage.get("replicasets", "web")["status"],
        json!({"readyReplicas": 1, "conditions": null}),
    );
}

#[test]
fn a_finished_pod_is_neither_adopted_nor_released() {
    let (cluster, stage) = start();
    let set = workload("web", json!({"replicas": 1}));
    let mut bare = set["spec"]["template"].clone();
    bare["metadata"]["name"] = json!("bare");
    bare["spec"]["restartPolicy"] = json!("Never");
    stage.create("pods", bare);
    cluster.settle();
    assert_eq!(stage.get("pods", "bare")["status"]["phase"], "Succeeded");
    stage.create("replicasets", set);
    cluster.settle();
    let owned =
        || those(&stage, "pods", json!({"metadata": {"ownerReferences": [{"name": "web"}]}}));
    let [own] = owned().try_into().unwrap();
    assert_ne!(own, "bare");

    cluster.fail_pod(&own);
    cluster.settle();
    stage.patch("pods", &own, json!({"metadata": {"labels": {"app": "debug"}}}));
    cluster.settle();
    assert!(owned().contains(&own));
}

#[test]
fn pods_that_failed_long_ago_are_no_failure_of_a_later_replacement() {
    let (cluster, stage) = start();
    stage.create("replicasets", workload("web", json!({"replicas": 1})));
    let running = || those(&stage, "pods", json!({"status": {"phase": "Running"}})).remove(0);
    for _ in 0..2 {
        cluster.advance(seconds(60));
        cluster.fail_pod(&running());
    }
    cluster.advance(seconds(60));
    stage.delete("pods", &running());
    cluster.advance(seconds(60));
    assert_has(&stage.get("replicasets", "web")["status"], json!({"readyReplicas": 1}));
    assert!(!has_event(&stage, "PodsFailing"));
}
