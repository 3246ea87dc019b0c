//! Tells a reconciler's own writes of a status or a finalizer from those of others.
//!
//! Ignoring every change of the status would leave a wrong one in place, such as that of a write
//! that timed out and landed late. Ignoring none would never let a status with a timestamp rest.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::error::Result;
use crate::key::ObjectKey;
use crate::wire::{self, RawMeta};

/// For each object, the versions that were the preconditions of writes whose events are still to come.
#[derive(Default)]
pub(super) struct OwnWrites(Mutex<BTreeMap<ObjectKey, Vec<String>>>);

impl OwnWrites {
    /// Runs a write that is conditional on `version`, and that gives the object if it was sent.
    pub(super) fn track(
        &self,
        key: &ObjectKey,
        version: &str,
        write: impl FnOnce() -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<Vec<u8>>> {
        // Noted first, because the event can come before the answer.
        self.0.lock().entry(key.clone()).or_default().push(version.to_owned());
        let outcome = write();
        let stored = outcome
            .as_ref()
            .ok()
            .and_then(|body| RawMeta::of(wire::text(body.as_ref()?).ok()?).ok());
        if stored.is_none_or(|stored| stored.resource_version == version) {
            self.take(key, version);
        }
        outcome
    }

    /// Whether the change from `version` was one of these writes. It says so once.
    pub(super) fn take(&self, key: &ObjectKey, version: &str) -> bool {
        let mut by_key = self.0.lock();
        let Some(versions) = by_key.get_mut(key) else { return false };
        let is_own = versions.extract_if(.., |noted| noted == version).count() > 0;
        if versions.is_empty() {
            by_key.remove(key);
        }
        is_own
    }

    /// For writes whose events a relist has skipped.
    pub(super) fn forget(&self, key: &ObjectKey) {
        self.0.lock().remove(key);
    }
}
