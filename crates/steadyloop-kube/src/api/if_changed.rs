//! Writes that are sent only if they would change something.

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
    /// returns whether it wrote.
    ///
    /// Other changes since `object` was read, such as a new finalizer, are no conflict. If it was
    /// deleted, the error is [`ErrorKind::NotFound`], even if another has taken its name.
    pub fn set_status(&self, cx: &Context, object: &K, status: &impl Serialize) -> Result<bool> {
        Ok(self.collection.set_status(cx, &to_value(object)?, to_value(status)?)?.is_some())
    }
}

impl Collection {
    /// The precondition is the version and not the UID, which kube-apiserver ignores in a patch of a
    /// custom resource's status. After a conflict, a read tells whether it is still the same object.
    pub(crate) fn set_status(
        &self,
        cx: &Context,
        object: &Value,
        status: Value,
    ) -> Result<Option<Vec<u8>>> {
        if object["status"] == status {
            return Ok(None);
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
        let current_version = || {
            let current = self.get(cx, &key, "")?.unwrap_or_else(|| b"{}".into());
            let current = RawMeta::of(wire::text(&current)?)?;
            let version = (current.uid == uid).then(|| current.resource_version.into_owned());
            version.ok_or_else(|| failure(ErrorKind::NotFound, "it has been deleted"))
        };
        let mut known_version = Some(version.to_owned());
        retry_on_conflict(cx, || {
            let version = known_version.take().map_or_else(current_version, Ok)?;
            let patch = json!({ "metadata": { "resourceVersion": version }, "status": status });
            self.patch(cx, &key, "status", Patch::Apply(patch)).map(Some)
        })
    }
}
