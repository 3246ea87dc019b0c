use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use steadyloop_cluster::TestCluster;
use steadyloop_cluster::sim::{Simulation, ensure};

use crate::budgets::Budgets;
use crate::website::Website;
use crate::{controller, scenarios};

const HELLO: &str = include_str!("../../operator/hello.yaml");

fn with_operator(cluster: TestCluster) -> TestCluster {
    cluster.client().install_crd::<Website>(cluster.context()).unwrap();
    cluster.process("operator", controller::manager);
    cluster
}

#[test]
fn the_budget_controller_works_on_the_embedded_cluster() {
    let cluster = TestCluster::new();
    cluster.controller("budgets", |client| Budgets {
        deployments: client.informer(),
        client: client.clone(),
    });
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
fn a_website_comes_up_and_leaves_nothing_behind_under_faults() {
    let simulation = Simulation::new(|sim| {
        let cluster = with_operator(TestCluster::within(sim));
        cluster.always("the directory lists only sites that exist", |cluster| {
            let entries = cluster.get::<ConfigMap>("websites").and_then(|it| it.data);
            ensure!(entries.map_or(0, |it| it.len()) <= cluster.list::<Website>().len());
            Ok(())
        });
        cluster.apply(HELLO);
        cluster.wait_until("both servers are ready", |cluster| {
            let status = cluster.get::<Website>("hello").and_then(|site| site.status);
            status.is_some_and(|status| status.ready_replicas == 2)
        });
        cluster.delete::<Website>("hello");
        cluster.wait_until("all is gone", |cluster| {
            cluster.list::<Website>().is_empty()
                && cluster.list::<Deployment>().is_empty()
                && cluster.list::<Pod>().is_empty()
        });
    });
    simulation.seeds(0..5).check();
}
