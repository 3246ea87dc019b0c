//! The scale subresource: a small view of any kind that has replicas.

use super::write::{Answer, Write};
use crate::model::{Patch, Resource, Result, Schema, StatusError, Value, json, selector_text};
use crate::rules::merge_patch;

pub(super) fn of(resource: &Resource, object: &Value) -> Value {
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
    scale
}

impl Write<'_, '_> {
    pub(super) fn patch_scale(&mut self, patch: &Patch) -> Result<Answer> {
        let old = self.existing()?;
        let scale = patch.apply(&Schema::default(), &of(self.resource, &old))?;
        self.scale(old, &scale)
    }

    pub(super) fn scale(&mut self, old: Value, scale: &Value) -> Result<Answer> {
        let kind = ("autoscaling/v1", "Scale");
        let scale = &self.review_body(kind, || of(self.resource, &old), scale.clone())?;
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
        let new = merge_patch(&old, &patch);
        self.update(old, new)
    }
}
