//! The state of the world as a tree of names, and how one state differs from several others.
//!
//! A value is a node without children, and siblings have no order. Whatever the reference states
//! disagree on may rightly differ: a name that some of them lack is taken as generated, and a count
//! on which they disagree is not checked.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use wildmatch::WildMatch;

/// Stands for all the generated names among some siblings.
const GENERATED: &str = "*";
const MAX_VALUE_CHARS: usize = 80;
const MAX_SHOWN: usize = 10;

/// The first level holds collections, the second their objects, and the rest their fields.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StateTree {
    pub children: Vec<(String, StateTree)>,
}

/// One place at which a state is not what it should be.
pub(crate) struct Difference {
    pub(crate) path: String,
    /// Whether it has more there than it should.
    pub(crate) is_surplus: bool,
    found: String,
    expected: String,
}

/// Siblings of one name.
type Group<'a> = Vec<&'a StateTree>;
type Groups<'a> = BTreeMap<&'a str, Group<'a>>;

impl StateTree {
    /// The name of a list's items.
    pub const ITEM: &'static str = "[]";

    pub fn add_value(&mut self, value: impl Into<String>) {
        self.children.push((value.into(), Self::default()));
    }

    /// Follows the brackets of `{:#?}`, so that each field of each entry is compared by itself.
    pub(crate) fn of_debug(value: &dyn fmt::Debug) -> Self {
        let mut open: Vec<(String, Self)> = vec![Default::default()];
        for (number, line) in format!("{value:#?}").lines().enumerate() {
            let line: &str = line.trim().trim_end_matches(',');
            let closed: Option<&str> = line.strip_prefix(['}', ']', ')']);
            let rest: &str = match closed.map(|rest| rest.strip_prefix(": ")) {
                // A map's key of several lines has ended, and its value joins the same node.
                Some(Some(value)) => value,
                Some(None) => "",
                None if number == 0 => line,
                None => match split_field(line) {
                    Some((name, value)) => {
                        open.push((name.trim_matches('"').to_owned(), Self::default()));
                        value
                    }
                    None => {
                        open.push((Self::ITEM.to_owned(), Self::default()));
                        line
                    }
                },
            };
            let opened: Option<&str> = rest.strip_suffix(['{', '[', '(']);
            let text: &str = opened.unwrap_or(rest).trim_end();
            if let Some((_, node)) = open.last_mut().filter(|_| !text.is_empty()) {
                node.add_value(text);
            }
            if opened.is_none() {
                close_last(&mut open);
            }
        }
        while close_last(&mut open) {}
        let mut root: Self = open.swap_remove(0).1;
        // An empty collection has no entries, and is not itself one.
        root.children
            .retain(|(name, node)| !(node.children.is_empty() && ["{}", "[]"].contains(&&**name)));
        root
    }

    /// Where this differs from the `references` although they agree, apart from the `ignored` paths.
    pub(crate) fn differences(
        &self,
        references: &[Self],
        ignored: &[WildMatch],
    ) -> Vec<Difference> {
        let mut comparison = Comparison { ignored, differences: Vec::new() };
        let references: Vec<Group<'_>> = references.iter().map(|tree| vec![tree]).collect();
        comparison.compare("", 0, &[self], &references);
        comparison.differences
    }
}

/// Splits `name: value` at the first colon that is not in a string.
fn split_field(line: &str) -> Option<(&str, &str)> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let colon = line.char_indices().find(|&(position, character)| {
        is_quoted ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        !is_quoted && line[position..].starts_with(": ")
    });
    colon.map(|(position, _)| (&line[..position], &line[position + 2..]))
}

/// Returns false if only the root is open.
fn close_last(open: &mut Vec<(String, StateTree)>) -> bool {
    let [.., (_, parent), last] = &mut open[..] else { return false };
    parent.children.push(std::mem::take(last));
    open.pop().is_some()
}

