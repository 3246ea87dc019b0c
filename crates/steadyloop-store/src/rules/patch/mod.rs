//! The kinds of patch that edit a document. Server-side apply is in `ownership`.

mod lenient;
mod strategic;

use json_patch::PatchOperation;

use crate::model::{MAX_BODY_BYTES, MAX_DEPTH, Patch, Result, Schema, StatusError, Value};

const MAX_OPERATIONS: usize = 10_000;
/// An item that comes or goes moves the rest of its list.
const MAX_SHIFTED_ITEMS: usize = 10_000_000;

impl Patch {
    pub(crate) fn apply(&self, schema: &Schema, old: &Value) -> Result<Value> {
        match self {
            Self::Merge(patch) => Ok(merge_patch(old, patch)),
            Self::Strategic(patch) => {
                let mut new = strategic::merge(schema, old, patch)?;
                // A real server does not read the type of this kind of patch's result.
                ["apiVersion", "kind"].iter().for_each(|field| new.copy(field, old));
                Ok(new)
            }
            Self::Json(operations) => {
                let mut document: serde_json::Value = old.to_serde();
                apply_operations(operations, &mut document)?;
                let mut new = Value::from(document);
                new.deduplicate(old);
                Ok(new)
            }
        }
    }
}

/// RFC 7386.
pub(crate) fn merge_patch(old: &Value, patch: &Value) -> Value {
    let Value::Object(fields) = patch else { return patch.clone() };
    old.edited(fields.iter().map(|(name, value)| {
        (name.clone(), (!value.is_null()).then(|| merge_patch(&old[name], value)))
    }))
}

/// One at a time, because a few copies or moves can make a document enormous or very deep.
fn apply_operations(operations: &[PatchOperation], value: &mut serde_json::Value) -> Result<()> {
    if operations.len() > MAX_OPERATIONS {
        return Err(StatusError::too_large(format!(
            "a patch may have {MAX_OPERATIONS} operations"
        )));
    }
    let (mut carried_bytes, mut shifted) = (0, 0);
    for (index, operation) in operations.iter().enumerate() {
        let operation = &*lenient::as_standard(operation, value);
        let placed = match operation {
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Copy(copy) => value.pointer(copy.from.as_str()),
            PatchOperation::Move(moved) => value.pointer(moved.from.as_str()),
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        if let Some(placed) = placed.cloned().map(Value::from) {
            carried_bytes += placed.to_bytes().len();
            if carried_bytes > MAX_BODY_BYTES
                || operation.path().count() + placed.depth() > MAX_DEPTH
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
            let message = format!(
                "the server rejected our request due to an error in our request: \
                 operation {index} at {} failed: {}",
                error.path, error.kind
            );
            StatusError::new(422, "Invalid", message)
        })?;
    }
    Ok(())
}

/// How many items of lists stand behind those that `operation` inserts or removes.
fn shifted_by(operation: &PatchOperation, value: &serde_json::Value) -> usize {
    let behind = |path: &str| {
        let (list, index) = path.rsplit_once('/')?;
        value.pointer(list)?.as_array()?.len().checked_sub(index.parse().ok()?)
    };
    let at = |path: &str| behind(path).unwrap_or(0);
    match operation {
        PatchOperation::Replace(_) | PatchOperation::Test(_) => 0,
        PatchOperation::Move(moved) => at(moved.from.as_str()) + at(moved.path.as_str()),
        other => at(other.path().as_str()),
    }
}
