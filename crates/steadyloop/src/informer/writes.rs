//! What a reconcile says that it wrote, and so what a cache is expected to show.

use std::hash::Hash;

use super::list_watch::digest;

/// What is known of a write, for [`Informer::wrote`](super::Informer::wrote).
#[derive(Clone, Debug)]
pub struct Wrote<K>(pub(super) Effect<K>);

#[derive(Clone, Debug)]
pub(super) enum Effect<K> {
    Version(u64),
    Deleted(K, Option<u64>),
    InDoubt(K),
    Unknown,
}

impl<K> Wrote<K> {
    /// The write was stored at this version.
    pub fn version(version: u64) -> Self {
        Self(Effect::Version(version))
    }

    /// The object under `key` was deleted, at a version that the server did not tell.
    pub fn deleted(key: K) -> Self {
        Self(Effect::Deleted(key, None))
    }

    /// Like [`deleted`](Self::deleted), for the object with this [`uid`](super::Item::uid), so that
    /// a new object under the same key is not waited for.
    pub fn deleted_uid(key: K, uid: impl Hash) -> Self {
        Self(Effect::Deleted(key, Some(digest(uid))))
    }

    /// A write to the object under `key` may or may not have been stored. The informer asks
    /// [`current_version`](super::ListWatch::current_version), and waits for the cache to get there.
    ///
    /// The write may still land after that read, so retry with the same name or precondition.
    pub fn in_doubt(key: K) -> Self {
        Self(Effect::InDoubt(key))
    }

    /// A write may or may not have been stored, and only a new list can tell. Such relists are
    /// rate-limited, so prefer [`in_doubt`](Self::in_doubt) when the key is known.
    pub fn unknown() -> Self {
        Self(Effect::Unknown)
    }
}

/// All that one reconcile wrote to one collection.
pub(super) struct Expectations<K> {
    pub(super) versions: Vec<u64>,
    /// Each with the digest of its UID, if that is known.
    pub(super) deleted: Vec<(K, Option<u64>)>,
    pub(super) in_doubt: Vec<K>,
    pub(super) needs_list: bool,
}

impl<K> Expectations<K> {
    pub(super) fn of(wrote: Wrote<K>) -> Self {
        let mut expected = Self {
            versions: Vec::new(),
            deleted: Vec::new(),
            in_doubt: Vec::new(),
            needs_list: false,
        };
        expected.add(wrote);
        expected
    }

    pub(super) fn add(&mut self, wrote: Wrote<K>) {
        match wrote.0 {
            Effect::Version(version) => self.versions.push(version),
            Effect::Deleted(key, uid) => self.deleted.push((key, uid)),
            Effect::InDoubt(key) => self.in_doubt.push(key),
            Effect::Unknown => self.needs_list = true,
        }
    }
}
