//! The stock controllers and kube-controller-manager, each on a real API server.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::ReplicaSet;
use steadyloop::{BoxError, Context, Loop};
use steadyloop_kube::{ObjectKey, serde_json};
use steadyloop_tests::{ControlPlane, Program};

use super::contestants::{Figures, our_command};
use crate::usage::{cpu_seconds_of, peak_mebibytes};
use crate::workload::{list, replica_set, service};

const REPLICA_SETS: usize = 100;
/// The same for both, and so high that neither is throttled.
const FLAGS: [&str; 4] = [
    "--controllers=endpoint,replicaset,job",
    "--kube-api-qps=5000",
    "--kube-api-burst=5000",
    "--leader-elect=false",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Controllers {
    Ours,
    Theirs,
}

/// A control plane that holds 10,000 pods, with their ReplicaSets and Services.
pub(super) fn populated() -> Result<ControlPlane, BoxError> {
    let plane = ControlPlane::start();
    let services = plane.folder().join("services.json");
    std::fs::write(&services, list((0..REPLICA_SETS).map(|number| service(&name(number)))))?;
    plane.kubectl(&["create", "--filename", &services.to_string_lossy()]);
    let _filling = start(&plane, Controllers::Ours)?;
    scale_up(&plane, 100)?;
    Ok(plane)
}

pub(super) fn start_up(plane: &ControlPlane, whose: Controllers) -> Result<Figures, BoxError> {
    let program = start(plane, whose)?;
    Ok(vec![
        ("memory".into(), peak_mebibytes(program.id())?),
        ("cpu".into(), cpu_seconds_of(program.id())?),
    ])
}

pub(super) fn many_replica_sets(whose: Controllers) -> Result<Figures, BoxError> {
    let plane = ControlPlane::start();
    let program = start(&plane, whose)?;
    let (writes_before, began) = (writes(&plane)?, Instant::now());
    scale_up(&plane, 20)?;
    let time = began.elapsed().as_secs_f64();
    wait_until_quiet(&program)?;
    Ok(vec![
        ("time".into(), time),
        ("cpu".into(), cpu_seconds_of(program.id())?),
        ("memory".into(), peak_mebibytes(program.id())?),
        ("writes".into(), writes(&plane)? - writes_before - REPLICA_SETS as f64),
    ])
}

/// Returns once the controllers have reconciled a ReplicaSet that is new to them, and gone quiet.
fn start(plane: &ControlPlane, whose: Controllers) -> Result<Program, BoxError> {
    let (cx, sets) = (Context::background(), plane.client().api::<ReplicaSet>());
    let probe = sets.create(&cx, &serde_json::from_value(replica_set("probe", 0))?)?.key();
    let program = match whose {
        Controllers::Theirs => plane.controller_manager(&FLAGS),
        Controllers::Ours => {
            let mut ours = Command::new(our_command()?);
            ours.args(["controllers", "--kubeconfig"]).arg(plane.kubeconfig()).args(FLAGS);
            Program::spawn(&mut ours, &plane.folder().join("steadyloop.log"))
        }
    };
    wait_for_status(plane, &probe, 0)?;
    sets.delete(&cx, &probe)?;
    wait_until_quiet(&program)?;
    Ok(program)
}

fn scale_up(plane: &ControlPlane, pods_each: i32) -> Result<(), BoxError> {
    let (cx, sets) = (Context::background(), plane.client().api::<ReplicaSet>());
    let mut keys: Vec<ObjectKey> = Vec::new();
    for number in 0..REPLICA_SETS {
        let set = serde_json::from_value(replica_set(&name(number), pods_each as usize))?;
        keys.push(sets.create(&cx, &set)?.key());
    }
    keys.iter().try_for_each(|key| wait_for_status(plane, key, pods_each))
}

fn wait_for_status(plane: &ControlPlane, key: &ObjectKey, pods: i32) -> Result<(), BoxError> {
    let cx = Context::background().with_timeout(Duration::from_secs(600));
    let sets = plane.client().api::<ReplicaSet>();
    Ok(Loop::every(Duration::from_millis(50)).until(&cx, || {
        let status = sets.get(&cx, key).ok()??.status?;
        (status.observed_generation.is_some() && status.replicas == pods).then_some(())
    })?)
}

fn wait_until_quiet(program: &Program) -> Result<(), BoxError> {
    for _ in 0..120 {
        let before = cpu_seconds_of(program.id())?;
        thread::sleep(Duration::from_secs(1));
        if cpu_seconds_of(program.id())? - before < 0.025 {
            return Ok(());
        }
    }
    Err("the controllers did not go quiet in two minutes".into())
}

/// The writes to pods, ReplicaSets and events that the server has counted.
fn writes(plane: &ControlPlane) -> Result<f64, BoxError> {
    let has = |line: &str, label: &str, values: &[&str]| {
        values.iter().any(|value| line.contains(&format!(",{label}=\"{value}\"")))
    };
    let metrics = plane.kubectl(&["get", "--raw", "/metrics"]);
    let counts = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total{")
            && has(line, "resource", &["pods", "replicasets", "events"])
            && has(line, "verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
    });
    counts.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
}

fn name(number: usize) -> String {
    format!("app-{number}")
}
