//! Laying a configuration over an object, and taking out what its manager has let go of.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::fields::{FieldSet, field_step, is_divisible, item_step};
use crate::model::schema::Schema;

pub(super) fn merge(schema: &Schema, live: &mut Value, configuration: &Value) {
    let divisible = is_divisible(schema, configuration);
    match (live, configuration) {
        (Value::Object(live), Value::Object(fields)) if divisible => {
            for (name, value) in fields {
                let (is_declared, schema) = (schema.declares(name), schema.field(name));
                let is_kept = !value.is_null() || schema.nullable || !is_declared;
                // Any other null clears a leaf, but not what others have put into an object or a list.
                let is_leaf = |live: &Value| !is_divisible(schema, live);
                if is_kept || live.get(name).is_some_and(is_leaf) {
                    merge(schema, live.entry(name).or_insert(Value::Null), value);
                }
            }
        }
        (Value::Array(live), Value::Array(items)) if divisible => {
            *live = merge_items(schema, std::mem::take(live), items);
        }
        (live, _) => live.clone_from(configuration),
    }
}

/// The configuration's items take its order. Another's item stays behind the last of them that
/// did not have to move.
fn merge_items(schema: &Schema, live: Vec<Value>, items: &[Value]) -> Vec<Value> {
    let steps: Vec<_> = items.iter().map(|item| item_step(schema, item)).collect();
    let positions: BTreeMap<_, _> = steps.iter().zip(0..).collect();
    let mut merged = vec![Value::Null; items.len()];
    let mut ahead = vec![Vec::new(); items.len() + 1];
    let places: Vec<Option<usize>> =
        live.iter().map(|item| positions.get(&item_step(schema, item)).copied()).collect();
    let mut shared: BTreeSet<usize> = places.iter().flatten().copied().collect();
    let mut next = 0;
    for (item, place) in live.into_iter().zip(places) {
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
    for ((mut live, item), ahead) in merged.into_iter().zip(items).zip(&mut ahead) {
        merge(schema.element(), &mut live, item);
        ahead.push(live);
    }
    ahead.into_iter().flatten().collect()
}

/// Removes what was in `before` and is no longer in `owned`, the fields of all managers.
pub(super) fn prune(schema: &Schema, value: &mut Value, before: &FieldSet, owned: &FieldSet) {
    if !is_divisible(schema, value) {
        return;
    }
    let nobody = FieldSet::default();
    let stays = |step: String, schema: &Schema, part: &mut Value| {
        let Some(before) = before.children.get(&step) else { return true };
        let owned = owned.children.get(&step).unwrap_or(&nobody);
        // An object stays while anything in it is owned, but an item needs an owner of its own.
        let kept = if step.starts_with("f:") { !owned.is_empty() } else { owned.member };
        prune(schema, part, before, owned);
        kept || step == "f:metadata"
    };
    match value {
        Value::Object(fields) => {
            fields.retain(|name, part| stays(field_step(name), schema.field(name), part));
        }
        Value::Array(items) => {
            items.retain_mut(|item| stays(item_step(schema, item), schema.element(), item));
        }
        _ => {}
    }
}
