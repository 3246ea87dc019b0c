//! Delete: grace periods, finalizers and propagation.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::write::{Existing, Outcome, Write, is_finalized, timestamp};
use crate::model::filter::Filter;
use crate::model::json::Json;
use crate::model::status::{self, StatusError};
use crate::rest::request::{ApiRequest, one_of};

const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";

/// A request's `DeleteOptions`, from its body or its query.
#[derive(Default)]
pub(super) struct DeleteOptions {
    grace: Option<i64>,
    propagation: String,
    pub(super) preconditions: Value,
    pub(super) dry_run: bool,
}

impl DeleteOptions {
    pub(super) fn new(call: &ApiRequest, options: Value) -> Result<Self, StatusError> {
        let policy = match options["orphanDependents"].as_bool() {
            Some(true) => "Orphan",
            Some(false) => "Background",
            None => options["propagationPolicy"]
                .as_str()
                .unwrap_or(call.query.text("propagationPolicy")),
        };
        let policy = one_of("propagationPolicy", policy, &["Background", "Foreground", "Orphan"])?;
        let grace = options["gracePeriodSeconds"].as_i64();
        Ok(Self {
            grace: grace.or(call.query.number("gracePeriodSeconds")?),
            propagation: policy.to_owned(),
            preconditions: options["preconditions"].clone(),
            dry_run: one_of("dryRun", options["dryRun"][0].text(), &["All"])? == "All",
        })
    }

    /// The same deletion, once its preconditions have been checked.
    pub(super) fn unconditional(&self) -> Self {
        Self { preconditions: Value::Null, propagation: self.propagation.clone(), ..*self }
    }
}

impl Write<'_> {
    pub(super) fn delete(&mut self, deletion: &DeleteOptions) -> Result<Outcome, StatusError> {
        let old = self.existing()?;
        let mut details = status::details(self.resource, old.object.name());
        details.copy("uid", &old.value["metadata"]);
        let (outcome, removed) = self.delete_existing(old, deletion)?;
        if removed && !answers_with_the_object(self.resource.builtin_kind()) {
            return Ok(Outcome::Other(200, status::status("Success", details)));
        }
        Ok(outcome)
    }

    pub(super) fn delete_collection(
        &mut self,
        deletion: &DeleteOptions,
    ) -> Result<Outcome, StatusError> {
        let (filter, version) = (Filter::of(self.call)?, self.state.version);
        let objects = self.state.page(&self.resource.id, &filter, version, "", usize::MAX)?;
        for object in &objects {
            self.delete_existing(self.open(object.clone()), deletion)?;
        }
        Ok(Outcome::List(objects, json!({ "resourceVersion": version.to_string() })))
    }

    /// Removes the object or marks it for deletion, and says whether it is gone.
    pub(super) fn delete_existing(
        &mut self,
        old: Existing,
        deletion: &DeleteOptions,
    ) -> Result<(Outcome, bool), StatusError> {
        self.dry_run |= deletion.dry_run;
        self.check_preconditions(&deletion.preconditions, &old)?;
        let (kind, name) = (self.resource.builtin_kind(), old.object.name());
        if kind == "Namespace" && matches!(name, "default" | "kube-public" | "kube-system") {
            return Err(StatusError::forbidden(
                self.resource,
                name,
                "this namespace may not be deleted",
            ));
        }
        let mut new = old.value.clone();
        set_propagation(kind, &mut new["metadata"], &deletion.propagation);
        if kind == "CustomResourceDefinition" {
            return Ok((self.delete_definition(old)?, false));
        }
        let grace = if kind == "Pod" { pod_grace(&new, deletion.grace) } else { 0 };
        let removed = grace == 0 && is_finalized(self.resource, &new);
        if !removed || kind == "Pod" {
            self.mark(&mut new["metadata"], grace);
        }
        if kind == "Namespace" {
            new["status"].set("phase", "Terminating");
            new["metadata"].remove("deletionGracePeriodSeconds");
        }
        let outcome = match removed {
            true => self.remove(new),
            false if new == old.value => Outcome::Object(200, old.object),
            false => self.store(new, false),
        };
        Ok((outcome, removed))
    }

    /// Sets when the object is due to go, counting from the first request to delete it.
    pub(super) fn mark(&self, metadata: &mut Value, grace: i64) {
        let second = |time: &str| time.parse::<Timestamp>().unwrap_or_default().as_second();
        let asked = match metadata["deletionTimestamp"].as_str() {
            Some(due) => second(due).saturating_sub(metadata["deletionGracePeriodSeconds"].int()),
            None => {
                let generation = metadata["generation"].as_i64();
                metadata.set("generation", generation.map(|generation| generation + 1));
                second(self.now)
            }
        };
        metadata.set("deletionTimestamp", timestamp(asked.saturating_add(grace)));
        metadata.set("deletionGracePeriodSeconds", grace);
    }
}

/// Leaves the finalizer that tells the garbage collector what to do with dependents.
fn set_propagation(kind: &str, metadata: &mut Value, policy: &str) {
    let finalizers = &metadata["finalizers"];
    let decided = finalizers.holds(ORPHAN) || finalizers.holds(FOREGROUND);
    let wanted = match policy {
        _ if kind == "Event" => return,
        "Orphan" => Some(ORPHAN),
        "Foreground" => Some(FOREGROUND),
        "Background" => None,
        // These two kinds kept the default that they had before the collector existed.
        _ if !decided && matches!(kind, "Job" | "ReplicationController") => Some(ORPHAN),
        _ => return,
    };
    metadata.retain_in("finalizers", |each| {
        !matches!(each.text(), ORPHAN | FOREGROUND) || each.as_str() == wanted
    });
    if let Some(wanted) = wanted.filter(|wanted| !metadata["finalizers"].holds(wanted)) {
        metadata.append("finalizers", wanted);
    }
}

/// A pod's grace period. A later request can shorten it, and never lengthen it.
fn pod_grace(pod: &Value, asked: Option<i64>) -> i64 {
    let asked = asked.map(|seconds| if seconds < 0 { 1 } else { seconds });
    if let Some(running) = pod["metadata"]["deletionGracePeriodSeconds"].as_i64() {
        return asked.map_or(running, |asked| asked.min(running));
    }
    let finished = matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed");
    if finished || pod["spec"]["nodeName"].is_null() {
        return 0;
    }
    asked.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].int().max(0))
}

/// Other kinds answer a completed deletion with a `Status`.
fn answers_with_the_object(kind: &str) -> bool {
    matches!(kind, "Pod" | "PodTemplate" | "Service" | "ServiceAccount" | "Namespace")
        || matches!(kind, "PersistentVolume" | "PersistentVolumeClaim" | "ResourceQuota")
        || matches!(kind, "StorageClass" | "VolumeAttachment" | "CSIDriver" | "CSINode")
}
