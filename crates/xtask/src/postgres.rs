//! Installs PostgreSQL.

use std::env;
use std::path::{self, PathBuf};
use std::process::Command;

use crate::Result;
use crate::process::{run_to_end, target_folder};

const VERSION: &str = "18";
const FOLDER_VARIABLE: &str = "STEADYLOOP_POSTGRES";

/// Lets `command` find the server and its tools, installing them first if need be.
pub(crate) fn provide_to(command: &mut Command) -> Result {
    let folder = match env::var_os(FOLDER_VARIABLE) {
        Some(folder) => path::absolute(folder)?,
        None => installed()?,
    };
    if !folder.join("initdb").is_file() {
        return Err(format!("there is no initdb in {}", folder.display()).into());
    }
    command.env(FOLDER_VARIABLE, folder);
    Ok(())
}

fn installed() -> Result<PathBuf> {
    let prefix = target_folder().join(format!("postgresql-{VERSION}"));
    if !prefix.join("bin/initdb").is_file() {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--channel=conda-forge", "--prefix"]);
        run_to_end(micromamba.arg(&prefix).arg(format!("postgresql={VERSION}"))).map_err(
            |error| {
                format!("{error}; install micromamba, or set {FOLDER_VARIABLE} to PostgreSQL's bin")
            },
        )?;
    }
    Ok(prefix.join("bin"))
}
