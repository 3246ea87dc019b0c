//! What the nodes do with their pods.

use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// More would slow down the pods' programs that close every possible descriptor.
const MOST_FILES: u64 = 65_536;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Runtime {
    /// Run nothing, and report pods as a kubelet would
    Simulated,
    /// Run each container's command as a local process, as you: no images, no isolation
    Process,
}

/// The usual limit of 1,024 is about 500 proxied connections.
pub(crate) fn raise_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(MOST_FILES).min(MOST_FILES);
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        log::warn!("cannot raise the limit on open files to {wanted}: {error}");
    }
}
