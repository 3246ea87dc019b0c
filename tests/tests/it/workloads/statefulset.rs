use serde_json::json;
use steadyloop_tests::{release, workload};

use super::*;

#[test]
fn ordered_pods_start_one_by_one_and_parallel_ones_together() {
    for (policy, expected) in
        [("OrderedReady", &["db-0", "db-1"][..]), ("Parallel", &["db-0", "db-1", "db-2"])]
    {
        let (cluster, stage) = start();
        let slow = json!({"metadata": {"annotations": {"steadyloop/ready-after": "10s"}}});
        stage.create(
            "statefulsets",
            workload("db", json!({"replicas": 3, "podManagementPolicy": policy, "template": slow})),
        );
        cluster.advance(seconds(15));
        assert_eq!(stage.names("pods"), expected);
    }
}

#[test]
fn pods_below_the_partition_keep_their_revision_even_when_replaced() {
    let (cluster, stage) = start();
    let partition =
        |ordinal| json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": ordinal}}}});
    stage.create("statefulsets", workload("db", json!({"replicas": 3, "revisionHistoryLimit": 0})));
    cluster.settle();
    stage.patch("statefulsets", "db", partition(2));
    stage.patch("statefulsets", "db", release("2"));
    cluster.fail_pod("db-0");
    cluster.settle();
    assert_eq!((&*versions(&stage), writes(&cluster, "create pods default").len()), ("112", 5));
    stage.patch("statefulsets", "db", partition(0));
    cluster.settle();
    assert_eq!((&*versions(&stage), stage.names("controllerrevisions").len()), ("222", 1));
}

#[test]
fn the_retention_policy_decides_who_owns_the_claims() {
    let cluster = TestCluster::builder().controllers(["statefulset"]).build();
    let stage = stage_of(&cluster);
    let storage =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claims = json!([{"metadata": {"name": "data"}, "spec": storage}]);
    let bound = json!({"spec": {"nodeName": "node-0"}});
    stage.create(
        "statefulsets",
        workload("db", json!({"replicas": 2, "volumeClaimTemplates": claims, "template": bound})),
    );
    cluster.settle();
    let owned_by = |owners| {
        those(&stage, "persistentvolumeclaims", json!({"metadata": {"ownerReferences": owners}}))
    };
    assert_eq!(owned_by(json!(null)), ["data-db-0", "data-db-1"]);

    let policy = json!({"whenDeleted": "Delete", "whenScaled": "Delete"});
    stage.patch(
        "statefulsets",
        "db",
        json!({"spec": {"replicas": 1, "persistentVolumeClaimRetentionPolicy": policy}}),
    );
    cluster.settle();
    assert_eq!(owned_by(json!([{"name": "db"}])), ["data-db-0"]);
    assert_eq!(owned_by(json!([{"name": "db-1"}])), ["data-db-1"]);

    // The new pod must not be given a claim that is about to be collected.
    stage.patch("statefulsets", "db", json!({"spec": {"replicas": 2}}));
    cluster.settle();
    assert_eq!(stage.names("pods"), ["db-0"]);
    stage.delete("persistentvolumeclaims", "data-db-1");
    cluster.settle();
    assert_eq!(stage.names("pods"), ["db-0", "db-1"]);
}
