//! Writes. Each is reported to the client's informers, and none is sent once leadership is lost.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_core::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{json, to_value, to_vec};
use steadyloop::{Backoff, Context};

use super::{Api, Collection, Delete, Patch};
use crate::call::Verb;
use crate::error::Result;
use crate::key::ObjectKey;
use crate::object::Object;
use crate::wire::{self, RawMeta};

/// The server's answer to a write. It is decoded only if asked for, as most callers never do.
pub struct Written<K> {
    body: Vec<u8>,
    decoded_as: PhantomData<fn() -> K>,
}

impl<K> Written<K> {
    fn new(body: Vec<u8>) -> Self {
        Self { body, decoded_as: PhantomData }
    }

    /// The object as it was stored.
    pub fn object(&self) -> Result<K>
    where
        K: DeserializeOwned,
    {
        self.decode()
    }

    /// The answer as another type, such as a slim view or a `Scale`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        wire::decode(wire::text(&self.body)?)
    }

    /// The object's key, with the name that the server may have generated.
    pub fn key(&self) -> ObjectKey {
        meta_of(&self.body).key()
    }

    /// The object's UID.
    pub fn uid(&self) -> String {
        meta_of(&self.body).uid.into_owned()
    }

    /// The object's resource version after the write.
    pub fn version(&self) -> String {
        meta_of(&self.body).resource_version.into_owned()
    }
}

fn meta_of(body: &[u8]) -> RawMeta<'_> {
    wire::text(body).and_then(RawMeta::of).unwrap_or_default()
}

impl<K> fmt::Debug for Written<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Not the body, which may be a Secret.
        write!(f, "Written({} at {})", self.key(), self.version())
    }
}

impl<K: Object + Serialize> Api<K> {
    /// Creates `object`. A create whose answer is lost is not sent again: choose the name, rather
    /// than `generateName`, and a later try cannot make a second object.
    pub fn create(&self, cx: &Context, object: &K) -> Result<Written<K>> {
        self.collection.put(cx, Verb::Create, &object.key(), "", to_vec(object)).map(Written::new)
    }

    /// Creates `object`, or sets the fields that it has on the existing one, by server-side
    /// apply. Fields that this client applied before and now leaves out are removed.
    pub fn apply(&self, cx: &Context, object: &K) -> Result<Written<K>> {
        self.patch(cx, &object.key(), Patch::Apply(to_value(object)?))
    }

    /// Replaces the object, failing with a conflict if it changed since `object` was read. Fields
    /// that `K` does not know are lost, so prefer [`apply`](Self::apply) or [`patch`](Self::patch).
    pub fn update(&self, cx: &Context, object: &K) -> Result<Written<K>> {
        self.update_subresource(cx, &object.key(), "", object)
    }

    /// Replaces the status, failing with a conflict if the object changed since it was read.
    pub fn update_status(&self, cx: &Context, object: &K) -> Result<Written<K>> {
        self.update_subresource(cx, &object.key(), "status", object)
    }
}

impl<K: Object> Api<K> {
    /// Changes part of an object.
    pub fn patch(&self, cx: &Context, key: &ObjectKey, patch: Patch) -> Result<Written<K>> {
        self.patch_subresource(cx, key, "", patch)
    }

    /// Changes part of the status. The patch starts at the object: `{"status": {…}}`.
    pub fn patch_status(&self, cx: &Context, key: &ObjectKey, patch: Patch) -> Result<Written<K>> {
        self.patch_subresource(cx, key, "status", patch)
    }

    /// Sets the status by server-side apply, whatever else has changed since the object was read.
    /// [`set_status`](Self::set_status) also makes sure that it is still the same object.
    pub fn apply_status(
        &self,
        cx: &Context,
        key: &ObjectKey,
        status: &impl Serialize,
    ) -> Result<Written<K>> {
        self.patch_status(cx, key, Patch::Apply(json!({ "status": to_value(status)? })))
    }

