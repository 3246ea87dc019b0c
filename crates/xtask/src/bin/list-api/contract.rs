//! For `cargo xtask compat`: one line for each fact about a crate that a program can rely on.
//!
//! A line is `FACT` or `FACT | CONDITION | …`, and `compat::contract` compares them. The conditions
//! are whatever a later release may drop but not add: the bounds of an `impl`, and the items that
//! an implementation of a trait must have. Releases are stored in this wording, so it must not change.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use public_api::{Builder, PublicItem};
use regex_lite::{Captures, Regex};
use serde_json::Value;

use crate::Result;

/// No program can call `Drop`, and the others are unstable.
const IGNORED_TRAITS: [&str; 4] = ["Drop", "Freeze", "StructuralPartialEq", "UnsafeUnpin"];

pub(crate) fn describe(json: &Path) -> Result<String> {
    let api = Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let rustdoc: Value = serde_json::from_slice(&fs::read(json)?)?;
    let index = Index(&rustdoc["index"]);
    let wording = Wording::new()?;
    let impls: HashMap<u32, String> = (api.items())
        .filter(|item| index.get(item.id().0)["inner"]["impl"].is_object())
        .map(|item| (item.id().0, wording.shorten(&item.to_string())))
        .collect();

    let mut lines: BTreeSet<String> = BTreeSet::new();
    for item in api.items() {
        if let Some(header) = impls.get(&item.id().0) {
            let (fact, bounds) = split_impl(header);
            let is_implemented = |name: &&str| fact.starts_with(&format!("impl {name} for "));
            let is_promised =
                !fact.starts_with("impl !") && !IGNORED_TRAITS.iter().any(is_implemented);
            if fact.contains(" for ") && is_promised {
                lines.insert(line(&fact, &bounds));
            }
            continue;
        }
        let (text, path) = wording.declaration(item)?;
        let parent_impl = item.parent_id().and_then(|parent| impls.get(&parent.0));
        let (header, bounds) = parent_impl.map(|header| split_impl(header)).unwrap_or_default();
        if header.contains(" for ") {
            // A trait fixes the signatures of its methods, but not its associated types.
            if text.starts_with("pub type") {
                lines.insert(line(&format!("{header}: {}", wording.shorten(&text)), &bounds));
            }
            continue;
        }
        lines.insert(line(&text.replacen("pub const fn", "pub fn", 1), &bounds));
        lines.insert(line(&text, &bounds));
        lines.extend(index.unwritten_facts(index.get(item.id().0), &path));
    }
    Ok(lines.into_iter().map(|line| line + "\n").collect())
}

fn line(fact: &str, conditions: &BTreeSet<String>) -> String {
    conditions.iter().fold(fact.to_owned(), |line, condition| format!("{line} | {condition}"))
}

/// Takes out of a declaration what can change without a program noticing.
struct Wording {
    modules: Regex,
    own_path: Regex,
    private_shape: Regex,
}

impl Wording {
    fn new() -> Result<Self> {
        Ok(Self {
            modules: Regex::new(r"\b([a-z]\w*)(?:::[a-z]\w*)*::([A-Z])")?,
            own_path: Regex::new(r"^pub (?:[a-z]+ )*(\w+(?:::\w+)*)")?,
            private_shape: Regex::new(r"^(?:#\[[^\]]*\] )+|\(_(?:, _)*\)")?,
        })
    }

    /// Names each type by its crate alone, because rustdoc may give a private module.
    fn shorten(&self, text: &str) -> String {
        let shorten = |path: &Captures<'_>| match &path[1] {
            "core" | "alloc" => path[2].to_owned(),
            krate => format!("{krate}::{}", &path[2]),
        };
        self.modules.replace_all(text, shorten).into_owned()
    }

    /// The item's text, and its own path, which is kept whole because programs import it.
    fn declaration(&self, item: &PublicItem) -> Result<(String, String)> {
        let text = self.private_shape.replace_all(&item.to_string(), "").into_owned();
        let Some(found) = self.own_path.captures(&text) else {
            return Err(format!("cannot find the path in `{text}`").into());
        };
        let rest = self.shorten(&text[found[0].len()..]);
        Ok((format!("{}{rest}", &found[0]), found[1].to_owned()))
    }
}

/// Rustdoc's items, by id.
struct Index<'a>(&'a Value);

