//! Strategic merge: a merge patch that knows which lists are really maps or sets.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use crate::model::json::Json;
use crate::model::schema::{Schema, Strategy};
use crate::model::status::StatusError;

const DELETE_FROM: &str = "$deleteFromPrimitiveList/";
const ORDER_OF: &str = "$setElementOrder/";

pub(super) fn merge(schema: &Schema, target: &mut Value, patch: &Value) -> Result<(), StatusError> {
    match (patch, &schema.strategy) {
        (Value::Object(fields), _) => merge_object(schema, target, fields),
        (Value::Array(items), Strategy::MergeByKey(_) | Strategy::MergeByValue) => {
            merge_list(schema, target, items, items)
        }
        _ => {
            target.clone_from(patch);
            Ok(())
        }
    }
}

fn merge_object(
    schema: &Schema,
    target: &mut Value,
    patch: &Map<String, Value>,
) -> Result<(), StatusError> {
    let directive = patch.get("$patch").map_or("", Json::text);
    if !matches!(directive, "" | "merge" | "replace" | "delete") {
        return Err(StatusError::bad_request(format!("unknown $patch directive {directive:?}")));
    }
    let replaces =
        matches!(directive, "replace" | "delete") || schema.strategy == Strategy::Replace;
    if replaces || !target.is_object() {
        *target = Map::new().into();
    }
    if directive == "delete" {
        return Ok(());
    }
    if let (Some(kept), Some(fields)) = (patch.get("$retainKeys"), target.as_object_mut()) {
        let kept: BTreeSet<_> = kept.items().iter().map(Json::text).collect();
        fields.retain(|name, _| kept.contains(&**name));
    }
    for (name, value) in patch {
        if let Some(list) = name.strip_prefix(DELETE_FROM) {
            let unwanted: BTreeSet<_> = value.items().iter().map(Value::to_string).collect();
            target.retain_in(list, |item| !unwanted.contains(&item.to_string()));
        } else if let Some(list) = name.strip_prefix(ORDER_OF) {
            let items = patch.get(list).map_or(&[][..], Json::items);
            merge_list(schema.field(list), &mut target[list], items, value.items())?;
        } else if value.is_null() {
            target.remove(name);
        } else if !matches!(&**name, "$patch" | "$retainKeys")
            && !patch.contains_key(&format!("{ORDER_OF}{name}"))
        {
            merge(schema.field(name), &mut target[name], value)?;
        }
    }
    Ok(())
}

/// What makes an item the same one in the target and in the patch.
fn identity(list: &Schema, item: &Value) -> String {
    match &list.strategy {
        Strategy::MergeByKey(key) => item[&**key].to_string(),
        _ => item.to_string(),
    }
}

fn merge_list(
    schema: &Schema,
    target: &mut Value,
    patch: &[Value],
    order: &[Value],
) -> Result<(), StatusError> {
    let mut directives = patch.iter().map(|item| item["$patch"].text());
    if let Some(other) = directives.find(|it| !matches!(*it, "" | "replace" | "delete")) {
        return Err(StatusError::bad_request(format!("a list item cannot have $patch: {other:?}")));
    }
    let with = |directive| patch.iter().filter(move |item| item["$patch"].text() == directive);
    let mut items = match target.take() {
        Value::Array(items) if with("replace").next().is_none() => items,
        _ => Vec::new(),
    };
    let deleted: BTreeSet<_> = with("delete").map(|item| identity(schema, item)).collect();
    items.retain(|item| !deleted.contains(&identity(schema, item)));
    let existing = items.len();

    let mut positions = positions(schema, &items);
    for item in with("") {
        if let Strategy::MergeByKey(key) = &schema.strategy
            && item[&**key].is_null()
        {
            return Err(StatusError::bad_request(format!(
                "a list item in the patch lacks its {key:?}"
            )));
        }
        let position = *positions.entry(identity(schema, item)).or_insert(items.len());
        items.resize(items.len().max(position + 1), Value::Null);
        merge(schema.element(), &mut items[position], item)?;
    }
    *target = arrange(schema, items, existing, order).into();
    Ok(())
}

/// Where each identity first stands.
fn positions(schema: &Schema, items: &[Value]) -> BTreeMap<String, usize> {
    items.iter().enumerate().rev().map(|(index, item)| (identity(schema, item), index)).collect()
}

/// Items named in `order` take that order. Another item goes ahead of a named one only if it stood
/// ahead of it among the first `existing`, so new items come as early as they can.
fn arrange(schema: &Schema, items: Vec<Value>, existing: usize, order: &[Value]) -> Vec<Value> {
    let ranks = positions(schema, order);
    let rank = |item: &Value| ranks.get(&identity(schema, item)).copied();
    let (mut named, others): (Vec<_>, Vec<_>) =
        items.into_iter().enumerate().partition(|(_, item)| rank(item).is_some());
    named.sort_by_cached_key(|(_, item)| rank(item));

    let mut others = others.into_iter().peekable();
    let mut arranged = Vec::new();
    for (position, item) in named {
        while let Some((_, other)) = others.next_if(|(at, _)| position < existing && *at < position)
        {
            arranged.push(other);
        }
        arranged.push(item);
    }
    arranged.extend(others.map(|(_, other)| other));
    arranged
}
