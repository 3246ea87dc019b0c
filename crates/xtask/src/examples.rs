//! `cargo xtask examples`: every example that needs no cluster. Each checks its own result.

use std::fs;
use std::process::Command;
use std::time::Instant;

use crate::Result;
use crate::process::{cargo, run_to_end, target_folder, workspace_root};

/// The tests in `examples/kubernetes` run these, against both kinds of cluster.
const NEED_A_CLUSTER: [&str; 2] = ["budgets", "operator"];

#[expect(clippy::disallowed_methods, reason = "it reports real time")]
pub(crate) fn run() -> Result {
    run_to_end(cargo().args(["build", "--workspace", "--examples"]))?;
    let mut failed = Vec::new();
    for name in names()? {
        println!("\n== {name}");
        let started = Instant::now();
        let program = target_folder().join("debug/examples").join(&name);
        match run_to_end(&mut Command::new(program)) {
            Ok(()) => println!("ok in {:.1?}", started.elapsed()),
            Err(error) => {
                println!("{error}");
                failed.push(name);
            }
        }
    }
    if failed.is_empty() { Ok(()) } else { Err(format!("failed: {}", failed.join(", ")).into()) }
}

/// Every `NAME.rs` and `NAME/main.rs`, so that a new example cannot be forgotten.
fn names() -> Result<Vec<String>> {
    let mut names = Vec::new();
    let folder = workspace_root().join("examples");
    for entry in fs::read_dir(&folder)?.chain(fs::read_dir(folder.join("kubernetes"))?) {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "rs") || path.join("main.rs").is_file() {
            names.extend(path.file_stem().map(|name| name.to_string_lossy().into_owned()));
        }
    }
    names.retain(|name| !NEED_A_CLUSTER.contains(&name.as_str()));
    names.sort();
    Ok(names)
}
