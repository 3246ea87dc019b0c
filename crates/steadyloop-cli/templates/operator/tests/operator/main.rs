//! The operator on an embedded cluster, on virtual time.

mod deploy;

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use operator::{App, NAME, NAMESPACE};
use serde_json::json;
use steadyloop_cluster::sim::Simulation;
use steadyloop_cluster::{Permissions, TestCluster};
use steadyloop_kube::kube_core::Resource;
use steadyloop_kube::{ObjectKey, Patch};

fn permissions() -> Permissions {
    Permissions::new(NAME, NAMESPACE)
}

fn start(cluster: &TestCluster, permissions: &Permissions) {
    cluster.install_crd::<App>();
    cluster.record(permissions);
    cluster.webhooks(&operator::webhooks());
    cluster.process("operator", operator::manager);
    cluster.settle();
}

#[track_caller]
fn settles_as(cluster: &TestCluster, reason: &str) {
    cluster.settle();
    let status = cluster.get::<App>("hello").unwrap().status.unwrap();
    assert_eq!(status.conditions.find("Ready").unwrap().reason, reason);
}

fn run_example(cluster: &TestCluster) {
    cluster.apply(include_str!("../../example.yaml"));
    settles_as(cluster, "Running");
}

/// The roles in deploy/ allow only what happens here, so extend it along with the operator.
fn whole_life(cluster: &TestCluster) {
    run_example(cluster);

    cluster.patch::<App>("hello", json!({ "spec": { "replicas": 2 } }));
    cluster.patch::<ConfigMap>("hello", json!({ "data": { "GREETING": "hi" } }));
    settles_as(cluster, "Running");
    let greeting = |pod| json!(pod)["spec"]["containers"][0]["env"][0]["value"].take();
    let greetings = Vec::from_iter(cluster.list::<Pod>().into_iter().map(greeting));
    assert_eq!(greetings, ["hi", "hi"]);

    cluster.patch::<Deployment>("hello", json!({ "metadata": { "ownerReferences": null } }));
    cluster.delete::<ConfigMap>("hello");
    settles_as(cluster, "NoConfigMap");
    run_example(cluster);

    cluster.delete::<App>("hello");
    cluster.settle();
    assert!(cluster.list::<Deployment>().is_empty());

    // Something is left, so that there is an end state to compare.
    run_example(cluster);
}

fn simulation(permissions: &Permissions, scenario: fn(&TestCluster)) -> Simulation<'_> {
    Simulation::parallel(move |sim| {
        // For speed, only the stock controllers that the operator relies on are run.
        let stock = ["deployment", "replicaset", "garbagecollector"];
        let cluster = TestCluster::builder().nodes(1).controllers(stock);
        let cluster = cluster.build_within(sim);
        // Longer than it takes to win the Lease after a crash.
        sim.quiet_for(Duration::from_secs(30));
        start(&cluster, permissions);
        scenario(&cluster);
    })
    .compare_with_fault_free()
}

#[test]
fn faults_change_nothing_in_the_end_and_the_yaml_is_current() {
    let permissions = permissions();
    let simulation = simulation(&permissions, whole_life);
    simulation.with_all_faults().seeds(0..5).check();
    deploy::assert_current(&permissions);
}

#[test]
fn a_crash_after_any_write_changes_nothing_in_the_end() {
    let permissions = permissions();
    let simulation = simulation(&permissions, run_example);
    simulation.crash_after_each_write().check();
}

#[test]
fn the_webhooks_default_and_validate() {
    let cluster = TestCluster::new();
    start(&cluster, &permissions());
    let (apps, key) = (
        cluster.client().api::<App>(),
        ObjectKey::new("default", "a"),
    );
    let apply = |image: &str| {
        let app = Patch::Apply(json!({ "spec": { "image": image } }));
        apps.patch(cluster.context(), &key, app)?.object()
    };
    assert_eq!(apply("nginx:1.29").unwrap().spec.replicas, Some(1));
    let refusal = apply("registry:5000/nginx").unwrap_err();
    assert!(refusal.message().contains("needs a tag"), "{refusal}");
}

#[test]
fn an_app_from_before_the_webhooks_can_lose_its_finalizer() {
    let cluster = TestCluster::new();
    cluster.install_crd::<App>();
    cluster.apply(json!({
        "apiVersion": App::api_version(&()),
        "kind": "App",
        "metadata": { "name": "old", "finalizers": ["example.com/hold"] },
        "spec": { "image": "untagged" },
    }));
    cluster.webhooks(&operator::webhooks());
    cluster.settle();
    cluster.delete::<App>("old");
    let apps = cluster.client().api::<App>();
    let app = cluster.get::<App>("old").unwrap();
    let removal = apps.remove_finalizer(cluster.context(), &app, "example.com/hold");
    removal.unwrap();
    assert!(cluster.get::<App>("old").is_none());
}
