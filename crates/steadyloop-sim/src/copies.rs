//! A random value may be anything, but its copies must agree, as a password in two Secrets must.

use std::collections::BTreeMap;

use crate::state_tree::{Difference, StateTree, join};

/// With its quotes. Shorter texts are often equal by chance, or are counts.
const MIN_RANDOM_LENGTH: usize = 10;

/// The text at each path, or `None` where there are several.
type Texts<'a> = BTreeMap<String, Option<&'a str>>;

/// The places of `found` that differ from another, although each reference has one random text at both.
pub(crate) fn diverged_copies(found: &StateTree, references: &[StateTree]) -> Vec<Difference> {
    let references: Vec<Texts<'_>> = references.iter().map(texts_of).collect();
    let mut originals: BTreeMap<Vec<&str>, (String, &str)> = BTreeMap::new();
    let mut differences: Vec<Difference> = Vec::new();
    for (path, text) in texts_of(found) {
        let others: Option<Vec<&str>> = references.iter().map(|texts| *texts.get(&path)?).collect();
        let (Some(text), Some(others)) = (text, others.filter(|others| is_random(others))) else {
            continue;
        };
        let (original, original_text) = originals.entry(others).or_insert((path.clone(), text));
        if text != *original_text {
            let (found, expected) = (text.to_owned(), format!("the same as {original}"));
            differences.push(Difference { path, is_surplus: false, found, expected });
        }
    }
    differences
}

/// Times and versions differ between runs too, but only towards their ends. Two of them can be equal
/// just because work takes no time.
fn is_random(texts: &[&str]) -> bool {
    let [first, others @ ..] = texts else { return false };
    let differs_early = |other: &&str| {
        let shared: usize =
            first.bytes().zip(other.bytes()).take_while(|(own, other)| own == other).count();
        shared < first.len() / 2 + 1
    };
    first.len() >= MIN_RANDOM_LENGTH && others.iter().any(differs_early)
}

fn texts_of(tree: &StateTree) -> Texts<'_> {
    let mut texts = Texts::new();
    collect(tree, "", 0, &mut texts);
    texts
}

fn collect<'a>(tree: &'a StateTree, path: &str, depth: usize, texts: &mut Texts<'a>) {
    for (name, child) in &tree.children {
        if !child.children.is_empty() {
            collect(child, &join(path, depth, name), depth + 1, texts);
        } else if name.starts_with('"') {
            texts.entry(path.to_owned()).and_modify(|text| *text = None).or_insert(Some(name));
        }
    }
}
