//! `cargo xtask durable`: the kill rounds and the benchmark of durable keys.

use std::process::Command;

use crate::process::{cargo, run_to_end, target_folder, workspace_root};
use crate::{Result, postgres};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Options {
    /// `kill-rounds` or `bench`, and its options; see --help
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result {
    run_to_end(cargo().args(["build", "--release", "--package=steadyloop-durable-tests"]))?;
    let programs = target_folder().join("release");
    if options.arguments.first().is_some_and(|task| task == "bench") {
        let mut go = Command::new("go");
        go.current_dir(workspace_root().join("crates/bench/peers/river"));
        run_to_end(go.args(["build", "-o"]).arg(programs.join("river")))?;
    }
    let mut durable = Command::new(programs.join("durable"));
    postgres::provide_to(&mut durable)?;
    // A run that is interrupted cannot delete its server's data itself.
    let scratch = tempfile::tempdir()?;
    run_to_end(durable.env("TMPDIR", scratch.path()).args(&options.arguments))
}
