//! `cargo xtask torture`: the core's torture test, over many seeds.

use crate::Result;
use crate::process::{cargo, run_to_end};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The seeds to run, in turn; B is excluded
    #[arg(long, value_name = "A..B", default_value = "0..1000000", value_parser = seed_range)]
    seeds: String,
    /// Begin no more seeds after this long
    #[arg(long, default_value_t = 600)]
    seconds: u32,
}

pub(crate) fn run(options: &Options) -> Result {
    let mut test = cargo();
    test.args(["test", "--package=steadyloop", "--test=torture", "--", "--nocapture"]);
    test.env("STEADYLOOP_TORTURE_SEEDS", &options.seeds);
    run_to_end(test.env("STEADYLOOP_TORTURE_SECONDS", options.seconds.to_string()))
}

fn seed_range(text: &str) -> std::result::Result<String, &'static str> {
    let bounds = text.split_once("..").map(|(first, end)| (first.parse::<u64>(), end.parse()));
    match bounds {
        Some((Ok(first), Ok(end))) if first < end => Ok(text.to_owned()),
        _ => Err("give two numbers, the first below the second, as in 0..100"),
    }
}
