//! Writes that are built as JSON and guarded by what the cache saw.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_kube::{Client, Delete, Error, Object, ObjectKey, Owner, Patch, Result, Typed};

use crate::view::Meta;

/// A new object, as JSON.
#[derive(Deserialize, Serialize)]
#[serde(transparent)]
struct Draft(Value);

impl Object for Draft {
    fn key(&self) -> ObjectKey {
        let text = |field: &str| self.0["metadata"][field].as_str().unwrap_or_default();
        ObjectKey::new(text("namespace"), text("name"))
    }

    fn uid(&self) -> &str {
        ""
    }

    fn controller(&self) -> Option<Owner<'_>> {
        None
    }
}

/// Creates an object of the kind that `K` is a view of.
pub(crate) fn create<K: Typed>(cx: &Context, client: &Client, mut object: Value) -> Result<()> {
    let kind = K::served_as();
    (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.name().into());
    client.dynamic(&kind).create(cx, &Draft(object)).map(drop)
}

/// `patch`, on condition that the object is still as it was `seen`.
pub(crate) fn if_unchanged(seen: &Meta, mut patch: Value) -> Value {
    patch["metadata"]["resourceVersion"] = json!(seen.version);
    patch
}

/// A merge patch, on condition that the object is still as it was `seen`.
pub(crate) fn merge_if_unchanged(seen: &Meta, patch: Value) -> Patch {
    Patch::Merge(if_unchanged(seen, patch))
}

/// A deletion, on condition that the object is still as it was `seen`.
pub(crate) fn delete_if_unchanged(seen: &Meta) -> Delete {
    Delete::new().if_uid(&seen.uid).if_version(&seen.version)
}

/// For a write whose purpose went away with its object.
pub(crate) fn unless_gone<T>(outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(error) if error.is_not_found() => Ok(()),
        other => other.map(drop),
    }
}

/// Whether the kind has no such verb, whatever discovery says of it.
pub(crate) fn is_unsupported(error: &Error) -> bool {
    error.status().is_some_and(|status| status.code == 405)
}

/// Whether a create was refused because its namespace is going or gone.
pub(crate) fn is_namespace_ending(error: &Error) -> bool {
    let details = error.status().and_then(|status| status.details.as_ref());
    let mut causes = details.into_iter().flat_map(|details| &details.causes);
    error.is_not_found() || causes.any(|cause| cause.reason == "NamespaceTerminating")
}
