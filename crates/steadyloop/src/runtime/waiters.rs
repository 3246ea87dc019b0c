//! Callers who wait for a key to be reconciled.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::key::Key;
use crate::source::Waiter;
use crate::wait_error::WaitError;

pub(super) struct Waiters<K> {
    /// Spares the workers the lock while nobody waits.
    any: AtomicBool,
    by_key: Mutex<HashMap<K, Vec<Waiting>>>,
}

struct Waiting {
    waiter: Waiter,
    /// Only a reconcile that began after the call may answer it.
    has_begun: bool,
}

impl<K: Key> Waiters<K> {
    pub(super) fn new() -> Self {
        Self { any: AtomicBool::new(false), by_key: Mutex::default() }
    }

    /// To be called before the key is queued.
    pub(super) fn add(&self, key: K, waiter: Waiter) {
        let mut by_key = self.by_key.lock();
        let waiters = by_key.entry(key).or_default();
        waiters.retain(|waiting| waiting.waiter.is_waiting());
        waiters.push(Waiting { waiter, has_begun: false });
        self.any.store(true, Ordering::SeqCst);
    }

    pub(super) fn beginning(&self, key: &K) {
        self.retain(key, |waiting| {
            waiting.has_begun = true;
            true
        });
    }

    /// The reconcile failed, and will be retried.
    pub(super) fn retrying(&self, key: &K, error: &Arc<str>) {
        self.retain(key, |waiting| {
            waiting.waiter.note_error(error);
            waiting.waiter.is_waiting()
        });
    }

    pub(super) fn answer(&self, key: &K, answer: &Result<(), WaitError>) {
        self.retain(key, |waiting| {
            if waiting.has_begun {
                waiting.waiter.answer(answer.clone());
            }
            !waiting.has_begun
        });
    }

    pub(super) fn dismiss_all(&self) {
        self.by_key.lock().clear();
    }

    fn retain(&self, key: &K, keep: impl FnMut(&mut Waiting) -> bool) {
        if !self.any.load(Ordering::SeqCst) {
            return;
        }
        let mut by_key = self.by_key.lock();
        if let Some(waiters) = by_key.get_mut(key) {
            waiters.retain_mut(keep);
            if waiters.is_empty() {
                by_key.remove(key);
                self.any.store(!by_key.is_empty(), Ordering::SeqCst);
            }
        }
    }
}
