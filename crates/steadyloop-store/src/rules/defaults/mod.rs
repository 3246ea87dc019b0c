//! The defaults of built-in kinds that their schemas do not state.
//!
//! They are in a [table](super::table), whose rules can say:
//!
//! | action | effect on the field |
//! |---|---|
//! | `default JSON`, `default from PATH` | sets it, if it is absent |
//! | `set JSON`, `set from PATH` | sets it |
//! | `fill from PATH` | adds the entries of another map that it lacks |
//! | `drop` | removes it, as a real server does with the field of a feature that is off |
//! | `call NAME` | edits its object with a function of [`computed`]. The rule names every field that it reads or sets |

mod computed;

use std::sync::LazyLock;

use super::table::{Action, FieldPath, Scope, Table, TypeRules};
use crate::model::{Resource, Value};

static TABLE: LazyLock<Table<Edit>> = LazyLock::new(|| Table::new(&[include_str!("defaults.txt")]));

enum Edit {
    Default(Source),
    Set(Source),
    Fill(Source),
    Drop,
    Call(fn(&mut Value, &str)),
}

enum Source {
    Constant(Value),
    Path([FieldPath; 1]),
}

impl Action for Edit {
    fn parse(text: &'static str) -> Self {
        let source = |text: &str| match text.strip_prefix("from ") {
            Some(path) => Source::Path([FieldPath::parse(path)]),
            None => Source::Constant(serde_json::from_str(text).expect("a default is JSON")),
        };
        match text.split_once(' ').unwrap_or((text, "")) {
            ("default", rest) => Self::Default(source(rest)),
            ("set", rest) => Self::Set(source(rest)),
            ("fill", rest) => Self::Fill(source(rest)),
            ("call", name) => Self::Call(computed::named(name)),
            ("drop", "") => Self::Drop,
            _ => panic!("the table of defaults has the unknown action {text:?}"),
        }
    }

    fn operands(&self) -> &[FieldPath] {
        match self.source() {
            Some(Source::Path(path)) => path,
            _ => &[],
        }
    }

    fn acts_on_absence(&self) -> bool {
        self.source().is_some()
    }
}

impl Edit {
    fn source(&self) -> Option<&Source> {
        match self {
            Self::Default(source) | Self::Set(source) | Self::Fill(source) => Some(source),
            Self::Drop | Self::Call(_) => None,
        }
    }

    fn apply(&self, subject: &FieldPath, this: &mut Value) {
        let value: Value = match self.source() {
            Some(Source::Constant(value)) => value.clone(),
            Some(Source::Path([path])) => {
                path.value(Scope { this, old: &Value::Null, root: &Value::Null }).clone()
            }
            None => Value::Null,
        };
        subject.edit(this, &mut |owner, name| match self {
            Self::Default(_) => owner.set_default(name, value.clone()),
            Self::Set(_) | Self::Drop => owner.set(name, value.clone()),
            Self::Fill(_) => owner.fill_map(name, &value),
            Self::Call(function) => function(owner, name),
        });
    }
}

/// Fills in a conformed object. What it shares with `old`, the stored one, is left as it is.
pub(crate) fn fill(resource: &Resource, object: &mut Value, old: &Value) {
    if let Some(rules) = TABLE.of(resource) {
        fill_type(rules, object, old);
    }
}

fn fill_type(rules: &TypeRules<Edit>, this: &mut Value, old: &Value) {
    if this.is_same(old) {
        return;
    }
    if this.is_array() {
        let items = this.items_mut().iter_mut().enumerate();
        return items.for_each(|(index, item)| fill_type(rules, item, &old[index]));
    }
    for rule in &rules.rules {
        if rule.applies(Scope { this, old, root: &Value::Null }) {
            for subject in &rule.subjects {
                rule.actions.iter().for_each(|edit| edit.apply(subject, this));
            }
        }
    }
    for (name, inner) in &rules.fields {
        if let Some(value) = this.get_mut(name) {
            fill_type(inner, value, &old[name]);
        }
    }
}

/// The `status.phase` of a new object.
pub(crate) fn first_phase(kind: &str) -> Option<&'static str> {
    match kind {
        "Namespace" => Some("Active"),
        "Pod" | "PersistentVolume" | "PersistentVolumeClaim" => Some("Pending"),
        _ => None,
    }
}

#[test]
fn the_table_names_only_types_and_fields_that_exist() {
    assert_eq!(TABLE.mistakes(), [""; 0]);
}
