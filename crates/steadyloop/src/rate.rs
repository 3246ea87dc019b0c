//! Token buckets.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::clock::{FOREVER, after};
use crate::context::Context;
use crate::stop::Stopped;

/// A steady rate, with a burst that may be spent at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub(crate) interval: Duration,
    burst: u32,
}

impl Rate {
    /// No limit.
    pub const UNLIMITED: Self = Self { interval: Duration::ZERO, burst: 1 };

    /// `count` a second, after a burst of one. A count that is not above zero allows only the burst.
    pub fn per_second(count: f64) -> Self {
        let interval = Duration::try_from_secs_f64(count.recip()).unwrap_or(FOREVER);
        Self { interval: interval.min(FOREVER), burst: 1 }
    }

    /// Lets `burst` through at once after a quiet time. At least one always is.
    #[must_use]
    pub fn burst(self, burst: u32) -> Self {
        Self { burst: burst.max(1), ..self }
    }

    /// The most that a bucket may owe and still give a token.
    pub(crate) fn allowed_debt(self) -> Duration {
        self.interval.saturating_mul(self.burst - 1)
    }
}

#[derive(Debug)]
pub(crate) struct TokenBucket {
    rate: Rate,
    /// How long from `checked` until the bucket is full again.
    debt: Duration,
    checked: Option<Instant>,
}

impl TokenBucket {
    pub(crate) fn new(rate: Rate) -> Self {
        Self { rate, debt: Duration::ZERO, checked: None }
    }

    /// Takes a token, and returns how long to wait before using it.
    pub(crate) fn reserve(&mut self, now: Instant) -> Duration {
        let wait = self.wait(now);
        self.debt = self.debt.saturating_add(self.rate.interval);
        wait
    }

    pub(crate) fn try_take(&mut self, now: Instant) -> bool {
        self.wait(now).is_zero() && self.reserve(now).is_zero()
    }

    fn wait(&mut self, now: Instant) -> Duration {
        let checked = self.checked.unwrap_or(now);
        self.debt = self.debt.saturating_sub(now.saturating_duration_since(checked));
        self.checked = Some(now.max(checked));
        self.debt.saturating_sub(self.rate.allowed_debt())
    }
}

/// A token bucket that rate-limits the threads that share it. Clones share one bucket.
///
/// ```
/// use std::time::Duration;
/// use steadyloop::{Context, Limiter, Rate};
///
/// let cx = Context::background();
/// let limiter = Limiter::new(Rate::per_second(20.0).burst(30));
/// limiter.acquire(&cx)?;
/// limiter.pause(&cx, Duration::from_secs(5)); // the service said `Retry-After: 5`
/// assert!(limiter.try_acquire(&cx).is_err());
/// # Ok::<(), steadyloop::Stopped>(())
/// ```
#[derive(Clone, Debug)]
pub struct Limiter(Arc<Mutex<Admission>>);

#[derive(Debug)]
struct Admission {
    bucket: TokenBucket,
    paused_until: Option<Instant>,
}

impl Admission {
    fn pause_left(&self, now: Instant) -> Option<Duration> {
        self.paused_until.filter(|until| *until > now).map(|until| until - now)
    }
}

impl Limiter {
    /// A limiter with a full bucket.
    pub fn new(rate: Rate) -> Self {
        let bucket = TokenBucket::new(rate);
        Self(Arc::new(Mutex::new(Admission { bucket, paused_until: None })))
    }

    /// Waits for a token. A stopped wait gives its token back.
    pub fn acquire(&self, cx: &Context) -> Result<(), Stopped> {
        loop {
            let now = cx.now();
            let mut admission = self.0.lock();
            if let Some(left) = admission.pause_left(now) {
                drop(admission);
                cx.sleep(left)?;
                continue;
            }
            let wait = admission.bucket.reserve(now);
            drop(admission);
            if wait.is_zero() {
                return Ok(());
            }
            let slept = cx.sleep(wait);
            let mut admission = self.0.lock();
            if slept.is_ok() && admission.pause_left(cx.now()).is_none() {
                return Ok(());
            }
            let bucket = &mut admission.bucket;
            bucket.debt = bucket.debt.saturating_sub(bucket.rate.interval);
            slept?;
        }
    }

    /// Takes a token if there is one now, or says how long until there is, so that a reconcile can
    /// requeue its key instead of holding a worker.
    pub fn try_acquire(&self, cx: &Context) -> Result<(), Duration> {
        let now = cx.now();
        let mut admission = self.0.lock();
        let wait = admission.bucket.wait(now).max(admission.pause_left(now).unwrap_or_default());
        if !wait.is_zero() {
            return Err(wait);
        }
        admission.bucket.reserve(now);
        Ok(())
    }

    /// Gives out no token for `duration`, even to callers that are already waiting. The longest
    /// pause wins.
    pub fn pause(&self, cx: &Context, duration: Duration) {
        let until = Some(after(cx.now(), duration));
        let mut admission = self.0.lock();
        admission.paused_until = admission.paused_until.max(until);
    }
}
