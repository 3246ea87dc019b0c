//! Barriers: each waits for one cache to show one reconcile's writes.
//!
//! A plain state machine. A barrier waits for one thing at a time, in this order: a list, reads of
//! the writes in doubt, a version, and each deletion. It is indexed by that thing, so an event costs
//! only as much as the barriers that it moves.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::time::{Duration, Instant};

use super::cache::{Cache, Change};
use super::relists::{ListPacer, SkippedVersions};
use super::writes::Expectations;
use crate::clock::after;
use crate::write_log::{BarrierEnd, WaitGroup};

/// How long a barrier waits for a watch that brings it no nearer, before it asks for a list.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// After this long a barrier gives up on reads that fail, and on a version that no list reaches.
const LAST_RESORT: Duration = Duration::from_secs(30);
/// Stalls are looked for no more often than this.
const REVIEW_GAP: Duration = Duration::from_millis(250);

/// Rises with each barrier, so it also tells whether a list began after one was raised.
pub(super) type BarrierId = u64;

pub(super) struct Barriers<K> {
    pending: BTreeMap<BarrierId, Barrier<K>>,
    next_id: BarrierId,
    for_list: BTreeSet<BarrierId>,
    for_read: VecDeque<(BarrierId, K)>,
    for_version: BTreeSet<(u64, BarrierId)>,
    for_deletion: BTreeMap<K, Vec<BarrierId>>,
    /// In the order of their times. An entry is void if its barrier has ended or has another time.
    reviews: VecDeque<(Instant, BarrierId)>,
    /// The barriers below this were raised before the latest list began.
    listed_below: BarrierId,
    /// Set while the server answers from before the cache, so that versions prove nothing.
    distrusts_versions: bool,
    /// Set from a failure until the server has answered again. It may come back from a backup.
    is_disconnected: bool,
    pacer: ListPacer,
    skipped: Option<SkippedVersions>,
}

struct Barrier<K> {
    /// The versions at which the reconcile wrote.
    written: Vec<u64>,
    /// The version to wait for: the highest that was written or read back.
    version: u64,
    deleted: Vec<(K, Option<u64>)>,
    unread: usize,
    needs_list: bool,
    ends_if_list_fails: bool,
    end: BarrierEnd,
    group: WaitGroup,
    began: Instant,
    raised: Instant,
    review_at: Instant,
    /// The cache's version when the barrier was raised or last reviewed.
    version_then: u64,
}

/// What a read of a write in doubt found.
pub(super) enum ReadBack {
    Present(u64),
    /// With the UID that the cache had for the key before the read, if it had the key.
    Absent(Option<u64>),
    /// The source cannot or may not read one object.
    Refused,
    Failed,
}

impl<K: Clone + Ord> Barriers<K> {
    pub(super) fn new() -> Self {
        Self {
            pending: BTreeMap::new(),
            next_id: 0,
            for_list: BTreeSet::new(),
            for_read: VecDeque::new(),
            for_version: BTreeSet::new(),
            for_deletion: BTreeMap::new(),
            reviews: VecDeque::new(),
            listed_below: 0,
            distrusts_versions: false,
            is_disconnected: false,
            pacer: ListPacer::default(),
            skipped: None,
        }
    }

    pub(super) fn raise<T>(
        &mut self,
        expected: Expectations<K>,
        group: WaitGroup,
        (began, now): (Instant, Instant),
        cache: &Cache<K, T>,
    ) -> BarrierId {
        let Expectations { versions, deleted, mut in_doubt, needs_list } = expected;
        let id = self.next_id;
        self.next_id += 1;
        let may_be_restored =
            self.is_disconnected && versions.iter().any(|version| *version <= cache.version);
        let needs_list = needs_list || may_be_restored || self.distrusts_versions || !cache.synced;
        let end = if in_doubt.is_empty() { BarrierEnd::Reached } else { BarrierEnd::SettledByRead };
        if needs_list {
            in_doubt.clear();
        }
        let barrier = Barrier {
            version: versions.iter().copied().max().unwrap_or(0),
            written: versions,
            deleted,
            unread: in_doubt.len(),
            needs_list,
            ends_if_list_fails: false,
            end,
            group,
            began,
            raised: now,
            review_at: now,
            version_then: cache.version,
        };
        self.pending.insert(id, barrier);
        self.for_read.extend(in_doubt.into_iter().map(|key| (id, key)));
        self.advance(id, cache);
        self.plan_review(id, cache.version, now);
        id
    }

    pub(super) fn end_if_list_fails(&mut self, id: BarrierId) {
        if let Some(barrier) = self.pending.get_mut(&id) {
            barrier.ends_if_list_fails = true;
        }
    }

    /// For an informer that has stopped, and so will show nothing more.
    pub(super) fn end_all(self) {
        self.pending.into_values().for_each(|barrier| barrier.group.done(barrier.end));
    }

    /// The watch has made these changes.
    pub(super) fn changed<T>(&mut self, changes: &[Change<K, T>], cache: &Cache<K, T>) {
        while let Some(&(version, id)) = self.for_version.first()
            && version <= cache.version
        {
            self.for_version.pop_first();
            self.advance(id, cache);
        }
        for change in changes {
            for id in self.for_deletion.remove(change.key()).unwrap_or_default() {
                self.advance(id, cache);
            }
        }
    }

    /// Files the barrier under the next thing that it waits for, or ends it if there is none.
    fn advance<T>(&mut self, id: BarrierId, cache: &Cache<K, T>) {
        let Some(barrier) = self.pending.get_mut(&id) else {
            return;
        };
        if barrier.needs_list {
            self.for_list.insert(id);
        } else if barrier.unread > 0 {
            // It is in `for_read`, or being read.
        } else if barrier.version > cache.version {
            self.for_version.insert((barrier.version, id));
        } else {
            while barrier.deleted.pop_if(|(key, uid)| cache.is_gone(key, *uid)).is_some() {}
            match barrier.deleted.last() {
                Some((key, _)) => self.for_deletion.entry(key.clone()).or_default().push(id),
                None => self.end(id),
            }
        }
    }

