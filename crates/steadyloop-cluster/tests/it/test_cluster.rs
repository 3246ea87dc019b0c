//! The test cluster with no faults.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, ReplicationController, Secret};
use serde_json::json;
use steadyloop_cluster::TestCluster;

use super::WORK;

fn running_web_pods(cluster: &TestCluster) -> Vec<String> {
    let is_running = |pod: &Pod| pod.status.as_ref().unwrap().phase.as_deref() == Some("Running");
    let pods = cluster.list::<Pod>().into_iter().filter(is_running);
    pods.filter_map(|pod| pod.metadata.name).filter(|name| name.starts_with("web-")).collect()
}

#[test]
fn the_stock_controllers_and_the_nodes_really_run() {
    let cluster = TestCluster::new();
    assert_eq!(cluster.list::<Node>().len(), 3);
    cluster.apply(WORK);
    cluster.settle();
    let before = running_web_pods(&cluster);
    assert_eq!(before.len(), 3);

    cluster.fail_pod(&before[0]);
    cluster.patch::<ReplicationController>("web", json!({ "spec": { "replicas": 4 } }));
    cluster.wait_until("the job is done", |cluster| {
        cluster.get::<Job>("report").and_then(|job| job.status?.completion_time).is_some()
    });
    let after = running_web_pods(&cluster);
    assert!(after.len() == 4 && !after.contains(&before[0]), "{after:?}");
}

#[test]
fn an_hour_passes_and_a_silent_node_falls_behind() {
    let cluster = TestCluster::builder().nodes(2).controllers([]).build();
    cluster.silence_node("node-1");
    cluster.advance(Duration::from_secs(3600));
    let renewed = |node: &str| {
        let lease = cluster.get::<Lease>(&format!("kube-node-lease/{node}")).unwrap();
        lease.spec.unwrap().renew_time.unwrap().0.as_second()
    };
    assert!(renewed("node-0") - renewed("node-1") > 3580);
}

#[test]
fn objects_are_applied_as_types_as_json_and_as_text() {
    let cluster = TestCluster::builder().nodes(0).controllers([]).build();
    let named =
        |name| json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name } });
    cluster.apply(serde_json::from_value::<ConfigMap>(named("typed")).unwrap());
    cluster.apply([named("first"), named("second")]);
    cluster.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: text}}");
    assert_eq!(cluster.list::<ConfigMap>().len(), 4);
    assert!(cluster.delete::<ConfigMap>("default/text"));
    assert_eq!(cluster.get::<ConfigMap>("text"), None);
}

#[test]
#[should_panic(expected = "dada")]
fn a_misspelt_field_fails_the_test() {
    TestCluster::new().apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, dada: {}}");
}

#[test]
fn one_writer_lifts_the_taint_of_a_new_node() {
    for (list, writer) in [("*", "stock/nodelifecycle"), ("", "nodes/node-registration")] {
        for seed in 0..10 {
            let cluster = TestCluster::builder().nodes(1).controllers([list]).seed(seed).build();
            let timeline = cluster.sim().timeline().to_string();
            let lifts =
                Vec::from_iter(timeline.lines().filter(|it| it.contains("patch nodes node-0")));
            assert!(matches!(lifts[..], [only] if only.contains(writer)), "{timeline}");
            assert!(
                cluster.list::<Node>()[0]
                    .spec
                    .clone()
                    .unwrap()
                    .taints
                    .unwrap_or_default()
                    .is_empty()
            );
        }
    }
}

#[test]
fn pods_are_left_to_a_scheduler_of_the_test_and_obey_orders() {
    let cluster = TestCluster::builder().controllers([]).bind_pods(false).build();
    let pod = |name: &str, node: Option<&str>| {
        let spec = json!({ "nodeName": node, "containers": [{ "name": "main", "image": "app" }] });
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec })
    };
    cluster.apply([pod("free", None), pod("placed", Some("node-0"))]);
    cluster.complete_pod("placed");
    cluster.settle();
    let phases = cluster.list::<Pod>().into_iter().map(|pod| pod.status.unwrap().phase.unwrap());
    assert_eq!(Vec::from_iter(phases), ["Pending", "Succeeded"]);
}

#[test]
#[should_panic(expected = "no node \"node-3\"")]
fn silencing_a_node_that_is_not_there_fails_the_test() {
    TestCluster::builder().controllers([]).build().silence_node("node-3");
}

#[test]
#[should_panic(expected = "dada")]
fn a_misspelt_field_in_a_patch_fails_the_test() {
    let cluster = TestCluster::builder().nodes(0).controllers([]).build();
    cluster.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}");
    cluster.patch::<ConfigMap>("a", json!({ "dada": {} }));
}

#[test]
fn settling_waits_for_a_terminating_pod_unless_a_finalizer_or_a_silent_node_holds_it() {
    let cluster = TestCluster::builder().nodes(2).controllers([]).build();
    for (name, node, finalizers) in [
        ("slow", "node-0", json!([])),
        ("held", "node-0", json!(["a.b/c"])),
        ("cut-off", "node-1", json!([])),
    ] {
        let annotations = json!({ "steadyloop/stop-after": "20s" });
        let metadata =
            json!({ "name": name, "annotations": annotations, "finalizers": finalizers });
        let spec = json!({ "nodeName": node, "containers": [{ "name": "main", "image": "app" }] });
        cluster.apply(
            json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }),
        );
    }
    cluster.settle();
    cluster.silence_node("node-1");
    ["slow", "held", "cut-off"].into_iter().for_each(|name| _ = cluster.delete::<Pod>(name));
    cluster.settle();
    let left = cluster.list::<Pod>().into_iter().map(|pod| pod.metadata.name.unwrap());
    assert_eq!(Vec::from_iter(left), ["cut-off", "held"]);
    assert_eq!(cluster.sim().elapsed().as_secs(), 20);
}

#[test]
fn the_timeline_names_the_fields_that_changed_and_no_secret() {
    let cluster = TestCluster::builder().nodes(0).controllers([]).build();
    cluster.apply(WORK);
    cluster.apply("{apiVersion: v1, kind: Secret, metadata: {name: key}}");
    let containers = json!([{ "name": "web", "image": "next" }]);
    let spec = json!({ "replicas": 7, "template": { "spec": { "containers": containers } } });
    cluster.patch::<ReplicationController>("web", json!({ "spec": spec }));
    cluster.patch::<Secret>("key", json!({ "data": { "password": "aHVudGVy" } }));
    let timeline = cluster.sim().timeline();
    assert!(
        timeline.contains("spec.replicas=7, spec.template.spec.containers[0].image=next"),
        "{timeline}"
    );
    assert!(timeline.contains("data.password") && !timeline.contains("aHVudGVy"), "{timeline}");
}
