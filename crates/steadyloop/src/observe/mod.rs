//! Seeing what a running manager does: snapshots to pull, and an [`Observer`] to be told.
//!
//! Keys appear here as their `Debug` text. Everything that is kept has a bound, so memory does not
//! grow with the number of keys.

mod activity;
mod mailbox;
#[doc(hidden)]
pub mod meter;
mod notice;
mod reporter;
mod snapshot;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use activity::{Activity, ActivityWatch, LASTING_FAILURES, Subject};
pub(crate) use mailbox::Mailbox;
pub use notice::{Notice, NoticeKind};
pub(crate) use reporter::{OnNotice, Reporter};
pub(crate) use snapshot::SCHEDULED_SHOWN;
pub use snapshot::{
    ControllerStatus, ElectionStatus, FailingKey, HeldKey, HelperStatus, KeyStatus, PastReconcile,
    ScheduledKey, SeatStatus, Snapshot, SourceStatus, TaskState, TaskStatus, Totals,
};

/// Hears of each reconcile and of anything unusual.
///
/// Give one to [`Manager::observer`](crate::Manager::observer).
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
    /// A reconcile has ended. It is called on that worker, which it holds up, so keep it quick.
    fn reconciled(&self, reconciled: &Reconciled<'_>) {
        let _ = reconciled;
    }

    /// Something happened that a person may need to act on. It is in the log too.
    ///
    /// It is called in order, on a thread that serves this observer alone, and may block. Past 1,024
    /// waiting notices the oldest are [dropped](NoticeKind::NoticesDropped).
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
    /// Its last reconcile asked for another look, or a relist may have hidden what it wrote.
    Requeue,
    /// Its last reconcile failed.
    Retry,
    /// This replica became the leader, or won the key's shard.
    Leadership,
    /// Someone asked for it, through [`ManagerHandle::retry`](crate::ManagerHandle::retry).
    Manual,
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
            Self::Manual => f.write_str("a manual retry"),
        }
    }
}