    fn end(&mut self, id: BarrierId) {
        self.for_list.remove(&id);
        let Some(Barrier { written, end, group, began, .. }) = self.pending.remove(&id) else {
            return;
        };
        let is_hidden = |skipped: &SkippedVersions| {
            written.iter().any(|version| skipped.may_hide(*version, began))
        };
        let is_hidden = self.skipped.as_ref().is_some_and(is_hidden);
        group.done(if is_hidden { BarrierEnd::HiddenByList } else { end });
    }
}

/// Reads of the writes in doubt.
impl<K: Clone + Ord> Barriers<K> {
    pub(super) fn wants_read(&self) -> bool {
        !self.for_read.is_empty()
    }

    pub(super) fn next_read(&mut self) -> Option<(BarrierId, K)> {
        self.for_read.pop_front()
    }

    pub(super) fn read<T>(
        &mut self,
        (id, key): (BarrierId, K),
        found: ReadBack,
        cache: &Cache<K, T>,
        now: Instant,
    ) {
        let Some(barrier) = self.pending.get_mut(&id).filter(|barrier| barrier.unread > 0) else {
            return;
        };
        match found {
            // At the back, so that one object that cannot be read holds up no other.
            ReadBack::Failed => return self.for_read.push_back((id, key)),
            ReadBack::Refused => barrier.needs_list = true,
            ReadBack::Present(version) => barrier.version = barrier.version.max(version),
            ReadBack::Absent(Some(uid)) => barrier.deleted.push((key, Some(uid))),
            ReadBack::Absent(None) => {}
        }
        barrier.unread -= 1;
        self.advance(id, cache);
        self.plan_review(id, cache.version, now);
    }
}

/// Lists, the last resort.
impl<K: Clone + Ord> Barriers<K> {
    /// Looks for stalled barriers. Returns whether to list now, and when to call again.
    pub(super) fn review(&mut self, version: u64, now: Instant) -> (bool, Option<Instant>) {
        while let Some((at, id)) = self.reviews.pop_front_if(|(at, _)| *at <= now) {
            let Some(barrier) = self.pending.get(&id).filter(|barrier| barrier.review_at == at)
            else {
                continue;
            };
            let is_reading = barrier.unread > 0 && now < after(barrier.raised, LAST_RESORT);
            // A watch that lags but moves will get there, and a list would only add to the load.
            let is_catching_up = barrier.version_then < version && version < barrier.version;
            if is_reading || is_catching_up {
                self.plan_review(id, version, now);
            } else {
                self.for_list.insert(id);
            }
        }
        let turn = self.pacer.next_turn(now).filter(|_| !self.for_list.is_empty());
        let lists_now = turn.is_some_and(|turn| turn <= now);
        if lists_now {
            self.pacer.take_turn(now);
        }
        let next_review = self.reviews.front().map(|(at, _)| after(now, REVIEW_GAP).max(*at));
        (lists_now, next_review.into_iter().chain(turn.filter(|_| !lists_now)).min())
    }

    pub(super) fn list_began(&mut self) {
        self.listed_below = self.next_id;
        self.pacer.began();
    }

    pub(super) fn list_lagged(&mut self) {
        self.distrusts_versions = true;
    }

    pub(super) fn watch_opened(&mut self) {
        self.is_disconnected = false;
    }

    /// A list or a watch has failed.
    pub(super) fn failed(&mut self) {
        self.is_disconnected = true;
        let ends = |id: &&BarrierId| {
            self.pending.get(id).is_some_and(|barrier| barrier.ends_if_list_fails)
        };
        for id in self.for_list.iter().filter(ends).copied().collect::<Vec<BarrierId>>() {
            self.end(id);
        }
    }

    /// A list has made these changes. `from` is the version before it, unless it is the first.
    pub(super) fn list_finished<T>(
        &mut self,
        from: Option<u64>,
        changes: &[Change<K, T>],
        cache: &Cache<K, T>,
        now: Instant,
    ) {
        self.pacer.finished(now);
        self.distrusts_versions = false;
        self.is_disconnected = false;
        if let Some(from) = from {
            let puts = changes.iter().filter(|change| change.after().is_some());
            let reported = puts.map(|change| change.version).collect();
            let range = (from, cache.version);
            self.skipped = Some(SkippedVersions::new(self.skipped.as_ref(), range, reported, now));
        }
        // A list shows every write that ended before it began, and so settles all but a version.
        for barrier in self.pending.range_mut(..self.listed_below).map(|(_, barrier)| barrier) {
            barrier.needs_list = false;
            barrier.unread = 0;
            barrier.deleted.clear();
            if now >= after(barrier.raised, LAST_RESORT) {
                barrier.version = 0;
            }
        }
        self.for_read.retain(|(id, _)| *id >= self.listed_below);
        self.for_version.clear();
        self.for_deletion.clear();
        let stalled = mem::take(&mut self.for_list);
        for id in self.pending.keys().copied().collect::<Vec<BarrierId>>() {
            self.advance(id, cache);
        }
        stalled.into_iter().for_each(|id| self.plan_review(id, cache.version, now));
    }

    fn plan_review(&mut self, id: BarrierId, version: u64, now: Instant) {
        if let Some(barrier) = self.pending.get_mut(&id).filter(|barrier| !barrier.needs_list) {
            barrier.review_at = after(now, STALL_TIMEOUT);
            barrier.version_then = version;
            self.reviews.push_back((barrier.review_at, id));
        }
    }
}
