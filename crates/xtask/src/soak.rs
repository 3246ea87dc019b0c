//! `cargo xtask soak`: the stock controllers on a real API server, for a long time.

use std::process::Command;

use crate::process::{cargo, run_to_end, target_folder};
use crate::{Result, control_plane};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long the rounds go on; with much under 20, memory is still filling and the soak fails
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,
}

pub(crate) fn run(options: &Options) -> Result {
    run_to_end(cargo().args(["build", "--workspace", "--bin=soak"]))?;
    let mut soak = Command::new(target_folder().join("debug/soak"));
    control_plane::provide_to(&mut soak)?;
    // A soak that is interrupted cannot delete its servers' data itself.
    let scratch = tempfile::tempdir()?;
    run_to_end(soak.env("TMPDIR", scratch.path()).arg(options.minutes.to_string()))
}
