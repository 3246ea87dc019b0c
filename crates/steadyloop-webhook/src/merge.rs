//! Carries a handler's changes over to the JSON that was sent, which may hold more than its type.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::{Map, Value};

/// Changed items without a name are compared each with each, if that takes no more steps than this.
const MAX_COMPARISONS: usize = 1 << 16;

/// `sent`, with the changes that lead from `before` to `after`. `before` is `sent` as the handler's
/// type prints it.
pub(crate) fn merge(sent: &Value, before: &Value, after: &Value) -> Value {
    match (sent, before, after) {
        _ if before == after => sent.clone(),
        (Value::Object(sent), Value::Object(before), Value::Object(after)) => {
            Value::Object(merge_fields(sent, before, after))
        }
        (Value::Array(sent), Value::Array(before), Value::Array(after))
            if sent.len() == before.len() =>
        {
            let printed: HashSet<Scalar> = before.iter().flat_map(scalars).collect();
            let item = |(after, origin): (&Value, Option<usize>)| match origin {
                Some(index) if agrees(&sent[index], &before[index], &printed) => {
                    merge(&sent[index], &before[index], after)
                }
                _ => without_nulls(after),
            };
            after.iter().zip(origins(before, after)).map(item).collect()
        }
        _ => without_nulls(after),
    }
}

fn merge_fields(
    sent: &Map<String, Value>,
    before: &Map<String, Value>,
    after: &Map<String, Value>,
) -> Map<String, Value> {
    let mut merged = sent.clone();
    for name in before.keys().chain(after.keys().filter(|name| !before.contains_key(*name))) {
        let [sent, before, after] =
            [sent, before, after].map(|map| map.get(name).unwrap_or(&Value::Null));
        if before != after {
            match after {
                Value::Null => merged.remove(name),
                _ => merged.insert(name.clone(), merge(sent, before, after)),
            };
        }
    }
    merged
}

/// A type prints an absent `Option` as null, which most schemas do not allow.
pub(crate) fn without_nulls(value: &Value) -> Value {
    without_new_nulls(value, &Value::Null)
}

/// Keeps only the null fields that `source` has in the same place, and so are a user's data.
pub(crate) fn without_new_nulls(value: &Value, source: &Value) -> Value {
    match value {
        Value::Object(fields) => (fields.iter())
            .filter(|(name, field)| !field.is_null() || source.get(name) == Some(&Value::Null))
            .map(|(name, field)| (name.clone(), without_new_nulls(field, &source[name])))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(at, item)| without_new_nulls(item, &source[at]))
            .collect(),
        _ => value.clone(),
    }
}

/// Whether `item` can have been decoded from `sent`. A type that sorts its items moves them.
///
/// A type may spell a value otherwise, as a time in another zone. So a difference counts only if
/// what was sent is among the scalars that are `printed` somewhere in the list.
fn agrees(sent: &Value, item: &Value, printed: &HashSet<Scalar>) -> bool {
    match (sent, item) {
        (Value::Object(_), Value::Object(_)) => scalars(sent).all(|scalar| {
            let (name, text) = &scalar;
            item.get(name).is_none_or(|own| spelling(own) == *text || !printed.contains(&scalar))
        }),
        _ => sent.is_array() || spelling(sent) == spelling(item),
    }
}

/// The name of a field, and the [`spelling`] of its value.
type Scalar<'a> = (&'a str, String);

fn scalars(item: &Value) -> impl Iterator<Item = Scalar<'_>> {
    (item.as_object().into_iter().flatten())
        .filter(|(_, value)| !(value.is_object() || value.is_array() || value.is_null()))
        .map(|(name, value)| (name.as_str(), spelling(value)))
}

/// The same for `2` and `2.0`.
fn spelling(value: &Value) -> String {
    value.as_f64().map_or_else(|| value.to_string(), |number| number.to_string())
}

