//! The latest keys that were passed over because another replica had them.
//!
//! A lock cannot carry keys, and a list does not name what has vanished. So each replica remembers
//! some, and queues them if it wins their shard.

use std::collections::{BTreeMap, HashMap};
use std::hash::RandomState;
use std::mem;

use super::hashed::Hashed;
use crate::key::Key;
use crate::queue::{EnqueueReason, ReasonKind};

/// For deletions, and again for other keys, so that those cannot push deletions out.
const CAPACITY: usize = 10_000;

pub(super) struct RecentKeys<K> {
    hasher: RandomState,
    deletions: Window<K>,
    others: Window<K>,
    /// The deletions that were pushed out since each shard was last won.
    dropped_by_shard: BTreeMap<usize, u64>,
    dropped: u64,
}

struct Window<K> {
    by_age: BTreeMap<u64, Recent<K>>,
    age_by_key: HashMap<Hashed<K>, u64>,
    next_age: u64,
}

struct Recent<K> {
    key: Hashed<K>,
    shard: usize,
    reason: EnqueueReason,
}

impl<K: Key> RecentKeys<K> {
    pub(super) fn new() -> Self {
        let empty = || Window { by_age: BTreeMap::new(), age_by_key: HashMap::new(), next_age: 0 };
        Self {
            hasher: RandomState::new(),
            deletions: empty(),
            others: empty(),
            dropped_by_shard: BTreeMap::new(),
            dropped: 0,
        }
    }

    pub(super) fn remember(&mut self, key: &K, shard: usize, reason: EnqueueReason) {
        let recent = Recent { key: Hashed::new(key, &self.hasher), shard, reason };
        if reason.kind != ReasonKind::Vanished {
            self.others.push(recent);
            return;
        }
        self.others.remove(&recent.key);
        if let Some(oldest) = self.deletions.push(recent) {
            *self.dropped_by_shard.entry(oldest.shard).or_default() += 1;
            self.dropped += 1;
        }
    }

    /// Takes out the keys of the shards that `is_won`, and says how many of their deletions were dropped.
    pub(super) fn recall(
        &mut self,
        is_won: impl Fn(usize) -> bool,
    ) -> (Vec<(K, EnqueueReason)>, u64) {
        let mut keys: Vec<(K, EnqueueReason)> = Vec::new();
        for Window { by_age, age_by_key, .. } in [&mut self.deletions, &mut self.others] {
            for (_, recent) in by_age.extract_if(.., |_, recent| is_won(recent.shard)) {
                age_by_key.remove(&recent.key);
                keys.push((recent.key.into_key(), recent.reason));
            }
        }
        let dropped = self.dropped_by_shard.iter_mut().filter(|(shard, _)| is_won(**shard));
        (keys, dropped.map(|(_, count)| mem::take(count)).sum())
    }

    pub(super) fn len(&self) -> usize {
        self.deletions.by_age.len() + self.others.by_age.len()
    }

    pub(super) fn dropped(&self) -> u64 {
        self.dropped
    }
}

impl<K: Key> Window<K> {
    /// Returns the oldest key, if it had to make room.
    fn push(&mut self, recent: Recent<K>) -> Option<Recent<K>> {
        self.remove(&recent.key);
        self.next_age += 1;
        self.age_by_key.insert(recent.key.clone(), self.next_age);
        self.by_age.insert(self.next_age, recent);
        let oldest = self.by_age.values().next().filter(|_| self.by_age.len() > CAPACITY)?;
        self.remove(&oldest.key.clone())
    }

    fn remove(&mut self, key: &Hashed<K>) -> Option<Recent<K>> {
        self.by_age.remove(&self.age_by_key.remove(key)?)
    }
}
