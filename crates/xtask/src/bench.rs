//! `cargo xtask bench`: steadyloop and its peers on the same work.

use crate::Result;
use crate::process::{cargo, run_to_end};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Options {
    /// Passed on to the benchmark; see --help
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result {
    let mut bench = cargo();
    bench.args(["run", "--release", "--package=bench", "--", "compare"]).args(&options.arguments);
    run_to_end(&mut bench)
}
