//! Keys that wait for a burst of changes to pass.
//!
//! They wait here and not on the queue's timers, where each would displace its key's other timer.

use std::collections::{HashSet, VecDeque};
use std::hash::RandomState;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::hashed::Hashed;
use crate::clock::after;
use crate::key::Key;
use crate::queue::EnqueueReason;

pub(super) struct Debouncer<K> {
    delay: Duration,
    hasher: RandomState,
    state: Mutex<Debouncing<K>>,
}

struct Debouncing<K> {
    /// Every key waits equally long, so this is in the order of their times.
    order: VecDeque<(Instant, Hashed<K>, EnqueueReason)>,
    keys: HashSet<Hashed<K>>,
}

impl<K: Key> Debouncer<K> {
    pub(super) fn new(delay: Duration) -> Self {
        let state = Mutex::new(Debouncing { order: VecDeque::new(), keys: HashSet::new() });
        Self { delay, hasher: RandomState::new(), state }
    }

    pub(super) fn is_on(&self) -> bool {
        !self.delay.is_zero()
    }

    /// Returns whether it is the only key here, so that an alarm has to be set.
    pub(super) fn add(&self, key: K, reason: EnqueueReason, now: Instant) -> bool {
        let key = Hashed::new(&key, &self.hasher);
        let mut state = self.state.lock();
        let is_new = state.keys.insert(key.clone());
        if is_new {
            state.order.push_back((after(now, self.delay), key, reason));
        }
        is_new && state.order.len() == 1
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.state.lock().order.front().map(|(due, ..)| *due)
    }

    /// Takes the next key that is due by `limit`.
    pub(super) fn take(&self, limit: Instant) -> Option<(K, EnqueueReason)> {
        let mut state = self.state.lock();
        let (_, key, reason) = state.order.pop_front_if(|(due, ..)| *due <= limit)?;
        state.keys.remove(&key);
        Some((key.into_key(), reason))
    }

    pub(super) fn len(&self) -> usize {
        self.state.lock().order.len()
    }
}
