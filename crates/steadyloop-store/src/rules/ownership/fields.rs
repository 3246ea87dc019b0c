//! Sets of fields, in the `FieldsV1` form of `managedFields`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::model::json::Json;
use crate::model::schema::{Ownership, Schema};
use crate::model::status::quote;
use crate::rules::field::MAX_CAUSES;

/// A tree of steps: `f:name` into an object, `k:{keys}` or `v:value` into a list.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct FieldSet {
    /// Whether the value here is itself in the set, whatever is below it.
    pub(super) member: bool,
    /// No child is empty.
    pub(super) children: BTreeMap<String, FieldSet>,
}

/// What a write did.
#[derive(Default)]
pub(super) struct Difference {
    /// Added, or given another value.
    pub(super) changed: FieldSet,
    pub(super) removed: FieldSet,
}

/// The step to an item of a set or of a keyed list.
pub(crate) fn item_step(list: &Schema, item: &Value) -> String {
    let Ownership::ByKeys(names) = &list.ownership else { return format!("v:{item}") };
    let key = |name: &String| {
        let value =
            item.get(name).filter(|it| !it.is_null()).or(list.element().default_of(name))?;
        Some((name.clone(), value.clone()))
    };
    format!("k:{}", Value::Object(names.iter().filter_map(key).collect()))
}

pub(super) fn field_step(name: &str) -> String {
    ["f:", name].concat()
}

/// Whether a value's parts can have different owners.
pub(super) fn is_divisible(schema: &Schema, value: &Value) -> bool {
    match schema.ownership {
        Ownership::Usual => value.is_object(),
        Ownership::Whole => false,
        Ownership::ByKeys(_) | Ownership::ByValue => value.is_array(),
    }
}

/// The parts of a divisible value, by step.
fn parts<'a>(schema: &'a Schema, value: &'a Value) -> BTreeMap<String, (&'a Schema, &'a Value)> {
    if !is_divisible(schema, value) {
        return BTreeMap::new();
    }
    let fields = value.entries().map(|(name, part)| (field_step(name), (schema.field(name), part)));
    let items =
        value.items().iter().map(|item| (item_step(schema, item), (schema.element(), item)));
    fields.chain(items).collect()
}

impl FieldSet {
    /// What a configuration has an opinion on: its leaves and its lists' items.
    pub(super) fn of_configuration(schema: &Schema, value: &Value) -> Self {
        let part = |(step, (inner, part)): (String, (&Schema, &Value))| {
            let mut fields = Self::of_configuration(inner, part);
            let declared = step.strip_prefix("f:").is_some_and(|name| schema.declares(name));
            fields.member = !declared || is_leaf(inner, part);
            (step, fields)
        };
        let children = parts(schema, value).into_iter().map(part);
        Self { member: false, children: children.filter(|(_, each)| !each.is_empty()).collect() }
    }

    /// A value and all that is in it.
    fn everything(schema: &Schema, value: &Value) -> Self {
        let parts = parts(schema, value).into_iter();
        let children = parts.map(|(step, (schema, part))| (step, Self::everything(schema, part)));
        Self { member: true, children: children.collect() }
    }

    pub(super) fn parse(json: &Value) -> Self {
        let steps = json.entries().filter(|(step, _)| *step != ".");
        let children: BTreeMap<_, _> = (steps.map(|(step, inner)| (step.clone(), inner)))
            .map(|(step, inner)| {
                let mut child = Self::parse(inner);
                child.member |= child.children.is_empty();
                (step, child)
            })
            .collect();
        Self { member: json.get(".").is_some(), children }
    }

    pub(super) fn to_json(&self) -> Value {
        let mut json: Map<_, _> =
            self.children.iter().map(|(step, child)| (step.clone(), child.to_json())).collect();
        if self.member && !json.is_empty() {
            json.insert(".".into(), Map::new().into());
        }
        json.into()
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.member |= other.member;
        for (step, child) in &other.children {
            self.children.entry(step.clone()).or_default().add(child);
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        self.children.retain(|step, child| {
            if let Some(other) = other.children.get(step) {
                child.subtract(other);
            }
            !child.is_empty()
        });
    }

    pub(super) fn shared_with(&self, other: &Self) -> Self {
        let mut shared = Self { member: self.member && other.member, ..Self::default() };
        for (step, child) in &self.children {
            if let Some(other) = other.children.get(step) {
                shared.put(step.clone(), child.shared_with(other));
            }
        }
        shared
    }

    pub(super) fn put(&mut self, step: String, child: Self) {
        if !child.is_empty() {
            self.children.insert(step, child);
        }
    }

    pub(super) fn len(&self) -> usize {
        usize::from(self.member) + self.children.values().map(Self::len).sum::<usize>()
    }

    /// The first members as people read them, such as `.spec.containers[name="web"].image`.
    pub(super) fn paths(&self, prefix: &str, paths: &mut Vec<String>) {
        if paths.len() == MAX_CAUSES {
            return;
        }
        if self.member {
            paths.push(prefix.to_owned());
        }
        for (step, child) in &self.children {
            let step = match step.split_once(':').unwrap_or_default() {
                ("k", keys) => {
                    let keys = serde_json::from_str(keys).unwrap_or(Value::Null);
                    let keys = keys.entries().map(|(name, value)| format!("{name}={value}"));
                    format!("[{}]", keys.collect::<Vec<_>>().join(","))
                }
                ("v", value) => format!("[={value}]"),
                (_, name) => format!(".{name}"),
            };
            child.paths(&format!("{prefix}{}", quote(&step)), paths);
        }
    }
}

/// An empty object is one, but an empty list of keyed items says nothing.
fn is_leaf(schema: &Schema, value: &Value) -> bool {
    !is_divisible(schema, value) || value.as_object().is_some_and(Map::is_empty)
}

impl Difference {
    pub(super) fn between(schema: &Schema, old: &Value, new: &Value) -> Self {
        let mut difference = Self::default();
        if old == new {
            return difference;
        }
        difference.changed.member = !is_divisible(schema, old) || !is_divisible(schema, new);
        let mut old_parts = parts(schema, old);
        for (step, (schema, new)) in parts(schema, new) {
            let Some((_, old)) = old_parts.remove(&step) else {
                difference.changed.put(step, FieldSet::everything(schema, new));
                continue;
            };
            let inner = Self::between(schema, old, new);
            difference.removed.put(step.clone(), inner.removed);
            difference.changed.put(step, inner.changed);
        }
        for (step, (schema, old)) in old_parts {
            difference.removed.put(step, FieldSet::everything(schema, old));
        }
        difference
    }
}
