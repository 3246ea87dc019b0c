//! Says in a few words what a write changed, for the timeline.

use std::collections::BTreeSet;
use std::fmt;

use steadyloop_store::{Change, Store};
use steadyloop_types::tree::{Value, plain};

const MOST_FIELDS: usize = 4;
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

/// Prints as `status.phase=Running, Ready=True`. A Secret's fields are named without their values.
pub(super) struct Difference(Change);

struct ChangedFields {
    shows_values: bool,
    fields: Vec<String>,
    conditions: Vec<String>,
}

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
        let Some(previous) = change.previous().filter(|_| !change.is_deletion()) else {
            return f.write_str("it is gone");
        };
        let shows_values: bool = change.resource() != "secrets";
        let mut changed =
            ChangedFields { shows_values, fields: Vec::new(), conditions: Vec::new() };
        changed.compare("", previous.tree(), change.object().tree());
        let mut all: Vec<String> = [changed.fields, changed.conditions].concat();
        if all.len() > MOST_FIELDS {
            let more: String = format!("and {} more", all.len() - MOST_FIELDS);
            all.splice(MOST_FIELDS.., [more]);
        }
        f.write_str(if all.is_empty() { "only versions or timestamps" } else { "" })?;
        f.write_str(&all.join(", "))
    }
}

impl ChangedFields {
    fn compare(&mut self, path: &str, old: &Value, new: &Value) {
        if old == new {
            return;
        }
        if path == "status.conditions" && new.items().len() >= old.items().len() {
            new.items().iter().for_each(|condition| self.compare_condition(old, condition));
        } else if old.is_object() || new.is_object() {
            let names = old.entries().chain(new.entries()).map(|(name, _)| name.as_str());
            for name in names.filter(|name| !ECHOES.contains(name)).collect::<BTreeSet<&str>>() {
                let joint: &str = if path.is_empty() { "" } else { "." };
                self.compare(&[path, joint, name].concat(), &old[name], &new[name]);
            }
        } else if new[0].is_object() && old.items().len() == new.items().len() {
            for (index, (old, new)) in old.items().iter().zip(new.items()).enumerate() {
                self.compare(&format!("{path}[{index}]"), old, new);
            }
        } else {
            self.fields.push(self.worded(path, new));
        }
    }

    fn compare_condition(&mut self, old_conditions: &Value, new: &Value) {
        let old = old_conditions.items().iter().find(|old| old["type"] == new["type"]);
        let old: &Value = old.unwrap_or(&Value::Null);
        let kind: &str = new["type"].text();
        match ["status", "reason", "message"].into_iter().find(|field| old[field] != new[field]) {
            Some("status") => self.conditions.push(self.worded(kind, &new["status"])),
            Some(field) => {
                self.conditions.push(self.worded(&format!("{kind}.{field}"), &new[field]))
            }
            None => {}
        }
    }

    fn worded(&self, path: &str, value: &Value) -> String {
        let text: String = plain(value);
        let is_time: bool = path.ends_with("Time") || path.ends_with("Timestamp");
        match value {
            Value::Null => format!("no {path}"),
            _ if !self.shows_values || is_time || text.contains('\n') => path.to_owned(),
            _ if text.len() <= LONGEST_VALUE => format!("{path}={text}"),
            Value::Array(items) => format!("{path} has {}", items.len()),
            _ => path.to_owned(),
        }
    }
}
