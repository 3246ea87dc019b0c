//! The work queue.
//!
//! - A key is processed by one worker at a time, and waits at most once.
//! - A key that is added while it is processing is marked dirty, and runs again afterwards.
//! - Fresh keys go ahead of resyncs and of a controller's retries, which each still get one turn in eight.
//! - A key has one timer, and the earliest wins.
//! - No key waits while a worker is free, and an idle queue wakes no thread.
//! - A key that is not queued, processing or delayed is removed from the map.

mod deadlines;
mod inbox;
mod lists;
mod reason;
mod shared;
mod slots;
mod state;
mod sync;
#[cfg(test)]
mod tests;

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use crate::action::Action;
use crate::backoff::Backoff;
use crate::context::Context;
use crate::rate::Rate;
pub(crate) use reason::{EnqueueReason, Priority, ReasonKind};
pub(crate) use shared::{Consumer, SharedQueue};
pub(crate) use state::{Checkout, Release, Timer, TimerKind};

/// A queue of keys that dedupes, delays and backs off. Clones share one queue.
///
/// One worker at a time processes a key, and it waits at most once. If it is added meanwhile, it
/// runs again afterwards. A [`Manager`](crate::Manager) runs one for each controller; use it
/// directly when you want to own the worker threads.
///
/// ```
/// use steadyloop::WorkQueue;
///
/// let queue = WorkQueue::new();
/// queue.add_all(["a", "b", "a"]);
/// std::thread::scope(|scope| {
///     scope.spawn(|| {
///         while let Some(key) = queue.get() {
///             if key.is_empty() {
///                 key.retry();
///             } // otherwise dropping it releases it
///         }
///     });
///     queue.drain();
/// });
/// assert!(queue.is_empty());
/// ```
#[doc(alias = "RateLimitingQueue")]
pub struct WorkQueue<K>(Arc<SharedQueue<K>>);

/// Sets up a [`WorkQueue`].
#[derive(Debug)]
#[must_use]
pub struct WorkQueueBuilder<K> {
    cx: Context,
    backoff: Backoff,
    retry_rate: Rate,
    key: PhantomData<fn() -> K>,
}

/// A key that a worker is processing.
///
/// Dropping it releases the key and forgets its failures. If a panic drops it, it is retried.
pub struct Claim<'a, K: Clone + Eq + Hash + Send + 'static> {
    queue: &'a SharedQueue<K>,
    checkout: Checkout<K>,
    release: Option<Release>,
}

impl<K: Clone + Eq + Hash + Send + 'static> WorkQueue<K> {
    /// A queue with the default [`Backoff`] and no overall limit on retries.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the defaults of [`new`](Self::new).
    pub fn builder() -> WorkQueueBuilder<K> {
        WorkQueueBuilder {
            cx: Context::background(),
            backoff: Backoff::default(),
            retry_rate: Rate::UNLIMITED,
            key: PhantomData,
        }
    }

    /// Queues a key that has changed, ahead of resyncs. It cuts a backoff short.
    pub fn add(&self, key: K) {
        self.0.add(key, EnqueueReason::new(ReasonKind::Sent));
    }

    /// Like [`add`](Self::add) for each key, and faster.
    pub fn add_all(&self, keys: impl IntoIterator<Item = K>) {
        self.0.add_all(keys.into_iter().map(|key| (key, EnqueueReason::new(ReasonKind::Sent))));
    }

    /// Queues keys that are only due for a routine look. While fresh keys wait, these get one turn
    /// in eight.
    pub fn resync(&self, keys: impl IntoIterator<Item = K>) {
        self.0.add_all(keys.into_iter().map(|key| (key, EnqueueReason::new(ReasonKind::Resync))));
    }

    /// Queues a key after `delay`. A key has one timer, and the earliest wins.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.0.add_after(key, Timer::new(delay, TimerKind::Kept, ReasonKind::Sent));
    }

    /// Waits for a key. `None` means that the queue has shut down.
    pub fn get(&self) -> Option<Claim<'_, K>> {
        self.0.take().map(|checkout| self.claim(checkout))
    }

    /// Takes a key if one is waiting.
    pub fn try_get(&self) -> Option<Claim<'_, K>> {
        self.0.try_take().map(|checkout| self.claim(checkout))
    }

    /// How many keys wait for a worker. Those that are processing or delayed do not count.
    pub fn len(&self) -> usize {
        self.0.counts().waiting
    }

    /// Whether no key waits for a worker.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Makes every [`get`](Self::get) return `None` from now on, leaving the backlog.
    pub fn shut_down(&self) {
        self.0.end();
    }

    /// Refuses new keys, waits until those that wait or are processing have run, and shuts down.
    ///
    /// A key that was added again while processing runs too. Delayed keys and retries do not.
    pub fn drain(&self) {
        self.0.start_drain();
        self.0.wait_for_end();
    }

    fn claim(&self, checkout: Checkout<K>) -> Claim<'_, K> {
        Claim { queue: &self.0, checkout, release: None }
    }
}

