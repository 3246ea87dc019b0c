use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{Pod, ResourceQuota};

use super::*;

#[test]
fn a_quota_counts_exactly_holds_pods_back_and_is_freed_at_once() {
    let cluster = TestCluster::new();
    cluster.apply(quota(
        json!({ "requests.cpu": "0.3", "services": "2", "count/replicasets.apps": "5" }),
    ));
    cluster.settle();
    cluster.apply(replica_set("web", 5, asking_for_cpu("0.1")));
    cluster.advance(seconds(5));
    let used = || one::<ResourceQuota>(&cluster, "limits")["status"]["used"].clone();
    assert_eq!(cluster.list::<Pod>().len(), 3);
    assert_eq!(
        used(),
        json!({ "requests.cpu": "300m", "services": "0", "count/replicasets.apps": "1" })
    );
    cluster.delete::<ReplicaSet>("web");
    cluster.advance(seconds(1));
    assert_eq!(
        used(),
        json!({ "requests.cpu": "0", "services": "0", "count/replicasets.apps": "0" })
    );
}

#[test]
fn the_periodic_recount_frees_what_was_charged_for_nothing() {
    let cluster = TestCluster::new();
    cluster.apply(quota(json!({ "pods": "3" })));
    cluster.settle();
    cluster
        .patch_status::<ResourceQuota>("limits", json!({ "status": { "used": { "pods": "2" } } }));
    cluster.advance(seconds(301));
    assert_eq!(one::<ResourceQuota>(&cluster, "limits")["status"]["used"]["pods"], "0");
}
