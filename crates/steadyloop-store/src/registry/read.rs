//! Get and list.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;

use super::write::Outcome;
use crate::model::filter::Filter;
use crate::model::json::Json;
use crate::model::object::Object;
use crate::model::status::StatusError;
use crate::rest::request::ApiRequest;
use crate::storage::state::ClusterState;
use crate::store::Store;

pub(super) fn get(store: &Store, call: &ApiRequest) -> Result<Arc<Object>, StatusError> {
    let at_least = call.query.number("resourceVersion")?.unwrap_or(0);
    store.locked(|state| state.check_reached(at_least).and_then(|()| find(state, call)))
}

/// The object that a request's path names.
pub(super) fn find(state: &ClusterState, call: &ApiRequest) -> Result<Arc<Object>, StatusError> {
    let found = state.get(&call.resource.id, &call.target.key()).cloned();
    found.ok_or_else(|| StatusError::not_found(&call.resource, &call.target.name))
}

pub(super) fn list(store: &Store, call: &ApiRequest) -> Result<Outcome, StatusError> {
    let filter = Filter::of(call)?;
    let limit = call.query.number::<isize>("limit")?.filter(|it| *it > 0).map(isize::unsigned_abs);
    let start = Start::of(call, limit.is_some())?;
    let limit = limit.unwrap_or(usize::MAX);
    let (version, mut page) = store.locked(|state| {
        state.check_reached(start.version)?;
        let version = if start.exact { start.version } else { state.version };
        let one_more = limit.saturating_add(1);
        Ok((version, state.page(&call.resource.id, &filter, version, &start.after, one_more)?))
    })?;
    let mut metadata = json!({ "resourceVersion": version.to_string() });
    if page.len() > limit {
        page.truncate(limit);
        let token = format!("{version} {}", page[limit - 1].key);
        metadata.set("continue", URL_SAFE_NO_PAD.encode(token));
    }
    Ok(Outcome::List(page, metadata))
}

/// Where a page begins, in time and among the keys.
struct Start {
    version: u64,
    /// Whether the page is of that very version, rather than of the newest.
    exact: bool,
    after: String,
}

impl Start {
    fn of(call: &ApiRequest, paged: bool) -> Result<Self, StatusError> {
        let version = call.query.number("resourceVersion")?.unwrap_or(0);
        let exact = match call.query.choice("resourceVersionMatch", &["Exact", "NotOlderThan"])? {
            "" => paged,
            matching => matching == "Exact",
        };
        match call.query.text("continue") {
            "" => Ok(Self { version, exact: exact && version > 0, after: String::new() }),
            _ if version > 0 => {
                Err(StatusError::bad_request("resourceVersion may not be given with continue"))
            }
            token => Self::continuing(token)
                .ok_or_else(|| StatusError::bad_request("the continue token is not valid")),
        }
    }

    fn continuing(token: &str) -> Option<Self> {
        let token = String::from_utf8(URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        let (version, after) = token.split_once(' ')?;
        Some(Self { version: version.parse().ok()?, exact: true, after: after.into() })
    }
}
