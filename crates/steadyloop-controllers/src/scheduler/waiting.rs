//! The pods that found no node, and what may wake them before their backoff ends.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Instant;

use steadyloop_kube::ObjectKey;

#[derive(Default)]
pub(super) struct Waiting {
    tries: BTreeMap<ObjectKey, Tries>,
    /// Those that have not been woken since their last try.
    asleep: BTreeSet<ObjectKey>,
    /// Those among them for which another pod's arrival may make room.
    sociable: BTreeSet<ObjectKey>,
}

#[derive(Clone, Copy)]
pub(super) struct Tries {
    pub(super) first: Instant,
    pub(super) count: u32,
}

impl Waiting {
    pub(super) fn add(&mut self, key: &ObjectKey, is_sociable: bool, now: Instant) -> Tries {
        self.asleep.insert(key.clone());
        self.sociable.extend(is_sociable.then(|| key.clone()));
        let tries = self.tries.entry(key.clone()).or_insert(Tries { first: now, count: 0 });
        tries.count = tries.count.saturating_add(1);
        *tries
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) {
        self.tries.remove(key);
        self.asleep.remove(key);
        self.sociable.remove(key);
    }

    pub(super) fn wake_all(&mut self) -> BTreeSet<ObjectKey> {
        self.sociable.clear();
        mem::take(&mut self.asleep)
    }

    pub(super) fn wake_sociable(&mut self) -> BTreeSet<ObjectKey> {
        mem::take(&mut self.sociable)
    }
}
