//! What the server adds to an object, and what it refuses because of other objects.
//!
//! It runs outside the store's lock, and reads the cluster through the write's transaction. A
//! plugin that edits or refuses objects goes in [`Admission::create`] and [`Admission::update`].

mod pod;
mod quota;
mod service;
mod storage;
mod webhooks;

use crate::model::{
    Cause, DEFINITIONS, Options, Resource, Result, StatusError, Value, builtin, json, key,
};
use crate::rules::JOB_UID;
use crate::storage::{ClusterState, Transaction};
pub(crate) use webhooks::{Attempt, Converter, Reviewer, relabelling_warning};

const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

/// The cluster, as one write sees it.
#[derive(Clone, Copy)]
pub(crate) struct Admission<'a> {
    pub(crate) transaction: &'a Transaction<'a>,
    pub(crate) resource: &'a Resource,
    pub(crate) options: &'a Options,
    pub(crate) now: &'a str,
}

impl Admission<'_> {
    pub(crate) fn create(&self, new: &mut Value) -> Result<()> {
        self.check_namespace(new)?;
        self.check_definition()?;
        match self.resource.builtin_kind() {
            "Pod" => self.create_pod(new)?,
            "Service" => self.allocate(&Value::Null, new)?,
            "Job" => {
                select_by_uid(new);
                label_like_template(new);
            }
            "DaemonSet" => new["metadata"]["annotations"].set_default(TEMPLATE_GENERATION, "1"),
            "PersistentVolume" => self.protect(new, "pv-protection"),
            "PersistentVolumeClaim" => {
                self.default_storage_class(&mut new["spec"]);
                self.protect(new, "pvc-protection");
            }
            "Namespace" => {
                label_with_name(new);
                if !new.at("spec.finalizers").holds("kubernetes") {
                    new["spec"].append("finalizers", "kubernetes");
                }
            }
            "Node" => {
                let taint =
                    json!({ "key": "node.kubernetes.io/not-ready", "effect": "NoSchedule" });
                if !new.at("spec.taints").items().contains(&taint) {
                    new["spec"].append("taints", taint);
                }
            }
            "CustomResourceDefinition" => self.establish(new),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn update(&self, old: &Value, new: &mut Value) -> Result<()> {
        match self.resource.builtin_kind() {
            "Pod" if old["spec"] != new["spec"] => {
                pod::keep_admitted(&old["spec"], &mut new["spec"])
            }
            "Service" => self.allocate(old, new)?,
            "PersistentVolumeClaim" => self.check_resize(old, new)?,
            "Namespace" => label_with_name(new),
            "Job" => label_like_template(new),
            "DaemonSet" => {
                let before = old["metadata"]["annotations"][TEMPLATE_GENERATION].text();
                let step = u64::from(old["spec"]["template"] != new["spec"]["template"]);
                let generation = before.parse::<u64>().unwrap_or(1).saturating_add(step);
                new["metadata"]["annotations"].set(TEMPLATE_GENERATION, generation.to_string());
            }
            "CustomResourceDefinition"
                if old["spec"] != new["spec"]
                    || new.at("status.storedVersions").items().is_empty() =>
            {
                self.establish(new);
            }
            _ => {}
        }
        Ok(())
    }

    /// Runs after validation, whose rules are for today's form of a template.
    pub(crate) fn match_owner(&self, new: &mut Value) {
        if self.resource.builtin_kind() != "ReplicaSet" {
            return;
        }
        let mut owners = new.at("metadata.ownerReferences").items().iter();
        let owner =
            owners.find(|each| each["controller"].is_true() && each["kind"] == "Deployment");
        let place =
            owner.map(|owner| key(new.at("metadata.namespace").text(), owner["name"].text()));
        if let Some(owner) = place.and_then(|place| self.transaction.get("deployments.apps", place))
        {
            crate::rules::inherit_stored_form(&owner, new);
        }
    }

    fn check_namespace(&self, new: &Value) -> Result<()> {
        let Some(name) = new["metadata"]["namespace"].as_str() else { return Ok(()) };
        let Some(namespace) = self.transaction.get("namespaces", key("", name)) else {
            return Err(StatusError::not_found(builtin("Namespace"), name));
        };
        if namespace["status"]["phase"] == "Terminating" {
            let why = format!(
                "unable to create new content in namespace {name} because it is being terminated"
            );
            let cause = Cause {
                reason: "NamespaceTerminating",
                field: "metadata.namespace".into(),
                message: format!("namespace {name} is being terminated"),
            };
            return Err(self.forbidden(new, why).caused_by(&[cause]));
        }
        Ok(())
    }

    fn check_definition(&self) -> Result<()> {
        let is_open = |state: &ClusterState| state.catalog.takes_objects(&self.resource.id);
        if self.resource.custom && !self.transaction.read(DEFINITIONS, is_open) {
            let message = format!("the definition of {} is being deleted", self.resource.id);
            return Err(StatusError::new(403, "Forbidden", message));
        }
        Ok(())
    }

    fn establish(&self, definition: &mut Value) {
        self.transaction.read(DEFINITIONS, |state| state.catalog.establish(definition, self.now));
    }

    fn forbidden(&self, object: &Value, why: impl std::fmt::Display) -> StatusError {
        StatusError::forbidden(self.resource, object["metadata"]["name"].text(), why)
    }
}

fn label_with_name(namespace: &mut Value) {
    let name = namespace.at("metadata.name").clone();
    namespace["metadata"]["labels"].set("kubernetes.io/metadata.name", name);
}

fn select_by_uid(job: &mut Value) {
    if job.at("spec.manualSelector").is_true() {
        return;
    }
    let (name, uid) = (job.at("metadata.name").clone(), job.at("metadata.uid").clone());

    job["spec"]["selector"]["matchLabels"].set_default(JOB_UID, uid.clone());
    let generated = json!({
        "batch.kubernetes.io/job-name": name, "job-name": name, JOB_UID: uid, "controller-uid": uid,
    });
    job["spec"]["template"]["metadata"].fill_map("labels", &generated);
}

fn label_like_template(job: &mut Value) {
    let labels = job.at("spec.template.metadata.labels").clone();
    job["metadata"].set_default("labels", labels);
}
