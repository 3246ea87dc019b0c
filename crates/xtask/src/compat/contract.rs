//! Compares a release's API with today's, both as `list-api contract` words them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::Result;

const INTERNAL_CRATES: [&str; 4] =
    ["steadyloop_http", "steadyloop_node", "steadyloop_store", "steadyloop_types"];

/// Each of the release's lines that today's API does not keep, and each exception that is stale.
pub(super) fn breaks(released: &Path, today: &Path, exceptions: &str) -> Result<Vec<String>> {
    Ok(compare(&read_all(released)?, &read_all(today)?, exceptions))
}

fn read_all(folder: &Path) -> Result<String> {
    fs::read_dir(folder)?.map(|entry| Ok(fs::read_to_string(entry?.path())?)).collect()
}

fn compare(released: &str, today: &str, exceptions: &str) -> Vec<String> {
    let today: Vec<Promise<'_>> = today.lines().map(Promise::parse).collect();
    let is_kept = |line: &str| {
        let old = Promise::parse(line);
        today.iter().any(|new| new.fact == old.fact && new.conditions.is_subset(&old.conditions))
    };
    let marked =
        |mark: &'static str| exceptions.lines().filter_map(move |line| line.strip_prefix(mark));
    let excused: BTreeSet<&str> = marked("- ").collect();
    let lost: BTreeSet<&str> =
        released.lines().chain(marked("+ ")).filter(|line| !is_kept(line)).collect();
    let describe = |line: &&str| {
        let fact = Promise::parse(line).fact;
        match today.iter().find(|new| new.fact == fact) {
            Some(new) => format!("- {line}\n+ {}", new.line),
            None => format!("- {line}"),
        }
    };
    let stale = excused.difference(&lost).map(|line| format!("needs no exception: {line}"));
    lost.difference(&excused).map(describe).chain(stale).chain(unreplaced(exceptions)).collect()
}

/// Only an internal crate's item may go with nothing in its place.
fn unreplaced(exceptions: &str) -> impl Iterator<Item = String> {
    let next_lines = exceptions.lines().skip(1).chain([""]);
    exceptions.lines().zip(next_lines).filter_map(|(line, next)| {
        let line = line.strip_prefix("- ").filter(|_| !next.starts_with("+ "))?;
        let crate_named = &line[line.find("steadyloop").unwrap_or(0)..];
        let is_internal = INTERNAL_CRATES.iter().any(|name| crate_named.starts_with(name));
        (!is_internal).then(|| format!("has no replacement: {line}"))
    })
}

struct Promise<'a> {
    line: &'a str,
    fact: &'a str,
    conditions: BTreeSet<&'a str>,
}

impl<'a> Promise<'a> {
    fn parse(line: &'a str) -> Self {
        let mut parts = line.split(" | ");
        Self { line, fact: parts.next().unwrap_or_default(), conditions: parts.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::compare;

    #[test]
    fn an_added_fact_or_a_dropped_condition_is_no_break() {
        let today = "impl Send for S<K> | K: Send\npub fn new()";
        assert!(compare("impl Send for S<K> | K: Send | K: Sync", today, "").is_empty());
    }

    #[test]
    fn a_lost_fact_or_an_added_condition_is_a_break() {
        assert_eq!(compare("pub fn f(u8)", "pub fn f(u16)", ""), ["- pub fn f(u8)"]);
        assert_eq!(compare("T | with a", "T | with a | with b", "").len(), 1);
    }

    #[test]
    fn an_exception_holds_only_while_it_is_needed_and_its_replacement_is_there() {
        let exceptions = "# a reason\n- old\n+ new";
        assert!(compare("old", "new", exceptions).is_empty());
        assert_eq!(compare("old", "other", exceptions), ["- new"]);
        assert_eq!(compare("old", "old\nnew", exceptions), ["needs no exception: old"]);
    }

    #[test]
    fn only_an_internal_crates_item_can_be_excused_with_no_replacement() {
        let breaks = |line: &str| compare(line, "", &format!("- {line}")).len();
        assert_eq!(breaks("pub fn steadyloop_store::f()"), 0);
        assert_eq!(breaks("pub fn steadyloop_cluster::f(steadyloop_store::Store)"), 1);
    }
}
