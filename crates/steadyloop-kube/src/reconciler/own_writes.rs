//! Tells a reconciler's own writes of a status or a finalizer from those of others.
//!
//! Ignoring every change of the status would leave a wrong one in place, such as that of a write
//! that timed out and landed late. Ignoring none would never let a status with a timestamp rest.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use crate::error::Result;
use crate::key::ObjectKey;

#[derive(Default)]
pub(super) struct OwnWrites {
    /// For each object, the preconditions of the writes whose events are still to come.
    versions: Mutex<BTreeMap<ObjectKey, Vec<String>>>,
    /// The objects of which another's change was taken for one of those writes.
    mistaken: Mutex<BTreeSet<ObjectKey>>,
}

impl OwnWrites {
    /// Runs a write that is conditional on `version`. `has_replaced` tells from its outcome whether
    /// it made the version that follows.
    pub(super) fn track<T>(
        &self,
        key: &ObjectKey,
        version: &str,
        write: impl FnOnce() -> Result<T>,
        has_replaced: impl FnOnce(&T) -> bool,
    ) -> Result<T> {
        // Noted first, because the event can come before the answer.
        self.versions.lock().entry(key.clone()).or_default().push(version.to_owned());
        let outcome = write();
        if !outcome.as_ref().is_ok_and(has_replaced) && !self.take(key, version) {
            self.mistaken.lock().insert(key.clone());
        }
        outcome
    }

    /// Whether a change was taken for a write that then changed nothing. It says so once.
    pub(super) fn take_mistake(&self, key: &ObjectKey) -> bool {
        self.mistaken.lock().remove(key)
    }

    /// Whether the change from `version` was one of these writes. It says so once.
    pub(super) fn take(&self, key: &ObjectKey, version: &str) -> bool {
        let mut by_key = self.versions.lock();
        let Some(versions) = by_key.get_mut(key) else { return false };
        let is_own = versions.extract_if(.., |noted| noted == version).count() > 0;
        if versions.is_empty() {
            by_key.remove(key);
        }
        is_own
    }

    /// For writes whose events a relist has skipped.
    pub(super) fn forget(&self, key: &ObjectKey) {
        self.versions.lock().remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_during_a_write_that_changes_nothing_is_not_lost() {
        let (writes, key) = (OwnWrites::default(), ObjectKey::new("default", "a"));
        for (has_event, has_replaced) in [(true, true), (false, false), (true, false)] {
            let write = || Ok(has_event && writes.take(&key, "1"));
            assert_eq!(writes.track(&key, "1", write, |_| has_replaced).unwrap(), has_event);
            assert_eq!(writes.take_mistake(&key), has_event && !has_replaced);
            assert!(!writes.take(&key, "1") && !writes.take_mistake(&key));
        }
    }
}
