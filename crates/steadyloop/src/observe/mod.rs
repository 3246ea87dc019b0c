//! Seeing what a running manager does: snapshots to pull, and an [`Observer`] to be told.
//!
//! Keys appear here as their `Debug` text. Everything that is kept has a bound, so memory does not
//! grow with the number of keys.

mod observers;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::failure::Panic;
pub(crate) use observers::{Observers, OnNotice};

/// Hears of each reconcile and of anything unusual, on the thread where it happens.
///
/// Give one to [`Manager::observer`](crate::Manager::observer). Its methods should be quick.
///
/// ```
/// use steadyloop::Manager;
/// use steadyloop::observe::{Observer, Reconciled};
///
/// struct SlowOnes;
///
/// impl Observer for SlowOnes {
///     fn reconciled(&self, it: &Reconciled<'_>) {
///         if it.took.as_secs() >= 1 {
///             eprintln!("{} took {:?} for {:?}", it.controller, it.took, it.key);
///         }
///     }
/// }
///
/// let manager = Manager::new().observer(SlowOnes);
/// ```
pub trait Observer: Send + Sync {
    /// A reconcile has ended.
    fn reconciled(&self, reconciled: &Reconciled<'_>) {
        let _ = reconciled;
    }

    /// Something happened that a person may need to act on. It is in the log too.
    fn notice(&self, notice: &Notice) {
        let _ = notice;
    }
}

/// A reconcile that has just ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Reconciled<'a> {
    /// The controller's name.
    pub controller: &'a str,
    /// The key.
    pub key: &'a dyn fmt::Debug,
    /// How long the key waited for a worker.
    pub waited: Duration,
    /// How long the reconcile ran.
    pub took: Duration,
    /// When it ended, on the manager's clock.
    pub ended: Instant,
    /// How many other keys were waiting when it began.
    pub depth: usize,
    /// How it ended.
    pub outcome: &'a Outcome,
}

/// How a reconcile ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It succeeded.
    Done,
    /// It succeeded, and asked for another look after this long.
    Requeued(Duration),
    /// It returned this error, printed with its causes.
    Failed(Arc<str>),
    /// It panicked with this message.
    Panicked(Arc<str>),
}

/// Why a key ran. When there were several reasons, this is the first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The source with this name queued it.
    Source(Arc<str>),
    /// The source with this name reported a write of the key's own last reconcile.
    OwnWrite(Arc<str>),
    /// Every known key was queued.
    Resync,
    /// Its last reconcile asked for another look.
    Requeue,
    /// Its last reconcile failed.
    Retry,
    /// This replica became the leader, or won the key's shard.
    Leadership,
}

/// Something that a person may need to act on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Notice {
    /// What happened.
    pub kind: NoticeKind,
    /// The controller, task or election that it happened to.
    pub name: Arc<str>,
    /// The keys concerned, if any.
    pub keys: Vec<String>,
}

/// What a [`Notice`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoticeKind {
    /// A reconcile, a mapper, a poll or a task panicked.
    Panic(Panic),
    /// A reconcile has run for longer than [`Config::stuck_after`](crate::Config::stuck_after).
    Stuck,
    /// A key is woken again and again by its own writes.
    HotLoop,
    /// These keys are still in hand five seconds after the stop.
    SlowStop,
    /// The leadership or a shard was lost. Its work has been told to stop, but not yet joined.
    LeadershipLost,
}

/// A manager at one moment. Made by [`ManagerHandle::snapshot`](crate::ManagerHandle::snapshot).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// When it was taken, on the manager's clock.
    pub taken: Instant,
    /// Whether the manager has started and has not been asked to stop.
    pub running: bool,
    /// Whether it runs and every controller is ready. A standby is ready too.
    pub ready: bool,
    /// The controllers, in the order in which they were started.
    pub controllers: Vec<ControllerStatus>,
    /// The election, if it has one.
    pub election: Option<ElectionStatus>,
}

/// One controller at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ControllerStatus {
    /// Its name, which no other controller of the manager has.
    pub name: Arc<str>,
    /// Whether its sources are synced and their first keys queued.
    pub ready: bool,
    /// How many keys it can reconcile at once.
    pub workers: usize,
    /// How many keys wait for a worker.
    pub depth: usize,
    /// How many keys have a timer, for a retry or another look.
    pub delayed: usize,
    /// What it has done since it started.
    pub totals: Totals,
    /// Its sources.
    pub sources: Vec<SourceStatus>,
    /// The keys that are being reconciled, the longest first.
    pub in_hand: Vec<HeldKey>,
    /// Up to 100 keys that wait for a cache to show their last write, the longest first.
    pub parked: Vec<HeldKey>,
    /// Up to 1,024 keys whose last reconcile failed, the longest failing first.
    pub failing: Vec<FailingKey>,
    /// The keys that are being woken again and again by their own writes.
    pub hot: Vec<String>,
    /// The latest reconciles, the newest first: about 500, shared among the workers.
    pub recent: Vec<PastReconcile>,
}

