//! `list-api listing|contract (JSON OUTPUT)…`: a crate's public API, from rustdoc's JSON.

mod contract;
mod listing;

use std::path::{Path, PathBuf};
use std::{env, fs};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result {
    let describe: fn(&Path) -> Result<String> = match env::args().nth(1).as_deref() {
        Some("listing") => listing::describe,
        Some("contract") => contract::describe,
        _ => return Err("expected `listing` or `contract`".into()),
    };
    let paths: Vec<PathBuf> = env::args_os().skip(2).map(PathBuf::from).collect();
    for [json, output] in paths.as_chunks().0 {
        let text = describe(json).map_err(|error| format!("{}: {error}", json.display()))?;
        fs::write(output, text)?;
    }
    Ok(())
}
