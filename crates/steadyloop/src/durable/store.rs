//! What durable keys need from the system that stores them.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::context::Context;
use crate::failure::BoxError;

/// The record of controllers' pending work. It holds two things for each named queue:
///
/// - **Changes.** Every enqueue adds one, under a stamp that is never used again. Stamps need not
///   become visible in their order.
/// - **States.** A key has one while it has a timer or has given up.
///
/// Every call must end when [`cx.cutoff()`](Context::cutoff) fires. Keys are ordered by their
/// bytes, and times are kept to the microsecond. Test an implementation with
/// [`check_store`](super::check_store).
pub trait Store: Send + Sync {
    /// Adds a change for each of `keys`, all or none. A key that gave up is then retried.
    #[doc(alias = "revive")]
    fn enqueue(&self, queue: &str, keys: &[&str], cx: &Context) -> Result<(), BoxError>;

    /// The first `limit` changes whose stamps are above `after`, in the order of their stamps.
    fn changes(
        &self,
        queue: &str,
        after: u64,
        limit: usize,
        cx: &Context,
    ) -> Result<Vec<Change>, BoxError>;

    /// The first `limit` states that have a due time and come after `after`, in the order of due
    /// time and key. It may leave out all but the first of those that are not due by `now`.
    fn timers(
        &self,
        queue: &str,
        after: (SystemTime, &str),
        now: SystemTime,
        limit: usize,
        cx: &Context,
    ) -> Result<Vec<(String, KeyState)>, BoxError>;

    /// The state of one key, if it has one.
    fn state(&self, queue: &str, key: &str, cx: &Context) -> Result<Option<KeyState>, BoxError>;

    /// Stores outcomes, no two of them for one key, and says what became of each, in order.
    ///
    /// A key's changes are never removed without its state being updated too. After an error any
    /// of the settlements may have been stored, and they will be sent again.
    fn settle(
        &self,
        queue: &str,
        settlements: &[Settlement],
        cx: &Context,
    ) -> Result<Vec<Settled>, BoxError>;

    /// Counts what is stored, and lists up to `limit` keys that are failing.
    fn summary(&self, queue: &str, limit: usize, cx: &Context) -> Result<Summary, BoxError>;

    /// Atomically replaces the debt of the rate limiter `name` with the result of `update`. The
    /// debt is the time until its token bucket is full again. It starts at zero, and falls towards
    /// zero as time passes.
    fn update_debt(
        &self,
        name: &str,
        update: &mut dyn FnMut(Duration) -> Duration,
        cx: &Context,
    ) -> Result<(), BoxError>;

    /// Calls `hint` soon after an enqueue, until the result is dropped. Neither may block.
    ///
    /// Hints may be lost or spurious; by default there are none.
    fn subscribe(
        &self,
        queue: &str,
        hint: Arc<dyn Fn() + Send + Sync>,
        cx: &Context,
    ) -> Box<dyn Any + Send> {
        let _ = (queue, hint, cx);
        Box::new(())
    }

    /// How often to poll when no hint comes. By default once a second.
    fn poll_period(&self) -> Duration {
        Duration::from_secs(1)
    }
}

/// One enqueue whose reconcile has not been recorded yet. Start from [`Change::default`] and set
/// the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Above zero, and never the same for two changes of a queue.
    pub stamp: u64,
    /// The key's text.
    pub key: String,
    /// The key's state when the change was read, if it had one.
    pub state: Option<KeyState>,
}

/// What is remembered of a key between reconciles. Start from [`KeyState::default`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyState {
    /// When it runs again, or `None` if it gave up and waits for a change.
    pub due: Option<SystemTime>,
    /// The time before which the key must not run even if it changes, as
    /// [`Retry::NotBefore`](crate::Retry::NotBefore) asks.
    pub not_before: Option<SystemTime>,
    /// How many reconciles have failed in a row.
    pub failures: u32,
    /// When the first of them did.
    pub failing_since: Option<SystemTime>,
    /// The error of the last of them.
    pub error: Option<Arc<str>>,
}

/// What to store for one key. Start from [`Settlement::default`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settlement {
    /// The key's text.
    pub key: String,
    /// The changes to remove. Some may be gone already.
    pub stamps: Vec<u64>,
    /// The state to write, `Some(None)` to remove it, or `None` to leave it as it is.
    pub state: Option<Option<KeyState>>,
    /// The name and term of the lock under which the key ran. If the store is also the
    /// [`Lock`](crate::election::Lock) of that name, and has a later term, nothing is stored.
    pub fence: Option<(Arc<str>, u64)>,
}

/// What became of a [`Settlement`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Settled {
    /// All of it is stored.
    Stored,
    /// Another transaction holds one of its rows, so it must be sent again later.
    Held,
    /// Its lock has a later term, and none of it is stored.
    Fenced,
}

/// What is stored for one queue. Start from [`Summary::default`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How many changes there are. A key may have several.
    pub changes: usize,
    /// How many keys have a due time.
    pub timers: usize,
    /// How many keys have failures.
    pub failing_count: usize,
    /// The first of those, the longest failing first.
    pub failing: Vec<(String, KeyState)>,
}
