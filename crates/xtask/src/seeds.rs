//! `cargo xtask seeds`: the stock controllers under many seeds, in a release build.

use std::path::PathBuf;

use crate::Result;
use crate::process::{cargo, run_to_end, workspace_root};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The seeds to run; B is excluded
    #[arg(long, value_name = "A..B", default_value = "0..100000")]
    seeds: String,
    /// Manifests to simulate, each in its own runs [default: each one in examples/manifests/simulate]
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    paths: Vec<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result {
    for path in options.manifests()? {
        eprintln!("simulating {}", path.display());
        let mut simulate = cargo();
        simulate.args([
            "run",
            "--quiet",
            "--release",
            "--package=steadyloop-cli",
            "--",
            "simulate",
        ]);
        run_to_end(simulate.args(["--seeds", &options.seeds, "-f"]).arg(path))?;
    }
    Ok(())
}

impl Options {
    /// Absolute, since cargo runs in the workspace's root.
    fn manifests(&self) -> Result<Vec<PathBuf>> {
        let mut paths: Vec<PathBuf> = self.paths.clone();
        if paths.is_empty() {
            for entry in workspace_root().join("examples/manifests/simulate").read_dir()? {
                paths.push(entry?.path());
            }
            paths.sort();
        }
        paths.iter().map(|path| Ok(std::path::absolute(path)?)).collect()
    }
}
