//! Tells from an object's `managedFields` whether an apply would change nothing.
//!
//! That is so if the manager owns exactly the fields that it sends, and they have those values.
//! Whatever cannot be told counts as a change, which costs only a request.

use serde_json::{Map, Value};

/// Whether `manager` applying `wanted` would leave `live` as it is.
pub(super) fn is_applied(wanted: &Value, live: &Value, manager: &str, api_version: &str) -> bool {
    let mut entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    let ours = entries.find(|entry| {
        entry["manager"] == manager
            && entry["operation"] == "Apply"
            && entry["apiVersion"] == api_version
            && entry["subresource"].as_str().is_none_or(str::is_empty)
    });
    ours.is_some_and(|entry| matches(&without_identity(wanted), live, &entry["fieldsV1"]))
}

/// No manager owns these fields.
fn without_identity(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|name, _| !matches!(&**name, "name" | "namespace" | "creationTimestamp"));
    }
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|name, value| match &**name {
            "apiVersion" | "kind" => false,
            "metadata" => !is_empty(value),
            _ => true,
        });
    }
    object
}

/// `owned` is the part of a `fieldsV1` tree at the same path as `wanted` and `live`.
fn matches(wanted: &Value, live: &Value, owned: &Value) -> bool {
    let Some(owned) = owned.as_object() else { return false };
    let members = owned.len() - usize::from(owned.contains_key("."));
    match (wanted, live) {
        // A scalar, or an atomic list or map. The server drops an empty one.
        _ if members == 0 => wanted == live || live.is_null() && is_empty(wanted),
        (Value::Object(fields), _) => {
            let owned_at = |name: &str| owned.get(&format!("f:{name}"));
            fields.keys().filter_map(|name| owned_at(name)).count() == members
                && fields.iter().all(|(name, value)| match owned_at(name) {
                    Some(owned) => matches(value, &live[name], owned),
                    None => has_only_empty_lists(value, &live[name]),
                })
        }
        (Value::Array(items), Value::Array(live)) => {
            let ours = owned_items(live, owned);
            items.len() == members
                && items.len() == ours.len()
                && items.iter().zip(ours).all(|(item, (live, owned))| matches(item, live, owned))
        }
        _ => false,
    }
}

/// Nobody owns an empty keyed list, or a map with nothing else in it. The list must be empty in `live`
/// too, because it may be an atomic one that another manager has taken.
fn has_only_empty_lists(wanted: &Value, live: &Value) -> bool {
    match wanted {
        Value::Array(items) => items.is_empty() && (live.is_null() || is_empty(live)),
        Value::Object(fields) if live.is_object() && !fields.is_empty() => {
            fields.iter().all(|(name, value)| has_only_empty_lists(value, &live[name]))
        }
        _ => false,
    }
}

/// The items of `live` that `owned` names, in their order, each with its part of `owned`. An item is
/// named by its keys, as `k:{"name":"web"}`, or by its value, as `v:"web"`.
fn owned_items<'a>(
    live: &'a [Value],
    owned: &'a Map<String, Value>,
) -> Vec<(&'a Value, &'a Value)> {
    let named = Vec::from_iter(owned.iter().filter_map(|(name, fields)| {
        let (sort, identity) = name.split_once(':')?;
        Some((sort, serde_json::from_str::<Value>(identity).ok()?, fields))
    }));
    let with_fields = |item: &'a Value| {
        let found = named.iter().find(|(sort, identity, _)| match (*sort, identity) {
            ("k", Value::Object(keys)) => keys.iter().all(|(key, value)| item[key] == *value),
            ("v", value) => item == value,
            _ => false,
        });
        found.map(|(_, _, fields)| (item, *fields))
    };
    live.iter().filter_map(with_fields).collect()
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}
