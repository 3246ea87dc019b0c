//! The latest reconciles of each key that failed, ran long, looped or left a note.
//!
//! They are kept apart from the controller's recent reconciles, so that busy keys cannot push them out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::RandomState;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::hashed::Hashed;
use super::history::Entry;
use crate::clock::after;
use crate::key::Key;
use crate::observe::Outcome;

const MOST_KEYS: usize = 2048;
const BUCKETS: usize = 2048;
const RUNS_PER_KEY: usize = 16;
/// The errors of a key's earlier runs are cut to this many bytes, unless the next run repeats them.
const EARLIER_ERROR_LIMIT: usize = 256;
const KEPT_AFTER_RECOVERY: Duration = Duration::from_mins(10);
/// For a key that does not run again, since it may have been deleted.
const KEPT_AT_REST: Duration = Duration::from_hours(24);

/// Why a key's timeline is kept, from the least important to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    Recovered,
    Noted,
    /// A run was stuck, or began a hot loop.
    Alarming,
    GaveUp,
    Retrying,
}

/// The order in which timelines make room: by interest, then by when they expire.
type Rank = (Interest, Instant, u64);

pub(super) struct Timelines<K> {
    buckets: Buckets,
    hasher: RandomState,
    table: Mutex<TimelineTable<K>>,
}

/// How many keys have a timeline, by the queue's hash of them. It spares most healthy keys the lock.
#[derive(Clone)]
struct Buckets(Arc<[AtomicU16]>);

impl Buckets {
    fn of(&self, key_hash: u32) -> &AtomicU16 {
        &self.0[key_hash as usize % BUCKETS]
    }
}

struct TimelineTable<K> {
    buckets: Buckets,
    by_key: HashMap<Hashed<K>, Timeline>,
    by_rank: BTreeMap<Rank, Hashed<K>>,
    recorded: u64,
    next_sweep: Option<Instant>,
}

struct Timeline {
    key_hash: u32,
    rank: Rank,
    /// Every run since the first of these, the oldest first.
    runs: VecDeque<Entry>,
}

impl<K: Key> Timelines<K> {
    pub(super) fn new() -> Self {
        let buckets = Buckets((0..BUCKETS).map(|_| AtomicU16::new(0)).collect());
        let table = TimelineTable {
            buckets: buckets.clone(),
            by_key: HashMap::new(),
            by_rank: BTreeMap::new(),
            recorded: 0,
            next_sweep: None,
        };
        Self { buckets, hasher: RandomState::new(), table: Mutex::new(table) }
    }

    pub(super) fn record(&self, key: &K, entry: &Entry) {
        let interest = match (entry.outcome.error(), entry.next_run) {
            (Some(_), Some(_)) => Interest::Retrying,
            (Some(_), None) => Interest::GaveUp,
            (None, _) if entry.was_alarming => Interest::Alarming,
            (None, _) if entry.note.is_some() => Interest::Noted,
            (None, _) => Interest::Recovered,
        };
        if interest == Interest::Recovered && !self.may_have(entry.key_hash) {
            return;
        }
        let (key, now) = (Hashed::new(key, &self.hasher), entry.ended());
        let mut table = self.table.lock();
        table.sweep(now);
        let earlier = table.remove(&key);
        let (interest, expires) = match (interest, earlier.as_ref().map(|timeline| timeline.rank)) {
            (Interest::Recovered, None) => return,
            (Interest::Recovered, Some((kept @ Interest::Recovered, expires, _)))
            | (
                Interest::Recovered | Interest::Noted,
                Some((kept @ Interest::Alarming, expires, _)),
            ) => (kept, expires),
            (Interest::Recovered | Interest::Alarming, _) => {
                (interest, after(now, KEPT_AFTER_RECOVERY))
            }
            _ => (interest, expiry_at_rest(entry)),
        };
        if table.make_room(interest) {
            let mut runs = earlier.map(|timeline| timeline.runs).unwrap_or_default();
            append(&mut runs, entry.clone());
            table.recorded += 1;
            let rank = (interest, expires, table.recorded);
            table.insert(key, Timeline { key_hash: entry.key_hash, rank, runs });
        }
    }

    /// For a key that another replica runs now, whose timeline here would have a gap.
    pub(super) fn forget(&self, key: &K, key_hash: u32) {
        if self.may_have(key_hash) {
            let key = Hashed::new(key, &self.hasher);
            self.table.lock().remove(&key);
        }
    }

