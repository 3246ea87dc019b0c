//! The queued keys that no list would bring back, and that so keep their shard from being handed over.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::key::Key;
use crate::queue::EnqueueReason;

pub(super) struct OwedKeys<K> {
    /// Lets workers skip the lock while the table is empty.
    any: AtomicBool,
    /// How many times a key has become owed. A reconcile settles only what was owed when it began.
    sequence: AtomicU64,
    hasher: RandomState,
    table: Mutex<OwedTable<K>>,
}

struct OwedTable<K> {
    /// By 64-bit hash, so that no code of a key runs under the lock.
    by_hash: HashMap<u64, Owed<K>>,
    /// For each shard that is being handed over, how many keys it waits for.
    awaited: BTreeMap<usize, usize>,
}

struct Owed<K> {
    key: Arc<K>,
    sequence: u64,
    reason: EnqueueReason,
    /// The shard whose handover waits for the key.
    awaited_by: Option<usize>,
}

impl<K: Key> OwedKeys<K> {
    pub(super) fn new() -> Self {
        let table = Mutex::new(OwedTable { by_hash: HashMap::new(), awaited: BTreeMap::new() });
        Self {
            any: AtomicBool::new(false),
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
        let hash = self.hasher.hash_one(key);
        let key = Arc::new(key.clone());
        let mut table = self.table.lock();
        self.any.store(true, Ordering::SeqCst);
        let sequence = self.sequence.fetch_add(1, Ordering::SeqCst);
        let owed =
            table.by_hash.entry(hash).or_insert(Owed { key, sequence, reason, awaited_by: None });
        // A handover does not wait for a later change, or a busy key could hold it up for ever.
        if owed.awaited_by.is_none() {
            owed.sequence = sequence;
        }
    }

    /// Takes the key off if it became owed before `sequence`. Returns why it was queued, and whether
    /// a handover waited for it.
    pub(super) fn settle(&self, key: &K, sequence: u64) -> Option<(EnqueueReason, bool)> {
        if !self.any.load(Ordering::SeqCst) {
            return None;
        }
        let hash = self.hasher.hash_one(key);
        let mut table = self.table.lock();
        table.by_hash.get(&hash).filter(|owed| owed.sequence < sequence)?;
        let owed = table.by_hash.remove(&hash)?;
        self.any.store(!table.by_hash.is_empty(), Ordering::SeqCst);
        if let Some(count) = owed.awaited_by.and_then(|shard| table.awaited.get_mut(&shard)) {
            *count -= 1;
        }
        Some((owed.reason, owed.awaited_by.is_some()))
    }

    /// Has each key that is owed now hold up the handover of the shard that `shard_of` gives, if any.
    pub(super) fn await_all(&self, shard_of: impl Fn(&K) -> Option<usize>) {
        // Outside the lock, since `shard_of` is a user's code.
        let keys: Vec<(u64, Arc<K>)> = self
            .table
            .lock()
            .by_hash
            .iter()
            .map(|(hash, owed)| (*hash, Arc::clone(&owed.key)))
            .collect();
        for (hash, shard) in keys.iter().filter_map(|(hash, key)| Some((hash, shard_of(key)?))) {
            let OwedTable { by_hash, awaited } = &mut *self.table.lock();
            if by_hash.get_mut(hash).is_some_and(|owed| owed.awaited_by.replace(shard).is_none()) {
                *awaited.entry(shard).or_default() += 1;
            }
        }
    }

    pub(super) fn awaited_by(&self, shard: usize) -> usize {
        self.table.lock().awaited.get(&shard).copied().unwrap_or(0)
    }
}
