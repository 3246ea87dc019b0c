//! Read-your-writes: what a reconcile wrote, and the barriers that wait for a cache to show it.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cache::Cache;
use super::list_watch::digest;
use crate::clock::after;

/// How long a barrier waits for a watch that brings it no nearer, before the informer lists.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(2);

/// What is known of a write, for [`Informer::wrote`](super::Informer::wrote).
#[derive(Clone, Debug)]
pub struct Wrote<K>(Effect<K>);

#[derive(Clone, Debug)]
enum Effect<K> {
    Version(u64),
    Deleted(K, Option<u64>),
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
    /// a successor under the same key is not waited for.
    pub fn deleted_uid(key: K, uid: impl Hash) -> Self {
        Self(Effect::Deleted(key, Some(digest(uid))))
    }

    /// The write may or may not have been stored, so only a new list can tell.
    pub fn unknown() -> Self {
        Self(Effect::Unknown)
    }
}

/// All that one reconcile wrote to one collection.
pub(super) struct Expected<K> {
    first_version: u64,
    version: u64,
    deleted: Vec<(K, Option<u64>)>,
    unknown: bool,
}

impl<K: Ord> Expected<K> {
    pub(super) fn new() -> Self {
        Self { first_version: u64::MAX, version: 0, deleted: Vec::new(), unknown: false }
    }

    pub(super) fn add(&mut self, wrote: Wrote<K>) {
        match wrote.0 {
            Effect::Version(version) => {
                self.first_version = self.first_version.min(version);
                self.version = self.version.max(version);
            }
            Effect::Deleted(key, uid) => self.deleted.push((key, uid)),
            Effect::Unknown => self.unknown = true,
        }
    }

    pub(super) fn needs_list(&self) -> bool {
        self.unknown
    }

    /// Whether a cache that has reached `self.version` shows the rest too.
    fn is_shown_by<T>(&self, cache: &Cache<K, T>) -> bool {
        let is_gone = |(key, uid): &(K, Option<u64>)| {
            cache.objects.get(key).is_none_or(|stored| uid.is_some_and(|uid| uid != stored.uid))
        };
        !self.unknown && cache.synced && self.deleted.iter().all(is_gone)
    }
}

/// Runs a callback once its last clone is dropped: each barrier holds a clone until it is passed.
#[derive(Clone)]
pub(crate) struct WaitGroup(Arc<OnDrop>);

struct OnDrop {
    open: Option<Box<dyn FnOnce(bool) + Send + Sync>>,
    was_listed: AtomicBool,
}

impl WaitGroup {
    pub(crate) fn new(open: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self::on_done(move |_| open())
    }

    /// `open` is told whether a list stood in for the watch, and so may have hidden a write.
    pub(crate) fn on_done(open: impl FnOnce(bool) + Send + Sync + 'static) -> Self {
        Self(Arc::new(OnDrop { open: Some(Box::new(open)), was_listed: AtomicBool::new(false) }))
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        if let Some(open) = self.open.take() {
            open(*self.was_listed.get_mut());
        }
    }
}

/// The writes of the reconcile in progress. Clones share one record.
#[derive(Clone, Default)]
pub(crate) struct Writes(Arc<Mutex<Written>>);

#[derive(Default)]
pub(crate) struct Written {
    pub(super) by_cache: Vec<Box<dyn CacheWrites>>,
    /// The low bits of each version, as a [`EnqueueReason`](crate::queue::EnqueueReason) keeps them.
    pub(crate) versions: Vec<u16>,
}

pub(super) trait CacheWrites: Any + Send {
    fn hold(self: Box<Self>, wait_group: WaitGroup);
}

impl Writes {
    pub(super) fn record<K>(&self, wrote: &Wrote<K>) -> parking_lot::MutexGuard<'_, Written> {
        let mut written = self.0.lock();
        if let Effect::Version(version) = wrote.0 {
            written.versions.push(version as u16);
        }
        written
    }

    pub(crate) fn take(&self) -> Written {
        std::mem::take(&mut self.0.lock())
    }
}

impl Written {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_cache.is_empty()
    }

    /// Keeps `latch` shut until every cache shows these writes.
    pub(crate) fn hold(self, wait_group: &WaitGroup) {
        self.by_cache.into_iter().for_each(|writes| writes.hold(wait_group.clone()));
    }
}

/// The writes that one cache does not show yet, in the order of their versions.
pub(super) struct Barriers<K> {
    pending: BTreeMap<(u64, u64), Barrier<K>>,
    next_id: u64,
    /// The version of the last relist, which may have hidden any write up to it.
    relisted: u64,
    /// The writes for which a key has run again since. One that changes nothing has an old version
    /// every time, and must not make a loop.
    repeated: BTreeSet<u64>,
}

struct Barrier<K> {
    expected: Expected<K>,
    wait_group: WaitGroup,
    review_at: Instant,
    /// The cache's version when the barrier was raised or last reviewed.
    version_then: u64,
}

impl<K: Ord> Barriers<K> {
    pub(super) fn new() -> Self {
        Self { pending: BTreeMap::new(), next_id: 0, relisted: 0, repeated: BTreeSet::new() }
    }

    /// Marks the present: every barrier so far was raised before a list that begins now.
    pub(super) fn mark(&self) -> u64 {
        self.next_id
    }

    pub(super) fn note_relist(&mut self, version: u64) {
        (self.relisted, self.repeated) = (version, BTreeSet::new());
    }

    pub(super) fn raise(
        &mut self,
        expected: Expected<K>,
        wait_group: WaitGroup,
        version: u64,
        now: Instant,
    ) {
        let position = (expected.version, self.next_id);
        self.next_id += 1;
        let review_at = after(now, STALL_TIMEOUT);
        self.pending
            .insert(position, Barrier { expected, wait_group, review_at, version_then: version });
    }

    /// Removes the barriers that a cache at `version` has passed. `listed` is the mark from the
    /// start of its last list. The latches are to be dropped with no lock held.
    pub(super) fn passed<T>(
        &mut self,
        cache: &Cache<K, T>,
        version: u64,
        listed: u64,
    ) -> Vec<WaitGroup> {
        let is_passed = |&(_, id): &(u64, u64), barrier: &mut Barrier<K>| {
            id < listed || barrier.expected.is_shown_by(cache)
        };
        let passed = self.pending.extract_if(..=(version, u64::MAX), is_passed);
        let open = |(_, Barrier { expected, wait_group, .. })| {
            if expected.first_version <= self.relisted && self.repeated.insert(expected.version) {
                wait_group.0.was_listed.store(true, Ordering::Relaxed);
            }
            wait_group
        };
        passed.map(open).collect()
    }

    /// Returns whether some barrier has lost patience, and when to review them again.
    pub(super) fn review(&mut self, version: u64, now: Instant) -> (bool, Option<Instant>) {
        let mut is_stalled = false;
        for barrier in self.pending.values_mut().filter(|barrier| barrier.review_at <= now) {
            // A watch that lags but moves will get there, and a list would only add to the load.
            let is_catching_up =
                barrier.version_then < version && version < barrier.expected.version;
            is_stalled |= !is_catching_up;
            (barrier.review_at, barrier.version_then) = (after(now, STALL_TIMEOUT), version);
        }
        let next = self.pending.values().map(|barrier| barrier.review_at).min();
        (is_stalled, next.map(|next| next.max(after(now, STALL_TIMEOUT / 8))))
    }
}
