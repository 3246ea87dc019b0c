//! Callers who wait for a key to be reconciled.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;

use crate::clock::FOREVER;
use crate::key::Key;
use crate::wait_error::WaitError;

type LastError = Mutex<Option<Arc<str>>>;

/// The controller's end of one wait. Dropping it tells the caller that the controller stopped.
pub(crate) struct Waiter {
    answer: Sender<Result<(), WaitError>>,
    /// Gone once the caller has stopped waiting.
    last_error: Weak<LastError>,
    /// Whether a reconcile has begun since the call.
    counts: bool,
}

/// The caller's end.
pub(crate) struct Answer {
    answer: Receiver<Result<(), WaitError>>,
    last_error: Arc<LastError>,
}

pub(super) struct Waiters<K> {
    /// Spares the workers the lock while nobody waits.
    any: AtomicBool,
    by_key: Mutex<HashMap<K, Vec<Waiter>>>,
}

impl Waiter {
    pub(crate) fn new() -> (Self, Answer) {
        let (sender, answer) = crossbeam_channel::bounded(1);
        let last_error: Arc<LastError> = Arc::default();
        let waiter =
            Self { answer: sender, last_error: Arc::downgrade(&last_error), counts: false };
        (waiter, Answer { answer, last_error })
    }
}

impl Answer {
    pub(crate) fn wait(self, timeout: Duration) -> Result<(), WaitError> {
        self.answer.recv_timeout(timeout.min(FOREVER)).unwrap_or_else(|error| match error {
            RecvTimeoutError::Timeout => Err(WaitError::TimedOut(self.last_error.lock().take())),
            RecvTimeoutError::Disconnected => Err(WaitError::Stopped),
        })
    }
}

impl<K: Key> Waiters<K> {
    pub(super) fn new() -> Self {
        Self { any: AtomicBool::new(false), by_key: Mutex::default() }
    }

    /// To be called before the key is queued.
    pub(super) fn add(&self, key: K, waiter: Waiter) {
        let mut by_key = self.by_key.lock();
        let waiters = by_key.entry(key).or_default();
        waiters.retain(|waiter| waiter.last_error.strong_count() > 0);
        waiters.push(waiter);
        self.any.store(true, Ordering::SeqCst);
    }

    pub(super) fn beginning(&self, key: &K) {
        self.retain(key, |waiter| {
            waiter.counts = true;
            true
        });
    }

    /// The reconcile failed, and will be retried.
    pub(super) fn retrying(&self, key: &K, error: &Arc<str>) {
        self.retain(key, |waiter| {
            let last_error = waiter.last_error.upgrade();
            last_error.inspect(|last| *last.lock() = Some(Arc::clone(error))).is_some()
        });
    }

    pub(super) fn answer(&self, key: &K, answer: &Result<(), WaitError>) {
        self.retain(key, |waiter| {
            if waiter.counts {
                let _ = waiter.answer.try_send(answer.clone());
            }
            !waiter.counts
        });
    }

    pub(super) fn dismiss_all(&self) {
        self.by_key.lock().clear();
    }

    fn retain(&self, key: &K, keep: impl FnMut(&mut Waiter) -> bool) {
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
