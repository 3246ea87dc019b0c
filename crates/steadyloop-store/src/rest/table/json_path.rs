//! The part of JSONPath that printer columns use: `.field`, `['field']`, `.*`, `[0]`, `[-1:]`, `[*]`,
//! `[?(@.field)]` and `[?(@.field=="value")]`.

use crate::model::{Value, plain};

/// The values at `path`. A path that cannot be read finds none.
pub(super) fn find<'a>(root: &'a Value, mut path: &str) -> Vec<&'a Value> {
    let mut found = vec![root];
    while !path.is_empty() && !found.is_empty() {
        if let Some(rest) = path.strip_prefix('[') {
            let Some(end) = closing_bracket(rest) else { return Vec::new() };
            found = found.into_iter().flat_map(|value| select(value, &rest[..end])).collect();
            path = &rest[end + 1..];
        } else if let Some(rest) = path.strip_prefix('.') {
            let mut escaped = false;
            let end = rest.find(|c| {
                let ends = !escaped && (c == '.' || c == '[');
                escaped = c == '\\';
                ends
            });
            let name;
            (name, path) = rest.split_at(end.unwrap_or(rest.len()));
            found = found.into_iter().flat_map(|value| member(value, name)).collect();
        } else {
            return Vec::new();
        }
    }
    found
}

/// The first one outside quotes.
fn closing_bracket(text: &str) -> Option<usize> {
    let mut quote: Option<char> = None;
    text.find(|c| {
        quote = match (quote, c) {
            (None, '\'' | '"') => Some(c),
            _ => quote.filter(|open| *open != c),
        };
        c == ']' && quote.is_none()
    })
}

fn member<'a>(value: &'a Value, name: &str) -> Vec<&'a Value> {
    match name {
        "*" => value.entries().map(|(_, field)| field).chain(value.items()).collect(),
        _ => value.get(&name.replace('\\', "")).into_iter().collect(),
    }
}

/// What stands between two brackets.
fn select<'a>(value: &'a Value, inside: &str) -> Vec<&'a Value> {
    let items = value.items();
    if let Some(test) = inside.strip_prefix("?(@").and_then(|test| test.strip_suffix(')')) {
        return items.iter().filter(|item| passes(item, test)).collect();
    }
    // A negative one counts from the end.
    let index = |text: &str, absent: usize| match text.parse::<isize>() {
        Ok(index @ ..0) => items.len().checked_add_signed(index),
        parsed => parsed.ok().map(isize::unsigned_abs).or(text.is_empty().then_some(absent)),
    };
    match inside.split_once(':') {
        _ if inside.starts_with(['\'', '"']) => member(value, unquoted(inside)),
        _ if inside == "*" => items.iter().collect(),
        Some((start, end)) => {
            let range = index(start, 0).zip(index(end, items.len()));
            range.and_then(|(start, end)| items.get(start..end)).into_iter().flatten().collect()
        }
        None => index(inside, 0).and_then(|index| items.get(index)).into_iter().collect(),
    }
}

/// An item without the field passes no test, not even one for a difference.
fn passes(item: &Value, test: &str) -> bool {
    let (path, comparison) = test.split_at(test.find(['=', '!']).unwrap_or(test.len()));
    let found: &Value = item.at(path.trim());
    !found.is_null()
        && match comparison.split_at_checked(2) {
            Some(("==", wanted)) => plain(found) == unquoted(wanted),
            Some(("!=", wanted)) => plain(found) != unquoted(wanted),
            _ => comparison.is_empty(),
        }
}

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['\'', '"'])
}

#[cfg(test)]
mod tests {
    use crate::model::json;

    use super::*;

    /// The right-hand sides are what client-go finds.
    #[test]
    fn the_paths_of_real_definitions_find_what_kubectl_shows() {
        let list =
            json!([{"t": "x", "v": 1}, {"t": "y]", "v": 2}, {"t": "a!=b", "v": 3}, {"v": 4}]);
        let root = json!({ "list": list, "labels": { "a.io/b": 5 } });
        for (path, expected) in [
            (".list[0].v", &[1][..]),
            (".list[-1].v", &[4]),
            (".list[-1:].v", &[4]),
            (".list[:2].v", &[1, 2]),
            (".list[*].v", &[1, 2, 3, 4]),
            (".list[?(@.t == 'x')].v", &[1]),
            (r#".list[?(@.t=="y]")].v"#, &[2]),
            (r#".list[?(@.t=="a!=b")].v"#, &[3]),
            (r#".list[?(@.t!="x")].v"#, &[2, 3]),
            (".list[?(@.t)].v", &[1, 2, 3]),
            (r".labels.a\.io/b", &[5]),
            (r".labels['a\.io/b']", &[5]),
            (".labels.*", &[5]),
            (".list[9].v", &[]),
            (".list[-9:].v", &[]),
            (".list[0", &[]),
        ] {
            let found: Vec<i64> = find(&root, path).into_iter().map(Value::int).collect();
            assert_eq!(found, expected, "{path}");
        }
    }
}
