//! Running cargo and other programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

pub(crate) fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("xtask is in crates/")
}

pub(crate) fn target_folder() -> PathBuf {
    workspace_root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// The cargo that started this program, in the workspace's root.
pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(workspace_root());
    cargo
}

/// Runs `command`, and fails if it does. Whatever it started and left behind is killed, also when
/// this program is interrupted.
#[cfg(unix)]
pub(crate) fn run_to_end(command: &mut Command) -> Result {
    use std::os::unix::process::CommandExt;
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
    use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

    let name = command.get_program().to_string_lossy().into_owned();
    let mut signals = signal_hook::iterator::Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGTERM])?;
    let child = command.process_group(0).stdin(Stdio::null()).spawn();
    let mut child = child.map_err(|error| format!("cannot run {name}: {error}"))?;
    let group = Pid::from_child(&child);
    while signals.forever().next() == Some(SIGCHLD) && child.try_wait()?.is_none() {}
    if test_kill_process_group(group).is_ok() {
        let _ = kill_process_group(group, Signal::KILL);
    }
    let status = child.wait()?;
    if status.success() { Ok(()) } else { Err(format!("{name} ended with {status}").into()) }
}

#[cfg(not(unix))]
pub(crate) fn run_to_end(_: &mut Command) -> Result {
    Err("this command needs a Unix system".into())
}
