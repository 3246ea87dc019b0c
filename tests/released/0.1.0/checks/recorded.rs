//! What the release itself gave, one fact a line, in the folder `recorded`.

use std::collections::BTreeSet;
use std::{env, fs};

use serde_json::Value;

use crate::program::released;

pub(crate) type Facts = BTreeSet<String>;

/// True only under `cargo xtask compat --freeze`, when today's code is the release.
pub(crate) fn is_recording() -> bool {
    env::var_os("STEADYLOOP_RECORD").is_some()
}

/// The lines of `recorded/NAME`, which `record` gives when the release is frozen.
pub(crate) fn recorded(name: &str, record: impl FnOnce() -> Facts) -> Facts {
    let file = released("recorded").join(name);
    if is_recording() {
        fs::write(&file, String::from_iter(record().into_iter().map(|fact| fact + "\n"))).unwrap();
    }
    let facts: Facts = fs::read_to_string(file).unwrap().lines().map(String::from).collect();
    assert!(!facts.is_empty(), "{name} is empty");
    facts
}

/// Fails unless `today` has every fact that the release had. It may have more.
#[track_caller]
pub(crate) fn assert_kept(name: &str, today: &Facts) {
    let released = recorded(name, || today.clone());
    let lost = Vec::from_iter(released.difference(today));
    assert!(lost.is_empty(), "these lines of recorded/{name} do not hold: {lost:#?}");
}

/// Adds the path and the type of each value in `json`.
pub(crate) fn add_shape(facts: &mut Facts, path: &str, json: &Value) {
    let kind = match json {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            for item in items {
                add_shape(facts, &format!("{path}[]"), item);
            }
            "array"
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                add_shape(facts, &format!("{path}.{name}"), field);
            }
            "object"
        }
    };
    facts.insert(format!("{path}: {kind}"));
}
