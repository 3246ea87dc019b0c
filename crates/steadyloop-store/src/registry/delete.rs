//! Delete: grace periods, finalizers and propagation.

use jiff::Timestamp;

use super::Outcome;
use super::write::{Answer, Write, is_finalized, timestamp};
use crate::model::{DeleteOptions, Filter, Result, StatusError, Value, details, quote, status};
use crate::storage::{ClusterState, Operation};

const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";

impl Write<'_, '_> {
    pub(super) fn delete(&mut self, deletion: &DeleteOptions) -> Result<Answer> {
        let old = self.existing()?;
        self.review_deletion(&old, deletion)?;
        let mut details = details(self.resource, &self.request.name);
        details.copy("uid", &old["metadata"]);
        let (answer, removed) = self.delete_existing(old, deletion)?;
        if removed && !answers_with_the_object(self.resource.builtin_kind()) {
            return Ok(Answer::Given(Outcome::Document(200, status("Success", details))));
        }
        Ok(answer)
    }

    pub(super) fn delete_collection(
        &mut self,
        filter: &Filter,
        deletion: &DeleteOptions,
    ) -> Result<Answer> {
        let resource: &str = &self.resource.id;
        let all = |state: &ClusterState| {
            (state.version, state.page(resource, filter, state.version, "", usize::MAX))
        };
        let (version, objects) = self.transaction.read(resource, all);
        let objects = objects?;
        for object in &objects {
            let old: Value = self.served(object.value.clone())?;
            self.review_deletion(&old, deletion)?;
            self.delete_existing(old, deletion)?;
        }
        Ok(Answer::Given(Outcome::List { objects, version, has_more: false, remaining: None }))
    }

    /// Removes the object or marks it for deletion, and says whether it is gone.
    pub(super) fn delete_existing(
        &mut self,
        old: Value,
        deletion: &DeleteOptions,
    ) -> Result<(Answer, bool)> {
        self.check_deletion_preconditions(&deletion.preconditions, &old["metadata"])?;
        let (kind, name) = (self.resource.builtin_kind(), old["metadata"]["name"].text());
        if kind == "Namespace" && matches!(name, "default" | "kube-public" | "kube-system") {
            return Err(StatusError::forbidden(
                self.resource,
                name,
                "this namespace may not be deleted",
            ));
        }
        let mut new = old.clone();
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
        let answer = match removed {
            true => self.stage(Operation::Remove, 200, new)?,
            false if new == old => Answer::unwritten(200, old),
            false => self.stage(Operation::Edit, 200, new)?,
        };
        Ok((answer, removed))
    }

    fn check_deletion_preconditions(&self, expected: &Value, actual: &Value) -> Result<()> {
        for (field, title, guess) in [
            ("uid", "UID", "deleted and then recreated"),
            ("resourceVersion", "ResourceVersion", "modified"),
        ] {
            let (wanted, found) = (quote(expected[field].text()), actual[field].text());
            if !wanted.is_empty() && wanted != found {
                let why = format_args!(
                    "the {title} in the precondition ({wanted}) does not match the {title} in \
                     record ({found}). The object might have been {guess}"
                );
                return Err(StatusError::conflict(self.resource, actual["name"].text(), why));
            }
        }
        Ok(())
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
