//! `kind: List`, and its typed relatives.

use std::{iter, mem};

use serde_json::Value;

/// Longer than any valid `apiVersion` and `kind` together. It bounds what is copied into each item.
const MAX_TYPE_LENGTH: usize = 400;

/// The objects in a document, each with its place in the lists around it, such as ` items[2]`.
pub fn objects(document: Value) -> impl Iterator<Item = (String, Value)> {
    objects_at(String::new(), document)
}

fn objects_at(place: String, mut value: Value) -> Box<dyn Iterator<Item = (String, Value)>> {
    let Some(items) = take_items(&mut value) else { return Box::new(iter::once((place, value))) };
    Box::new(items.into_iter().enumerate().flat_map(move |(index, mut item)| {
        inherit_type(&mut item, &value);
        objects_at(format!("{place} items[{index}]"), item)
    }))
}

fn item_kind(list: &Value) -> Option<&str> {
    list["kind"].as_str()?.strip_suffix("List")
}

/// A custom kind may end in `List` too, but then it has no items.
fn take_items(value: &mut Value) -> Option<Vec<Value>> {
    let is_untyped: bool = item_kind(value)?.is_empty();
    match value.get_mut("items") {
        Some(Value::Array(items)) => Some(mem::take(items)),
        None | Some(Value::Null) if is_untyped => Some(Vec::new()),
        _ => None,
    }
}

/// The items of a typed list, such as a `PodList`, may omit `apiVersion` and `kind`.
fn inherit_type(item: &mut Value, list: &Value) {
    let kind: &str = item_kind(list).unwrap_or_default();
    let api_version: &str = list["apiVersion"].as_str().unwrap_or_default();
    if let Some(item) = item.as_object_mut()
        && !kind.is_empty()
        && kind.len() + api_version.len() <= MAX_TYPE_LENGTH
    {
        item.entry("kind").or_insert_with(|| kind.into());
        item.entry("apiVersion").or_insert_with(|| api_version.into());
    }
}
