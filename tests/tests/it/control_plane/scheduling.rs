use k8s_openapi::api::core::v1::{Event, Node, Pod};

use super::*;

#[test]
fn a_pod_says_why_it_waits_and_is_placed_the_moment_that_a_node_fits() {
    let cluster = TestCluster::new();
    cluster.apply(pod("picky", json!({ "nodeSelector": { "disk": "ssd" } })));
    cluster.advance(seconds(100));
    let why = "0/3 nodes are available: 3 node(s) didn't match Pod's node affinity/selector.";
    assert_eq!(condition(&one::<Pod>(&cluster, "picky"), "PodScheduled")["message"], why);
    assert!(
        all::<Event>(&cluster)
            .iter()
            .any(|it| it["reason"] == "FailedScheduling" && it["message"] == why)
    );
    cluster.patch::<Node>("node-1", json!({ "metadata": { "labels": { "disk": "ssd" } } }));
    cluster.advance(Duration::ZERO);
    assert_eq!(one::<Pod>(&cluster, "picky")["spec"]["nodeName"], "node-1");
}

#[test]
fn a_finished_pod_makes_room_at_once() {
    let cluster = TestCluster::builder().nodes(1).capacity("cpu", "1").build();
    for name in ["first", "second"] {
        cluster.apply(pod(name, asking_for_cpu("600m")));
        cluster.advance(seconds(20));
    }
    assert_eq!(one::<Pod>(&cluster, "second")["spec"]["nodeName"], Value::Null);
    cluster.fail_pod("first");
    cluster.advance(Duration::ZERO);
    assert_eq!(one::<Pod>(&cluster, "second")["spec"]["nodeName"], "node-0");
}

#[test]
fn a_pod_with_an_unknown_constraint_is_told_so_and_anothers_is_left_alone() {
    let cluster = TestCluster::new();
    cluster.apply(pod(
        "device",
        json!({ "resourceClaims": [{ "name": "gpu", "resourceClaimName": "gpu" }] }),
    ));
    cluster.apply(pod("foreign", json!({ "schedulerName": "other" })));
    cluster.advance(seconds(5));
    let [device, foreign] = ["device", "foreign"].map(|name| one::<Pod>(&cluster, name));
    assert_eq!(
        condition(&device, "PodScheduled")["message"],
        "this scheduler does not support resourceClaims"
    );
    assert_eq!(*condition(&foreign, "PodScheduled"), Value::Null);
    assert!([device, foreign].iter().all(|pod| pod["spec"]["nodeName"].is_null()));
}
