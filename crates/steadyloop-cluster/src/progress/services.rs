//! The addresses behind each Service. They are shown, but never hold up convergence by their
//! number: a Service does not ask for any.

use std::collections::BTreeSet;

use serde_json::Value;
use steadyloop_store::Store;

use super::Standing;
use super::fields::{items, text};
use crate::rest;

pub(super) fn standings(store: &Store) -> Vec<Standing> {
    let standing = |endpoints: Value| {
        let mut summary = match count(&endpoints, "addresses") {
            1 => "1 address".to_owned(),
            ready => format!("{ready} addresses"),
        };
        if let not_ready @ 1.. = count(&endpoints, "notReadyAddresses") {
            summary += &format!(", {not_ready} not ready");
        }
        Standing::of("Endpoints", &endpoints, summary, None)
    };
    rest::list(store, "v1", "endpoints").map(standing).collect()
}

/// A pod whose ports differ from the others' is in several subsets.
fn count(endpoints: &Value, field: &str) -> usize {
    let addresses = items(&endpoints["subsets"]).flat_map(|subset| items(&subset[field]));
    addresses.map(|address| text(&address["ip"])).collect::<BTreeSet<_>>().len()
}
