//! Paths and plain reads, for the parts of this crate that go to the store without a client.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use steadyloop_store::http::{Request, Response};
use steadyloop_store::{Body, Object, Store};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// The path of an object or, without a name, of a collection. Empty parts are left out.
pub(crate) fn path(api_version: &str, namespace: &str, plural: &str, name: &str) -> String {
    let mut segments = match api_version.split_once('/') {
        Some((group, version)) => vec!["apis", group, version],
        None => vec!["api", api_version],
    };
    if !namespace.is_empty() {
        segments.extend(["namespaces", namespace]);
    }
    segments.extend([plural, name].into_iter().filter(|segment| !segment.is_empty()));
    segments.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, ESCAPED))).collect()
}

/// The store's answer to a request that is not a watch.
pub(crate) fn send(store: &Store, request: &Request<Vec<u8>>) -> Response<Vec<u8>> {
    store.handle(request).map(|body| match body {
        Body::Bytes(bytes) => bytes,
        Body::Watch(_) => Vec::new(),
    })
}

/// What the store has at `path`, be it a `Status`, if that decodes as `T`.
pub(crate) fn get<T: DeserializeOwned>(store: &Store, path: &str) -> Option<T> {
    let response = send(store, &Request::get(path).body(Vec::new()).ok()?);
    serde_json::from_slice(response.body()).ok()
}

/// Every object of a built-in kind, in its stored API version. They are decoded one at a time.
pub(crate) fn list<T: DeserializeOwned>(
    store: &Store,
    api_version: &str,
    plural: &str,
) -> impl Iterator<Item = T> + use<T> {
    let resource: String = match api_version.split_once('/') {
        Some((group, _)) => format!("{plural}.{group}"),
        None => plural.to_owned(),
    };
    store.objects_of(&resource).into_iter().map(|object| decode(&object))
}

pub(crate) fn decode<T: DeserializeOwned>(object: &Object) -> T {
    object.tree().decode().expect("the store checks the types of built-in kinds")
}