/// A controller's counters, which only grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Keys that were queued, not counting those that already were.
    pub adds: u64,
    /// Reconciles that ended, however they did.
    pub reconciles: u64,
    /// Those that asked for another look.
    pub requeues: u64,
    /// Those that returned an error.
    pub errors: u64,
    /// Those that panicked.
    pub panics: u64,
    /// Errors and panics for which a retry was set.
    pub retries: u64,
}

/// One source at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SourceStatus {
    /// Its name. Controllers that share an informer give the same one.
    pub name: Arc<str>,
    /// Whether it has listed its keys, if it is of a kind that does.
    pub synced: bool,
    /// What is wrong with it now.
    pub last_error: Option<String>,
    /// How many objects or keys it knows, if it is of a kind that keeps them.
    pub objects: Option<usize>,
}

/// A key that is in hand or parked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HeldKey {
    /// The key.
    pub key: String,
    /// For how long it has been so.
    pub held_for: Duration,
    /// Whether that is longer than [`Config::stuck_after`](crate::Config::stuck_after).
    pub stuck: bool,
}

/// A key whose last reconcile failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FailingKey {
    /// The key.
    pub key: String,
    /// The last error or panic, with its causes.
    pub error: Arc<str>,
    /// How many reconciles have failed in a row.
    pub failures: u32,
    /// How long ago the first of them did.
    pub failing_for: Duration,
    /// How long until the next try, or `None` if the key waits for a change.
    pub next_try: Option<Duration>,
}

/// A past reconcile.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PastReconcile {
    /// The key.
    pub key: String,
    /// Why it ran.
    pub cause: Cause,
    /// 1 for a first try, and one more for each failure in a row before it.
    pub attempt: u32,
    /// How long ago it began.
    pub age: Duration,
    /// How long the key waited for a worker.
    pub waited: Duration,
    /// How long it ran.
    pub took: Duration,
    /// How it ended.
    pub outcome: Outcome,
}

/// An election at one moment, as this replica last saw it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ElectionStatus {
    /// The name of its lock.
    pub name: Arc<str>,
    /// What this replica is called.
    pub identity: String,
    /// One entry for a plain election, or one for each shard.
    pub seats: Vec<SeatStatus>,
    /// What went wrong in the last round, if anything.
    pub last_error: Option<String>,
}

/// The leadership, or one shard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SeatStatus {
    /// Who holds it.
    pub holder: Option<String>,
    /// The holder's fencing token.
    pub term: u64,
    /// Whether this replica does.
    pub mine: bool,
}

impl Outcome {
    /// The error or the panic's message, if the reconcile did not succeed.
    pub fn error(&self) -> Option<&Arc<str>> {
        match self {
            Self::Done | Self::Requeued(_) => None,
            Self::Failed(error) | Self::Panicked(error) => Some(error),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("done"),
            Self::Requeued(delay) => write!(f, "again in {delay:?}"),
            Self::Failed(error) => write!(f, "failed: {error}"),
            Self::Panicked(message) => write!(f, "panicked: {message}"),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(source) => f.write_str(source),
            Self::OwnWrite(source) => write!(f, "its own write to {source}"),
            Self::Resync => f.write_str("resync"),
            Self::Requeue => f.write_str("requeue"),
            Self::Retry => f.write_str("retry"),
            Self::Leadership => f.write_str("leadership"),
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.name)?;
        match &self.kind {
            NoticeKind::Panic(panic) => panic.fmt(f)?,
            NoticeKind::Stuck => f.write_str("a reconcile seems stuck")?,
            NoticeKind::HotLoop => f.write_str("a key keeps being woken by its own writes")?,
            NoticeKind::SlowStop => f.write_str("the stop is waiting for work that goes on")?,
            NoticeKind::LeadershipLost => f.write_str("leadership was lost")?,
        }
        if self.keys.is_empty() { Ok(()) } else { write!(f, " ({})", self.keys.join(", ")) }
    }
}