impl Index<'_> {
    fn get(&self, id: impl ToString) -> &Value {
        &self.0[id.to_string()]
    }

    fn members<'a>(&'a self, ids: &'a Value) -> impl Iterator<Item = &'a Value> {
        ids.as_array().into_iter().flatten().map(|id| self.get(id))
    }

    /// What a program can do with `item` that its declaration does not show.
    fn unwritten_facts(&self, item: &Value, path: &str) -> Vec<String> {
        let Some((kind, inner)) = item["inner"].as_object().and_then(|inner| inner.iter().next())
        else {
            return Vec::new();
        };
        let mut facts: Vec<String> = Vec::new();
        for parameter in inner["generics"]["params"].as_array().into_iter().flatten() {
            if !parameter["kind"]["type"]["default"].is_null() {
                facts.push(format!("{path} has a default for {}", name(parameter)));
            }
        }
        if kind == "trait" {
            let required = self.members(&inner["items"]).filter(|member| is_required(member));
            let required = required.map(|member| format!("with {}", name(member))).collect();
            facts.push(line(&format!("{path} can be implemented"), &required));
            if inner["is_dyn_compatible"] == true {
                facts.push(format!("{path} is dyn compatible"));
            }
        }
        let is_open =
            item["attrs"].as_array().into_iter().flatten().any(|attr| attr == "non_exhaustive");
        if !is_open && let Some(members) = self.all_members(kind, inner) {
            facts.push(format!("{path} has exactly {{{}}}", Vec::from_iter(members).join(", ")));
        }
        facts
    }

    /// The variants of an enum, or the fields of a struct or variant, unless some are private.
    fn all_members(&self, kind: &str, inner: &Value) -> Option<BTreeSet<String>> {
        let shape = &inner["kind"];
        let named = if kind == "struct" { &shape["plain"] } else { &shape["struct"] };
        let ids = match kind {
            "enum" if inner["has_stripped_variants"] == false => &inner["variants"],
            "struct" | "variant" if shape.is_string() => return Some(BTreeSet::new()),
            "struct" | "variant" if shape["tuple"].is_array() => &shape["tuple"],
            "struct" | "variant" if named["has_stripped_fields"] == false => &named["fields"],
            _ => return None,
        };
        self.members(ids).map(|member| member["name"].as_str().map(String::from)).collect()
    }
}

fn name(item: &Value) -> &str {
    item["name"].as_str().unwrap_or_default()
}

fn is_required(member: &Value) -> bool {
    let inner = &member["inner"];
    inner["function"]["has_body"] != true
        && inner["assoc_type"]["type"].is_null()
        && inner["assoc_const"]["value"].is_null()
}

/// Turns `impl<K: A + B> T for S<K> where K: C` into `impl T for S<K>` and one bound at a time.
fn split_impl(header: &str) -> (String, BTreeSet<String>) {
    let (header, predicates) = header.split_once(" where ").unwrap_or((header, ""));
    let words = split_outside_brackets(header, " ");
    let parameters = words[0].split_once('<').and_then(|(_, rest)| rest.strip_suffix('>'));
    let mut bounds: BTreeSet<String> = BTreeSet::new();
    for parameter in split_outside_brackets(parameters.unwrap_or_default(), ", ") {
        let name = parameter.split(':').next().unwrap_or_default();
        if name.starts_with(char::is_uppercase) {
            bounds.insert(format!("{name}: Sized"));
        }
    }
    for list in [parameters.unwrap_or_default(), predicates] {
        for predicate in split_outside_brackets(list, ", ") {
            let Some((subject, traits)) = predicate.split_once(": ") else { continue };
            for bound in split_outside_brackets(traits, " + ") {
                match bound {
                    "?Sized" => bounds.remove(&format!("{subject}: Sized")),
                    _ => bounds.insert(format!("{subject}: {bound}")),
                };
            }
        }
    }
    (format!("impl {}", words[1..].join(" ")), bounds)
}

fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let mut parts: Vec<&str> = Vec::new();
    let mut depth = 0;
    let mut start = 0;
    for (at, letter) in text.char_indices() {
        match letter {
            '<' | '(' | '[' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            '>' | ')' | ']' => depth -= 1,
            _ if depth == 0 && at >= start && text[at..].starts_with(separator) => {
                parts.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}
