//! The objects of one informer, and how lists and events change them.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

/// One object's change, as a mapper sees it.
///
/// An object that a first list, a resync or a new leader comes across has no `before`.
#[derive(Debug)]
pub struct Change<K, T> {
    key: K,
    before: Option<Arc<T>>,
    after: Option<Arc<T>>,
    pub(crate) version: u64,
    pub(crate) is_deletion: bool,
}

pub(super) struct Cache<K, T> {
    pub(super) objects: BTreeMap<K, Stored<T>>,
    /// The objects whose latest version did not decode. `objects` may have an earlier one.
    pub(super) unreadable: BTreeMap<K, Stored<str>>,
    pub(super) indexes: Vec<IndexEntry<K, T>>,
    /// The cache shows every change up to this version.
    pub(super) version: u64,
    pub(super) synced: bool,
}

pub(super) struct Stored<T: ?Sized> {
    pub(super) object: Arc<T>,
    pub(super) version: u64,
    /// A digest, or 0 if the source gives none.
    pub(super) uid: u64,
}

/// An object, or why it did not decode.
pub(super) type Decoded<T> = Result<Stored<T>, Stored<str>>;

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
    seen: BTreeMap<K, Option<Decoded<T>>>,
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

    /// Whether it is about an object that has never decoded. Users' mappers are not shown these.
    pub(crate) fn is_unreadable(&self) -> bool {
        self.before.is_none() && self.after.is_none()
    }
}

impl<K: Clone, T> Clone for Change<K, T> {
    fn clone(&self) -> Self {
        let (before, after) = (self.before.clone(), self.after.clone());
        Self { key: self.key.clone(), before, after, ..*self }
    }
}

impl<K: Clone + Ord, T> Cache<K, T> {
    pub(super) fn uid_of(&self, key: &K) -> Option<u64> {
        let readable = self.objects.get(key).map(|stored| stored.uid);
        readable.or_else(|| self.unreadable.get(key).map(|stored| stored.uid))
    }

    /// Whether the cache lacks the object with this UID, or with `None` any object under `key`.
    pub(super) fn is_gone(&self, key: &K, uid: Option<u64>) -> bool {
        self.uid_of(key).is_none_or(|cached| uid.is_some_and(|uid| uid != cached))
    }
}

impl<K: Clone + Ord + 'static, T: 'static> Cache<K, T> {
    pub(super) fn new() -> Self {
        Self {
            objects: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            indexes: Vec::new(),
            version: 0,
            synced: false,
        }
    }

    pub(super) fn put(&mut self, key: K, decoded: Decoded<T>, changes: &mut Vec<Change<K, T>>) {
        let cached_uid = self.objects.get(&key).map(|old| old.uid);
        match decoded {
            Ok(new) => {
                if cached_uid.is_some_and(|uid| uid != new.uid) {
                    self.delete(&key, new.version, changes);
                }
                let (after, version) = (Some(Arc::clone(&new.object)), new.version);
                self.unreadable.remove(&key);
                let before = self.objects.insert(key.clone(), new).map(|old| old.object);
                self.record(Change { key, before, after, version, is_deletion: false }, changes);
            }
            Err(problem) => {
                let version = problem.version;
                if cached_uid.is_some_and(|uid| uid != problem.uid && problem.uid != 0) {
                    self.delete(&key, version, changes);
                }
                self.unreadable.insert(key.clone(), problem);
                if !self.objects.contains_key(&key) {
                    changes.push(Change {
                        key,
                        before: None,
                        after: None,
                        version,
                        is_deletion: false,
                    });
                }
            }
        }
    }

    pub(super) fn delete(&mut self, key: &K, version: u64, changes: &mut Vec<Change<K, T>>) {
        let unreadable = self.unreadable.remove_entry(key).map(|(key, _)| (key, None));
        let readable = self.objects.remove_entry(key).map(|(key, old)| (key, Some(old.object)));
        if let Some((key, before)) = readable.or(unreadable) {
            self.record(Change { key, before, after: None, version, is_deletion: true }, changes);
        }
    }

    /// Applies a whole list at once, so that no reader sees half of it.
    pub(super) fn replace(
        &mut self,
        listing: Listing<K, T>,
        version: u64,
        changes: &mut Vec<Change<K, T>>,
    ) {
        let known = self.objects.keys().chain(self.unreadable.keys());
        let gone: Vec<K> = known.filter(|key| !listing.seen.contains_key(key)).cloned().collect();
        for key in gone {
            self.delete(&key, version, changes);
        }
        for (key, decoded) in listing.seen {
            if let Some(decoded) = decoded {
                self.put(key, decoded, changes);
            }
        }
        self.synced = true;
    }

    pub(super) fn clear(&mut self) {
        self.replace(Listing::new(), 0, &mut Vec::new());
        self.version = 0;
        self.synced = false;
    }

    /// Every object, as if it had just been added.
    pub(super) fn as_additions(&self) -> impl Iterator<Item = Change<K, T>> {
        let readable =
            self.objects.iter().map(|(key, stored)| (key, Some(Arc::clone(&stored.object))));
        let never_read = self.unreadable.keys().filter(|key| !self.objects.contains_key(key));
        readable.chain(never_read.map(|key| (key, None))).map(|(key, after)| Change {
            key: key.clone(),
            before: None,
            after,
            version: 0,
            is_deletion: false,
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

    pub(super) fn len(&self) -> usize {
        self.seen.len()
    }

    /// Notes a listed object. With no `cache` to compare it with, it counts as changed.
    pub(super) fn see(&mut self, key: K, decoded: Decoded<T>, cache: Option<&Cache<K, T>>) {
        let is_unchanged =
            cache.is_some_and(|cache| match (&decoded, cache.unreadable.get(&key)) {
                (Ok(new), None) => cache.objects.get(&key).is_some_and(|old| old.is_same(new)),
                (Err(new), Some(old)) => old.is_same(new),
                _ => false,
            });
        self.seen.insert(key, (!is_unchanged).then_some(decoded));
    }
}

impl<T: ?Sized> Stored<T> {
    fn is_same(&self, other: &Self) -> bool {
        (self.version, self.uid) == (other.version, other.uid)
    }
}
