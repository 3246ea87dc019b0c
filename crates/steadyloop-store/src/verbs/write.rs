//! What every write has in common.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::read;
use crate::json::Json;
use crate::object::Object;
use crate::refusal::Refusal;
use crate::request::Call;
use crate::resources::Resource;
use crate::state::State;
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
    pub(super) state: &'a mut State,
    pub(super) call: &'a Call<'a>,
    pub(super) resource: &'a Resource,
    pub(super) options: &'a Options,
    pub(super) dry_run: bool,
}

/// A stored object, and its tree in the request's API version.
pub(super) struct Existing {
    pub(super) object: Arc<Object>,
    pub(super) value: Value,
}

impl Write<'_> {
    pub(super) fn run(
        store: &Store,
        call: &Call,
        work: impl FnOnce(&mut Write) -> Result<Outcome, Refusal>,
    ) -> Result<Outcome, Refusal> {
        let dry_run = call.query.choice("dryRun", &["All"])? == "All";
        let (resource, options) = (&*call.resource, store.options());
        store.locked(|state| work(&mut Write { state, call, resource, options, dry_run }))
    }

    /// The object that the path names.
    pub(super) fn existing(&self) -> Result<Existing, Refusal> {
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
    ) -> Result<(), Refusal> {
        for field in ["uid", "resourceVersion"] {
            let (expected, actual) = (expected[field].text(), old.value["metadata"][field].text());
            if !expected.is_empty() && expected != actual {
                let why = format!(
                    "the object has been modified: its {field} is {actual}, not {expected}; \
                     read it again and retry"
                );
                return Err(Refusal::conflict(self.resource, old.object.name(), why));
            }
        }
        Ok(())
    }

    /// Stores an object of the request's kind.
    pub(super) fn save(&mut self, code: u16, mut value: Value) -> Result<Outcome, Refusal> {
        if self.dry_run {
            return Ok(Outcome::Unstored(code, value));
        }
        self.resource.convert_to_stored(&mut value);
        let change = self.state.draft(self.resource, &mut value, false);
        if change.object.json().len() > MAX_OBJECT_BYTES {
            return Err(Refusal::too_large(format!("an object may have {MAX_OBJECT_BYTES} bytes")));
        }
        let object = Arc::clone(&change.object);
        self.state.commit(change);
        Ok(Outcome::Object(code, object))
    }

    /// Takes an object of the request's kind out of the store, with `last` as its last state.
    pub(super) fn remove(&mut self, mut last: Value) -> Outcome {
        if self.dry_run {
            return Outcome::Unstored(200, last);
        }
        self.resource.convert_to_stored(&mut last);
        let change = self.state.draft(self.resource, &mut last, true);
        let object = Arc::clone(&change.object);
        self.state.commit(change);
        Outcome::Object(200, object)
    }

    /// The time, to the second, as objects hold it.
    pub(super) fn now(&self) -> String {
        let now = Timestamp::try_from(self.options.clock.wall()).unwrap_or_default();
        timestamp(now.as_second())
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
