//! The flags that name manifests.

use std::path::PathBuf;

use clap::Args;
use steadyloop_cluster::Manifests;

use crate::failure::Failure;
use crate::values::Switch;

#[derive(Args)]
pub(crate) struct ManifestFlags {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    paths: Vec<PathBuf>,
    /// Also read the folders inside folders
    #[arg(short = 'R', long, switch = false)]
    recursive: bool,
}

impl ManifestFlags {
    pub(crate) fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    pub(crate) fn read(&self) -> Result<Manifests, Failure> {
        Ok(match self.recursive {
            true => Manifests::read_recursively(&self.paths)?,
            false => Manifests::read(&self.paths)?,
        })
    }
}
