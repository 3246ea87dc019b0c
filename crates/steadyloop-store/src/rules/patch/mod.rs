//! The kinds of patch that edit a document. Server-side apply is in `ownership`.

mod strategic;

use json_patch::PatchOperation;
use serde_json::Value;

use crate::model::json::Json;
use crate::model::schema::{MAX_DEPTH, Schema, depth};
use crate::model::status::StatusError;
use crate::rest::request::ApiRequest;
use crate::store::MAX_BODY_BYTES;

pub(crate) const APPLY: &str = "application/apply-patch+yaml";
const MAX_OPERATIONS: usize = 10_000;
/// An item that comes or goes moves the rest of its list, and the store is locked meanwhile.
const MAX_SHIFTED_ITEMS: usize = 10_000_000;

/// The body of a PATCH request.
pub(crate) enum Patch {
    Json(Vec<PatchOperation>),
    Merge(Value),
    Strategic(Value),
}

impl Patch {
    pub(crate) fn of(call: &ApiRequest) -> Result<Self, StatusError> {
        let object = || match call.body()? {
            body if body.is_object() => Ok(body),
            _ => Err(StatusError::bad_request("a merge patch must be an object")),
        };
        match call.content_type() {
            "application/json-patch+json" => serde_json::from_value(call.body()?)
                .map(Self::Json)
                .map_err(|error| StatusError::bad_request(format!("invalid JSON patch: {error}"))),
            "application/merge-patch+json" | APPLY => object().map(Self::Merge),
            "application/strategic-merge-patch+json" if !call.resource.custom => {
                object().map(Self::Strategic)
            }
            _ => Err(call.unsupported_media_type(
                "a JSON patch, a merge patch, an apply patch or, for a built-in kind, \
                 a strategic merge patch",
            )),
        }
    }

    pub(crate) fn apply(&self, schema: &Schema, value: &mut Value) -> Result<(), StatusError> {
        match self {
            Self::Json(operations) => apply_operations(operations, value),
            Self::Strategic(patch) => strategic::merge(schema, value, patch),
            Self::Merge(patch) => {
                json_patch::merge(value, patch);
                Ok(())
            }
        }
    }
}

/// One at a time, because a few copies or moves can make a document enormous or very deep.
fn apply_operations(operations: &[PatchOperation], value: &mut Value) -> Result<(), StatusError> {
    if operations.len() > MAX_OPERATIONS {
        return Err(StatusError::too_large(format!(
            "a patch may have {MAX_OPERATIONS} operations"
        )));
    }
    let (mut carried_bytes, mut shifted) = (0, 0);
    for (index, operation) in operations.iter().enumerate() {
        let placed = match operation {
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Copy(copy) => value.pointer(copy.from.as_str()),
            PatchOperation::Move(moved) => value.pointer(moved.from.as_str()),
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        if let Some(placed) = placed {
            carried_bytes += placed.to_bytes().len();
            if carried_bytes > MAX_BODY_BYTES
                || operation.path().count() + depth(placed) > MAX_DEPTH
            {
                return Err(StatusError::too_large(
                    "the patch makes the object too large or too deep",
                ));
            }
        }
        shifted += shifted_by(operation, value);
        if shifted > MAX_SHIFTED_ITEMS {
            let message = format!("a patch may shift {MAX_SHIFTED_ITEMS} items of lists in all");
            return Err(StatusError::too_large(message));
        }
        json_patch::patch_unsafe(value, std::slice::from_ref(operation)).map_err(|error| {
            let message = format!("operation {index} at {} failed: {}", error.path, error.kind);
            StatusError::new(422, "Invalid", message)
        })?;
    }
    Ok(())
}

/// How many items of lists stand behind those that `operation` inserts or removes.
fn shifted_by(operation: &PatchOperation, value: &Value) -> usize {
    let behind = |path: &str| {
        let (list, index) = path.rsplit_once('/')?;
        value.pointer(list)?.items().len().checked_sub(index.parse().ok()?)
    };
    let at = |path: &str| behind(path).unwrap_or(0);
    match operation {
        PatchOperation::Replace(_) | PatchOperation::Test(_) => 0,
        PatchOperation::Move(moved) => at(moved.from.as_str()) + at(moved.path.as_str()),
        other => at(other.path().as_str()),
    }
}