    /// Asks for an object to be deleted, and returns whether it existed. Finalizers or a grace
    /// period may keep it for a while.
    pub fn delete(&self, cx: &Context, key: &ObjectKey) -> Result<bool> {
        self.delete_with(cx, key, &Delete::new())
    }

    /// Like [`delete`](Self::delete), with preconditions, a grace period or a propagation policy.
    pub fn delete_with(&self, cx: &Context, key: &ObjectKey, options: &Delete) -> Result<bool> {
        self.collection.delete(cx, key, options)
    }

    /// Posts to a subresource, such as a pod's `binding` or `eviction`.
    pub fn create_subresource<T: Serialize>(
        &self,
        cx: &Context,
        key: &ObjectKey,
        subresource: &str,
        body: &T,
    ) -> Result<Written<T>> {
        self.collection.put(cx, Verb::Create, key, subresource, to_vec(body)).map(Written::new)
    }

    /// Replaces a subresource, such as `scale` or a namespace's `finalize`.
    pub fn update_subresource<T: Serialize>(
        &self,
        cx: &Context,
        key: &ObjectKey,
        subresource: &str,
        body: &T,
    ) -> Result<Written<T>> {
        self.collection.put(cx, Verb::Update, key, subresource, to_vec(body)).map(Written::new)
    }

    /// Changes part of a subresource.
    pub fn patch_subresource(
        &self,
        cx: &Context,
        key: &ObjectKey,
        subresource: &str,
        patch: Patch,
    ) -> Result<Written<K>> {
        self.collection.patch(cx, key, subresource, patch).map(Written::new)
    }
}

impl<K: Object + Resource> Api<K> {
    /// Adds `finalizer`, which blocks the deletion of `object`. Writes nothing if it is there
    /// already, and fails with a conflict if `object` is out of date.
    pub fn add_finalizer(&self, cx: &Context, object: &K, finalizer: &str) -> Result<()> {
        self.collection.set_finalizer(cx, &object.key(), object.meta(), finalizer, true).map(drop)
    }

    /// Removes `finalizer` after cleanup, so that the deletion can finish. Writes nothing if it
    /// is not there, and fails with a conflict if `object` is out of date.
    pub fn remove_finalizer(&self, cx: &Context, object: &K, finalizer: &str) -> Result<()> {
        self.collection.set_finalizer(cx, &object.key(), object.meta(), finalizer, false).map(drop)
    }
}

impl Collection {
    /// Gives the object as it was stored, or `None` if nothing was written.
    pub(crate) fn set_finalizer(
        &self,
        cx: &Context,
        key: &ObjectKey,
        metadata: &ObjectMeta,
        finalizer: &str,
        wanted: bool,
    ) -> Result<Option<Vec<u8>>> {
        let present = metadata.finalizers.iter().flatten().map(String::as_str);
        if present.clone().any(|name| name == finalizer) == wanted {
            return Ok(None);
        }
        let others = present.filter(|name| *name != finalizer);
        let finalizers: Vec<_> = others.chain(wanted.then_some(finalizer)).collect();
        // A merge patch replaces the whole list. The `resourceVersion` precondition keeps it from
        // dropping a finalizer that another controller has just added.
        let patch = json!({
            "metadata": { "finalizers": finalizers, "resourceVersion": metadata.resource_version }
        });
        match self.patch(cx, key, "", Patch::Merge(patch)) {
            Err(error) if !wanted && error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }
}

/// Runs `change` again, up to ten times in all, for as long as it fails with a conflict. It should
/// read the object from the server each time.
///
/// A reconcile seldom needs this: it can return the conflict and be retried.
pub fn retry_on_conflict<T>(cx: &Context, mut change: impl FnMut() -> Result<T>) -> Result<T> {
    let backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(500)).jitter(1.0);
    for conflicts in 1..10 {
        match change() {
            Err(error) if error.is_conflict() => cx.sleep(backoff.delay(conflicts, cx.random()))?,
            other => return other,
        }
    }
    change()
}
