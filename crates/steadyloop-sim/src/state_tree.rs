//! The state of the world as a tree of names, and how one state differs from several others.
//!
//! A value is a node without children, and siblings have no order. Whatever the reference states
//! disagree on may rightly differ: a name that some of them lack is taken as generated, and a count
//! on which they disagree is not checked.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use wildmatch::WildMatch;

use crate::copies::diverged_copies;

/// Stands for all the generated names among some siblings.
const GENERATED: &str = "*";
const MAX_VALUE_CHARS: usize = 80;
const MAX_SHOWN: usize = 10;

/// The first level holds collections, the second their objects, and the rest their fields.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StateTree {
    pub children: Vec<(String, StateTree)>,
}

/// One place at which a state is not what it should be.
pub(crate) struct Difference {
    pub(crate) path: String,
    /// Whether it has more there than it should.
    pub(crate) is_surplus: bool,
    pub(crate) found: String,
    pub(crate) expected: String,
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
        // For each open node that is a tuple, the index of its next field.
        let mut next_index: Vec<Option<usize>> = Vec::new();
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
                        let index = next_index.last_mut().and_then(Option::as_mut);
                        let index =
                            index.map(|index| std::mem::replace(index, *index + 1).to_string());
                        open.push((
                            index.unwrap_or_else(|| Self::ITEM.to_owned()),
                            Self::default(),
                        ));
                        line
                    }
                },
            };
            if closed.is_some() {
                next_index.pop();
            }
            let opened: Option<&str> = rest.strip_suffix(['{', '[', '(']);
            let text: &str = opened.unwrap_or(rest).trim_end();
            if let Some((_, node)) = open.last_mut().filter(|_| !text.is_empty()) {
                node.add_value(text);
            }
            match opened {
                Some(_) => next_index.push(rest.ends_with('(').then_some(0)),
                None => _ = close_last(&mut open),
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
    pub(crate) fn compare(&self, references: &[Self], ignored: &[WildMatch]) -> Comparison {
        let references: Vec<Self> =
            references.iter().map(|tree| tree.canonical("", 0, ignored)).collect();
        let found: Self = self.canonical("", 0, ignored);
        let groups: Vec<Group<'_>> = references.iter().map(|tree| vec![tree]).collect();
        let mut comparison = Comparison::default();
        comparison.compare("", 0, &[&found], &groups);
        if !comparison.learned.is_empty() {
            comparison.differences.extend(diverged_copies(&found, &references));
        }
        comparison
    }

    /// A sorted copy without the `ignored` paths.
    fn canonical(&self, path: &str, depth: usize, ignored: &[WildMatch]) -> Self {
        let copy = |(name, child): &(String, Self)| {
            let path: String =
                if ignored.is_empty() { String::new() } else { join(path, depth, name) };
            let is_kept: bool = !ignored.iter().any(|pattern| pattern.matches(&path));
            is_kept.then(|| (name.clone(), child.canonical(&path, depth + 1, ignored)))
        };
        let mut children: Vec<(String, Self)> = self.children.iter().filter_map(copy).collect();
        children.sort_unstable();
        Self { children }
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

#[derive(Default)]
pub(crate) struct Comparison {
    pub(crate) differences: Vec<Difference>,
    /// The paths under which the references disagree.
    pub(crate) learned: BTreeSet<String>,
}

impl Comparison {
    /// Compares each field across all the nodes of a group, and then the nodes as wholes.
    fn compare(
        &mut self,
        path: &str,
        depth: usize,
        found: &[&StateTree],
        references: &[Group<'_>],
    ) {
        let Some(expected) = references.first().filter(|first| !is_same(first, found)) else {
            return;
        };
        let known: usize = self.differences.len();
        self.compare_children(path, depth, found, references);
        let is_fixed = || references.iter().all(|other| is_same(other, expected));
        if depth > 1 && found.len() > 1 && self.differences.len() == known && is_fixed() {
            let (found, expected) =
                ("the same values".to_owned(), "them paired otherwise".to_owned());
            self.differences.push(Difference {
                path: path.to_owned(),
                is_surplus: false,
                found,
                expected,
            });
        }
    }

    fn compare_children(
        &mut self,
        path: &str,
        depth: usize,
        found: &[&StateTree],
        references: &[Group<'_>],
    ) {
        let mut found: Groups<'_> = children_by_name(found);
        let mut references: Vec<Groups<'_>> =
            references.iter().map(|group| children_by_name(group)).collect();
        if depth > 0 && merge_generated_names(&mut found, &mut references) {
            self.learned.insert(path.to_owned());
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
                self.learned.insert(join(path, depth, name));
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
}

fn is_same(first: &[&StateTree], second: &[&StateTree]) -> bool {
    let [mut first, mut second] = [first.to_vec(), second.to_vec()];
    first.sort_unstable();
    second.sort_unstable();
    first == second
}

fn children_by_name<'a>(nodes: &[&'a StateTree]) -> Groups<'a> {
    let mut groups: Groups<'a> = Groups::new();
    for (name, child) in nodes.iter().flat_map(|node| &node.children) {
        groups.entry(name).or_default().push(child);
    }
    groups
}

/// Returns whether the references disagree on the names. All that some of them lack become one group.
fn merge_generated_names<'a>(found: &mut Groups<'a>, references: &mut [Groups<'a>]) -> bool {
    let is_in_all = |name: &&str| references.iter().all(|groups| groups.contains_key(name));
    let fixed: BTreeSet<&str> =
        references.iter().take(1).flat_map(Groups::keys).copied().filter(is_in_all).collect();
    if references.iter().all(|groups| groups.len() == fixed.len()) {
        return false;
    }
    for groups in references.iter_mut().chain([found]) {
        let generated: Group<'a> = groups
            .extract_if(.., |name, _| !fixed.contains(name))
            .flat_map(|(_, all)| all)
            .collect();
        groups.entry(GENERATED).or_default().extend(generated);
    }
    true
}

/// Such as `Pod default/web spec.containers[].image`.
pub(crate) fn join(path: &str, depth: usize, name: &str) -> String {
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
        lines(&found.compare(references, &[]).differences).trim().to_owned()
    }

    #[test]
    fn a_field_on_which_the_references_disagree_is_not_compared() {
        let references = [order("a: \"b", "paid", 1), order("a: \"b", "paid", 2)];
        assert_eq!(shown(order("a: \"b", "paid", 3), &references), "");
        assert_eq!(
            shown(order("a: \"b", "open", 3), &references),
            r#"orders a: \"b state.0: found "open", expected "paid""#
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
    fn values_that_have_changed_places_are_a_difference() {
        let crossed = shown(tree([("a", 2), ("b", 1)]), &[tree([("b", 2), ("a", 1)])]);
        assert_eq!(crossed, "orders[]: found the same values, expected them paired otherwise");
        assert!(shown(tree((3, 2)), &[tree((2, 3))]).starts_with("orders 0: found 3, expected 2"));
    }

    #[test]
    fn copies_of_a_random_text_must_stay_equal_and_copies_of_a_time_need_not() {
        let pair = |first, second| tree(BTreeMap::from([("client", first), ("server", second)]));
        let passwords = ["kq7vz3xw9p", "b2mm8rr4tc"].map(|password| pair(password, password));
        assert_eq!(shown(pair("zzzzzzzzzz", "zzzzzzzzzz"), &passwords), "");
        assert_eq!(
            shown(pair("zzzzzzzzzz", "yyyyyyyyyy"), &passwords),
            r#"orders server: found "yyyyyyyyyy", expected the same as orders client"#
        );
        let times = ["1767225600", "1767225607"].map(|time| pair(time, time));
        assert_eq!(shown(pair("1767225600", "1767225601"), &times), "");
    }

    #[test]
    fn an_ignored_path_hides_all_that_is_under_it() {
        let ignored = [WildMatch::new("orders * state")];
        let references = [order("a", "paid", 1)];
        assert!(order("a", "open", 1).compare(&references, &ignored).differences.is_empty());
        assert_eq!(order("a", "open", 2).compare(&references, &ignored).differences.len(), 1);
    }
}
