use serde_json::json;
use steadyloop_kube::k8s_openapi::api::core::v1::Node;
use steadyloop_tests::{release, workload};

use super::*;

#[test]
fn daemons_follow_the_labels_and_taints_of_nodes() {
    let (cluster, stage) = start();
    let template = json!({"spec": {"nodeSelector": {"disk": "ssd"}}});
    stage.create("daemonsets", workload("agent", json!({"template": template})));
    let label = |disk| json!({"metadata": {"labels": {"disk": disk}}});
    let taint = |effect| json!({"spec": {"taints": [{"key": "gpu", "effect": effect}]}});
    let steps = [
        (label("ssd"), 1),
        (taint("NoSchedule"), 1),
        (taint("NoExecute"), 0),
        (json!({"spec": {"taints": null, "unschedulable": true}}), 1),
        (label("hdd"), 0),
    ];
    for (patch, pods) in steps {
        cluster.patch::<Node>("node-1", patch.clone());
        cluster.settle();
        let there = those(&stage, "pods", json!({"spec": {"nodeName": "node-1"}}));
        assert_eq!((there.len(), stage.names("pods").len()), (pods, pods), "after {patch}");
    }
}

#[test]
fn a_rolling_update_goes_node_by_node() {
    for (bounds, pods) in [(json!({}), 3), (json!({"maxSurge": 1, "maxUnavailable": 0}), 4)] {
        let (cluster, stage) = start();
        let spec = json!({"minReadySeconds": 10, "updateStrategy": {"rollingUpdate": bounds}});
        stage.create("daemonsets", workload("agent", spec));
        cluster.advance(seconds(11));
        stage.patch("daemonsets", "agent", release("2"));
        cluster.advance(seconds(15));
        assert_eq!((versions(&stage).len(), versions(&stage).matches('2').count()), (pods, 2));
        cluster.advance(seconds(20));
        assert_eq!(versions(&stage), "222");
    }
}
