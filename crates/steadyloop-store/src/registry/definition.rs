//! Deleting a CustomResourceDefinition, which outlasts its objects.

use std::sync::Arc;

use super::delete::DeleteOptions;
use super::write::{Existing, Outcome, Write};
use crate::model::json::Json;
use crate::model::object::key;
use crate::model::resources::builtin;
use crate::model::status::StatusError;
use crate::storage::state::DEFINITIONS;

const CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";

impl Write<'_> {
    pub(super) fn delete_definition(&mut self, old: Existing) -> Result<Outcome, StatusError> {
        let mut new = old.value;
        if !new["metadata"]["deletionTimestamp"].is_null() {
            return Ok(Outcome::Object(200, old.object));
        }
        self.mark(&mut new["metadata"], 0);
        new["metadata"].append("finalizers", CLEANUP);
        let outcome = self.save(200, new)?;

        let name = old.object.name();
        if let Some(defined) = self.state.catalog.defined_by(name).map(Arc::clone) {
            let objects: Vec<_> = self.state.objects(name, "").cloned().collect();
            let mut write = self.on(&defined);
            for object in objects {
                write.delete_existing(write.open(object), &DeleteOptions::default())?;
            }
        }
        self.finish_definition(name);
        Ok(outcome)
    }

    /// Lets a deleted definition go, once none of its objects is left.
    pub(super) fn finish_definition(&mut self, name: &str) {
        if self.state.catalog.takes_objects(name) || self.state.objects(name, "").next().is_some() {
            return;
        }
        let Some(definition) = self.state.get(DEFINITIONS, &key("", name)) else { return };
        let mut definition = definition.value();
        if !definition.at("metadata.finalizers").holds(CLEANUP) {
            return;
        }
        definition["metadata"].retain_in("finalizers", |each| each != CLEANUP);
        let mut write = self.on(builtin("CustomResourceDefinition"));
        if definition.at("metadata.finalizers").is_null() {
            write.remove(definition);
        } else {
            write.store(definition, false);
        }
    }
}
