//! Each scenario runs under seeded faults, with the stock controllers' own invariants.

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node};
use steadyloop_cluster::sim::{Fault, Simulation, ensure};
use steadyloop_kube::Propagation;

use super::cleanup::{config_map, delete};
use super::*;

fn check(scenario: fn(&TestCluster)) {
    Simulation::new(move |sim| {
        scenario(
            &TestCluster::builder().capacity("cpu", "2").test_stock_controllers().build_within(sim),
        );
    })
    .seeds(0..12)
    .check();
}

/// The pods need all the room that there is, so a reservation that is not returned leaves one out.
#[test]
fn a_bind_that_fails_returns_its_reservation_and_no_node_is_overfilled() {
    check(|cluster| {
        cluster.apply(service("web"));
        cluster.apply(replica_set("web", 6, asking_for_cpu("1")));
    });
}

#[test]
fn an_owner_that_the_cache_lacks_is_checked_before_anything_is_deleted() {
    check(|cluster| {
        cluster.apply(service("owner"));
        config_map(
            cluster,
            "kept",
            &[&one::<k8s_openapi::api::core::v1::Service>(cluster, "owner")],
        );
        config_map(cluster, "orphaned", &[&config_map(cluster, "parent", &[])]);
        config_map(cluster, "collected", &[&config_map(cluster, "waiting", &[])]);
        cluster.always("what has an owner or was orphaned stays", |cluster| {
            ensure!(
                ["kept", "orphaned"].iter().all(|it| cluster.get::<ConfigMap>(it).is_some()),
                "one is gone"
            );
            Ok(())
        });
        cluster.meanwhile(|cluster| delete::<ConfigMap>(cluster, "parent", Propagation::Orphan));
        delete::<ConfigMap>(cluster, "waiting", Propagation::Foreground);
    });
}

#[test]
fn a_namespace_with_a_quota_is_emptied_before_it_goes() {
    check(|cluster| {
        cluster.apply(
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "shop" } }),
        );
        for mut object in
            [replica_set("web", 2, json!({})), service("web"), quota(json!({ "pods": "9" }))]
        {
            object["metadata"]["namespace"] = json!("shop");
            cluster.apply(object);
        }
        cluster.settle();
        cluster.delete::<Namespace>("shop");
    });
}

#[test]
fn a_volume_moves_with_a_pod_that_is_evicted() {
    check(|cluster| {
        cluster.apply(claim("data"));
        cluster.apply(replica_set("web", 1, mounting("data")));
        cluster.settle();
        cluster.patch::<Node>(
            "node-0",
            json!({ "spec": { "taints": [{ "key": "repairs", "effect": "NoExecute" }] } }),
        );
        cluster.settle();
        cluster.delete::<ReplicaSet>("web");
    });
}

#[test]
fn a_detach_that_lands_late_takes_no_volume_from_a_pod() {
    let simulation = Simulation::new(|sim| {
        let stock = ["attachdetach", "simulated-attacher", "simulated-binder"];
        let cluster = TestCluster::builder().nodes(1).controllers(stock);
        let cluster = cluster.test_stock_controllers().build_within(sim);
        cluster.apply(claim("data"));
        for _ in 0..4 {
            cluster.delete::<k8s_openapi::api::core::v1::Pod>("db");
            cluster.advance(Duration::from_millis(1));
            cluster.apply(pod("db", mounting("data")));
            cluster.advance(seconds(1));
        }
    });
    simulation.only([Fault::LateWrite]).seeds(0..30).check();
}
