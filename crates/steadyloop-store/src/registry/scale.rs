//! The scale subresource: a small view of any kind that has replicas.

use serde_json::{Value, json};

use super::write::{Existing, Outcome, Write};
use crate::model::filter::selector_text;
use crate::model::json::Json;
use crate::model::resources::Resource;
use crate::model::schema::Schema;
use crate::model::status::StatusError;
use crate::rules::patch::Patch;

pub(super) fn show(resource: &Resource, object: &Value) -> Outcome {
    let mut scale = json!({ "apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {} });
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        scale["metadata"].copy(field, &object["metadata"]);
    }
    if let Some(paths) = &resource.scale {
        let selector = paths.selector.as_ref().map(|path| selector_text(object.at(path)));
        scale["spec"]
            .set("replicas", object.at(&paths.wanted).as_i64().filter(|count| *count != 0));
        scale["status"].set("replicas", object.at(&paths.actual).int());
        scale["status"].set("selector", selector.filter(|text| !text.is_empty()));
    }
    Outcome::Other(200, scale)
}

impl Write<'_> {
    pub(super) fn replace_scale(&mut self, scale: Value) -> Result<Outcome, StatusError> {
        self.scale(self.existing()?, &scale)
    }

    pub(super) fn patch_scale(&mut self, patch: Patch) -> Result<Outcome, StatusError> {
        let old = self.existing()?;
        let mut scale = show(self.resource, &old.value).into_value();
        patch.apply(&Schema::default(), &mut scale)?;
        self.scale(old, &scale)
    }

    fn scale(&mut self, old: Existing, scale: &Value) -> Result<Outcome, StatusError> {
        self.check_preconditions(&scale["metadata"], &old)?;
        let replicas = &scale["spec"]["replicas"];
        let count = replicas.as_i64().and_then(|count| i32::try_from(count).ok());
        if !scale.is_object() || (count.is_none() && !replicas.is_null()) {
            return Err(StatusError::bad_request(
                "spec.replicas of a Scale must be a 32-bit integer",
            ));
        }
        let path = self.resource.scale.iter().flat_map(|paths| paths.wanted.rsplit('.'));
        let patch = (path.filter(|field| !field.is_empty()))
            .fold(json!(count.unwrap_or(0)), |inner, field| json!({ field: inner }));
        let mut new = old.value.clone();
        json_patch::merge(&mut new, &patch);
        let stored = self.update(old, new)?.into_value();
        Ok(show(self.resource, &stored))
    }
}
