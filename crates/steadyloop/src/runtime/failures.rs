//! The keys that are failing, and which failures are worth a line in the log.
//!
//! Every failing key is counted. Only some keep their errors.

use std::collections::HashMap;
use std::hash::RandomState;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::hashed::Hashed;
use crate::key::Key;
use crate::queue::{EnqueueReason, ReasonKind};
use crate::rate::{Rate, TokenBucket};

const MOST_DETAILS: usize = 1024;
/// A key that gave up may never be heard of again, so past this many no more are remembered.
const MOST_GIVEN_UP: usize = 100_000;

pub(super) struct Failures<K> {
    /// Spares the workers the lock while nothing fails.
    any: AtomicBool,
    hasher: RandomState,
    table: Mutex<FailureTable<K>>,
}

struct FailureTable<K> {
    tallies: HashMap<Hashed<K>, Tally>,
    given_up: usize,
    details: HashMap<Hashed<K>, Detail>,
    /// How many of the details are of keys that gave up.
    given_up_details: usize,
    recorded: u64,
    log_budget: TokenBucket,
    unlogged: u64,
}

#[derive(Clone, Copy)]
struct Tally {
    count: u32,
    gave_up: bool,
    shard: usize,
}

struct Detail {
    failure: Failure,
    /// Rises with each failure that is recorded.
    order: u64,
}

#[derive(Clone)]
pub(super) struct Failure {
    pub(super) error: Arc<str>,
    pub(super) count: u32,
    pub(super) since: Instant,
    /// `None` if the key gave up.
    pub(super) retry_at: Option<Instant>,
    pub(super) not_before: Option<Instant>,
    /// The source whose lists name the key, if one is known to.
    pub(super) listed_by: Option<u16>,
    pub(super) shard: usize,
    /// A durable source counts such keys, so here they only pace the log.
    pub(super) is_stored: bool,
}

impl<K: Key> Failures<K> {
    pub(super) fn new() -> Self {
        let table = FailureTable {
            tallies: HashMap::new(),
            given_up: 0,
            details: HashMap::new(),
            given_up_details: 0,
            recorded: 0,
            log_budget: TokenBucket::new(Rate::per_second(1.0).burst(20)),
            unlogged: 0,
        };
        Self { any: AtomicBool::new(false), hasher: RandomState::new(), table: Mutex::new(table) }
    }

    /// Remembers a failure of a run for `reason`. If it should be logged, returns how many before it
    /// were not.
    pub(super) fn record(
        &self,
        key: &K,
        reason: EnqueueReason,
        mut failure: Failure,
    ) -> Option<u64> {
        let now = failure.since;
        let key = Hashed::new(key, &self.hasher);
        let mut table = self.table.lock();
        let (tally, earlier) = table.remove(&key);
        failure.count = tally.map_or(failure.count, |tally| tally.count.saturating_add(1));
        failure.since = earlier.as_ref().map_or(now, |earlier| earlier.since);
        failure.listed_by = match reason.kind {
            ReasonKind::Vanished => None,
            kind if kind.is_listing() || kind == ReasonKind::Changed => Some(reason.source),
            _ => earlier.as_ref().and_then(|earlier| earlier.listed_by),
        };
        let is_repeat = earlier.is_some_and(|earlier| earlier.error == failure.error);
        let is_news = !is_repeat || failure.count.is_power_of_two();
        table.insert(key, failure);
        self.any.store(true, Ordering::Release);

        if is_news && table.log_budget.try_take(now) {
            return Some(mem::take(&mut table.unlogged));
        }
        table.unlogged += 1;
        None
    }

    pub(super) fn forget(&self, key: &K) {
        if self.any.load(Ordering::Acquire) {
            let key = Hashed::new(key, &self.hasher);
            let mut table = self.table.lock();
            table.remove(&key);
            if table.tallies.is_empty() {
                table.tallies.shrink_to(MOST_DETAILS);
                self.any.store(false, Ordering::Release);
            }
        }
    }

    /// For shards that have gone to other replicas, whose keys may never come up here again.
    pub(super) fn forget_shards(&self, shards: &[usize]) {
        let mut table = self.table.lock();
        let gone = table.tallies.iter().filter(|(_, tally)| shards.contains(&tally.shard));
        for key in Vec::from_iter(gone.map(|(key, _)| key.clone())) {
            table.remove(&key);
        }
    }

    /// How often the key has failed in a row, if it has given up.
    pub(super) fn given_up_after(&self, key: &K) -> Option<u32> {
        let key = self.any.load(Ordering::Acquire).then(|| Hashed::new(key, &self.hasher))?;
        self.table.lock().tallies.get(&key).filter(|tally| tally.gave_up).map(|tally| tally.count)
    }

    pub(super) fn in_a_row(&self, key: &K) -> u32 {
        let key = Hashed::new(key, &self.hasher);
        self.table.lock().tallies.get(&key).map_or(0, |tally| tally.count)
    }

    pub(super) fn count(&self) -> usize {
        self.table.lock().tallies.len()
    }

    pub(super) fn keys(&self) -> Vec<Arc<K>> {
        self.table.lock().tallies.keys().map(|hashed| Arc::clone(&hashed.key)).collect()
    }

    /// In no particular order.
    pub(super) fn details(&self) -> Vec<(Arc<K>, Failure)> {
        let table = self.table.lock();
        table
            .details
            .iter()
            .map(|(hashed, detail)| (Arc::clone(&hashed.key), detail.failure.clone()))
            .collect()
    }
}

impl<K: Key> FailureTable<K> {
    fn insert(&mut self, key: Hashed<K>, failure: Failure) {
        let gave_up = failure.retry_at.is_none();
        let is_spare = failure.is_stored && self.tallies.len() >= MOST_DETAILS;
        if is_spare || gave_up && self.given_up >= MOST_GIVEN_UP {
            return;
        }
        self.tallies
            .insert(key.clone(), Tally { count: failure.count, gave_up, shard: failure.shard });
        self.given_up += usize::from(gave_up);
        if self.details.len() >= MOST_DETAILS && self.given_up_details > 0 {
            self.evict_oldest_given_up();
        }
        if self.details.len() < MOST_DETAILS {
            self.recorded += 1;
            self.given_up_details += usize::from(gave_up);
            self.details.insert(key, Detail { failure, order: self.recorded });
        }
    }

    fn remove(&mut self, key: &Hashed<K>) -> (Option<Tally>, Option<Failure>) {
        let tally = self.tallies.remove(key);
        self.given_up -= usize::from(tally.is_some_and(|tally| tally.gave_up));
        (tally, self.remove_detail(key))
    }

    fn remove_detail(&mut self, key: &Hashed<K>) -> Option<Failure> {
        let failure = self.details.remove(key)?.failure;
        self.given_up_details -= usize::from(failure.retry_at.is_none());
        Some(failure)
    }

    /// Spares the one that has failed longest if it can, so that a stream of keys that give up
    /// does not hide how long the failures have lasted.
    fn evict_oldest_given_up(&mut self) {
        let given_up = self.details.iter().filter(|(_, detail)| detail.failure.retry_at.is_none());
        let oldest = given_up.clone().map(|(_, detail)| (detail.failure.since, detail.order)).min();
        let spared: Option<u64> = oldest.map(|(_, order)| order);
        if let Some((key, _)) =
            given_up.min_by_key(|(_, detail)| (Some(detail.order) == spared, detail.order))
        {
            self.remove_detail(&key.clone());
        }
    }
}
