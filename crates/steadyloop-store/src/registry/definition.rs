//! Deleting a CustomResourceDefinition, which outlasts its objects.

use super::write::{Answer, Write};
use crate::model::{DEFINITIONS, DeleteOptions, Result, Value, builtin, key};
use crate::storage::{ClusterState, Operation};

const CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";

impl Write<'_, '_> {
    pub(super) fn delete_definition(&mut self, mut definition: Value) -> Result<Answer> {
        if !definition["metadata"]["deletionTimestamp"].is_null() {
            return Ok(Answer::unwritten(200, definition));
        }
        self.mark(&mut definition["metadata"], 0);
        definition["metadata"].append("finalizers", CLEANUP);
        let answer = self.stage(Operation::Save, 200, definition.clone())?;

        let name = definition["metadata"]["name"].text();
        let defined =
            self.transaction.read(DEFINITIONS, |state| state.catalog.stored_as(name).cloned());
        if let Some(defined) = &defined {
            for object in self.transaction.list(name, "") {
                let mut write = self.on(defined);
                write.delete_existing(write.served(object)?, &DeleteOptions::default())?;
            }
        }
        self.finish_definition(definition)?;
        Ok(answer)
    }

    /// Looks whether the request has removed the last objects that a deleted definition waits for.
    pub(super) fn release_definition(&mut self) -> Result<()> {
        if !self.resource.custom || self.transaction.removals(&self.resource.id) == 0 {
            return Ok(());
        }
        let definition = self.transaction.get(DEFINITIONS, key("", &self.resource.id));
        let deleted = definition.filter(|it| !it["metadata"]["deletionTimestamp"].is_null());
        deleted.map_or(Ok(()), |definition| self.finish_definition(definition))
    }

    /// Lets a deleted definition go, if this transaction leaves none of its objects.
    fn finish_definition(&mut self, mut definition: Value) -> Result<()> {
        let name = definition["metadata"]["name"].text();
        let removed: usize = self.transaction.removals(name);
        let left = |state: &ClusterState| state.objects(name, "", "").nth(removed).is_some();
        if self.transaction.read(name, left) || !definition.at("metadata.finalizers").holds(CLEANUP)
        {
            return Ok(());
        }
        definition["metadata"].retain_in("finalizers", |each| each != CLEANUP);
        let is_free: bool = definition.at("metadata.finalizers").is_null();
        let operation = if is_free { Operation::Remove } else { Operation::Edit };
        self.on(builtin("CustomResourceDefinition")).stage(operation, 200, definition).map(drop)
    }
}
