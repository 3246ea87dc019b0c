//! Replace and patch.

use serde_json::Value;

use super::decoder::Decoder;
use super::write::{Existing, Outcome, Write, is_finalized};
use crate::model::json::Json;
use crate::model::resources::Resource;
use crate::model::status::{Cause, StatusError};
use crate::rules::patch::Patch;
use crate::rules::validation::validate;

impl Write<'_> {
    pub(super) fn replace(&mut self, mut value: Value) -> Result<Outcome, StatusError> {
        let kind = self.resource.builtin_kind();
        let old = match self.existing() {
            Err(_)
                if is_created_by_replace(kind)
                    && self.call.target.subresource.is_empty()
                    && value["metadata"]["uid"].is_null() =>
            {
                value["metadata"].remove("resourceVersion");
                return self.create(value);
            }
            found => found?,
        };
        if needs_version(kind) && value["metadata"]["resourceVersion"].is_null() {
            return Err(self.invalid("metadata.resourceVersion", "must be specified for an update"));
        }
        self.check_preconditions(&value["metadata"], &old)?;
        self.update(old, value)
    }

    pub(super) fn patch(
        &mut self,
        patch: Patch,
        decoder: &mut Decoder,
    ) -> Result<Outcome, StatusError> {
        let old = self.existing()?;
        let mut value = old.value.clone();
        patch.apply(self.resource.schema(), &mut value)?;
        let value = decoder.object(value)?;
        self.check_patched(&value["metadata"], &old)?;
        self.update(old, value)
    }

    /// In a patch, another UID is an attempt to change it, not a precondition.
    fn check_patched(&self, metadata: &Value, old: &Existing) -> Result<(), StatusError> {
        if metadata.get("uid").is_some_and(|uid| uid != old.value.at("metadata.uid")) {
            return Err(self.invalid("metadata.uid", "field is immutable"));
        }
        self.check_preconditions(metadata, old)
    }

    fn invalid(&self, field: &str, why: &str) -> StatusError {
        let cause = Cause {
            reason: "FieldValueInvalid",
            field: field.into(),
            message: format!("Invalid value: {why}"),
        };
        StatusError::invalid(self.resource, &self.call.target.name, &[cause])
    }

    pub(super) fn apply(
        &mut self,
        configuration: Value,
        decoder: &mut Decoder,
    ) -> Result<Outcome, StatusError> {
        if self.call.query.text("fieldManager").is_empty() {
            return Err(StatusError::new(
                422,
                "Invalid",
                "an apply patch needs the fieldManager parameter",
            ));
        }
        let force = self.call.query.flag("force");
        let old = match self.existing() {
            Err(_) if self.call.target.subresource.is_empty() => {
                if !configuration["metadata"]["uid"].is_null() {
                    return Err(StatusError::conflict(
                        self.resource,
                        &self.call.target.name,
                        "no object has that uid",
                    ));
                }
                let mut new =
                    decoder.object(self.manager().apply(&Value::Null, configuration, force)?)?;
                new["metadata"].remove("resourceVersion");
                return self.create(new);
            }
            found => found?,
        };
        self.check_patched(&configuration["metadata"], &old)?;
        let new = decoder.object(self.manager().apply(&old.value, configuration, force)?)?;
        self.update(old, new)
    }

    /// Stores `new` in place of `old`, but for what the request's subresource may not change.
    pub(super) fn update(&mut self, old: Existing, mut new: Value) -> Result<Outcome, StatusError> {
        keep_protected(self.resource, &self.call.target.subresource, &old.value, &mut new);
        self.admission().update(&old.value, &mut new)?;
        if new == old.value {
            return Ok(Outcome::Object(200, old.object));
        }
        validate(self.resource, self.options, Some(&old.value), &new)?;
        self.track(Some(&old.value), &mut new);
        if self.resource.has_generation && asks_for_more(self.resource, &old.value, &new) {
            new["metadata"].set("generation", old.value["metadata"]["generation"].int() + 1);
        }
        let metadata = &new["metadata"];
        let due = !metadata["deletionTimestamp"].is_null()
            && metadata["deletionGracePeriodSeconds"].int() == 0;
        if due && is_finalized(self.resource, &new) {
            // As on a real server, watchers see the last state that was stored, finalizer and all.
            self.remove(old.value);
            return Ok(Outcome::Unstored(200, new));
        }
        self.save_within_quota(Some(&old.value), new)
    }
}

fn is_created_by_replace(kind: &str) -> bool {
    matches!(kind, "Endpoints" | "Event" | "Lease" | "LimitRange" | "Service")
        || matches!(kind, "Role" | "RoleBinding" | "ClusterRole" | "ClusterRoleBinding")
}

fn needs_version(kind: &str) -> bool {
    matches!(kind, "" | "CustomResourceDefinition" | "Lease" | "PodDisruptionBudget")
}

fn keep_protected(resource: &Resource, subresource: &str, old: &Value, new: &mut Value) {
    let kind = resource.builtin_kind();
    if subresource == "status" {
        let sent: Vec<_> = new.entries().map(|(field, _)| field.clone()).collect();
        let fields = sent.iter().chain(old.entries().map(|(field, _)| field));
        fields
            .filter(|field| !matches!(field.as_str(), "metadata" | "status"))
            .for_each(|field| new.copy(field, old));
        // Built-in kinds let annotations, and most let labels, ride along with a status.
        match kind {
            "Deployment" => new["metadata"].copy("labels", &old["metadata"]),
            "Pod" => new["metadata"].copy("ownerReferences", &old["metadata"]),
            "" => {
                let managed = new["metadata"].remove("managedFields");
                new.copy("metadata", old);
                new["metadata"].set("managedFields", managed);
            }
            _ => {}
        }
    } else if resource.has_status {
        new.copy("status", old);
    }
    if kind == "Namespace" && subresource != "finalize" {
        new.copy("spec", old);
    }
    // Clients that know nothing of managedFields leave them out. To clear them, send `[{}]`.
    if new.at("metadata.managedFields").is_null() {
        new["metadata"].copy("managedFields", &old["metadata"]);
    }
    for field in SERVER_METADATA {
        new["metadata"].copy(field, &old["metadata"]);
    }
}

const SERVER_METADATA: [&str; 6] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// Whether the change starts a new generation.
fn asks_for_more(resource: &Resource, old: &Value, new: &Value) -> bool {
    let counts = |field: &str| field != "metadata" && (field != "status" || !resource.has_status);
    let metadata_differs = |field| old["metadata"][field] != new["metadata"][field];
    (old.entries().chain(new.entries())).any(|(field, _)| counts(field) && old[field] != new[field])
        || match resource.builtin_kind() {
            "Deployment" => metadata_differs("annotations"),
            "EndpointSlice" => metadata_differs("labels"),
            _ => false,
        }
}
