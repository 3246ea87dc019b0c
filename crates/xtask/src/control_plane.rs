//! Installs etcd, kube-apiserver, kube-controller-manager and kubectl, and Prometheus.

use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use crate::Result;
use crate::process::{run_to_end, target_folder};

const VERSION: &str = "1.34.3";
const FOLDER_VARIABLE: &str = "STEADYLOOP_CONTROL_PLANE";
const PROGRAMS: [&str; 6] =
    ["etcd", "etcdctl", "kube-apiserver", "kube-controller-manager", "kubectl", "prometheus"];

/// Lets `command` find the programs, installing them first if need be.
pub(crate) fn provide_to(command: &mut Command) -> Result {
    let folder = match env::var_os(FOLDER_VARIABLE) {
        Some(folder) => path::absolute(folder)?,
        None => installed()?,
    };
    if let Some(program) = missing_from(&folder) {
        return Err(format!("there is no {program} in {}", folder.display()).into());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(iter::once(folder.clone()).chain(env::split_paths(&path)))?;
    command.env("PATH", path).env(FOLDER_VARIABLE, folder);
    Ok(())
}

fn installed() -> Result<PathBuf> {
    let prefix = target_folder().join(format!("control-plane-{VERSION}"));
    let folder = prefix.join("bin");
    if missing_from(&folder).is_some() {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--channel=conda-forge", "--prefix"]);
        micromamba.arg(&prefix).args(["etcd", "prometheus"]);
        micromamba.args(["server", "client"].map(|part| format!("kubernetes-{part}={VERSION}")));
        run_to_end(&mut micromamba).map_err(|error| {
            let programs = PROGRAMS.join(", ");
            format!(
                "{error}; install micromamba, or set {FOLDER_VARIABLE} to a folder with {programs}"
            )
        })?;
    }
    Ok(folder)
}

fn missing_from(folder: &Path) -> Option<&'static str> {
    PROGRAMS.into_iter().find(|program| !folder.join(program).is_file())
}
