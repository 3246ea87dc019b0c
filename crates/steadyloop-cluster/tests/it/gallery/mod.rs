//! Small operators, each with one planted bug and a corrected twin. None has a check of its own.

mod edits;
mod faults;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use steadyloop_cluster::TestCluster;
use steadyloop_cluster::sim::{Failure, FailureKind, Sim, Simulation};
use steadyloop_kube::CustomResource;

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(crates(kube_core = "steadyloop_kube::kube_core"))]
#[kube(group = "example.com", version = "v1", kind = "Database", namespaced)]
#[kube(status = "DatabaseStatus")]
struct DatabaseSpec {
    replicas: u8,
    user: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
struct DatabaseStatus {
    phase: String,
}

const SHOP: &str = "
apiVersion: example.com/v1
kind: Database
metadata: {name: shop}
spec: {replicas: 2, user: ada}";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Twin {
    Buggy,
    Corrected,
}

fn cluster_in(sim: &Sim) -> TestCluster {
    let cluster =
        TestCluster::builder().nodes(0).controllers(["garbagecollector"]).build_within(sim);
    cluster.install_crd::<Database>();
    cluster
}

/// `STEADYLOOP_SEEDS` tries the twins on more seeds.
#[track_caller]
fn tells_apart(scenario: fn(&TestCluster, Twin), kind: FailureKind, symptom: &str) -> Failure {
    let simulate = |twin: Twin| {
        let simulation = Simulation::parallel(move |sim| scenario(&cluster_in(sim), twin));
        simulation.with_all_faults().compare_with_fault_free()
    };
    let failure = simulate(Twin::Buggy).seeds(0..300).run().expect_err("the bug was not found");
    println!("{failure}");
    assert_eq!(failure.kind(), kind);
    assert!(failure.to_string().contains(symptom));
    let again = simulate(Twin::Buggy).replay(&failure.replay()).run().unwrap_err();
    assert_eq!(again.to_string().lines().next(), failure.to_string().lines().next());
    simulate(Twin::Corrected).seeds(failure.seed().saturating_sub(4)..failure.seed() + 8).check();
    failure
}
