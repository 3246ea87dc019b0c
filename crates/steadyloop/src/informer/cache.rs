//! The objects of one informer, and how lists and events change them.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

/// One object's change, as a mapper sees it.
///
/// An object that a first list, a resync or a new leader comes across has no `before`.
#[derive(Debug)]
pub struct Change<K, T> {
    pub(super) key: K,
    pub(super) before: Option<Arc<T>>,
    pub(super) after: Option<Arc<T>>,
    pub(super) version: u64,
}

pub(super) struct Cache<K, T> {
    pub(super) objects: BTreeMap<K, Stored<T>>,
    pub(super) indexes: Vec<IndexEntry<K, T>>,
    pub(super) synced: bool,
}

pub(super) struct Stored<T> {
    pub(super) object: Arc<T>,
    pub(super) version: u64,
    pub(super) uid: u64,
}

pub(super) struct IndexEntry<K, T> {
    /// Alive while a handle to the index is.
    pub(super) handle: Weak<()>,
    /// The type of its function, if that captures nothing and so can be shared.
    pub(super) function: Option<TypeId>,
    pub(super) table: Box<dyn IndexTable<K, T>>,
}

pub(super) trait IndexTable<K, T>: Any + Send + Sync {
    fn apply(&mut self, change: &Change<K, T>);
}

/// How a list in progress differs from the cache. Unchanged objects are not copied.
pub(super) struct Listing<K, T> {
    /// `None` for an object that is to stay as it is.
    seen: BTreeMap<K, Option<Stored<T>>>,
}

impl<K, T> Change<K, T> {
    /// The key of the object.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The object as the cache last knew it, unless it is new.
    pub fn before(&self) -> Option<&T> {
        self.before.as_deref()
    }

    /// The object as it is now, unless it was deleted.
    pub fn after(&self) -> Option<&T> {
        self.after.as_deref()
    }

    /// Those of [`before`](Self::before) and [`after`](Self::after) that exist.
    pub fn objects(&self) -> impl Iterator<Item = &T> {
        self.before().into_iter().chain(self.after())
    }
}

impl<K: Clone, T> Clone for Change<K, T> {
    fn clone(&self) -> Self {
        let (before, after) = (self.before.clone(), self.after.clone());
        Self { key: self.key.clone(), before, after, version: self.version }
    }
}

impl<K: Clone + Ord + 'static, T: 'static> Cache<K, T> {
    pub(super) fn new() -> Self {
        Self { objects: BTreeMap::new(), indexes: Vec::new(), synced: false }
    }

    pub(super) fn put(&mut self, key: K, stored: Stored<T>, changes: &mut Vec<Change<K, T>>) {
        if self.objects.get(&key).is_some_and(|old| old.uid != stored.uid) {
            self.delete(&key, stored.version, changes);
        }
        let (after, version) = (Some(Arc::clone(&stored.object)), stored.version);
        let before = self.objects.insert(key.clone(), stored).map(|old| old.object);
        self.record(Change { key, before, after, version }, changes);
    }

    pub(super) fn delete(&mut self, key: &K, version: u64, changes: &mut Vec<Change<K, T>>) {
        if let Some((key, old)) = self.objects.remove_entry(key) {
            self.record(Change { key, before: Some(old.object), after: None, version }, changes);
        }
    }

    /// Applies a whole list at once, so that no reader sees half of it.
    pub(super) fn replace(&mut self, listing: Listing<K, T>, version: u64) -> Vec<Change<K, T>> {
        let mut changes: Vec<Change<K, T>> = Vec::new();
        let is_gone = |key: &&K| !listing.seen.contains_key(key);
        for key in self.objects.keys().filter(is_gone).cloned().collect::<Vec<K>>() {
            self.delete(&key, version, &mut changes);
        }
        for (key, stored) in listing.seen {
            if let Some(stored) = stored {
                self.put(key, stored, &mut changes);
            }
        }
        self.synced = true;
        changes
    }

    pub(super) fn clear(&mut self) {
        self.replace(Listing::new(), 0);
        self.synced = false;
    }

    /// Every object, as if it had just been added.
    pub(super) fn as_additions(&self) -> impl Iterator<Item = Change<K, T>> {
        self.objects.iter().map(|(key, stored)| Change {
            key: key.clone(),
            before: None,
            after: Some(Arc::clone(&stored.object)),
            version: 0,
        })
    }

    fn record(&mut self, change: Change<K, T>, changes: &mut Vec<Change<K, T>>) {
        self.indexes.retain(|index| index.handle.strong_count() > 0);
        for index in &mut self.indexes {
            index.table.apply(&change);
        }
        changes.push(change);
    }
}

impl<K: Ord, T> Listing<K, T> {
    pub(super) fn new() -> Self {
        Self { seen: BTreeMap::new() }
    }

    pub(super) fn contains(&self, key: &K) -> bool {
        self.seen.contains_key(key)
    }

    /// Notes a listed object; `None` if it could not be read.
    pub(super) fn see(&mut self, key: K, stored: Option<Stored<T>>, cache: &Cache<K, T>) {
        let cached = cache.objects.get(&key).map(|old| (old.version, old.uid));
        self.seen.insert(key, stored.filter(|new| cached != Some((new.version, new.uid))));
    }
}
