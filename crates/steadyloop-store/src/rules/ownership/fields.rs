//! Sets of fields, in the `FieldsV1` form of `managedFields`.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::model::{Ownership, Schema, Value, quote};
use crate::rules::MAX_CAUSES;

/// A tree of steps: `f:name` into an object, `k:{keys}` or `v:value` into a list.
///
/// It is the JSON itself, so what a write leaves alone is neither parsed nor copied. Null is the
/// empty set. A value is a member if it has no children, or the step `.`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct FieldSet(pub(super) Value);

/// What a write did.
#[derive(Default)]
pub(super) struct Difference {
    /// Added, or given another value.
    pub(super) changed: FieldSet,
    pub(super) removed: FieldSet,
}

/// The step to an item of a set or of a keyed list.
pub(crate) fn item_step(list: &Schema, item: &Value) -> SmolStr {
    let Ownership::ByKeys(names) = &list.ownership else { return format!("v:{item}").into() };
    let key = |name: &SmolStr| {
        let value =
            item.get(name).filter(|it| !it.is_null()).or(list.element().defaults.get(name))?;
        Some((name.clone(), value.clone()))
    };
    format!("k:{}", Value::from_iter(names.iter().filter_map(key))).into()
}

pub(super) fn field_step(name: &str) -> SmolStr {
    SmolStr::from_iter(["f:", name])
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
fn parts<'a>(schema: &'a Schema, value: &'a Value) -> BTreeMap<SmolStr, (&'a Schema, &'a Value)> {
    if !is_divisible(schema, value) {
        return BTreeMap::new();
    }
    let fields = value.entries().map(|(name, part)| (field_step(name), (schema.field(name), part)));
    let items =
        value.items().iter().map(|item| (item_step(schema, item), (schema.element(), item)));
    fields.chain(items).collect()
}

impl FieldSet {
    /// Empty children are left out.
    pub(super) fn new(
        is_member: bool,
        children: impl IntoIterator<Item = (SmolStr, Self)>,
    ) -> Self {
        let children = children.into_iter().filter(|(_, child)| !child.is_empty());
        let mut steps: Vec<(SmolStr, Value)> =
            children.map(|(step, child)| (step, child.0)).collect();
        match (is_member, steps.is_empty()) {
            (false, true) => return Self::default(),
            (true, false) => steps.insert(0, (".".into(), Value::empty_object())),
            _ => {}
        }
        Self(Value::from_iter(steps))
    }

    /// What a configuration has an opinion on: its leaves and its lists' items.
    pub(super) fn of_configuration(schema: &Schema, value: &Value, is_member: bool) -> Self {
        let children = parts(schema, value).into_iter().map(|(step, (inner, part))| {
            let declared = step.strip_prefix("f:").is_some_and(|name| schema.declares(name));
            (step, Self::of_configuration(inner, part, !declared || is_leaf(inner, part)))
        });
        Self::new(is_member, children)
    }

    /// A value and all that is in it.
    fn everything(schema: &Schema, value: &Value) -> Self {
        let parts = parts(schema, value).into_iter();
        Self::new(true, parts.map(|(step, (schema, part))| (step, Self::everything(schema, part))))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_null()
    }

    /// Whether the value here is itself in the set, whatever is below it.
    pub(super) fn is_member(&self) -> bool {
        !self.is_empty() && (self.0.fields().is_empty() || self.0.get(".").is_some())
    }

    pub(super) fn child(&self, step: &str) -> Self {
        Self(self.0[step].clone())
    }

    pub(super) fn children(&self) -> impl Iterator<Item = (SmolStr, Self)> {
        let steps = self.0.entries().filter(|(step, _)| *step != ".");
        steps.map(|(step, child)| (step.clone(), Self(child.clone())))
    }

    /// Each child, combined with the one at the same step of `other`.
    fn zip(
        &self,
        other: &Self,
        combine: fn(&Self, &Self) -> Self,
    ) -> impl Iterator<Item = (SmolStr, Self)> {
        self.children()
            .map(move |(step, child)| (step.clone(), combine(&child, &other.child(&step))))
    }

    pub(super) fn union(&self, other: &Self) -> Self {
        if other.is_empty() {
            return self.clone();
        }
        let children = other.children().chain(self.zip(other, Self::union));
        Self::new(self.is_member() || other.is_member(), children)
    }

    pub(super) fn without(&self, other: &Self) -> Self {
        if other.is_empty() {
            return self.clone();
        }
        Self::new(self.is_member() && !other.is_member(), self.zip(other, Self::without))
    }

    pub(super) fn intersection(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }

    pub(super) fn len(&self) -> usize {
        usize::from(self.is_member()) + self.children().map(|(_, child)| child.len()).sum::<usize>()
    }

    /// The first members as people read them, such as `.spec.containers[name="web"].image`.
    pub(super) fn paths(&self, prefix: &str, paths: &mut Vec<String>) {
        if paths.len() == MAX_CAUSES {
            return;
        }
        if self.is_member() {
            paths.push(prefix.to_owned());
        }
        for (step, child) in self.children() {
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
    !is_divisible(schema, value) || value.is_object() && value.fields().is_empty()
}

impl Difference {
    pub(super) fn between(schema: &Schema, old: &Value, new: &Value) -> Self {
        if old == new {
            return Self::default();
        }
        let (mut changed, mut removed) = (Vec::new(), Vec::new());
        let mut old_parts = parts(schema, old);
        for (step, (schema, new)) in parts(schema, new) {
            let Some((_, old)) = old_parts.remove(&step) else {
                changed.push((step, FieldSet::everything(schema, new)));
                continue;
            };
            let inner = Self::between(schema, old, new);
            removed.push((step.clone(), inner.removed));
            changed.push((step, inner.changed));
        }
        for (step, (schema, old)) in old_parts {
            removed.push((step, FieldSet::everything(schema, old)));
        }
        let is_replaced: bool = !is_divisible(schema, old) || !is_divisible(schema, new);
        Self {
            changed: FieldSet::new(is_replaced, changed),
            removed: FieldSet::new(false, removed),
        }
    }
}
