//! The addresses behind each Service. They are shown, but never hold up convergence by their
//! number: a Service does not ask for any.

use std::collections::BTreeSet;

use serde::Deserialize;
use steadyloop_store::Store;

use super::Standing;
use super::fields::Metadata;
use crate::rest;

#[derive(Deserialize)]
struct Endpoints {
    metadata: Metadata,
    #[serde(default)]
    subsets: Box<[Subset]>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subset {
    addresses: Box<[Address]>,
    not_ready_addresses: Box<[Address]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    ip: Box<str>,
}

pub(super) fn standings(store: &Store) -> Vec<Standing> {
    let standing = |endpoints: Endpoints| {
        let mut summary = match endpoints.count(|subset| &subset.addresses) {
            1 => "1 address".to_owned(),
            ready => format!("{ready} addresses"),
        };
        if let not_ready @ 1.. = endpoints.count(|subset| &subset.not_ready_addresses) {
            summary += &format!(", {not_ready} not ready");
        }
        Standing::of("Endpoints", &endpoints.metadata, summary, None)
    };
    rest::list(store, "v1", "endpoints").map(standing).collect()
}

impl Endpoints {
    /// A pod whose ports differ from the others' is in several subsets.
    fn count(&self, addresses: fn(&Subset) -> &[Address]) -> usize {
        let all = self.subsets.iter().flat_map(addresses);
        all.map(|address| &address.ip).collect::<BTreeSet<_>>().len()
    }
}
