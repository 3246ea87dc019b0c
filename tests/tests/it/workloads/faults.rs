//! The workloads under faults.

use serde_json::json;
use steadyloop::Manager;
use steadyloop_cluster::StockControllers;
use steadyloop_cluster::sim::{Sim, Simulation, ensure};
use steadyloop_tests::{job, release, workload};

use super::*;

#[test]
fn when_nothing_changed_nothing_is_written() {
    let (cluster, stage) = start();
    for plural in ["deployments", "statefulsets", "daemonsets"] {
        stage.create(plural, workload(plural, json!({})));
    }
    stage.create("jobs", job("done", json!({}), json!({})));
    stage.create("jobs", job("busy", json!({}), json!({"steadyloop/run-for": "forever"})));
    cluster.settle();
    let before = cluster.writes().len();
    cluster.control_plane().restart();
    cluster.advance(seconds(700));
    assert_eq!(cluster.writes()[before..], [""; 0]);
}

/// Only the controllers called `names` suffer, so that any pod that is lost is their doing.
fn with_faulty(sim: &Sim, names: &'static str) -> TestCluster {
    let cluster = TestCluster::builder().controllers(["scheduler"]).build_within(sim);
    let stock = StockControllers::new().select(names).unwrap().without_events();
    cluster.process("workloads", move |client| stock.add_to(Manager::new(), client));
    cluster
}

#[test]
fn a_crash_after_any_write_makes_no_second_pod_and_counts_nothing_twice() {
    let scenario = Simulation::new(|sim| {
        let cluster = with_faulty(sim, "replicaset,job");
        let stage = stage_of(&cluster);
        stage.create("replicasets", workload("web", json!({"replicas": 2})));
        stage.create("jobs", job("work", json!({"completions": 2}), json!({})));
        cluster.always("no pod too many", |cluster| {
            ensure!(stage_of(cluster).names("pods").len() <= 4, "a fifth pod");
            Ok(())
        });
        cluster.eventually("all are counted", |cluster| {
            let status = stage_of(cluster).get("jobs", "work")["status"].take();
            let complete = json!({"succeeded": 2, "conditions": [{"type": "Complete"}]});
            ensure!(includes(&status, &complete), "{status}");
            Ok(())
        });
    });
    scenario.crash_after_each_write().check();
}

#[test]
fn a_rollout_under_faults_stays_in_its_bounds() {
    let scenario = Simulation::new(|sim| {
        let cluster = with_faulty(sim, "deployment,replicaset");
        let stage = stage_of(&cluster);
        stage.create("deployments", workload("web", json!({"replicas": 4})));
        cluster.wait_until("it is up", |_| {
            stage.get("deployments", "web")["status"]["availableReplicas"] == 4
        });
        cluster.always("at most five pods, at least three ready", |cluster| {
            let mut pods = stage_of(cluster).list("pods");
            pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
            let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
            let ready = pods.iter().filter(|pod| includes(pod, &ready)).count();
            ensure!(pods.len() <= 5 && ready >= 3, "{} pods, {ready} ready", pods.len());
            Ok(())
        });
        stage.patch("deployments", "web", release("2"));
        cluster.meanwhile(|cluster| stage_of(cluster).patch("deployments", "web", release("3")));
        cluster.wait_until("it is rolled out", |_| versions(&stage) == "3333");
    });
    scenario.seeds(0..seeds()).check();
}

#[test]
fn every_kind_keeps_its_invariants_through_a_rollout() {
    let recreate = json!({"replicas": 2, "strategy": {"type": "Recreate"}});
    let surge = json!({"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}});
    let kinds = [
        ("deployments", json!({"replicas": 3})),
        ("deployments", recreate),
        ("statefulsets", json!({"replicas": 2})),
        ("daemonsets", json!({})),
        ("daemonsets", surge),
    ];
    for (plural, spec) in kinds {
        let scenario = Simulation::new(|sim| {
            let cluster = TestCluster::builder().test_stock_controllers().build_within(sim);
            let stage = stage_of(&cluster);
            stage.create(plural, workload("app", spec.clone()));
            cluster.advance(seconds(2));
            stage.patch(plural, "app", release("2"));
        });
        scenario.seeds(0..seeds()).check();
    }
}

/// A few by default, and `$STEADYLOOP_ROLLOUT_SEEDS` for a longer search.
fn seeds() -> u64 {
    std::env::var("STEADYLOOP_ROLLOUT_SEEDS").map_or(4, |seeds| seeds.parse().unwrap())
}

#[test]
fn no_start_of_a_schedule_happens_twice() {
    let scenario = Simulation::new(|sim| {
        let cluster = TestCluster::builder().test_stock_controllers().build_within(sim);
        let stage = stage_of(&cluster);
        let template = json!({"spec": job("", json!({}), json!({}))["spec"]});
        let spec = json!({"schedule": "* * * * *", "concurrencyPolicy": "Forbid", "successfulJobsHistoryLimit": 0, "jobTemplate": template});
        stage.create("cronjobs", json!({"metadata": {"name": "report"}, "spec": spec}));
        cluster.advance(seconds(130));
        stage.patch("cronjobs", "report", json!({"spec": {"suspend": true}}));
    });
    scenario.seeds(0..seeds()).check();
}
