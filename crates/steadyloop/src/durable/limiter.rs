//! A token bucket in a store.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::store::Store;
use crate::backoff::jittered;
use crate::context::Context;
use crate::failure::BoxError;
use crate::rate::Rate;

/// A [`Limiter`](crate::Limiter) that all replicas share, and that a restart does not refill.
///
/// Every attempt to take a token is a write to the store. While the store is unreachable, no
/// replica gets a token.
///
/// ```
/// use steadyloop::durable::{MemoryStore, SharedLimiter};
/// use steadyloop::{Context, Rate};
///
/// let (store, cx) = (MemoryStore::new(), Context::background());
/// let on_a_replica = || SharedLimiter::new(store.clone(), "mail", Rate::per_second(0.001));
/// on_a_replica().acquire(&cx)?;
/// assert!(on_a_replica().try_acquire(&cx)?.is_err());
/// # Ok::<(), steadyloop::BoxError>(())
/// ```
#[derive(Clone)]
pub struct SharedLimiter {
    store: Arc<dyn Store>,
    name: Arc<str>,
    rate: Rate,
}

impl SharedLimiter {
    /// The limiter called `name` in `store`. All who share it should give the same `rate`.
    pub fn new(store: impl Store + 'static, name: &str, rate: Rate) -> Self {
        Self { store: Arc::new(store), name: name.into(), rate }
    }

    /// Waits for a token. Waiters are not served in order. It fails if the store does, or on a
    /// stop.
    pub fn acquire(&self, cx: &Context) -> Result<(), BoxError> {
        while let Err(wait) = self.try_acquire(cx)? {
            // With jitter, so that the replica nearest to the store does not always win.
            cx.sleep(jittered(wait, 0.1, cx.random()))?;
        }
        Ok(())
    }

    /// Takes a token if there is one now, or says how long until there is, so that a reconcile can
    /// requeue its key instead of holding a worker. The outer error is the store's.
    pub fn try_acquire(&self, cx: &Context) -> Result<Result<(), Duration>, BoxError> {
        let mut wait = Duration::ZERO;
        let mut take = |debt: Duration| {
            wait = debt.saturating_sub(self.rate.allowed_debt());
            if wait.is_zero() { debt.saturating_add(self.rate.interval) } else { debt }
        };
        self.store.update_debt(&self.name, &mut take, cx)?;
        Ok(if wait.is_zero() { Ok(()) } else { Err(wait) })
    }

    /// Gives no replica a token for `duration`, and then resumes with an empty bucket. The longest
    /// pause wins.
    pub fn pause(&self, cx: &Context, duration: Duration) -> Result<(), BoxError> {
        let paused = duration.saturating_add(self.rate.allowed_debt());
        self.store.update_debt(&self.name, &mut |debt| debt.max(paused), cx)
    }
}

impl fmt::Debug for SharedLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedLimiter").field("name", &self.name).finish_non_exhaustive()
    }
}
