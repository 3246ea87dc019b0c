//! `cargo xtask compat`: today's crates against each release in `tests/released`.
//!
//! It reads no git history, and builds with the workspace's features so that no dependency is
//! built twice.

mod checksums;
mod contract;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::{cargo, run_to_end, workspace_root};
use crate::{Result, api, control_plane};

/// Each release, and the checksum of its `SHA256SUMS`. It is kept outside the folder, so that the
/// folder can be neither listed anew nor deleted unnoticed.
const RELEASES: &[(&str, &str)] =
    &[("0.1.0", "bbb624c29724807afd1b4cf81729bcb8b17f4c62431c0b88d0320e31df9a7f8f")];
/// Stored samples that a crate's own tests open.
const OTHER_SAMPLES: &[(&str, &str)] = &[(
    "crates/steadyloop-store/tests/samples/format-1.db",
    "bd0714b4618006ae334e79c781ceb5815e28081946f15fb39b2af8a718edc5a8",
)];
const FOLDER: &str = "tests/released";
const EXCEPTIONS: &str = "api-exceptions.txt";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Check only this, beside the checksums
    only: Option<Part>,
    /// Record today's API, output and stored data in the folder of a new release
    #[arg(long, value_name = "VERSION", conflicts_with = "only")]
    freeze: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// The public API
    Api,
    /// The frozen programs, and the tests of the command, the routes and the stored samples
    Programs,
}

pub(crate) fn run(options: &Options) -> Result {
    if let Some(version) = &options.freeze {
        return freeze(version);
    }
    verify_frozen_files()?;
    if options.only != Some(Part::Programs) {
        check_api()?;
    }
    if options.only != Some(Part::Api) {
        for (version, _) in RELEASES {
            run_programs(version, false)?;
        }
    }
    Ok(())
}

fn folder_of(version: &str) -> PathBuf {
    workspace_root().join(FOLDER).join(version)
}

fn verify_frozen_files() -> Result {
    for entry in fs::read_dir(workspace_root().join(FOLDER))? {
        let path = entry?.path();
        if path.is_dir() && !RELEASES.iter().any(|(version, _)| path.ends_with(version)) {
            return Err(format!("{} is not in RELEASES in {}", path.display(), file!()).into());
        }
    }
    for (version, checksum) in RELEASES {
        checksums::verify(&folder_of(version), checksum)?;
    }
    for (file, checksum) in OTHER_SAMPLES {
        checksums::verify_file(&workspace_root().join(file), checksum)?;
    }
    Ok(())
}

fn check_api() -> Result {
    let today = api::list("contract")?;
    for (version, _) in RELEASES {
        let folder = folder_of(version);
        let exceptions = fs::read_to_string(folder.join(EXCEPTIONS))?;
        let breaks = contract::breaks(&folder.join("api"), today.path(), &exceptions)?;
        if !breaks.is_empty() {
            let advice =
                format!("if no program can tell, say why in {FOLDER}/{version}/{EXCEPTIONS}");
            let breaks = breaks.join("\n");
            return Err(format!("the API of {version} is broken:\n{breaks}\n{advice}").into());
        }
        println!("the API of {version} is kept");
    }
    Ok(())
}

fn run_programs(version: &str, is_recording: bool) -> Result {
    let package = format!("released-{}", version.replace('.', "-"));
    let cargo_with_release = |subcommand: &str| -> Command {
        let mut cargo = cargo();
        cargo.args([subcommand, "--locked", "--workspace"]);
        cargo.arg(format!("--features={package}/frozen"));
        cargo
    };
    let examples = format!("--example={package}-*");
    run_to_end(cargo_with_release("build").args(["--bin=steadyloop", &examples]))?;

    let mut tests = cargo_with_release("test");
    tests.arg(format!("--test={package}"));
    control_plane::provide_to(&mut tests)?;
    if is_recording {
        tests.env("STEADYLOOP_RECORD", version);
    } else {
        tests.env_remove("STEADYLOOP_RECORD");
    }
    // Programs that are killed cannot delete their files themselves.
    let scratch = tempfile::tempdir()?;
    run_to_end(tests.env("TMPDIR", scratch.path()))
        .map_err(|error| format!("what worked with {version} fails: {error}").into())
}

fn freeze(version: &str) -> Result {
    let folder = folder_of(version);
    if RELEASES.iter().any(|(released, _)| *released == version) {
        return Err(format!("{version} is frozen already").into());
    }
    if !folder.join("Cargo.toml").is_file() {
        return Err(format!("{} has no package; see docs/contributing.md", folder.display()).into());
    }
    for recorded in ["api", "recorded", "samples"].map(|name| folder.join(name)) {
        if recorded.exists() {
            fs::remove_dir_all(&recorded)?;
        }
        fs::create_dir(recorded)?;
    }
    copy_files(api::list("contract")?.path(), &folder.join("api"))?;
    run_programs(version, true)?;
    let checksum = checksums::freeze(&folder)?;
    println!("add ({version:?}, {checksum:?}) to RELEASES in {}", file!());
    Ok(())
}

fn copy_files(from: &Path, to: &Path) -> Result {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        fs::copy(entry.path(), to.join(entry.file_name()))?;
    }
    Ok(())
}
