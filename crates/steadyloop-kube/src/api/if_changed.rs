//! Writes that are sent only if they would change something.

use std::mem;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json, to_value};
use steadyloop::Context;

use super::managed_fields::is_applied;
use super::{Api, Collection, Patch, retry_on_conflict};
use crate::error::{Error, ErrorKind, Result};
use crate::informer::Informer;
use crate::key::ObjectKey;
use crate::object::Object;
use crate::wire::{self, RawMeta};

impl<K: Object + Serialize> Api<K> {
    /// Applies `object`, a typed one or a `json!` value, unless `cache` shows that this field
    /// manager has applied just that. Returns the object as it is stored.
    ///
    /// `cache` must be made [`with_managed_fields`](Self::with_managed_fields), which tell a field
    /// that was left out from one that the server or another manager set. A value that the server
    /// rewrites, such as `1000m` for a quantity, always differs, and so is always sent.
    pub fn apply_if_changed(
        &self,
        cx: &Context,
        cache: &Informer<K>,
        key: &ObjectKey,
        object: impl Serialize,
    ) -> Result<Arc<K>> {
        if !cache.keeps_managed_fields() {
            let error = Error::invalid("the informer must be made `with_managed_fields`");
            return Err(error.during(format_args!("apply {} {key}", self.kind())));
        }
        let object = to_value(object)?;
        let manager = self.collection.apply_manager();
        // An apply may mend an object that does not decode.
        let cached = match cache.get(&self.collection.resolve(key)) {
            Err(error) if error.kind() == ErrorKind::Decode => None,
            cached => cached?,
        };
        if let Some(cached) = cached
            && is_applied(&object, &to_value(&*cached)?, manager, self.kind().api_version())
        {
            return Ok(cached);
        }
        self.patch(cx, key, Patch::Apply(object))?.object().map(Arc::new)
    }

    /// Sets the status of `object` by server-side apply, unless it has that status already, and
    /// returns whether the stored object changed.
    ///
    /// If its status has changed since `object` was read, the error is [`ErrorKind::Conflict`].
    /// Other changes, such as a new finalizer, are no conflict. If it was deleted, the error is
    /// [`ErrorKind::NotFound`], even if another has taken its name.
    pub fn set_status(&self, cx: &Context, object: &K, status: &impl Serialize) -> Result<bool> {
        let (object, status) = (to_value(object)?, to_value(status)?);
        let outcome = self.collection.set_status(cx, object, status, view_as::<K>)?;
        Ok(outcome.replaced_version.is_some())
    }
}

/// Turns the server's JSON into what the caller's type would serialize, so that the two compare.
pub(crate) type View = fn(&[u8]) -> Result<Value>;

/// The [`View`] of `K`. An object that is not a `K` is left as it is.
pub(crate) fn view_as<K: Object + Serialize>(body: &[u8]) -> Result<Value> {
    let text = wire::text(body)?;
    wire::decode::<K>(text).map_or_else(|_| wire::decode(text), |object| Ok(to_value(object)?))
}

pub(crate) struct StatusOutcome {
    /// The object as it was last seen.
    pub(crate) object: Value,
    /// The version that the write replaced, unless nothing changed.
    pub(crate) replaced_version: Option<String>,
}

impl Collection {
    /// The precondition is the version and not the UID, which kube-apiserver ignores in a patch of a
    /// custom resource's status. After a conflict, a read tells whether it is still the same object.
    pub(crate) fn set_status(
        &self,
        cx: &Context,
        object: Value,
        status: Value,
        view: View,
    ) -> Result<StatusOutcome> {
        if object["status"] == status {
            return Ok(StatusOutcome { object, replaced_version: None });
        }
        let [namespace, name, uid, version] = ["namespace", "name", "uid", "resourceVersion"]
            .map(|field| object["metadata"][field].as_str().unwrap_or_default());
        let key = ObjectKey::new(namespace, name);
        let failure = |kind, why| {
            Error::new(kind, why).during(format_args!("set the status of {} {key}", self.kind))
        };
        if uid.is_empty() || version.is_empty() {
            return Err(failure(ErrorKind::Invalid, "it was not read from the server"));
        }
        let apply_at = |version: &str| {
            let patch = json!({ "metadata": { "resourceVersion": version }, "status": status });
            let stored = self.patch(cx, &key, "status", Patch::Apply(patch))?;
            let is_changed = RawMeta::of(wire::text(&stored)?)?.resource_version != version;
            let replaced_version = is_changed.then(|| version.to_owned());
            Ok(StatusOutcome { object: view(&stored)?, replaced_version })
        };
        let mut is_first_try = true;
        let outcome = retry_on_conflict(cx, || {
            if mem::take(&mut is_first_try) {
                return apply_at(version).map(Some);
            }
            let body = self.get(cx, &key, "")?.unwrap_or_else(|| b"{}".into());
            let metadata = RawMeta::of(wire::text(&body)?)?;
            if metadata.uid != uid {
                return Err(failure(ErrorKind::NotFound, "it has been deleted"));
            }
            let current = view(&body)?;
            if current["status"] == status {
                return Ok(Some(StatusOutcome { object: current, replaced_version: None }));
            }
            // `status` may hold stale copies of others' conditions, which an apply would put back.
            if current["status"] != object["status"] {
                return Ok(None);
            }
            apply_at(&metadata.resource_version).map(Some)
        })?;
        outcome.ok_or_else(|| failure(ErrorKind::Conflict, "it has changed since it was read"))
    }
}