struct Comparison<'a> {
    ignored: &'a [WildMatch],
    differences: Vec<Difference>,
}

impl Comparison<'_> {
    fn compare(
        &mut self,
        path: &str,
        depth: usize,
        found: &[&StateTree],
        references: &[Group<'_>],
    ) {
        if depth > 0 && references.first().is_some_and(|first| first == found) {
            return;
        }
        let mut found: Groups<'_> = self.children_by_name(path, depth, found);
        let mut references: Vec<Groups<'_>> =
            references.iter().map(|group| self.children_by_name(path, depth, group)).collect();
        if depth > 0 {
            merge_generated_names(&mut found, &mut references);
        }
        let names: BTreeSet<&str> =
            references.iter().chain([&found]).flat_map(Groups::keys).copied().collect();
        let (mut surplus, mut lacking): (Vec<String>, Vec<String>) = Default::default();
        for name in names {
            let own: Group<'_> = found.remove(name).unwrap_or_default();
            let others: Vec<Group<'_>> = references
                .iter_mut()
                .map(|groups| groups.remove(name).unwrap_or_default())
                .collect();
            let Some(expected) = others.first() else { continue };
            if depth > 0 && others.iter().any(|other| other.len() != expected.len()) {
                continue;
            }
            if depth == 0 || own.len() == expected.len() {
                self.compare(&join(path, depth, name), depth + 1, &own, &others);
            } else if own.iter().chain(expected).all(|node| node.children.is_empty()) {
                surplus.extend(counted(name, own.len()));
                lacking.extend(counted(name, expected.len()));
            } else {
                self.differences.push(Difference {
                    path: join(path, depth, name),
                    is_surplus: own.len() > expected.len(),
                    found: describe(&own, depth),
                    expected: describe(expected, depth),
                });
            }
        }
        if !surplus.is_empty() || !lacking.is_empty() {
            self.differences.push(Difference {
                path: path.to_owned(),
                is_surplus: lacking.is_empty(),
                found: listed(&surplus),
                expected: listed(&lacking),
            });
        }
    }

    fn children_by_name<'t>(
        &self,
        path: &str,
        depth: usize,
        nodes: &[&'t StateTree],
    ) -> Groups<'t> {
        let mut groups: Groups<'t> = Groups::new();
        for (name, child) in nodes.iter().flat_map(|node| &node.children) {
            groups.entry(name).or_default().push(child);
        }
        if !self.ignored.is_empty() {
            groups.retain(|name, _| {
                let path: String = join(path, depth, name);
                !self.ignored.iter().any(|pattern| pattern.matches(&path))
            });
        }
        groups
    }
}

/// If the references disagree on the names, all those that some of them lack become one group.
fn merge_generated_names<'a>(found: &mut Groups<'a>, references: &mut [Groups<'a>]) {
    let is_in_all = |name: &&str| references.iter().all(|groups| groups.contains_key(name));
    let fixed: BTreeSet<&str> =
        references.iter().take(1).flat_map(Groups::keys).copied().filter(is_in_all).collect();
    if references.iter().all(|groups| groups.len() == fixed.len()) {
        return;
    }
    for groups in references.iter_mut().chain([found]) {
        let generated: Group<'a> = groups
            .extract_if(.., |name, _| !fixed.contains(name))
            .flat_map(|(_, all)| all)
            .collect();
        groups.entry(GENERATED).or_default().extend(generated);
    }
}

/// Such as `Pod default/web spec.containers[].image`.
fn join(path: &str, depth: usize, name: &str) -> String {
    let joint: &str = match depth {
        _ if depth == 0 || name == StateTree::ITEM => "",
        1 | 2 => " ",
        _ => ".",
    };
    [path, joint, name].concat()
}

fn counted(value: &str, count: usize) -> Option<String> {
    let mut shown: String = value.chars().take(MAX_VALUE_CHARS).collect();
    if shown.len() < value.len() {
        shown.push_str("...");
    }
    match count {
        0 => None,
        1 => Some(shown),
        _ => Some(format!("{shown} ({count} times)")),
    }
}

