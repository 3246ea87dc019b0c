//! `cargo xtask bench`: steadyloop and its peers on the same work.

use std::process::Command;

use crate::process::{cargo, run_to_end, target_folder};
use crate::{Result, control_plane};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Options {
    /// Passed on to the benchmark; see --help
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result {
    run_to_end(cargo().args(["build", "--release", "--package=bench"]))?;
    let mut bench = Command::new(target_folder().join("release/bench"));
    control_plane::provide_to(&mut bench)?;
    run_to_end(bench.arg("compare").args(&options.arguments))
}
