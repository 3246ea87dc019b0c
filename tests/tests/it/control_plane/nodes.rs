use k8s_openapi::api::core::v1::{Node, Pod};
use steadyloop_cluster::NodeMonitoring;
use steadyloop_cluster::StockControllers;

use super::*;

fn running(nodes: usize, pods: usize) -> TestCluster {
    let cluster = TestCluster::builder().nodes(nodes).build();
    for set in 0..nodes {
        cluster.apply(replica_set(&format!("web-{set}"), pods / nodes, json!({})));
    }
    cluster.settle();
    cluster
}

fn is_ready(pod: &&Value) -> bool {
    condition(pod, "Ready")["status"] == "True"
}

fn evicted(cluster: &TestCluster) -> usize {
    cluster.writes().iter().filter(|write| write.starts_with("delete pods")).count()
}

fn one_silent_nodes_pods_move(nodes: usize, pods: usize) {
    let cluster = running(nodes, pods);
    let lost =
        all::<Pod>(&cluster).iter().filter(|pod| pod["spec"]["nodeName"] == "node-0").count();
    assert!(lost > 0);
    cluster.silence_node("node-0");
    cluster.advance(seconds(70));
    assert_eq!(condition(&one::<Node>(&cluster, "node-0"), "Ready")["status"], "Unknown");
    assert_eq!(all::<Pod>(&cluster).iter().filter(is_ready).count(), pods - lost);
    assert_eq!(evicted(&cluster), 0, "the pods tolerate five minutes");
    cluster.advance(seconds(300));
    let elsewhere = |pod: &&Value| pod["spec"]["nodeName"] != "node-0";
    assert_eq!(all::<Pod>(&cluster).iter().filter(elsewhere).filter(is_ready).count(), pods);
    assert_eq!(evicted(&cluster), lost);
}

fn no_pod_is_evicted_when_every_node_is_silent(nodes: usize, pods: usize) {
    let cluster = running(nodes, pods);
    let names = Vec::from_iter((0..nodes).map(|index| format!("node-{index}")));
    names.iter().for_each(|name| cluster.silence_node(name));
    cluster.advance(seconds(600));
    assert!(
        all::<Node>(&cluster).iter().all(|node| condition(node, "Ready")["status"] == "Unknown")
    );

    // The first to come back must not set off the eviction of the others.
    cluster.revive_node("node-0");
    cluster.advance(seconds(40));
    assert!(
        all::<Node>(&cluster)
            .iter()
            .flat_map(|it| items(&it["spec"]["taints"]))
            .all(|it| it["effect"] != "NoExecute")
    );
    names.iter().for_each(|name| cluster.revive_node(name));
    cluster.advance(seconds(20));
    assert_eq!(
        (evicted(&cluster), all::<Pod>(&cluster).iter().filter(is_ready).count()),
        (0, pods)
    );
}

#[test]
fn a_silent_nodes_pods_move_elsewhere() {
    one_silent_nodes_pods_move(4, 12);
}

#[test]
fn silence_of_every_node_is_taken_for_a_partition() {
    no_pod_is_evicted_when_every_node_is_silent(3, 6);
}

#[test]
#[ignore = "takes a minute or more in a debug build"]
fn both_hold_with_100_nodes_and_3000_pods() {
    one_silent_nodes_pods_move(100, 3000);
    no_pod_is_evicted_when_every_node_is_silent(100, 3000);
}

#[test]
fn a_taint_evicts_each_pod_when_its_toleration_ends_unless_it_is_lifted() {
    let cluster = TestCluster::builder().nodes(1).build();
    cluster.apply(pod("intolerant", json!({})));
    for (name, limit) in [("brief", 10), ("patient", 100)] {
        let toleration = json!({ "key": "repairs", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": limit });
        cluster.apply(pod(name, json!({ "tolerations": [toleration] })));
    }
    cluster.settle();
    let left_after = |time| {
        cluster.advance(seconds(time));
        Vec::from_iter(cluster.list::<Pod>().into_iter().filter_map(|it| it.metadata.name))
    };
    cluster.patch::<Node>(
        "node-0",
        json!({ "spec": { "taints": [{ "key": "repairs", "effect": "NoExecute" }] } }),
    );
    assert_eq!(left_after(9), ["brief", "patient"]);
    assert_eq!(left_after(2), ["patient"]);
    cluster.patch::<Node>("node-0", json!({ "spec": { "taints": null } }));
    assert_eq!(left_after(120), ["patient"]);
}

#[test]
fn a_node_whose_machine_is_gone_is_deleted_and_its_pods_are_collected() {
    let monitoring = NodeMonitoring::new().machine_exists(|_, name, _| Ok(name != "node-0"));
    let stock = StockControllers::new().select("*,scheduler").unwrap().node_monitoring(monitoring);
    let cluster = TestCluster::builder().stock_controllers(stock).build();
    for name in ["node-0", "node-1"] {
        cluster.apply(pod(name, json!({ "nodeName": name })));
        cluster.settle();
        cluster.silence_node(name);
    }
    let present = || {
        ["node-0", "node-1"]
            .map(|it| (cluster.get::<Node>(it).is_some(), cluster.get::<Pod>(it).is_some()))
    };
    cluster.advance(seconds(70));
    assert_eq!(present(), [(false, true), (true, true)]);
    cluster.advance(seconds(40));
    assert_eq!(present(), [(false, false), (true, true)]);
}

#[test]
fn the_oldest_finished_pods_past_the_threshold_are_collected() {
    let stock = StockControllers::new().terminated_pod_gc_threshold(1);
    let cluster = TestCluster::builder().stock_controllers(stock).build();
    for name in ["old", "new"] {
        cluster.apply(pod(name, json!({})));
        cluster.fail_pod(name);
        cluster.advance(seconds(30));
    }
    assert_eq!(["old", "new"].map(|name| cluster.get::<Pod>(name).is_some()), [false, true]);
}