fn listed(values: &[String]) -> String {
    match values.split_at_checked(MAX_SHOWN) {
        _ if values.is_empty() => "none".to_owned(),
        Some((shown, [_, ..])) => format!("{}, ...", shown.join(", ")),
        _ => values.join(", "),
    }
}

/// A field's value, or else how many there are.
fn describe(group: &[&StateTree], depth: usize) -> String {
    match group {
        [] => "none".to_owned(),
        [only] => match &only.children[..] {
            [(value, node)] if depth > 1 && node.children.is_empty() => {
                counted(value, 1).unwrap_or_default()
            }
            _ => "one".to_owned(),
        },
        several => format!("{} of them", several.len()),
    }
}

/// One indented line for each.
pub(crate) fn lines(differences: &[Difference]) -> String {
    let mut text = String::new();
    for Difference { path, found, expected, .. } in differences.iter().take(MAX_SHOWN) {
        let _ = write!(text, "\n  {path}: found {found}, expected {expected}");
    }
    if differences.len() > MAX_SHOWN {
        let _ = write!(text, "\n  and {} more", differences.len() - MAX_SHOWN);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug)]
    #[expect(dead_code, reason = "the fields are read through `Debug`")]
    struct Order {
        state: Option<&'static str>,
        token: u32,
    }

    fn tree(value: impl fmt::Debug) -> StateTree {
        StateTree { children: vec![("orders".to_owned(), StateTree::of_debug(&value))] }
    }

    fn order(name: &'static str, state: &'static str, token: u32) -> StateTree {
        tree(BTreeMap::from([(name, Order { state: Some(state), token })]))
    }

    fn shown(found: StateTree, references: &[StateTree]) -> String {
        lines(&found.differences(references, &[])).trim().to_owned()
    }

    #[test]
    fn a_field_on_which_the_references_disagree_is_not_compared() {
        let references = [order("a: \"b", "paid", 1), order("a: \"b", "paid", 2)];
        assert_eq!(shown(order("a: \"b", "paid", 3), &references), "");
        assert_eq!(
            shown(order("a: \"b", "open", 3), &references),
            r#"orders a: \"b state[]: found "open", expected "paid""#
        );
    }

    #[test]
    fn entries_with_generated_names_are_still_counted_and_compared() {
        let references = [tree(BTreeMap::from([("c1", 5)])), tree(BTreeMap::from([("c2", 5)]))];
        assert_eq!(shown(tree(BTreeMap::from([("c3", 5)])), &references), "");
        assert_eq!(
            shown(tree(BTreeMap::from([("c3", 6)])), &references),
            "orders *: found 6, expected 5"
        );
        assert_eq!(
            shown(tree(BTreeMap::from([("c3", 5), ("c4", 5)])), &references),
            "orders *: found 2 of them, expected one"
        );
    }

    #[test]
    fn lists_have_no_order_and_any_shape_of_value_is_compared() {
        assert_eq!(shown(tree([1, 2]), &[tree([2, 1])]), "");
        assert_eq!(shown(tree(7), &[tree(8)]), "orders: found 7, expected 8");
        assert_eq!(shown(tree([7]), &[tree([0; 0])]), "orders[]: found one, expected none");
        let keyed_by_pair = |value| tree(BTreeMap::from([((1, 2), value), ((3, 4), 0)]));
        assert_eq!(shown(keyed_by_pair(5), &[keyed_by_pair(6)]), "orders[]: found 5, expected 6");
    }

    #[test]
    fn an_ignored_path_hides_all_that_is_under_it() {
        let ignored = [WildMatch::new("orders * state")];
        let references = [order("a", "paid", 1)];
        assert!(order("a", "open", 1).differences(&references, &ignored).is_empty());
        assert_eq!(order("a", "open", 2).differences(&references, &ignored).len(), 1);
    }
}
