//! `cargo xtask semver COMMIT`: cargo-semver-checks, on the working tree against a commit.
//!
//! The tool is handed rustdoc's JSON. Left to itself it would build every dependency anew for each
//! side of each crate.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::process::{cargo, run_to_end, target_folder, workspace_root};
use crate::{Result, rustdoc};

/// A release that reads the JSON of our Rust.
const INSTALL: &str = "cargo install --locked cargo-semver-checks@0.51.0";
/// Its lints must see what is private or hidden, to tell what users could have relied on.
const FLAGS: &str = "--document-private-items --document-hidden-items --cap-lints=allow";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The commit or tag whose users must not be broken
    commit: String,
    /// Check only this crate; may be repeated
    #[arg(long, short, value_name = "CRATE")]
    package: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result {
    if !cargo().args(["semver-checks", "--version"]).output()?.status.success() {
        return Err(format!("cargo-semver-checks is missing; run `{INSTALL}`").into());
    }
    let (root, target) = (workspace_root(), target_folder());
    // Cargo would take one tree's artifacts for the other's, if they shared a folder.
    let (old_root, old_target) = (target.join("semver/source"), target.join("semver/target"));
    export(&options.commit, &old_root)?;

    let (old, new) = (rustdoc::libraries(&old_root)?, rustdoc::libraries(root)?);
    if let Some(unknown) = options.package.iter().find(|name| !old.contains(name)) {
        return Err(format!("{} has no library called {unknown}", options.commit).into());
    }
    let chosen: &[String] = if options.package.is_empty() { &old } else { &options.package };
    if let Some(removed) = chosen.iter().find(|name| !new.contains(name)) {
        return Err(format!("the library {removed} has been removed").into());
    }
    let selection: Vec<&str> = match &options.package[..] {
        [] => vec!["--workspace"],
        names => names.iter().flat_map(|name| ["--package", name]).collect(),
    };
    rustdoc::describe(&old_root, &old_target, &selection, FLAGS)?;
    rustdoc::describe(root, &target, &selection, FLAGS)?;

    let mut failed: Vec<&str> = Vec::new();
    for library in chosen {
        println!("\n== {library}");
        let mut check = cargo();
        // Whatever the version numbers say, no release may break its users.
        check.args(["semver-checks", "--release-type=minor"]);
        check.arg("--baseline-rustdoc").arg(rustdoc::json(&old_target, library));
        check.arg("--current-rustdoc").arg(rustdoc::json(&target, library));
        if run_to_end(&mut check).is_err() {
            failed.push(library);
        }
    }
    if failed.is_empty() { Ok(()) } else { Err(format!("failed: {}", failed.join(", ")).into()) }
}

fn export(commit: &str, folder: &Path) -> Result {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder)?;
    let archive = folder.with_extension("tar");
    let mut git = Command::new("git");
    git.current_dir(workspace_root()).args(["archive", "--output"]).arg(&archive);
    run_to_end(git.args(["--end-of-options", commit]))?;
    // With the commit's own dates, the files could look older than another commit's artifacts.
    run_to_end(Command::new("tar").arg("-xmf").arg(&archive).arg("-C").arg(folder))
}
