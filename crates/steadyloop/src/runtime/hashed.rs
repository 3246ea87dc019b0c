//! A key with its hash, for the runtime's own tables.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use crate::key::Key;

/// A table of these grows, and removes a clone of an entry, without running any code of a key. So a
/// panic there cannot leave it half changed. Cheap to clone.
pub(super) struct Hashed<K> {
    hash: u64,
    pub(super) key: Arc<K>,
}

impl<K: Key> Hashed<K> {
    pub(super) fn new(key: &K, hasher: &RandomState) -> Self {
        Self { hash: hasher.hash_one(key), key: Arc::new(key.clone()) }
    }

    /// Clones the key only if another `Hashed` still shares it.
    pub(super) fn into_key(self) -> K {
        Arc::unwrap_or_clone(self.key)
    }
}

impl<K> Clone for Hashed<K> {
    fn clone(&self) -> Self {
        Self { hash: self.hash, key: Arc::clone(&self.key) }
    }
}

impl<K> Hash for Hashed<K> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl<K: Eq> PartialEq for Hashed<K> {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && (Arc::ptr_eq(&self.key, &other.key) || self.key == other.key)
    }
}

impl<K: Eq> Eq for Hashed<K> {}
