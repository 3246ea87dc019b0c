//! The latest reconciles of each key that failed, ran long, looped or left a note.
//!
//! They are kept apart from the controller's recent reconciles, so that busy keys cannot push them out.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::RandomState;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::hashed::Hashed;
use super::history::Entry;
use crate::clock::after;
use crate::key::Key;
use crate::observe::Outcome;

const MOST_KEYS: usize = 2048;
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
    GaveUp,
    Retrying,
}

/// The order in which timelines make room: by interest, then by when they expire.
type Rank = (Interest, Instant, u64);

pub(super) struct Timelines<K> {
    /// Spares the workers the lock while no key has a timeline.
    any: AtomicBool,
    hasher: RandomState,
    table: Mutex<TimelineTable<K>>,
}

struct TimelineTable<K> {
    by_key: HashMap<Hashed<K>, Timeline>,
    by_rank: BTreeMap<Rank, Hashed<K>>,
    recorded: u64,
    next_sweep: Option<Instant>,
}

struct Timeline {
    rank: Rank,
    /// Every run since the first of these, the oldest first.
    runs: VecDeque<Entry>,
}

impl<K: Key> Timelines<K> {
    pub(super) fn new() -> Self {
        let table = TimelineTable {
            by_key: HashMap::new(),
            by_rank: BTreeMap::new(),
            recorded: 0,
            next_sweep: None,
        };
        Self { any: AtomicBool::new(false), hasher: RandomState::new(), table: Mutex::new(table) }
    }

    /// `was_alarming` marks a run that was stuck or began a hot loop, however it ended.
    pub(super) fn record(
        &self,
        key: &K,
        entry: &Entry,
        next_run: Option<Duration>,
        was_alarming: bool,
    ) {
        let interest = match (entry.outcome.error(), next_run) {
            (Some(_), Some(_)) => Interest::Retrying,
            (Some(_), None) => Interest::GaveUp,
            (None, _) if entry.note.is_some() => Interest::Noted,
            (None, _) => Interest::Recovered,
        };
        let is_routine = interest == Interest::Recovered && !was_alarming;
        if is_routine && !self.any.load(Ordering::Acquire) {
            return;
        }
        let (key, now) = (Hashed::new(key, &self.hasher), entry.ended());
        let mut table = self.table.lock();
        table.sweep(now);
        let earlier = table.remove(&key);
        let expires = match earlier.as_ref().map(|timeline| timeline.rank) {
            None if is_routine => None,
            Some((Interest::Recovered, expires, _)) if is_routine => Some(expires),
            _ if interest == Interest::Recovered => Some(after(now, KEPT_AFTER_RECOVERY)),
            _ => Some(after(now, next_run.unwrap_or_default().saturating_add(KEPT_AT_REST))),
        };
        if let Some(expires) = expires
            && table.make_room(interest)
        {
            let mut runs = earlier.map(|timeline| timeline.runs).unwrap_or_default();
            append(&mut runs, entry.clone());
            table.insert(key, interest, expires, runs);
        }
        self.any.store(!table.by_key.is_empty(), Ordering::Release);
    }

    /// For a key that another replica runs now, whose timeline here would have a gap.
    pub(super) fn forget(&self, key: &K) {
        if self.any.load(Ordering::Acquire) {
            let key = Hashed::new(key, &self.hasher);
            self.table.lock().remove(&key);
        }
    }

    pub(super) fn keys(&self) -> Vec<Arc<K>> {
        self.table.lock().by_rank.values().map(|hashed| Arc::clone(&hashed.key)).collect()
    }

    /// The newest first.
    pub(super) fn of(&self, key: &K) -> Vec<Entry> {
        let key = Hashed::new(key, &self.hasher);
        let table = self.table.lock();
        table
            .by_key
            .get(&key)
            .iter()
            .flat_map(|timeline| timeline.runs.iter().rev())
            .cloned()
            .collect()
    }

    /// The last run of up to `limit` keys that then succeeded and left a note.
    pub(super) fn noted(&self, limit: usize) -> Vec<(Arc<K>, Entry)> {
        let table = self.table.lock();
        let noted = table.by_key.iter().filter(|(_, timeline)| timeline.rank.0 == Interest::Noted);
        let mut noted: Vec<(&Hashed<K>, &Timeline)> = noted.collect();
        noted.sort_unstable_by_key(|(_, timeline)| timeline.rank.2);
        let last_run = |(hashed, timeline): (&Hashed<K>, &Timeline)| {
            Some((Arc::clone(&hashed.key), timeline.runs.back()?.clone()))
        };
        noted.into_iter().rev().take(limit).filter_map(last_run).collect()
    }
}

impl<K: Key> TimelineTable<K> {
    fn insert(
        &mut self,
        key: Hashed<K>,
        interest: Interest,
        expires: Instant,
        runs: VecDeque<Entry>,
    ) {
        self.recorded += 1;
        let rank = (interest, expires, self.recorded);
        self.by_key.insert(key.clone(), Timeline { rank, runs });
        self.by_rank.insert(rank, key);
    }

    fn remove(&mut self, key: &Hashed<K>) -> Option<Timeline> {
        let timeline = self.by_key.remove(key)?;
        self.by_rank.remove(&timeline.rank);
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
        for (_, key) in self.by_rank.extract_if(.., |(_, expires, _), _| *expires <= now) {
            self.by_key.remove(&key);
        }
    }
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
