//! The whole `steadyloop up --until-converged` command, from its start to its exit.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use steadyloop::BoxError;

use super::contestants::Figures;
use crate::usage::{cpu_seconds_of, peak_mebibytes};
use crate::workload::{deployment, list, service};

const PODS_EACH: usize = 10;

/// Runs `command` on so many Deployments of ten pods, each with a Service, on 100 nodes.
pub(super) fn converge(command: &Path, deployments: usize) -> Result<Figures, BoxError> {
    let folder = tempfile::tempdir()?;
    let [manifests, table, log] = ["apps.json", "table", "log"].map(|it| folder.path().join(it));
    let names = (0..deployments).map(|number| format!("app-{number}"));
    let objects = names.flat_map(|name| [deployment(&name, PODS_EACH), service(&name)]);
    fs::write(&manifests, list(objects))?;

    let mut up = Command::new(command);
    up.args(["up", "--until-converged", "--timeout=20m", "--nodes=100", "-f"]).arg(&manifests);
    up.stdout(File::create(&table)?).stderr(File::create(&log)?);
    let start = Instant::now();
    let mut up = up.spawn().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    // A process that has exited shows no memory, but keeps its CPU time until it is waited for.
    let mut memory: f64 = 0.0;
    while let Ok(peak) = peak_mebibytes(up.id()) {
        memory = peak;
        thread::sleep(Duration::from_millis(10));
    }
    let (time, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds_of(up.id()));
    let status = up.wait()?;

    let all: String = format!(" {PODS_EACH} addresses");
    let served = fs::read_to_string(table)?.lines().filter(|row| row.ends_with(&all)).count();
    if !status.success() || served != deployments {
        let log: String = fs::read_to_string(log)?;
        let last: &str = log.lines().last().unwrap_or_default();
        let outcome = format!("{status}, and {served} of {deployments} Services served");
        return Err(format!("{command:?} ended with {outcome}: {last}").into());
    }
    Ok(vec![("time".into(), time), ("cpu".into(), cpu?), ("memory".into(), memory)])
}
