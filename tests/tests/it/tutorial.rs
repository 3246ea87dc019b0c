//! Runs `docs/tutorial-operator.md`. `build.rs` extracts its code, before and after the fix.

use std::process::Command;
use std::{env, thread};

use steadyloop::Context;
use steadyloop_cluster::{Cluster, Manifests};
use steadyloop_kube::k8s_openapi::api::core::v1::Pod;
use steadyloop_tests::{Program, Running, eventually};

macro_rules! extracted {
    ($name:literal) => {
        concat!(env!("OUT_DIR"), "/", $name)
    };
}

#[expect(dead_code, reason = "`main` is run in the fixed version")]
mod with_bug {
    include!(extracted!("with_bug.rs"));
}

mod fixed {
    include!(extracted!("fixed.rs"));

    pub(super) fn run_main() {
        main().unwrap();
    }
}

#[test]
fn the_first_version_fails_with_the_report_that_the_page_shows() {
    // The report names the test after its thread.
    let thread = thread::Builder::new().name("faults_do_not_change_the_end_state".into());
    let test = thread.spawn(with_bug::faults_do_not_change_the_end_state).unwrap();
    let report = test.join().expect_err("the bug was not found").downcast::<String>().unwrap();
    let shown = include_str!(extracted!("report"));
    assert!(report.trim() == shown.trim(), "copy this report into the page:\n\n{report}");
}

/// The test starts a copy of itself as the operator, because `main` reads the environment and
/// handles signals.
#[test]
fn main_reconciles_the_sample_and_stops_on_sigterm() {
    const AS_OPERATOR: &str = "STEADYLOOP_TUTORIAL_OPERATOR";
    if env::var_os(AS_OPERATOR).is_some() {
        return fixed::run_main();
    }
    let folder = tempfile::tempdir().unwrap();
    let kubeconfig = folder.path().join("kubeconfig");
    let cluster = Cluster::builder().listen(([127, 0, 0, 1], 0)).build().unwrap();
    cluster.write_kubeconfig(&kubeconfig).unwrap();
    let _running = Running::start(cluster.manager());

    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "tutorial::main_reconciles_the_sample_and_stops_on_sigterm"]);
    command.env(AS_OPERATOR, "1").env("KUBECONFIG", &kubeconfig);
    let mut operator = Program::spawn(&mut command, &folder.path().join("log"));

    let sample = Manifests::parse("hello.yaml", include_str!(extracted!("hello.yaml"))).unwrap();
    eventually("the operator has installed its CRD", || cluster.apply(&sample).ok());
    eventually("the Website is ready", || {
        let mut objects = cluster.objects().into_iter();
        objects.find(|object| object["kind"] == "Website" && object["status"]["ready"] == 2)
    });
    assert_eq!(cluster.client().api::<Pod>().list(&Context::background()).unwrap().len(), 2);
    assert!(operator.terminate().success());
}

/// `cargo xtask package` builds the template's dependencies outside the workspace.
#[test]
fn the_dependencies_are_among_those_that_steadyloop_new_writes() {
    let template = include_str!("../../../crates/steadyloop-cli/templates/operator/Cargo.toml.in");
    for line in include_str!(extracted!("Cargo.toml.in")).lines() {
        let expected = line.strip_suffix(r#"git = "URL" }"#).unwrap_or(line);
        assert!(template.contains(expected), "{line}");
    }
}
