//! Claims and volumes: their protection, and which claims may grow.

use super::Admission;
use crate::model::{Result, Value, key};

const CLASSES: &str = "storageclasses.storage.k8s.io";

impl Admission<'_> {
    /// Adds the finalizer of `controller`, unless nothing would ever remove it.
    pub(super) fn protect(&self, new: &mut Value, controller: &str) {
        let finalizer = format!("kubernetes.io/{controller}");
        if self.transaction.runs(controller) && !new.at("metadata.finalizers").holds(&finalizer) {
            new["metadata"].append("finalizers", finalizer);
        }
    }

    /// Of several default classes, the newest wins.
    pub(super) fn default_storage_class(&self, spec: &mut Value) {
        const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";
        let classes = self.transaction.list(CLASSES, "");
        let newest = (classes.iter().map(|class| &class["metadata"]))
            .filter(|class| class["annotations"][IS_DEFAULT] == "true")
            .min_by(|a, b| b["creationTimestamp"].text().cmp(a["creationTimestamp"].text()));
        spec.set_default("storageClassName", newest.map(|class| class["name"].clone()));
    }

    /// A claim that is not bound is left to validation, which refuses it first on a real server.
    pub(super) fn check_resize(&self, old: &Value, new: &Value) -> Result<()> {
        let size = |claim: &Value| claim.at("spec.resources.requests.storage").amount();
        if size(new) <= size(old) || old.at("status.phase") != "Bound" {
            return Ok(());
        }
        let annotated =
            old["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"].as_str();
        let class: &str = annotated.unwrap_or(old.at("spec.storageClassName").text());
        match self.transaction.get(CLASSES, key("", class)) {
            Some(class) if class["allowVolumeExpansion"].is_true() => Ok(()),
            _ => Err(self.forbidden(
                new,
                "only dynamically provisioned pvc can be resized and the storageclass that \
                 provisions the pvc must support resize",
            )),
        }
    }
}
