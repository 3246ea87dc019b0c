//! A manager and its parts at one moment.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::mailbox::HELPER_STUCK_AFTER;
use super::{Cause, Outcome};

pub(crate) const SCHEDULED_SHOWN: usize = 20;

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
    /// Its [tasks](crate::Manager::task).
    pub tasks: Vec<TaskStatus>,
    /// The threads that keep its time, and that call its observers and the logger.
    pub helpers: Vec<HelperStatus>,
}

/// One controller at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ControllerStatus {
    /// Its name, which no other controller of the manager has.
    pub name: Arc<str>,
    /// Whether its sources are synced and their first keys queued.
    pub ready: bool,
    /// Whether it has been [paused](crate::ManagerHandle::pause).
    pub paused: bool,
    /// How many keys it can reconcile at once.
    pub workers: usize,
    /// How many keys wait for a worker. On a standby none does, except that a
    /// [durable source](crate::durable) counts its stored changes on every replica.
    pub depth: usize,
    /// For how long the key that has waited longest for a worker has waited. A durable source's
    /// changes count from when they were read.
    pub oldest_wait: Option<Duration>,
    /// How many keys are kept in case this replica becomes their leader.
    pub deferred: usize,
    /// How many keys have a timer, for a retry, a debounce or another look.
    pub delayed: usize,
    /// Up to 20 of the keys that have a timer, the soonest first. Debounced keys are left out.
    pub scheduled: Vec<ScheduledKey>,
    /// What it has done since it started.
    pub totals: Totals,
    /// Its sources.
    pub sources: Vec<SourceStatus>,
    /// The keys that are being reconciled, the longest first.
    #[doc(alias = "processing")]
    pub in_hand: Vec<HeldKey>,
    /// Up to 100 keys that wait for a cache to show their last write, the longest first.
    pub parked: Vec<HeldKey>,
    /// Up to 1,024 keys whose last reconcile failed, the longest failing first.
    pub failing: Vec<FailingKey>,
    /// How many keys are failing, those that are not in [`failing`](Self::failing) included.
    pub failing_count: usize,
    /// The keys that are being woken again and again by their own writes.
    pub hot: Vec<String>,
    /// The latest reconciles, the newest first: about 500, shared among the workers.
    pub recent: Vec<PastReconcile>,
    /// The last reconcile of up to 100 keys, where it succeeded and left a note, the newest first.
    pub noted: Vec<PastReconcile>,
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
    /// Keys that may never run, as [`KeysDropped`](super::NoticeKind::KeysDropped) describes.
    pub dropped: u64,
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
    /// For how long its list, poll or mapper has been running, if one is. A quiet watch is not busy.
    pub busy_for: Option<Duration>,
    /// Whether that is longer than [`Config::stuck_after`](crate::Config::stuck_after).
    pub stuck: bool,
    /// How many lists it has begun, failed ones included, if it is an informer. Pages are not counted.
    pub lists: u64,
    /// How many watches it has opened after its first, if it is an informer.
    pub watch_restarts: u64,
}

/// One task at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskStatus {
    /// Its name.
    pub name: Arc<str>,
    /// What it is doing.
    pub state: TaskState,
    /// Its last error or panic, until it has finished or has run for a minute since.
    pub last_error: Option<String>,
}

/// What a task is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// It waits for the manager to start, or for this replica to lead.
    Waiting,
    /// It is running.
    Running,
    /// It has failed, and waits for its backoff to end.
    Restarting,
    /// It has returned `Ok`, or was stopped.
    Finished,
}

/// One of the manager's own threads at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HelperStatus {
    /// `timers`, `watchdog`, `log`, or `observer-N` for each observer and hook in turn.
    pub name: Arc<str>,
    /// For how long its present call has been running, if it is in one.
    pub busy_for: Option<Duration>,
    /// Whether that is a minute or more.
    pub stuck: bool,
    /// How many notices or log lines it has missed.
    pub dropped: u64,
}

impl SourceStatus {
    pub(crate) fn healthy(name: &Arc<str>) -> Self {
        let name = Arc::clone(name);
        Self {
            name,
            synced: true,
            last_error: None,
            objects: None,
            busy_for: None,
            stuck: false,
            lists: 0,
            watch_restarts: 0,
        }
    }
}

impl HelperStatus {
    pub(crate) fn new(name: &str, busy_for: Option<Duration>) -> Self {
        let stuck = busy_for.is_some_and(|busy_for| busy_for >= HELPER_STUCK_AFTER);
        Self { name: name.into(), busy_for, stuck, dropped: 0 }
    }
}

/// A key that is being reconciled, or is parked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HeldKey {
    /// The key.
    pub key: String,
    /// For how long it has been so.
    pub held_for: Duration,
    /// Whether that is longer than [`Config::stuck_after`](crate::Config::stuck_after).
    pub stuck: bool,
    /// The latest [note](crate::Context::note) of the reconcile, if that is still running.
    pub note: Option<Arc<str>>,
}

/// A key that has a timer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScheduledKey {
    /// The key.
    pub key: String,
    /// How long until it is queued.
    pub due_in: Duration,
    /// Why it will run.
    pub cause: Cause,
}

/// One key at one moment. Made by [`ManagerHandle::key_status`](crate::ManagerHandle::key_status).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyStatus {
    /// The key.
    pub key: String,
    /// For how long it has waited for a worker, if it is queued.
    pub waiting_for: Option<Duration>,
    /// How long until its timer queues it, if it has one.
    pub next_run: Option<Duration>,
    /// How many of its reconciles on this replica have failed in a row. With a durable source it is
    /// the count of all replicas, as last read from the store.
    pub failures: u32,
    /// Its latest reconciles on this replica, the newest first and with none missing in between.
    pub timeline: Vec<PastReconcile>,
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
    /// How long until a retry, a poll or a resync runs it, or `None` if only a change will.
    pub next_try: Option<Duration>,
    /// Whether it is not retried: its attempts are spent, or it asked to wait for a change.
    pub gave_up: bool,
}

/// A past reconcile.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PastReconcile {
    /// Tells it from the controller's other reconciles, from one snapshot to the next.
    pub id: u64,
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
    /// The [note](crate::Context::note) that it left.
    pub note: Option<Arc<str>>,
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
    /// For how long the present round's calls to the lock have been running, if it is in one.
    pub busy_for: Option<Duration>,
    /// Whether that is longer than the renew deadline.
    pub stuck: bool,
}

/// The leadership, or one shard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "lease", alias = "shard")]
pub struct SeatStatus {
    /// Who holds it.
    pub holder: Option<String>,
    /// The holder's fencing token.
    pub term: u64,
    /// Whether this replica does.
    pub mine: bool,
    /// Why this replica still has a shard that it should hand over.
    pub kept_because: Option<Arc<str>>,
    /// How long ago this replica last lost it, if it ever has. A handover is not a loss.
    pub lost_ago: Option<Duration>,
}