    fn may_have(&self, key_hash: u32) -> bool {
        self.buckets.of(key_hash).load(Ordering::Relaxed) > 0
    }

    pub(super) fn keys(&self) -> Vec<Arc<K>> {
        self.table.lock().by_rank.values().map(|hashed| Arc::clone(&hashed.key)).collect()
    }

    /// The newest first.
    pub(super) fn of(&self, key: &K, now: Instant) -> Vec<Entry> {
        let key = Hashed::new(key, &self.hasher);
        let mut table = self.table.lock();
        table.sweep(now);
        let runs = table.by_key.get(&key).map(|timeline| &timeline.runs);
        runs.into_iter().flatten().rev().cloned().collect()
    }

    /// The last run of up to `limit` keys that then succeeded and left a note.
    pub(super) fn noted(&self, limit: usize, now: Instant) -> Vec<(Arc<K>, Entry)> {
        let mut table = self.table.lock();
        table.sweep(now);
        let last_runs = table.by_key.iter().filter_map(|(hashed, timeline)| {
            let run = timeline
                .runs
                .back()
                .filter(|run| run.note.is_some() && run.outcome.error().is_none());
            Some((Reverse(timeline.rank.2), &hashed.key, run?))
        });
        let mut noted: Vec<(Reverse<u64>, &Arc<K>, &Entry)> = last_runs.collect();
        noted.sort_unstable_by_key(|(order, ..)| *order);
        noted.into_iter().take(limit).map(|(_, key, run)| (Arc::clone(key), run.clone())).collect()
    }
}

impl<K: Key> TimelineTable<K> {
    fn insert(&mut self, key: Hashed<K>, timeline: Timeline) {
        self.buckets.of(timeline.key_hash).fetch_add(1, Ordering::Relaxed);
        self.by_rank.insert(timeline.rank, key.clone());
        self.by_key.insert(key, timeline);
    }

    fn remove(&mut self, key: &Hashed<K>) -> Option<Timeline> {
        let timeline = self.by_key.remove(key)?;
        self.by_rank.remove(&timeline.rank);
        self.buckets.of(timeline.key_hash).fetch_sub(1, Ordering::Relaxed);
        Some(timeline)
    }

    /// Keys that are being retried do not replace each other. With more of them than there is room
    /// for, each would lose its timeline before its next try.
    fn make_room(&mut self, interest: Interest) -> bool {
        if self.by_key.len() < MOST_KEYS {
            return true;
        }
        let least = self.by_rank.first_key_value();
        let least = least.filter(|(rank, _)| rank.0 <= interest.min(Interest::GaveUp));
        least.map(|(_, key)| key.clone()).is_some_and(|key| self.remove(&key).is_some())
    }

    fn sweep(&mut self, now: Instant) {
        if self.next_sweep.is_some_and(|next| next > now) {
            return;
        }
        self.next_sweep = Some(after(now, Duration::from_mins(1)));
        let expired = self.by_rank.iter().filter(|((_, expires, _), _)| *expires <= now);
        for key in Vec::from_iter(expired.map(|(_, key)| key.clone())) {
            // A note outlasts the alarm about its run.
            if let Some(mut timeline) = self.remove(&key)
                && let Some(run) = timeline.runs.back().filter(|run| run.note.is_some())
                && expiry_at_rest(run) > now
            {
                timeline.rank = (Interest::Noted, expiry_at_rest(run), timeline.rank.2);
                self.insert(key, timeline);
            }
        }
    }
}

fn expiry_at_rest(run: &Entry) -> Instant {
    after(run.ended(), run.next_run.unwrap_or_default().saturating_add(KEPT_AT_REST))
}

fn append(runs: &mut VecDeque<Entry>, entry: Entry) {
    if runs.len() == RUNS_PER_KEY {
        runs.pop_front();
    }
    let latest = entry.outcome.error();
    for run in runs.iter_mut() {
        if let Outcome::Failed(error) | Outcome::Panicked(error) = &mut run.outcome {
            match latest {
                Some(latest) if latest == error => *error = Arc::clone(latest),
                _ if error.len() > EARLIER_ERROR_LIMIT => {
                    let end = error.floor_char_boundary(EARLIER_ERROR_LIMIT - '…'.len_utf8());
                    *error = format!("{}…", &error[..end]).into();
                }
                _ => {}
            }
        }
    }
    runs.push_back(entry);
}
