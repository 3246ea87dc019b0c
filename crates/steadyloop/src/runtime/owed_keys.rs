//! The queued keys that no list would bring back, and that so keep their shard from being handed over.
//! A stop reports those that vanished.

use std::collections::{BTreeMap, HashMap};
use std::hash::RandomState;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::hashed::Hashed;
use crate::key::Key;
use crate::queue::{EnqueueReason, ReasonKind};

pub(super) struct OwedKeys<K> {
    /// Lets workers skip the lock while the table is empty.
    any: AtomicBool,
    /// Whether a panic may have left a key owed that is not in the queue, and so would never clear.
    is_in_doubt: AtomicBool,
    /// How many times a key has become owed. A reconcile clears only what was owed when it began.
    sequence: AtomicU64,
    hasher: RandomState,
    table: Mutex<OwedTable<K>>,
}

struct OwedTable<K> {
    by_key: HashMap<Hashed<K>, Owed>,
    /// For each shard that is being handed over, how many keys it waits for.
    awaited: BTreeMap<usize, usize>,
}

pub(super) struct Owed {
    pub(super) sequence: u64,
    pub(super) reason: EnqueueReason,
    /// The shard whose handover waits for the key.
    pub(super) awaited_by: Option<usize>,
}

impl<K: Key> OwedKeys<K> {
    pub(super) fn new() -> Self {
        let table = Mutex::new(OwedTable { by_key: HashMap::new(), awaited: BTreeMap::new() });
        Self {
            any: AtomicBool::new(false),
            is_in_doubt: AtomicBool::new(false),
            sequence: AtomicU64::new(0),
            hasher: RandomState::new(),
            table,
        }
    }

    pub(super) fn sequence(&self) -> u64 {
        self.sequence.load(Ordering::SeqCst)
    }

    /// To be called before the key is queued.
    pub(super) fn add(&self, key: &K, reason: EnqueueReason) {
        let key = Hashed::new(key, &self.hasher);
        let mut table = self.table.lock();
        self.any.store(true, Ordering::SeqCst);
        let sequence = self.sequence.fetch_add(1, Ordering::SeqCst);
        let owed = table.by_key.entry(key).or_insert(Owed { sequence, reason, awaited_by: None });
        if reason.kind == ReasonKind::Vanished {
            owed.reason = reason;
        }
        // A handover does not wait for a later change, or a busy key could hold it up for ever.
        if owed.awaited_by.is_none() {
            owed.sequence = sequence;
        }
    }

    pub(super) fn remove_if(&self, key: &K, is_done: impl FnOnce(&Owed) -> bool) -> Option<Owed> {
        if !self.any.load(Ordering::SeqCst) {
            return None;
        }
        let key = Hashed::new(key, &self.hasher);
        let mut table = self.table.lock();
        is_done(table.by_key.get(&key)?).then_some(())?;
        let owed = table.by_key.remove(&key)?;
        self.any.store(!table.by_key.is_empty(), Ordering::SeqCst);
        if let Some(count) = owed.awaited_by.and_then(|shard| table.awaited.get_mut(&shard)) {
            *count -= 1;
        }
        Some(owed)
    }

    /// Has each key that is owed now hold up the handover of the shard that `shard_of` gives, if any.
    pub(super) fn await_all(&self, shard_of: impl Fn(&K) -> Option<usize>) {
        // Outside the lock, since `shard_of` is a user's code.
        let keys: Vec<Hashed<K>> = self.table.lock().by_key.keys().cloned().collect();
        for (key, shard) in keys.iter().filter_map(|owed| Some((owed, shard_of(&owed.key)?))) {
            let OwedTable { by_key, awaited } = &mut *self.table.lock();
            if by_key.get_mut(key).is_some_and(|owed| owed.awaited_by.replace(shard).is_none()) {
                *awaited.entry(shard).or_default() += 1;
            }
        }
    }

    /// Returns whether any key is owed, and so is now in doubt.
    pub(super) fn doubt(&self) -> bool {
        let any = self.any.load(Ordering::SeqCst);
        self.is_in_doubt.fetch_or(any, Ordering::SeqCst);
        any
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(Ordering::SeqCst)
    }

    /// Returns every owed key, the oldest first, for the caller to queue again.
    pub(super) fn end_doubt(&self) -> Vec<(Arc<K>, EnqueueReason)> {
        self.is_in_doubt.store(false, Ordering::SeqCst);
        let table = self.table.lock();
        let mut all: Vec<(&Hashed<K>, &Owed)> = table.by_key.iter().collect();
        all.sort_unstable_by_key(|(_, owed)| owed.sequence);
        all.into_iter().map(|(hashed, owed)| (Arc::clone(&hashed.key), owed.reason)).collect()
    }

    pub(super) fn vanished(&self) -> usize {
        let table = self.table.lock();
        table.by_key.values().filter(|owed| owed.reason.kind == ReasonKind::Vanished).count()
    }

    pub(super) fn awaited_by(&self, shard: usize) -> usize {
        self.table.lock().awaited.get(&shard).copied().unwrap_or(0)
    }
}
