//! Strategic merge: a merge patch that knows which lists are really maps or sets.

use hashbrown::{HashMap, HashSet};

use smol_str::SmolStr;

use crate::model::{Result, Schema, StatusError, Strategy, Value};

const MAX_REPEATS: usize = 100;

const DELETE_FROM: &str = "$deleteFromPrimitiveList/";
const ORDER_OF: &str = "$setElementOrder/";

pub(super) fn merge(schema: &Schema, target: &Value, patch: &Value) -> Result<Value> {
    match (patch, &schema.strategy) {
        (Value::Object(_), _) => merge_object(schema, target, patch),
        (Value::Array(items), Strategy::MergeByKey(_) | Strategy::MergeByValue) => {
            merge_list(schema, target, items, items)
        }
        _ => Ok(patch.clone()),
    }
}

fn merge_object(schema: &Schema, target: &Value, patch: &Value) -> Result<Value> {
    let directive = patch["$patch"].text();
    if !matches!(directive, "" | "merge" | "replace" | "delete") {
        return Err(StatusError::bad_request(format!("unknown $patch directive {directive:?}")));
    }
    if directive == "delete" {
        return Ok(Value::empty_object());
    }
    let replaces = directive == "replace" || schema.strategy == Strategy::Replace;
    let mut target: Value = if replaces { Value::Null } else { target.clone() };
    if let Some(kept) = patch.get("$retainKeys") {
        let kept: HashSet<&str> = kept.items().iter().map(Value::text).collect();
        target.retain_fields(|name, _| kept.contains(name));
    }
    let lists_of = |prefix| {
        patch.entries().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value)))
    };
    let mut edits: Vec<(SmolStr, Option<Value>)> = Vec::new();
    for (list, unwanted) in lists_of(DELETE_FROM) {
        let unwanted: HashSet<&Value> = unwanted.items().iter().collect();
        if let Some(items @ Value::Array(_)) = target.get_mut(list) {
            *items = items.items().iter().filter(|it| !unwanted.contains(it)).cloned().collect();
            edits.extend(items.items().is_empty().then(|| (list.into(), None)));
        }
    }
    let mut ordered: HashSet<&str> = HashSet::new();
    for (list, order) in lists_of(ORDER_OF) {
        let merged =
            merge_list(schema.field(list), &target[list], patch[list].items(), order.items())?;
        edits.push((list.into(), Some(merged)));
        ordered.insert(list);
    }
    for (name, value) in patch.entries() {
        let is_directive = matches!(&**name, "$patch" | "$retainKeys")
            || name.starts_with(DELETE_FROM)
            || name.starts_with(ORDER_OF);
        if value.is_null() {
            edits.push((name.clone(), None));
        } else if !is_directive && !ordered.contains(&**name) {
            edits.push((name.clone(), Some(merge(schema.field(name), &target[name], value)?)));
        }
    }
    Ok(target.edited(edits))
}

/// What makes an item the same one in the target and in the patch.
fn identity<'a>(list: &Schema, item: &'a Value) -> &'a Value {
    if let Strategy::MergeByKey(key) = &list.strategy { &item[key] } else { item }
}

fn merge_list(schema: &Schema, target: &Value, patch: &[Value], order: &[Value]) -> Result<Value> {
    let mut directives = patch.iter().map(|item| item["$patch"].text());
    if let Some(other) = directives.find(|it| !matches!(*it, "" | "replace" | "delete")) {
        return Err(StatusError::bad_request(format!("a list item cannot have $patch: {other:?}")));
    }
    let with = |directive| patch.iter().filter(move |item| item["$patch"].text() == directive);
    let target: &[Value] = if with("replace").next().is_none() { target.items() } else { &[] };
    let deleted: HashSet<&Value> = with("delete").map(|item| identity(schema, item)).collect();
    let kept = || target.iter().filter(|item| !deleted.contains(identity(schema, item)));
    let mut items: Vec<Value> = kept().cloned().collect();
    let existing = items.len();

    let distinct = || with("").map(|item| identity(schema, item)).collect::<HashSet<_>>().len();
    // Each repeat copies the item that it is merged into.
    if matches!(schema.strategy, Strategy::MergeByKey(_))
        && patch.len() > MAX_REPEATS
        && with("").count() > distinct() + MAX_REPEATS
    {
        return Err(StatusError::too_large(format!("a list may repeat {MAX_REPEATS} merge keys")));
    }
    let mut positions = positions(schema, kept());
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
        items[position] = merge(schema.element(), &items[position], item)?;
    }
    Ok(arrange(schema, items, existing, order).into())
}

/// Where each identity first stands.
fn positions<'a>(
    schema: &Schema,
    items: impl Iterator<Item = &'a Value>,
) -> HashMap<&'a Value, usize> {
    let mut positions = HashMap::new();
    for (index, item) in items.enumerate() {
        positions.entry(identity(schema, item)).or_insert(index);
    }
    positions
}

/// Items named in `order` take that order. Another item goes ahead of a named one only if it stood
/// ahead of it among the first `existing`, so new items come as early as they can.
fn arrange(schema: &Schema, items: Vec<Value>, existing: usize, order: &[Value]) -> Vec<Value> {
    let ranks = positions(schema, order.iter());
    let rank = |item: &Value| ranks.get(identity(schema, item)).copied();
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
