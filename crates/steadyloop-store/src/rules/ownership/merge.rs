//! Laying a configuration over an object, and taking out what its manager has let go of.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::fields::{FieldSet, field_step, is_divisible, item_step};
use crate::model::{Schema, Value};

pub(super) fn merge(schema: &Schema, live: &Value, configuration: &Value) -> Value {
    let divisible = is_divisible(schema, configuration);
    match (live, configuration) {
        (Value::Object(_), Value::Object(fields)) if divisible => {
            live.edited(fields.iter().filter_map(|(name, value)| {
                let (is_declared, schema) = (schema.declares(name), schema.field(name));
                let is_kept = !value.is_null() || schema.nullable || !is_declared;
                // Any other null clears a leaf, but not what others have put into an object or a list.
                let is_leaf = live.get(name).is_some_and(|live| !is_divisible(schema, live));
                (is_kept || is_leaf)
                    .then(|| (name.clone(), Some(merge(schema, &live[name], value))))
            }))
        }
        (Value::Array(live), Value::Array(items)) if divisible => merge_items(schema, live, items),
        _ => configuration.clone(),
    }
}

/// The configuration's items take its order. Another's item stays behind the last of them that
/// did not have to move.
fn merge_items(schema: &Schema, live: &[Value], items: &[Value]) -> Value {
    let steps: Vec<_> = items.iter().map(|item| item_step(schema, item)).collect();
    let positions: BTreeMap<_, _> = steps.iter().zip(0..).collect();
    let mut merged = vec![Value::Null; items.len()];
    let mut ahead = vec![Vec::new(); items.len() + 1];
    let places: Vec<Option<usize>> =
        live.iter().map(|item| positions.get(&item_step(schema, item)).copied()).collect();
    let mut shared: BTreeSet<usize> = places.iter().flatten().copied().collect();
    let mut next = 0;
    for (item, place) in live.iter().cloned().zip(places) {
        match place {
            Some(position) => {
                merged[position] = item;
                if shared.first() == Some(&position) {
                    shared.pop_first();
                    next = position + 1;
                }
            }
            None => ahead[next].push(item),
        }
    }
    for ((live, item), ahead) in merged.into_iter().zip(items).zip(&mut ahead) {
        ahead.push(merge(schema.element(), &live, item));
    }
    ahead.into_iter().flatten().collect()
}

/// Removes what was in `before` and is no longer in `owned`, the fields of all managers.
pub(super) fn prune(schema: &Schema, value: &mut Value, before: &FieldSet, owned: &FieldSet) {
    if before.is_empty() || !is_divisible(schema, value) {
        return;
    }
    let stays = |step: SmolStr, schema: &Schema, part: &mut Value| {
        let (before, owned) = (before.child(&step), owned.child(&step));
        // An object stays while anything in it is owned, but an item needs an owner of its own.
        let kept = if step.starts_with("f:") { !owned.is_empty() } else { owned.is_member() };
        prune(schema, part, &before, &owned);
        kept || before.is_empty() || step == "f:metadata"
    };
    value.retain_fields(|name, part| stays(field_step(name), schema.field(name), part));
    if let Value::Array(items) = value {
        let mut kept: Vec<Value> = items.to_vec();
        kept.retain_mut(|item| stays(item_step(schema, item), schema.element(), item));
        *value = kept.into();
    }
}
