//! The kinds of patch.

use serde_json::Value;

use crate::refusal::Refusal;
use crate::request::Call;

/// The body of a PATCH request.
pub(crate) enum Patch {
    Json(json_patch::Patch),
    Merge(Value),
}

impl Patch {
    pub(crate) fn of(call: &Call) -> Result<Self, Refusal> {
        match call.content_type() {
            "application/json-patch+json" => serde_json::from_value(call.body()?)
                .map(Self::Json)
                .map_err(|error| Refusal::bad_request(format!("invalid JSON patch: {error}"))),
            "application/merge-patch+json" | "application/strategic-merge-patch+json" => {
                Ok(Self::Merge(call.body()?))
            }
            _ => Err(call.unsupported_media_type("a JSON or merge patch")),
        }
    }

    pub(crate) fn apply(&self, value: &mut Value) -> Result<(), Refusal> {
        match self {
            Self::Json(patch) => json_patch::patch(value, patch)
                .map_err(|error| Refusal::new(422, "Invalid", error))?,
            Self::Merge(patch) => json_patch::merge(value, patch),
        }
        Ok(())
    }
}
