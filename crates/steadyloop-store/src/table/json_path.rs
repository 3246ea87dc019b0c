//! The part of JSONPath that printer columns use: `.field`, `['field']`, `[0]`, `[*]` and
//! `[?(@.field=="value")]`.

use serde_json::Value;

use crate::json::{Json, plain};

/// The values at `path`. A path that cannot be read finds none.
pub(super) fn find<'a>(root: &'a Value, mut path: &str) -> Vec<&'a Value> {
    let mut found = vec![root];
    while !path.is_empty() && !found.is_empty() {
        if let Some((inside, rest)) = path.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            found = found.into_iter().flat_map(|value| select(value, inside)).collect();
            path = rest;
        } else if let Some(rest) = path.strip_prefix('.') {
            let mut escaped = false;
            let end = rest.find(|c| {
                let ends = !escaped && (c == '.' || c == '[');
                escaped = c == '\\';
                ends
            });
            let name;
            (name, path) = rest.split_at(end.unwrap_or(rest.len()));
            let name = name.replace('\\', "");
            found = found.into_iter().filter_map(|value| value.get(&name)).collect();
        } else {
            return Vec::new();
        }
    }
    found
}

/// What stands between two brackets.
fn select<'a>(value: &'a Value, inside: &str) -> Vec<&'a Value> {
    let unquoted = |text: &str| text.trim().trim_matches(['\'', '"']).to_owned();
    let items = value.items();
    if let Some(test) = inside.strip_prefix("?(@").and_then(|test| test.strip_suffix(')')) {
        let equal = !test.contains("!=");
        let (path, wanted) = test.split_once(if equal { "==" } else { "!=" }).unwrap_or_default();
        let passes = |item: &&Value| (plain(item.at(path.trim())) == unquoted(wanted)) == equal;
        return items.iter().filter(passes).collect();
    }
    match inside.parse::<isize>() {
        _ if inside == "*" => items.iter().collect(),
        Ok(index) if index < 0 => {
            items.iter().nth_back(index.unsigned_abs() - 1).into_iter().collect()
        }
        Ok(index) => items.get(index.unsigned_abs()).into_iter().collect(),
        Err(_) => value.get(unquoted(inside)).into_iter().collect(),
    }
}
