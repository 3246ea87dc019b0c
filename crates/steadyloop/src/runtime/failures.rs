//! The keys that are failing, and which failures are worth a line in the log.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use crate::key::Key;
use crate::rate::{Rate, TokenBucket};

const REMEMBERED: usize = 1024;

pub(super) struct Failures<K> {
    /// Spares the workers the lock while nothing fails.
    any: AtomicBool,
    state: Mutex<FailureTable<K>>,
}

struct FailureTable<K> {
    by_key: HashMap<K, Failure>,
    /// How many of those wait for a change, and so may never be heard of again.
    given_up: usize,
    log_budget: TokenBucket,
    unlogged: u64,
}

#[derive(Clone)]
pub(super) struct Failure {
    pub(super) error: Arc<str>,
    pub(super) count: u32,
    pub(super) since: Instant,
    pub(super) will_retry: bool,
}

impl<K: Key> Failures<K> {
    pub(super) fn new() -> Self {
        let log_budget = TokenBucket::new(Rate::per_second(1.0).burst(20));
        let state = FailureTable { by_key: HashMap::new(), given_up: 0, log_budget, unlogged: 0 };
        Self { any: AtomicBool::new(false), state: Mutex::new(state) }
    }

    /// Remembers a failure. If it should be logged, returns how many before it were not.
    pub(super) fn record(&self, key: &K, mut failure: Failure) -> Option<u64> {
        let now = failure.since;
        let mut state = self.state.lock();
        let earlier = state.remove(key);
        let is_repeat = earlier.as_ref().is_some_and(|earlier| earlier.error == failure.error);
        if let Some(earlier) = earlier {
            (failure.since, failure.count) = (earlier.since, earlier.count.saturating_add(1));
        }
        let is_news = !is_repeat || failure.count.is_power_of_two();

        if state.by_key.len() >= REMEMBERED && state.given_up > 0 {
            state.by_key.retain(|_, failure| failure.will_retry);
            state.given_up = 0;
        }
        if state.by_key.len() < REMEMBERED {
            state.given_up += usize::from(!failure.will_retry);
            state.by_key.insert(key.clone(), failure);
            self.any.store(true, Ordering::Release);
        }

        if is_news && state.log_budget.try_take(now) {
            return Some(std::mem::take(&mut state.unlogged));
        }
        state.unlogged += 1;
        None
    }

    pub(super) fn forget(&self, key: &K) {
        if self.any.load(Ordering::Acquire) {
            let mut state = self.state.lock();
            state.remove(key);
            self.any.store(!state.by_key.is_empty(), Ordering::Release);
        }
    }

    /// In no particular order.
    pub(super) fn all(&self) -> Vec<(K, Failure)> {
        self.state.lock().by_key.clone().into_iter().collect()
    }
}

impl<K: Key> FailureTable<K> {
    fn remove(&mut self, key: &K) -> Option<Failure> {
        let failure = self.by_key.remove(key)?;
        self.given_up -= usize::from(!failure.will_retry);
        Some(failure)
    }
}
