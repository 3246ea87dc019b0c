//! Says in a few words what a write changed, for the timeline.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;
use steadyloop_store::{Change, Store};

const MOST_FIELDS: usize = 3;
const LONGEST_VALUE: usize = 40;
/// These change along with others, and would crowd them out.
const ECHOES: [&str; 9] = [
    "containerStatuses",
    "deletionGracePeriodSeconds",
    "generation",
    "hostIP",
    "hostIPs",
    "managedFields",
    "observedGeneration",
    "podIPs",
    "resourceVersion",
];

/// Prints as `phase=Running, Ready=True`.
pub(super) struct Difference(Change);

impl Difference {
    /// Of the first write after `version`, unless that made a new object.
    pub(super) fn since(store: &Store, version: u64) -> Option<Self> {
        let change = store.changes_since(version)?.into_iter().next()?;
        change.previous().is_some().then_some(Self(change))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(change) = self;
        match change.previous() {
            Some(_) if change.is_deletion() => f.write_str("it is gone"),
            Some(previous) if change.resource() != "secrets" => {
                let [before, after] = [previous, change.object()].map(|it| it.tree().to_serde());
                let mut fields: Vec<String> = Vec::new();
                compare("", &before, &after, &mut fields);
                // Conditions are capitalized, and say less than the fields beside them.
                fields.sort_by_key(|field| field.starts_with(char::is_uppercase));
                if fields.len() > MOST_FIELDS {
                    fields.splice(MOST_FIELDS.., ["...".to_owned()]);
                }
                f.write_str(if fields.is_empty() { "bookkeeping" } else { "" })?;
                f.write_str(&fields.join(", "))
            }
            _ => f.write_str("changed"),
        }
    }
}

fn compare(name: &str, old: &Value, new: &Value, fields: &mut Vec<String>) {
    if old == new || ECHOES.contains(&name) {
        return;
    }
    if old.is_object() || new.is_object() {
        let members = [old, new].into_iter().filter_map(Value::as_object).flatten();
        for name in members.map(|(name, _)| name).collect::<BTreeSet<&String>>() {
            compare(name, &old[name], &new[name], fields);
        }
    } else if let ("conditions", Value::Array(conditions)) = (name, new) {
        for condition in conditions {
            let earlier =
                old.as_array().into_iter().flatten().find(|it| it["type"] == condition["type"]);
            let (kind, status) = (condition["type"].as_str().unwrap_or(name), &condition["status"]);
            compare(kind, earlier.map_or(&Value::Null, |it| &it["status"]), status, fields);
        }
    } else {
        fields.push(worded(name, new));
    }
}

fn worded(name: &str, value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match value {
        Value::Null => format!("no {name}"),
        _ if text.len() > LONGEST_VALUE || name.ends_with("Time") => name.to_owned(),
        _ => format!("{name}={text}"),
    }
}
