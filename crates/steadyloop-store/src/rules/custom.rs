//! Custom objects, whose schema can change under them.

use super::cel::Transitions;
use super::validation::excuse;
use crate::model::{Cause, Resource, Schema, Value};
use crate::rules::{Field, Pass, inspect};

impl Resource {
    /// Checks a custom object, which replaces `old` unless it is new.
    pub(super) fn check_custom(&self, object: Field, old: Option<&Value>) {
        let is_let_go = |old: &Value| {
            !old.at("metadata.deletionTimestamp").is_null()
                && object.edited([("metadata".into(), old.get("metadata").cloned())]) == *old
        };
        // No rule may keep a finalizer from being removed.
        if !old.is_some_and(is_let_go) {
            let excused = || old.map(|old| self.legacy_faults(old)).unwrap_or_default();
            self.schema().check_whole(object, old, Transitions::Checked, excused);
        }
    }

    /// The faults that a release which checked less may have let into a stored object. It may keep
    /// them, even in a part that is edited.
    pub(super) fn legacy_faults(&self, old: &Value) -> Vec<Cause> {
        if !self.versions.are_inherited {
            return Vec::new();
        }
        inspect(old, |old| self.schema().check_whole(old, None, Transitions::Skipped, Vec::new))
    }

    /// Gives a stored custom object today's defaults, and drops the fields that are no longer
    /// known. Then makes it one of the version `to`.
    pub(super) fn convert_custom(&self, object: &mut Value, to: &str) {
        let conform = |object: &mut Value, pass| {
            let schema = self.versions.schema(object["apiVersion"].text());
            schema.map(|schema| schema.conform(object, &Value::Null, pass));
        };
        let is_relabelled: bool = object["apiVersion"] != to;
        // Where a webhook is to convert, an object need not have the shape that its label says.
        let is_foreign: bool = is_relabelled && !self.conversion_webhook.is_null();
        if self.versions.are_newer_than(object) && !is_foreign {
            conform(object, Pass::Object);
        }
        if is_relabelled {
            object.set("apiVersion", to);
        }
        if is_relabelled && !is_foreign {
            conform(object, if *to == *self.stored_version { Pass::Object } else { Pass::Pruning });
        }
    }
}

impl Schema {
    /// All that a custom schema asks of a value: its constraints, its list types and its rules.
    /// The faults that are `excused` do not keep the rules from running.
    pub(super) fn check_whole(
        &self,
        field: Field,
        old: Option<&Value>,
        transitions: Transitions,
        excused: impl FnOnce() -> Vec<Cause>,
    ) {
        self.check_changes(field, old);
        let had_duplicates =
            || old.is_some_and(|old| !inspect(old, |old| self.check_unique(old)).is_empty());
        if !field.passes(|field| self.check_unique(field)) && !had_duplicates() {
            self.check_unique(field);
        }
        // Rules count on the types, the bounds and the required fields.
        let blocking = ["NotSupported", "Required", "TooLong", "TooMany", "TypeInvalid"];
        let is_blocked = || {
            let mut faults =
                field.faults(|reason| blocking.iter().any(|end| reason.ends_with(end)));
            if !faults.is_empty() {
                excuse(&mut faults, &excused());
            }
            !faults.is_empty()
        };
        if self.has_rules && (transitions == Transitions::Skipped || !is_blocked()) {
            super::cel::check(self, field, old, transitions);
        }
    }
}
