//! The shipped libraries, as rustdoc's JSON describes them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::process::{cargo, run_to_end, workspace_root};

/// The format of the JSON, and how it words some items, change with Rust's minor version.
const RUST: &str = env!("CARGO_PKG_RUST_VERSION");

/// The names of the shipped libraries in the workspace at `root`.
pub(crate) fn libraries(root: &Path) -> Result<Vec<String>> {
    let mut names: Vec<String> = Vec::new();
    for entry in fs::read_dir(root.join("crates"))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with("steadyloop") && entry.path().join("src/lib.rs").is_file() {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

/// Writes the JSON of the packages that `selection` gives cargo, with rustdoc's further `flags`.
pub(crate) fn describe(root: &Path, target: &Path, selection: &[&str], flags: &str) -> Result {
    require_our_rust()?;
    let mut doc = cargo();
    doc.current_dir(root).args(["doc", "--locked", "--no-deps", "--lib"]).args(selection);
    doc.arg("--target-dir").arg(target);
    doc.env("RUSTDOC", workspace_root().join("crates/xtask/rustdoc-json.sh"));
    run_to_end(doc.env("RUSTDOCFLAGS", format!("-Zunstable-options --output-format=json {flags}")))
}

/// Where [`describe`] puts the JSON of `library`.
pub(crate) fn json(target: &Path, library: &str) -> PathBuf {
    target.join("doc").join(library.replace('-', "_") + ".json")
}

fn require_our_rust() -> Result {
    let output = Command::new("rustdoc").arg("--version").output();
    let output = output.map_err(|error| format!("cannot run rustdoc: {error}"))?;
    let found = String::from_utf8_lossy(&output.stdout);
    if found.starts_with(&format!("rustdoc {RUST}.")) {
        return Ok(());
    }
    let advice = format!("run it as `cargo +{RUST} xtask …`");
    Err(format!("this command reads the JSON of Rust {RUST}, not of {}; {advice}", found.trim())
        .into())
}
