//! `cargo xtask api`: the listings in `docs/api`, so that a change of the API shows in a review.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::process::{cargo, run_to_end, target_folder, workspace_root};
use crate::{Result, rustdoc};

const LISTINGS: &str = "docs/api";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Change nothing, and fail if the listings are out of date
    #[arg(long)]
    check: bool,
}

/// Writes `LIBRARY.txt` for each shipped library into a temporary folder. `mode` is `list-api`'s.
pub(crate) fn list(mode: &str) -> Result<TempDir> {
    let (root, target) = (workspace_root(), target_folder());
    // The whole workspace, so that dependencies have the features that they were already built with.
    rustdoc::describe(root, &target, &["--workspace"], "")?;
    let fresh = tempfile::tempdir_in(&target)?;
    let mut list = cargo();
    list.args(["run", "--quiet", "--locked", "-p=xtask", "--features=list-api", "--bin=list-api"]);
    list.arg(mode);
    for library in rustdoc::libraries(root)? {
        list.arg(rustdoc::json(&target, &library)).arg(fresh.path().join(library + ".txt"));
    }
    run_to_end(&mut list)?;
    Ok(fresh)
}

pub(crate) fn run(options: &Options) -> Result {
    let root = workspace_root();
    let fresh = list("listing")?;
    if options.check {
        let mut diff = Command::new("diff");
        diff.current_dir(root).args(["-rNU0", LISTINGS]).arg(fresh.path());
        let advice = "if the change is meant, run `cargo xtask api` and commit the result";
        return run_to_end(&mut diff).map_err(|error| {
            format!("the public API is not as {LISTINGS} lists it ({error}); {advice}").into()
        });
    }
    let kept = root.join(LISTINGS);
    if kept.exists() {
        fs::remove_dir_all(&kept)?;
    }
    fs::create_dir(&kept)?;
    for listing in fs::read_dir(fresh.path())? {
        let listing = listing?;
        fs::copy(listing.path(), kept.join(listing.file_name()))?;
    }
    Ok(())
}
