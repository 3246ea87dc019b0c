//! Strategic merge: a merge patch that knows which lists are really maps or sets.

use hashbrown::{HashMap, HashSet};

use smol_str::SmolStr;

use crate::model::{Result, Schema, StatusError, Strategy, Value, quote};

const MAX_REPEATS: usize = 100;

const DELETE_FROM: &str = "$deleteFromPrimitiveList/";
const ORDER_OF: &str = "$setElementOrder/";

pub(super) fn merge(schema: &Schema, target: &Value, patch: &Value) -> Result<Value> {
    match (target, patch, &schema.strategy) {
        (Value::Object(_), Value::Object(_), Strategy::Replace) => Ok(patch.clone()),
        (Value::Object(_), Value::Object(_), _) => merge_object(schema, target, patch),
        (
            Value::Array(_),
            Value::Array(items),
            Strategy::MergeByKey(_) | Strategy::MergeByValue,
        ) => merge_list(schema, target, items, items),
        (Value::Array(_), Value::Array(_), _) => Ok(patch.clone()),
        _ => Ok(with_nothing_to_merge(patch)),
    }
}

/// Where the target has nothing, nulls go, and so does whatever has a `$patch` directive.
fn with_nothing_to_merge(patch: &Value) -> Value {
    match patch {
        _ if patch.get("$patch").is_some() => Value::Null,
        Value::Object(_) => (patch.entries())
            .map(|(name, value)| (name.clone(), with_nothing_to_merge(value)))
            .filter(|(_, value)| !value.is_null())
            .collect(),
        Value::Array(items) => items
            .iter()
            .filter(|item| item.get("$patch").is_none())
            .map(with_nothing_to_merge)
            .collect(),
        _ => patch.clone(),
    }
}

fn is_directive(name: &str) -> bool {
    matches!(name, "$patch" | "$retainKeys")
        || name.starts_with(DELETE_FROM)
        || name.starts_with(ORDER_OF)
}

fn unknown_directive(directive: &Value) -> StatusError {
    StatusError::unclassified(format_args!("unknown patch type: {}", quote(&directive.to_string())))
}

fn merge_object(schema: &Schema, target: &Value, patch: &Value) -> Result<Value> {
    match patch.get("$patch") {
        None => {}
        Some(directive) if directive == "delete" => return Ok(Value::empty_object()),
        Some(directive) if directive == "replace" => {
            return Ok(patch.edited([("$patch".into(), None)]));
        }
        Some(other) => return Err(unknown_directive(other)),
    }
    let mut target: Value = target.clone();
    if let Some(list) = patch.get("$retainKeys") {
        let kept: HashSet<&str> = list.items().iter().map(Value::text).collect();
        let mut given =
            patch.entries().filter(|(name, value)| !value.is_null() && !is_directive(name));
        if !list.is_array() || given.any(|(name, _)| !kept.contains(name.as_str())) {
            return Err(StatusError::bad_request("invalid patch format of retainKeys"));
        }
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
        check_order(schema.field(list), patch[list].items(), order.items())?;
        let merged =
            merge_list(schema.field(list), &target[list], patch[list].items(), order.items())?;
        edits.push((list.into(), Some(merged)));
        ordered.insert(list);
    }
    for (name, value) in patch.entries() {
        if value.is_null() {
            edits.push((name.clone(), None));
        } else if !is_directive(name) && !ordered.contains(&**name) {
            let merged = merge(schema.field(name), &target[name], value)?;
            edits.push((name.clone(), Some(merged).filter(|merged| !merged.is_null())));
        }
    }
    Ok(target.edited(edits))
}

/// What makes an item the same one in the target and in the patch.
fn identity<'a>(list: &Schema, item: &'a Value) -> &'a Value {
    if let Strategy::MergeByKey(key) = &list.strategy { &item[key] } else { item }
}

/// The items of a patch must come in the order that it sets.
fn check_order(schema: &Schema, patch: &[Value], order: &[Value]) -> Result<()> {
    let mut rest = order.iter();
    let mut items = patch.iter().filter(|item| item["$patch"] != "delete");
    let is_in_order = |item: &Value| match item.get("$patch") {
        Some(_) => rest.len() > 0,
        None => rest.any(|listed| identity(schema, listed) == identity(schema, item)),
    };
    if order.is_empty() || items.all(is_in_order) {
        return Ok(());
    }
    Err(StatusError::unclassified("The order in patch list doesn't match $setElementOrder list"))
}

fn merge_list(schema: &Schema, target: &Value, patch: &[Value], order: &[Value]) -> Result<Value> {
    let mut directives = patch.iter().filter_map(|item| item.get("$patch"));
    if let Some(other) = directives.find(|each| !matches!(each.text(), "replace" | "delete")) {
        return Err(unknown_directive(other));
    }
    if let Strategy::MergeByKey(key) = &schema.strategy
        && (patch.iter().chain(order))
            .any(|item| item.get(key).is_none() && item["$patch"] != "replace")
    {
        let why =
            format_args!("a list item in the patch does not contain declared merge key: {key}");
        return Err(StatusError::unclassified(why));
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
        let position = *positions.entry(identity(schema, item)).or_insert(items.len());
        match items.get_mut(position) {
            Some(existing) => *existing = merge(schema.element(), existing, item)?,
            None => items.push(item.clone()),
        }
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
