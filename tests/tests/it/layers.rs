//! A crate's top-level modules import each other in one direction only.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// A module of the core may use only those before it.
const ORDER: &str = "failure wait_error run_error control_error key action thread_name stop clock random backoff \
    notify term write_log observe context rate fan_out nudge loops queue informer election source durable \
    controller runtime manager service";

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// What follows each path to the crate's root, outside comments and tests. `depth` is how many
/// `super`s lead there.
fn roots_used(source: &str, depth: usize) -> BTreeSet<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.lines().map(|line| line.split("//").next().unwrap());
    let code = lines.collect::<String>().replace(&"super::".repeat(depth), "crate::");
    let first_word = |rest: &str| {
        rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .next()
            .unwrap()
            .to_owned()
    };
    code.split("crate::").skip(1).map(first_word).collect()
}

/// Checks that each top-level module of a package uses only those before it in `order`.
fn check_layers(package: &str, order: &str) {
    let order: Vec<&str> = order.split_whitespace().collect();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../crates/{package}/src"));
    let mut wrong = Vec::new();
    for file in
        files(&root).iter().filter(|file| !file.ends_with("lib.rs") && !file.ends_with("tests.rs"))
    {
        let relative = file.strip_prefix(&root).unwrap();
        let module = relative.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let position = order
            .iter()
            .position(|name| *name == module)
            .unwrap_or_else(|| panic!("add {module} to the order"));
        let depth = relative.iter().count() - usize::from(file.ends_with("mod.rs"));
        // A name that is no module is a re-export or a group, which would hide where it comes from.
        for used in roots_used(&fs::read_to_string(file).unwrap(), depth) {
            if !order[..=position].contains(&&*used) {
                wrong.push(format!("{} uses crate::{used}", relative.display()));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_cores_top_level_modules_have_no_cycle() {
    check_layers("steadyloop", ORDER);
}

#[test]
fn the_stores_top_level_modules_have_no_cycle() {
    check_layers("steadyloop-store", "model rules storage admission registry rest store");
}

#[test]
fn every_way_to_name_another_module_is_seen() {
    let source =
        "use crate::a::X; // crate::no\nuse super::super::b; use super::c; use crate::{d, e};";
    assert_eq!(roots_used(source, 2), ["", "a", "b"].map(str::to_owned).into());
}
