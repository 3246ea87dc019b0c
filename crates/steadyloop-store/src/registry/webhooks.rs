//! The points at which a write meets webhooks.

use super::Outcome;
use super::write::Write;
use crate::admission::{Attempt, Converter, Reviewer};
use crate::model::{DEFINITIONS, DeleteOptions, Resource, Result, Value, json};
use crate::storage::{ClusterState, Storage};

impl Write<'_, '_> {
    /// Lets the mutating webhooks change `new`. `old` is null for a create.
    pub(super) fn mutate_by_webhooks(&self, old: &Value, new: &mut Value) -> Result<()> {
        self.reviewer(old).map_or(Ok(()), |reviewer| reviewer.mutate(new))
    }

    pub(super) fn validate_by_webhooks(&self, old: &Value, new: &Value) -> Result<()> {
        self.reviewer(old).map_or(Ok(()), |reviewer| reviewer.validate(new))
    }

    /// `None` for a write of the scale subresource too, which is reviewed as a `Scale`.
    fn reviewer<'a>(&'a self, old: &'a Value) -> Option<Reviewer<'a>> {
        let operation = if old.is_null() { "CREATE" } else { "UPDATE" };
        let attempt = Attempt { operation, old, options: &Value::Null };
        Reviewer::of(self.transaction, self.request, attempt)
            .filter(|_| self.request.subresource != "scale")
    }

    /// Reviews the body of a subresource that has a kind of its own, and returns it as mutated.
    pub(super) fn review_body(
        &self,
        (api_version, kind): (&str, &str),
        old: impl FnOnce() -> Value,
        mut body: Value,
    ) -> Result<Value> {
        if self.transaction.storage.webhooks.get().is_none() || !body.is_object() {
            return Ok(body);
        }
        let old: &Value = &old();
        let operation = if old.is_null() { "CREATE" } else { "UPDATE" };
        let attempt = Attempt { operation, old, options: &Value::Null };
        if let Some(reviewer) = Reviewer::of(self.transaction, self.request, attempt) {
            body.set("apiVersion", api_version);
            body.set("kind", kind);
            body["metadata"].set_default("name", &*self.request.name);
            reviewer.mutate(&mut body)?;
            reviewer.validate(&body)?;
        }
        Ok(body)
    }

    pub(super) fn review_deletion(&self, old: &Value, deletion: &DeleteOptions) -> Result<()> {
        if self.transaction.storage.webhooks.get().is_none() {
            return Ok(());
        }
        let mut options = json!({});
        options.set("gracePeriodSeconds", deletion.grace);
        options.set("propagationPolicy", Some(&*deletion.propagation).filter(|p| !p.is_empty()));
        options.set("preconditions", deletion.preconditions.clone());
        let attempt = Attempt { operation: "DELETE", old, options: &options };
        Reviewer::of(self.transaction, self.request, attempt).map_or(Ok(()), |reviewer| {
            reviewer.mutate(&mut Value::Null)?;
            reviewer.validate(&Value::Null)
        })
    }

    /// A stored object, in this write's version.
    pub(super) fn served(&self, stored: Value) -> Result<Value> {
        Ok(self.resource.to_served(Converter::within(self.transaction, self.resource, stored)?))
    }

    /// An object of this write's version, as it is stored.
    pub(super) fn stored(&self, mut served: Value) -> Result<Value> {
        if !self.resource.conversion_webhook.is_null() {
            let find = |state: &ClusterState| state.catalog.stored_as(&self.resource.id).cloned();
            if let Some(target) = self.transaction.read(DEFINITIONS, find) {
                served = Converter::within(self.transaction, &target, served)?;
            }
        }
        Ok(self.resource.to_stored(served))
    }
}

impl Outcome {
    /// With its objects in the version of `resource`, if that takes a webhook. A watch converts
    /// its own.
    pub(super) fn converted(mut self, resource: &Resource, storage: &Storage) -> Result<Self> {
        let Some(converter) = Converter::to(resource, storage) else { return Ok(self) };
        match &mut self {
            Self::Object(_, object, printed) if converter.must_convert(object) => {
                (*object, *printed) = (converter.one(object)?, None);
            }
            Self::List { objects, .. } => converter.all(objects)?,
            _ => {}
        }
        Ok(self)
    }
}
