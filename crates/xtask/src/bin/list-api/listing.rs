//! For `cargo xtask api`: one line for each public item, for people to read.

use std::collections::HashSet;
use std::path::Path;

use public_api::{Builder, PublicItem};
use regex_lite::{Captures, Regex};

use crate::Result;

pub(crate) fn describe(json: &Path) -> Result<String> {
    // `cargo xtask compat` looks after the auto traits, which would bury the rest here.
    let builder =
        Builder::from_rustdoc_json(json).omit_blanket_impls(true).omit_auto_trait_impls(true);
    let api = builder.build()?;
    let is_trait_impl = |item: &&PublicItem| {
        let text = item.to_string();
        text.starts_with("impl") && text.contains(" for ")
    };
    let trait_impls: HashSet<_> = api.items().filter(is_trait_impl).map(PublicItem::id).collect();
    let mut lines = String::new();
    for item in api.items() {
        let text = item.to_string();
        let repeats_its_trait = text.starts_with("pub fn")
            && item.parent_id().is_some_and(|parent| trait_impls.contains(&parent));
        if !repeats_its_trait && !text.contains("core::marker::StructuralPartialEq") {
            lines += &(text + "\n");
        }
    }
    // Rustdoc names another crate's items by their private modules, which may change freely.
    let modules = Regex::new(r"\b([a-z]\w*)(?:::[a-z]\w*)*::([A-Z])")?;
    let shorten = |path: &Captures<'_>| match &path[1] {
        "core" | "alloc" => path[2].to_owned(),
        ours if ours.starts_with("steadyloop") && json.file_stem() != Some(ours.as_ref()) => {
            format!("{ours}::{}", &path[2])
        }
        _ => path[0].to_owned(),
    };
    Ok(modules.replace_all(&lines, shorten).into_owned())
}
