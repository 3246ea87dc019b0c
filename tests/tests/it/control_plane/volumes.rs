use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::VolumeAttachment;

use super::*;

fn attached_to(cluster: &TestCluster) -> Vec<String> {
    cluster.list::<VolumeAttachment>().into_iter().map(|it| it.spec.node_name).collect()
}

fn mount_on(cluster: &TestCluster, node: &str) {
    let mut spec = mounting("data");
    spec["nodeName"] = json!(node);
    cluster.apply(pod(node, spec));
    cluster.advance(seconds(2));
}

#[test]
fn a_volume_is_made_follows_its_pod_one_node_at_a_time_and_is_reclaimed() {
    let cluster = TestCluster::new();
    cluster.apply(claim("data"));
    mount_on(&cluster, "node-1");
    mount_on(&cluster, "node-0");
    assert_eq!(one::<PersistentVolumeClaim>(&cluster, "data")["status"]["phase"], "Bound");
    assert_eq!(attached_to(&cluster), ["node-1"]);
    cluster.delete::<Pod>("node-1");
    cluster.settle();
    assert_eq!(attached_to(&cluster), ["node-0"]);
    let listed = |node| items(&one::<Node>(&cluster, node)["status"]["volumesAttached"]).len();
    assert_eq!(["node-0", "node-1"].map(listed), [1, 0]);
    cluster.delete::<Pod>("node-0");
    cluster.delete::<PersistentVolumeClaim>("data");
    cluster.settle();
    assert_eq!((attached_to(&cluster), cluster.list::<PersistentVolume>()), (vec![], vec![]));
}

#[test]
fn a_detach_from_a_silent_node_is_forced_only_after_six_minutes() {
    let cluster = TestCluster::new();
    cluster.apply(claim("data"));
    mount_on(&cluster, "node-0");
    cluster.silence_node("node-0");
    let (key, at_once) =
        (ObjectKey::new("default", "node-0"), steadyloop_kube::Delete::new().grace(Duration::ZERO));
    cluster.client().api::<Pod>().delete_with(cluster.context(), &key, &at_once).unwrap();
    mount_on(&cluster, "node-1");
    cluster.advance(seconds(350));
    assert_eq!(attached_to(&cluster), ["node-0"]);
    cluster.advance(seconds(20));
    assert_eq!(attached_to(&cluster), ["node-1"]);
}