/// For each item of `after`, the item of `before` that it came from: an equal one, or else one with
/// its name, or else the most alike of those that have no name.
fn origins(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let mut origins: Vec<Option<usize>> = vec![None; after.len()];
    let mut is_taken: Vec<bool> = vec![false; before.len()];
    let identities: [fn(&Value) -> Option<&Value>; 2] = [|item| Some(item), name_of];
    for identity in identities {
        let mut free: HashMap<&Value, VecDeque<usize>> = HashMap::new();
        for (index, item) in before.iter().enumerate().filter(|(index, _)| !is_taken[*index]) {
            if let Some(identity) = identity(item) {
                free.entry(identity).or_default().push_back(index);
            }
        }
        for (item, origin) in after.iter().zip(&mut origins).filter(|(_, origin)| origin.is_none())
        {
            *origin = identity(item).and_then(|identity| free.get_mut(identity)?.pop_front());
            if let Some(index) = *origin {
                is_taken[index] = true;
            }
        }
    }

    let mut old: Vec<usize> =
        (0..before.len()).filter(|at| !is_taken[*at] && name_of(&before[*at]).is_none()).collect();
    // A handler may have given a name to an item that had none.
    let new: Vec<usize> = (0..after.len()).filter(|at| origins[*at].is_none()).collect();
    if old.len().saturating_mul(new.len()) <= MAX_COMPARISONS {
        let pairs = old.iter().flat_map(|from| new.iter().map(move |to| (*from, *to)));
        let mut scored: Vec<_> =
            pairs.map(|(from, to)| (shared_fields(&before[from], &after[to]), from, to)).collect();
        scored.sort_by_key(|(score, from, to)| (usize::MAX - score, from.abs_diff(*to)));
        for (_, from, to) in scored.into_iter().filter(|(score, ..)| *score > 0) {
            if !is_taken[from] && origins[to].is_none() {
                (is_taken[from], origins[to]) = (true, Some(from));
            }
        }
        old.retain(|at| !is_taken[*at]);
    }
    let new: Vec<usize> = new.into_iter().filter(|at| origins[*at].is_none()).collect();
    if old.len() == new.len() {
        for (from, to) in old.into_iter().zip(new).filter(|(from, to)| from == to) {
            origins[to] = Some(from);
        }
    }
    origins
}

fn name_of(item: &Value) -> Option<&Value> {
    item.get("name").filter(|name| !name.is_null())
}

fn shared_fields(one: &Value, other: &Value) -> usize {
    let fields = one.as_object().into_iter().flatten();
    fields.filter(|(name, value)| !value.is_null() && other[name.as_str()] == **value).count()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use steadyloop::Random;

    use super::*;

    #[test]
    fn only_what_the_handler_changed_is_changed() {
        let sent = json!({ "new": 1, "size": 2.0, "gone": "x", "inner": { "new": 2, "a": 1 } });
        let before =
            json!({ "size": 2, "gone": "x", "zero": 0, "none": null, "inner": { "a": 1 } });
        let after = json!({
            "size": 2, "gone": null, "zero": 0, "none": { "b": null, "c": 3 }, "inner": { "a": 2 },
        });
        let merged =
            json!({ "new": 1, "size": 2.0, "none": { "c": 3 }, "inner": { "new": 2, "a": 2 } });
        assert_eq!(merge(&sent, &before, &after), merged);
    }

    #[test]
    fn a_null_that_was_sent_is_kept() {
        let (printed, sent) = (json!([{ "a": null, "b": null }]), json!([{ "a": null }]));
        assert_eq!(without_new_nulls(&printed, &sent), sent);
    }

    #[test]
    fn a_type_that_sorts_its_items_removes_the_right_one() {
        let merged = merge(&json!(["b", "a"]), &json!(["a", "b"]), &json!(["b"]));
        assert_eq!(merged, json!(["b"]));
        let [a, b] = ["a", "b"].map(|key| json!({ "key": key }));
        assert_eq!(merge(&json!([b, a]), &json!([a, b]), &json!([b])), json!([b]));
    }

    #[test]
    fn an_item_whose_value_is_spelled_otherwise_keeps_its_unknown_fields() {
        let sent = |size: u32| {
            json!([
                { "at": "2026-01-01T01:00:00+01:00", "size": 1, "unknown": 1 },
                { "mode": "quick", "size": size, "unknown": 2 },
                { "mode": "Fast", "size": 3, "unknown": 3 },
            ])
        };
        let printed = |size: u32| {
            json!([
                { "at": "2026-01-01T00:00:00Z", "size": 1 },
                { "mode": "Fast", "size": size },
                { "mode": "Fast", "size": 3 },
            ])
        };
        assert_eq!(merge(&sent(2), &printed(2), &printed(9)), sent(9));
    }

    #[test]
    fn unknown_fields_stay_with_their_item_through_any_edits_of_a_list() {
        for seed in 0..500 {
            let random = Random::seeded(seed);
            let id: &str = if seed % 2 == 0 { "name" } else { "key" };
            let sent: Vec<Value> = (0..random.below(6))
                .map(|number| json!({ id: number, "size": number, "unknown": number }))
                .collect();
            let mut expected: Vec<Value> = sent.clone();
            for edit in 100..104 {
                let (at, other) =
                    (random.below(expected.len() + 1), random.below(expected.len() + 1));
                match random.below(3) {
                    _ if at == expected.len() => expected.insert(other, json!({ id: edit })),
                    0 => expected[at]["size"] = edit.into(),
                    1 => expected.rotate_left(at),
                    // With no name, one that is swapped for a new one looks like one that was edited.
                    _ if id == "name" => drop(expected.remove(at)),
                    _ => {}
                }
            }
            let known = |items: &[Value]| -> Value {
                let mut items = items.to_vec();
                items
                    .iter_mut()
                    .for_each(|item| drop(item.as_object_mut().unwrap().remove("unknown")));
                items.into()
            };
            let merged = merge(&json!(sent), &known(&sent), &known(&expected));
            assert_eq!(merged, json!(expected), "seed {seed}");
        }
    }
}
