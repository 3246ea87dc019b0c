//! `cargo xtask new`: lints and tests the projects that `steadyloop new` writes.
//!
//! They are built as two more members of a mirror of this workspace, made of links. Every
//! dependency then has the version, the features and the relative path that it has here, so cargo
//! finds it built already.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::process::{cargo, run_to_end, target_folder, workspace_root};

const OPERATOR: &str = "new-operator";
const SERVICE: &str = "new-service";
const NAME_IN_TEMPLATES: &str = "project-name";
/// Chosen by target and not by package, which would change the features of the dependencies.
const TESTS: [&str; 3] = ["--workspace", "--test=operator", "--test=service"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Rewrite the YAML of the operator's template from its tests
    #[arg(long)]
    update: bool,
}

pub(crate) fn run(options: &Options) -> Result {
    generate()?;
    let packages = [OPERATOR, SERVICE].map(|name| format!("--package={name}"));
    run_to_end(cargo_in_mirror().args(["fmt", "--check"]).args(packages))?;
    let programs = [OPERATOR, SERVICE].map(|name| format!("--bin={name}"));
    run_to_end(
        cargo_in_mirror().arg("clippy").args(TESTS).args(programs).args(["--", "-D", "warnings"]),
    )?;
    let update = if options.update { "1" } else { "0" };
    run_to_end(cargo_in_mirror().arg("test").args(TESTS).env("STEADYLOOP_UPDATE", update))?;
    if options.update {
        let template = workspace_root().join("crates/steadyloop-cli/templates/operator/deploy");
        for entry in mirror().join(OPERATOR).join("deploy").read_dir()? {
            let entry = entry?;
            let text = fs::read_to_string(entry.path())?.replace(OPERATOR, NAME_IN_TEMPLATES);
            fs::write(template.join(entry.file_name()), text)?;
        }
    }
    Ok(())
}

/// Leaves the projects in `target/new` and their programs in `target/debug`, for the tests that run them.
pub(crate) fn build() -> Result {
    generate()?;
    run_to_end(cargo_in_mirror().args(["test", "--no-run"]).args(TESTS))
}

fn generate() -> Result {
    // An example among the targets gives the dependencies the features that they have in tests.
    run_to_end(cargo().args(["build", "--workspace", "--bin=steadyloop", "--example=budgets"]))?;
    let mirror = mirror();
    if mirror.exists() {
        fs::remove_dir_all(&mirror)?;
    }
    fs::create_dir_all(&mirror)?;
    for name in ["crates", "docs", "examples", "tests", "README.md", ".clippy.toml"] {
        link(&workspace_root().join(name), &mirror.join(name))?;
    }
    fs::copy(workspace_root().join("Cargo.lock"), mirror.join("Cargo.lock"))?;
    // A new project has rustfmt's defaults.
    fs::write(mirror.join("rustfmt.toml"), "")?;
    let manifest = fs::read_to_string(workspace_root().join("Cargo.toml"))?;
    let members = format!("members = [{OPERATOR:?}, {SERVICE:?}, ");
    fs::write(mirror.join("Cargo.toml"), manifest.replacen("members = [", &members, 1))?;
    // Clippy checks every member again if the root's manifest is newer than its last run.
    let modified = workspace_root().join("Cargo.toml").metadata()?.modified()?;
    fs::File::options().write(true).open(mirror.join("Cargo.toml"))?.set_modified(modified)?;
    for (name, flag) in [(OPERATOR, None), (SERVICE, Some("--service"))] {
        let mut new = Command::new(target_folder().join("debug/steadyloop"));
        run_to_end(new.current_dir(&mirror).args(["new", name, "--path=."]).args(flag))?;
        // A member cannot be a workspace, or have profiles.
        let path = mirror.join(name).join("Cargo.toml");
        let manifest = fs::read_to_string(&path)?;
        fs::write(path, manifest.split("\n[workspace]").next().unwrap_or_default())?;
    }
    Ok(())
}

fn mirror() -> PathBuf {
    target_folder().join("new")
}

fn cargo_in_mirror() -> Command {
    let mut cargo = cargo();
    cargo.current_dir(mirror()).env("CARGO_TARGET_DIR", target_folder());
    cargo
}

#[cfg(unix)]
fn link(original: &Path, link: &Path) -> Result {
    Ok(std::os::unix::fs::symlink(original, link)?)
}

#[cfg(not(unix))]
fn link(_: &Path, _: &Path) -> Result {
    Err("this command needs a Unix system".into())
}
