use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use steadyloop_cluster::sim::{Simulation, ensure};
use steadyloop_cluster::{Permissions, TestCluster, assert_manifest};

use crate::budgets::Budgets;
use crate::website::Website;
use crate::{controller, scenarios};

const HELLO: &str = include_str!("../../operator/hello.yaml");

fn with_operator(cluster: TestCluster) -> TestCluster {
    cluster.install_crd::<Website>();
    cluster.process("operator", controller::manager);
    cluster
}

fn with_budgets(cluster: TestCluster) -> TestCluster {
    cluster.controller("budgets", |client| Budgets {
        deployments: client.informer(),
        client: client.clone(),
    });
    cluster
}

#[test]
fn the_budget_controller_works_on_the_embedded_cluster() {
    let cluster = with_budgets(TestCluster::new());
    let until = |what: &str, holds: &dyn Fn() -> bool| cluster.wait_until(what, |_| holds());
    scenarios::a_budget_is_made_and_restored(cluster.client(), &until);
}

#[test]
fn the_operator_works_on_the_embedded_cluster() {
    let cluster = with_operator(TestCluster::builder().controllers(["job"]).build());
    let until = |what: &str, holds: &dyn Fn() -> bool| cluster.wait_until(what, |_| holds());
    scenarios::a_website_is_served_and_cleaned_up(cluster.client(), "default", &until);
}

#[test]
fn no_directory_entry_outlives_its_website_under_faults() {
    let simulation = Simulation::new(|sim| {
        let cluster = with_operator(TestCluster::within(sim));
        cluster.always("the directory lists only sites that exist", |cluster| {
            let entries = cluster.get::<ConfigMap>("websites").and_then(|it| it.data);
            ensure!(entries.map_or(0, |it| it.len()) <= cluster.list::<Website>().len());
            Ok(())
        });
        cluster.apply(HELLO);
        cluster.wait_until("it has a status", |cluster| {
            cluster.get::<Website>("hello").is_some_and(|site| site.status.is_some())
        });
        cluster.delete::<Website>("hello");
        cluster.wait_until("it is gone", |cluster| cluster.list::<Website>().is_empty());
    });
    simulation.seeds(0..5).check();
}

#[test]
fn the_rbac_manifest_grants_what_the_operator_needs() {
    let permissions = Permissions::new("website-operator", "website-operator");
    let cluster = TestCluster::builder().controllers(["job"]).build();
    cluster.record(&permissions);
    let cx = cluster.context().clone();
    cluster.process("operator", move |client| {
        client.install_crd::<Website>(&cx).unwrap(); // as its `main` does
        controller::manager(client)
    });
    let until = |what: &str, holds: &dyn Fn() -> bool| cluster.wait_until(what, |_| holds());
    scenarios::a_website_is_served_and_cleaned_up(cluster.client(), "website-operator", &until);
    assert_manifest("operator/rbac.yaml", permissions.manifests());
}

#[test]
fn the_operator_ends_up_the_same_under_faults() {
    let simulation = Simulation::parallel(|sim| {
        let cluster = with_operator(TestCluster::within(sim));
        cluster.apply(HELLO);
        cluster.meanwhile(|cluster| {
            cluster.patch::<Website>("hello", json!({ "spec": { "replicas": 3 } }))
        });
    });
    println!("{}", simulation.seeds(0..8).with_all_faults().compare_with_fault_free().check());
}

#[test]
fn the_operator_follows_any_edits() {
    let simulation = Simulation::parallel(|sim| {
        let cluster = with_operator(TestCluster::within(sim));
        // It is shared, so it stays. Made in advance, an entry that is left in it still shows.
        cluster.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: websites}}");
        cluster.edits(HELLO).play();
    });
    println!("{}", simulation.seeds(0..2).compare_with_fault_free().check());
}

#[test]
fn the_budget_controller_ends_up_the_same_under_faults() {
    let simulation = Simulation::parallel(|sim| {
        let cluster = with_budgets(TestCluster::within(sim));
        cluster.apply(include_str!("../../../manifests/shop/web.yaml"));
    });
    println!("{}", simulation.seeds(0..4).with_all_faults().compare_with_fault_free().check());
}
