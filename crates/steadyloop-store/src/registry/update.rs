//! Replace and patch.

use std::collections::BTreeMap;

use super::write::{Answer, Write, drop_repeated_owners, is_finalized};
use crate::model::{Cause, Patch, Resource, Result, StatusError, Value};
use crate::rules::{Decoder, keep_stored_form, validate};
use crate::storage::Operation;

impl Write<'_, '_> {
    pub(super) fn replace(&mut self, mut value: Value) -> Result<Answer> {
        let kind = self.resource.builtin_kind();
        let old = match self.existing() {
            Err(_)
                if is_created_by_replace(kind)
                    && self.request.subresource.is_empty()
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

    pub(super) fn patch(&mut self, patch: &Patch, decoder: &mut Decoder) -> Result<Answer> {
        let old = self.existing()?;
        let mut value = patch.apply(self.resource.schema(), &old)?;
        decoder.object(&mut value, &old)?;
        self.check_patched(&value["metadata"], &old)?;
        self.update(old, value)
    }

    /// In a patch, another UID is an attempt to change it, not a precondition. With a custom
    /// resource's status, a real server drops it unseen.
    fn check_patched(&self, metadata: &Value, old: &Value) -> Result<()> {
        if self.resource.custom && self.request.subresource == "status" {
            return self.check_preconditions(&metadata.edited([("uid".into(), None)]), old);
        }
        if metadata.get("uid").is_some_and(|uid| uid != old.at("metadata.uid")) {
            return Err(self.invalid("metadata.uid", "field is immutable"));
        }
        self.check_preconditions(metadata, old)
    }

    pub(super) fn invalid(&self, field: &str, why: &str) -> StatusError {
        let cause = Cause {
            reason: "FieldValueInvalid",
            field: field.into(),
            message: format!("Invalid value: {why}"),
        };
        StatusError::invalid(self.resource, &self.request.name, &[cause])
    }

    pub(super) fn apply(
        &mut self,
        configuration: &Value,
        force: bool,
        decoder: &mut Decoder,
    ) -> Result<Answer> {
        self.is_apply = true;
        let old = match self.existing() {
            Err(error) if error.code == 404 && self.request.subresource.is_empty() => {
                if !configuration["metadata"]["uid"].is_null() {
                    return Err(StatusError::conflict(
                        self.resource,
                        &self.request.name,
                        "no object has that uid",
                    ));
                }
                let mut new = self.manager().apply(&Value::Null, configuration, force)?;
                decoder.object(&mut new, &Value::Null)?;
                new["metadata"].remove("resourceVersion");
                return self.create(new);
            }
            found => found?,
        };
        self.check_patched(&configuration["metadata"], &old)?;
        let mut new = self.manager().apply(&old, configuration, force)?;
        decoder.object(&mut new, &old)?;
        self.update(old, new)
    }

    /// Stores `new` in place of `old`, but for what the request's subresource may not change.
    pub(super) fn update(&mut self, old: Value, mut new: Value) -> Result<Answer> {
        self.mutate_by_webhooks(&old, &mut new)?;
        keep_protected(self.resource, &self.request.subresource, &old, &mut new);
        keep_stored_form(self.resource, &old, &mut new);
        match self.resource.builtin_kind() {
            "CertificateSigningRequest" => self.review_signing_request(&old, &mut new)?,
            "PersistentVolume" => date_phase(&old["status"], &mut new["status"], self.now),
            _ => {}
        }
        self.admission().update(&old, &mut new)?;
        if new == old {
            self.validate_by_webhooks(&old, &new)?;
            return Ok(Answer::unwritten(200, old));
        }
        validate(self.resource, self.options, Some(&old), &new)?;
        self.track(Some(&old), &mut new);
        // A CSIDriver alone has no generation until its first change.
        let has_generation =
            self.resource.has_generation || self.resource.builtin_kind() == "CSIDriver";
        if has_generation && asks_for_more(self.resource, &old, &new) {
            new["metadata"].set("generation", old["metadata"]["generation"].int() + 1);
        }
        self.validate_by_webhooks(&old, &new)?;
        let metadata = &new["metadata"];
        let due = !metadata["deletionTimestamp"].is_null()
            && metadata["deletionGracePeriodSeconds"].int() == 0;
        if due && is_finalized(self.resource, &new) {
            // As on a real server, watchers see the last state that was stored, finalizer and all.
            self.stage(Operation::Remove, 200, old)?;
            return Ok(Answer::unwritten(200, new));
        }
        self.save(Some(&old), new)
    }
}

/// A client need not know these fields of a pod's status to replace it.
fn keep_unsent(old: &Value, new: &mut Value) {
    const GENERATION: &str = "observedGeneration";
    for field in ["qosClass", GENERATION] {
        new.set_default(field, old[field].clone());
    }
    let known = old["conditions"].items().iter();
    let known: BTreeMap<&str, &Value> =
        known.filter_map(|each| Some((each["type"].text(), each.get(GENERATION)?))).collect();
    if !known.is_empty() {
        for condition in new.items_in("conditions") {
            let generation = known.get(condition.at("type").text()).copied().cloned();
            condition.set_default(GENERATION, generation);
        }
    }
}

/// Notes when a volume's phase changed, unless its writer has.
fn date_phase(old: &Value, new: &mut Value, now: &str) {
    const FIELD: &str = "lastPhaseTransitionTime";
    new.set_default(FIELD, old[FIELD].clone());
    if old["phase"] != *new.at("phase") && old[FIELD] == *new.at(FIELD) {
        new.set(FIELD, now);
    }
}

fn is_created_by_replace(kind: &str) -> bool {
    matches!(kind, "Endpoints" | "Event" | "Lease" | "LimitRange" | "Service")
        || matches!(kind, "Role" | "RoleBinding" | "ClusterRole" | "ClusterRoleBinding")
}

fn needs_version(kind: &str) -> bool {
    matches!(kind, "" | "CustomResourceDefinition" | "Lease" | "PodDisruptionBudget")
        || matches!(kind, "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration")
        || matches!(kind, "CSIDriver" | "CSINode" | "RuntimeClass" | "VolumeAttachment")
}

fn keep_protected(resource: &Resource, subresource: &str, old: &Value, new: &mut Value) {
    let kind = resource.builtin_kind();
    let of_status = matches!(subresource, "status" | "approval");
    if of_status {
        let sent = ["metadata", "status"].map(|field| (field.into(), new.get(field).cloned()));
        *new = old.edited(sent);
        // Built-in kinds let annotations, and most let labels, ride along with a status.
        match kind {
            "Deployment" => new["metadata"].copy("labels", &old["metadata"]),
            "Pod" => {
                new["metadata"].copy("ownerReferences", &old["metadata"]);
                keep_unsent(&old["status"], &mut new["status"]);
            }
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
    let (metadata, before) = (&mut new["metadata"], &old["metadata"]);
    for field in ["uid", "resourceVersion", "generation", "creationTimestamp"] {
        metadata.copy(field, before);
    }
    // Only a delete starts a deletion. Validation refuses an update that tries to.
    if of_status || before.get("deletionTimestamp").is_some() {
        metadata.copy("deletionTimestamp", before);
    }
    if of_status || metadata.get("deletionGracePeriodSeconds").is_none() {
        metadata.copy("deletionGracePeriodSeconds", before);
    }
    if metadata.at("ownerReferences") != &before["ownerReferences"] {
        drop_repeated_owners(metadata);
    }
}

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
