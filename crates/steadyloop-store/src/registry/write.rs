//! What every write has in common.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::read;
use crate::admission::Admission;
use crate::model::json::Json;
use crate::model::object::Object;
use crate::model::resources::{Resource, builtin};
use crate::model::status::StatusError;
use crate::rest::request::ApiRequest;
use crate::rules::ownership::FieldManager;
use crate::rules::patch::APPLY;
use crate::storage::state::ClusterState;
use crate::store::{Options, Store};

/// etcd's default limit, and so that of a real cluster.
const MAX_OBJECT_BYTES: usize = 3 << 19;

/// What a request is answered with, and the HTTP status.
pub(super) enum Outcome {
    Object(u16, Arc<Object>),
    /// An object of the request's kind that is not in the store, as after a dry run.
    Unstored(u16, Value),
    List(Vec<Arc<Object>>, Value),
    /// A document of another kind, such as a `Status`.
    Other(u16, Value),
}

/// One request's turn at the store. It makes every check before its first change.
pub(super) struct Write<'a> {
    pub(super) state: &'a mut ClusterState,
    pub(super) call: &'a ApiRequest<'a>,
    pub(super) resource: &'a Resource,
    pub(super) options: &'a Options,
    pub(super) dry_run: bool,
    /// The time, to the second, as objects hold it.
    pub(super) now: &'a str,
}

/// A stored object, and its tree in the request's API version.
pub(super) struct Existing {
    pub(super) object: Arc<Object>,
    pub(super) value: Value,
}

impl Write<'_> {
    pub(super) fn run(
        store: &Store,
        call: &ApiRequest,
        work: impl FnOnce(&mut Write) -> Result<Outcome, StatusError>,
    ) -> Result<Outcome, StatusError> {
        let dry_run = call.query.choice("dryRun", &["All"])? == "All";
        let (resource, options) = (&*call.resource, store.options());
        let now = Timestamp::try_from(options.clock.wall()).unwrap_or_default();
        let now = &timestamp(now.as_second());
        store.locked(|state| work(&mut Write { state, call, resource, options, dry_run, now }))
    }

    /// The object that the path names.
    pub(super) fn existing(&self) -> Result<Existing, StatusError> {
        read::find(self.state, self.call).map(|object| self.open(object))
    }

    pub(super) fn open(&self, object: Arc<Object>) -> Existing {
        let mut value = object.value();
        self.resource.convert_to_served(&mut value);
        Existing { object, value }
    }

    /// Refuses the write if `expected` has a UID or a version that is not the object's.
    pub(super) fn check_preconditions(
        &self,
        expected: &Value,
        old: &Existing,
    ) -> Result<(), StatusError> {
        for field in ["uid", "resourceVersion"] {
            let (expected, actual) = (expected[field].text(), old.value["metadata"][field].text());
            if !expected.is_empty() && expected != actual {
                let why = format!(
                    "the object has been modified: its {field} is {actual}, not {expected}; \
                     read it again and retry"
                );
                return Err(StatusError::conflict(self.resource, old.object.name(), why));
            }
        }
        Ok(())
    }

    /// Like [`save`](Self::save), if the namespace's quotas have room for what the object adds.
    pub(super) fn save_within_quota(
        &mut self,
        old: Option<&Value>,
        new: Value,
    ) -> Result<Outcome, StatusError> {
        let charged = self.admission().charge(old, &new)?;
        let outcome = self.save(if old.is_some() { 200 } else { 201 }, new)?;
        for quota in charged {
            self.on(builtin("ResourceQuota")).store(quota, false);
        }
        Ok(outcome)
    }

    /// Stores an object that a client has shaped, unless it is too large.
    pub(super) fn save(&mut self, code: u16, mut value: Value) -> Result<Outcome, StatusError> {
        let unstored = self.dry_run.then(|| value.clone());
        self.resource.convert_to_stored(&mut value);
        let change = self.state.draft(self.resource, &mut value, false);
        if change.object.json().len() > MAX_OBJECT_BYTES {
            return Err(StatusError::too_large(format!(
                "an object may have {MAX_OBJECT_BYTES} bytes"
            )));
        }
        Ok(match unstored {
            Some(value) => Outcome::Unstored(code, value),
            None => Outcome::Object(code, self.state.commit(change)),
        })
    }

    /// Takes an object out of the store, with `last` as its last state.
    pub(super) fn remove(&mut self, last: Value) -> Outcome {
        let outcome = self.store(last, true);
        if self.resource.custom {
            self.finish_definition(&self.resource.id);
        }
        outcome
    }

    /// Makes a write of the store's own, which cannot fail.
    pub(super) fn store(&mut self, mut value: Value, deleted: bool) -> Outcome {
        if self.dry_run {
            return Outcome::Unstored(200, value);
        }
        self.resource.convert_to_stored(&mut value);
        let change = self.state.draft(self.resource, &mut value, deleted);
        Outcome::Object(200, self.state.commit(change))
    }

    /// The same turn, for objects of another kind.
    pub(super) fn on<'b>(&'b mut self, resource: &'b Resource) -> Write<'b> {
        Write { state: self.state, resource, ..*self }
    }

    pub(super) fn admission(&self) -> Admission<'_> {
        Admission {
            state: self.state,
            resource: self.resource,
            options: self.options,
            now: self.now,
        }
    }

    pub(super) fn manager(&self) -> FieldManager<'_> {
        let Self { call, resource, now, .. } = *self;
        FieldManager {
            name: call.field_manager(),
            resource,
            subresource: &call.target.subresource,
            now,
        }
    }

    /// Records who changed what, if the object is tracked or the request names a manager.
    pub(super) fn track(&self, old: Option<&Value>, new: &mut Value) {
        let tracked = !new.at("metadata.managedFields").is_null();
        if self.call.content_type() == APPLY && self.call.target.subresource != "scale" {
            self.manager().date_apply(new);
        } else if tracked || !self.call.query.text("fieldManager").is_empty() {
            self.manager().record_update(old, new);
        }
    }
}

pub(super) fn timestamp(second: i64) -> String {
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX).strftime("%FT%TZ").to_string()
}

impl Outcome {
    /// The object that was written.
    pub(super) fn into_value(self) -> Value {
        match self {
            Self::Object(_, object) => object.value(),
            Self::Unstored(_, value) | Self::Other(_, value) | Self::List(_, value) => value,
        }
    }
}

/// Whether nothing but a grace period can keep the object from being removed.
pub(super) fn is_finalized(resource: &Resource, value: &Value) -> bool {
    value["metadata"]["finalizers"].items().is_empty()
        && (resource.builtin_kind() != "Namespace"
            || value["spec"]["finalizers"].items().is_empty())
}