impl<K: Clone + Eq + Hash + Send + 'static> WorkQueueBuilder<K> {
    /// How each key's retries slow down.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    /// Limits the retries of all keys together. A retry waits for the larger of this and its
    /// key's backoff.
    pub fn retry_rate(self, retry_rate: Rate) -> Self {
        Self { retry_rate, ..self }
    }

    /// Takes the clock and the randomness from `cx`.
    pub fn context(self, cx: &Context) -> Self {
        Self { cx: cx.clone(), ..self }
    }

    /// Makes the queue.
    pub fn build(self) -> WorkQueue<K> {
        WorkQueue(SharedQueue::new(&self.cx, self.backoff, self.retry_rate, Consumer::Standalone))
    }
}

impl<K: Clone + Eq + Hash + Send + 'static> Claim<'_, K> {
    /// 1 for a first try, and one more for each retry in a row.
    pub fn attempt(&self) -> u32 {
        self.checkout.failures.saturating_add(1)
    }

    /// Counts a failure, and releases the key to run again after the delay that is returned.
    pub fn retry(mut self) -> Duration {
        let delay = self.queue.retry_delay(self.attempt());
        self.release = Some(Release::retry(self.attempt(), delay, TimerKind::Replaceable));
        delay
    }

    /// Counts a failure, and releases the key to run again after `delay`, and no sooner even if it
    /// is added.
    pub fn retry_not_before(mut self, delay: Duration) {
        self.release = Some(Release::retry(self.attempt(), delay, TimerKind::NotBefore));
    }
}

impl Timer {
    pub(crate) fn new(delay: Duration, kind: TimerKind, reason: ReasonKind) -> Self {
        Self { delay, kind, reason: EnqueueReason::new(reason) }
    }
}

impl Release {
    pub(crate) fn after(action: Action) -> Self {
        let timer = match action {
            Action::Done => None,
            Action::RequeueAfter(delay) => {
                Some(Timer::new(delay, TimerKind::Replaceable, ReasonKind::Requeue))
            }
        };
        Self { failures: 0, timer }
    }

    pub(crate) fn retry(failures: u32, delay: Duration, kind: TimerKind) -> Self {
        Self { failures, timer: Some(Timer::new(delay, kind, ReasonKind::Retry)) }
    }

    /// How long until the key runs again by itself, if it does.
    pub(crate) fn next_run(&self) -> Option<Duration> {
        self.timer.filter(|timer| timer.kind != TimerKind::Embargo).map(|timer| timer.delay)
    }
}

impl<K: Clone + Eq + Hash + Send + 'static> Drop for Claim<'_, K> {
    fn drop(&mut self) {
        if self.release.is_none() && std::thread::panicking() {
            let delay = self.queue.retry_delay(self.attempt());
            self.release = Some(Release::retry(self.attempt(), delay, TimerKind::Replaceable));
        }
        self.queue.release(&self.checkout, self.release.unwrap_or_default());
    }
}

impl<K: Clone + Eq + Hash + Send + 'static> Deref for Claim<'_, K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.checkout.key
    }
}

impl<K: Clone + Eq + Hash + Send + fmt::Debug + 'static> fmt::Debug for Claim<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Claim").field(&self.checkout.key).finish()
    }
}

impl<K> Clone for WorkQueue<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K: Clone + Eq + Hash + Send + 'static> Default for WorkQueue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> fmt::Debug for WorkQueue<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkQueue").finish_non_exhaustive()
    }
}
