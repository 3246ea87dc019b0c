//! Where the queue keeps its keys: a slab, found by hash.
//!
//! With a long backlog, each visit to the table misses the processor's cache, and that is most of
//! what a key costs. So visits are made many at a time, in loops short enough for the misses to overlap.

use std::ops::{Index, IndexMut};

use hashbrown::HashTable;

pub(super) type SlotId = u32;

/// Below this many slots, compacting would cost more than the memory it gives back.
const KEPT_CAPACITY: usize = 1024;
const REMOVED_AT_ONCE: usize = 32;

pub(super) struct Slot<K, V> {
    pub(super) key: K,
    pub(super) value: V,
    pub(super) hash: u32,
}

pub(super) struct Slots<K, V> {
    slab: Vec<Option<Slot<K, V>>>,
    vacant: Vec<SlotId>,
    by_hash: HashTable<SlotId>,
    /// Vacant slots whose entries are still in the hash table, with their hashes, to be removed in a batch.
    emptied: Vec<(u32, SlotId)>,
}

/// The table wants entropy in both the top and the bottom bits.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

#[inline]
fn insert_with_room(table: &mut HashTable<SlotId>, hash: u32, id: SlotId) {
    table.insert_unique(widen(hash), id, |_| unreachable!("a table that has room does not grow"));
}

impl<K: Eq, V: Default> Slots<K, V> {
    pub(super) fn new() -> Self {
        Self {
            slab: Vec::new(),
            vacant: Vec::new(),
            by_hash: HashTable::new(),
            emptied: Vec::new(),
        }
    }

    pub(super) fn find(&self, key: &K, hash: u32) -> Option<SlotId> {
        let is_it =
            |&id: &SlotId| self.get(id).is_some_and(|slot| slot.hash == hash && slot.key == *key);
        self.by_hash.find(widen(hash), is_it).copied()
    }

    /// Prefetches the table's bucket for each hash.
    pub(super) fn warm(&self, hashes: impl Iterator<Item = u32>) {
        for hash in hashes {
            std::hint::black_box(self.by_hash.find(widen(hash), |_| true));
        }
    }

    pub(super) fn get(&self, id: SlotId) -> Option<&Slot<K, V>> {
        self.slab.get(id as usize)?.as_ref()
    }

    /// The keys in `count` slots from position `start` on, or `None` past the end.
    pub(super) fn range(&self, start: usize, count: usize) -> Option<impl Iterator<Item = &K>> {
        Some(self.slab.get(start..)?.iter().take(count).flatten().map(|slot| &slot.key))
    }

    pub(super) fn find_or_insert(&mut self, key: K, hash: u32) -> SlotId {
        self.find(&key, hash)
            .unwrap_or_else(|| self.insert(Slot { key, hash, value: V::default() }))
    }

    /// The key must be new.
    pub(super) fn insert(&mut self, slot: Slot<K, V>) -> SlotId {
        if self.by_hash.len() == self.by_hash.capacity() {
            self.rebuild_table();
        }
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.slab.push(None);
            let count = SlotId::try_from(self.slab.len());
            count.expect("a queue holds under four billion keys") - 1
        });
        insert_with_room(&mut self.by_hash, slot.hash, id);
        self.slab[id as usize] = Some(slot);
        id
    }

    pub(super) fn remove(&mut self, id: SlotId) -> Option<Slot<K, V>> {
        let slot = self.slab[id as usize].take()?;
        self.emptied.push((slot.hash, id));
        if self.emptied.len() == REMOVED_AT_ONCE {
            for (hash, id) in self.emptied.drain(..) {
                if let Ok(entry) = self.by_hash.find_entry(widen(hash), |&other| other == id) {
                    entry.remove();
                }
                self.vacant.push(id);
            }
        }
        Some(slot)
    }

    /// Rehashes in the slab's order. The table's own growth would read the slab at random, and miss the cache.
    #[cold]
    fn rebuild_table(&mut self) {
        self.vacant.extend(self.emptied.drain(..).map(|(_, id)| id));
        self.by_hash = HashTable::with_capacity(2 * self.by_hash.len() + 1);
        for (id, slot) in (0..).zip(&self.slab) {
            if let Some(slot) = slot {
                insert_with_room(&mut self.by_hash, slot.hash, id);
            }
        }
    }

    /// Whether so many slots are vacant that the rest should move to a new slab.
    pub(super) fn is_sparse(&self) -> bool {
        self.slab.len() > KEPT_CAPACITY && self.by_hash.len() <= self.slab.len() / 16
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.slab.capacity().max(self.by_hash.capacity())
    }
}

impl<K, V> Index<SlotId> for Slots<K, V> {
    type Output = Slot<K, V>;

    fn index(&self, id: SlotId) -> &Slot<K, V> {
        self.slab[id as usize].as_ref().expect("ids are kept only for occupied slots")
    }
}

impl<K, V> IndexMut<SlotId> for Slots<K, V> {
    fn index_mut(&mut self, id: SlotId) -> &mut Slot<K, V> {
        self.slab[id as usize].as_mut().expect("ids are kept only for occupied slots")
    }
}
