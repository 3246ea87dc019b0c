//! Installs Playwright, with which the live page's tests drive the system's Chromium.

use std::process::Command;

use crate::Result;
use crate::process::{run_to_end, target_folder};

const VERSION: &str = "1.66.1";

/// Lets the Node.js scripts that `command` runs find it, installing it first if need be.
pub(crate) fn provide_to(command: &mut Command) -> Result {
    let prefix = target_folder().join(format!("playwright-{VERSION}"));
    let modules = prefix.join("node_modules");
    if !modules.join("playwright-core").is_dir() {
        let mut npm = Command::new("npm");
        npm.args(["install", "--silent", "--no-audit", "--no-fund", "--prefix"]).arg(&prefix);
        run_to_end(npm.arg(format!("playwright-core@{VERSION}")))?;
    }
    command.env("NODE_PATH", modules);
    Ok(())
}
