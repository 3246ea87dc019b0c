//! Reading a whole kind a page at a time, so that its JSON is never in memory at once.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use steadyloop_store::Store;

use crate::rest;

const PAGE_SIZE: usize = 500;

/// A refusal has no `items`, and so does not decode as this.
#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Vec<T>,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(default, rename = "continue")]
    next: String,
}

/// Every object of a built-in kind that the field selector `fields` chooses.
pub(super) fn list<T: DeserializeOwned>(
    store: &Store,
    api_version: &str,
    plural: &str,
    fields: &str,
) -> Vec<T> {
    let path: String = rest::path(api_version, "", plural, "");
    let in_pages_of = |limit: usize| {
        let (mut objects, mut token) = (Vec::new(), String::new());
        loop {
            let query = [("fieldSelector", fields), ("continue", &token)];
            let query: String = form_urlencoded::Serializer::new(format!("limit={limit}"))
                .extend_pairs(query)
                .finish();
            let page: Page<T> = rest::get(store, &format!("{path}?{query}"))?;
            objects.extend(page.items);
            token = page.metadata.next;
            if token.is_empty() {
                return Some(objects);
            }
        }
    };
    // A token expires if the store is written to fast enough. A list without a limit needs none.
    (in_pages_of(PAGE_SIZE).or_else(|| in_pages_of(0)))
        .expect("the store checks the types of built-in kinds")
}
