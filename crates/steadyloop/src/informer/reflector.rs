//! When to list, watch and wait, as a plain state machine: it is handed the time and what happened.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::list_watch::{FailureKind, WatchError, digest};
use crate::backoff::Backoff;
use crate::clock::after;
use crate::random::Random;

/// A watch that lasts this long shows that the server is well, and resets the backoff. A list that
/// succeeds does not: a server that expires every watch would then be listed in a hot loop.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);
/// A watch that is closed sooner than this counts as a failure.
const SHORT_WATCH: Duration = Duration::from_secs(1);
/// When every list for this long has been older than the cache, the server was restored from a
/// backup. One server that lags behind its peers catches up, or is passed over, much sooner.
const RESTORED_AFTER: Duration = Duration::from_secs(30);
/// So that two old answers on either side of an outage do not pass for a restore.
const RESTORED_AFTER_LISTS: u32 = 3;
/// A list fails once it has this many more pages than objects, since it may never end.
const MOST_EMPTY_PAGES: usize = 100_000;

pub(super) struct Reflector {
    phase: Phase,
    /// How far the cache has come. It falls only after a restore.
    version: u64,
    /// The version from which the present watch was opened.
    watched_from: u64,
    /// Digests of the page tokens of the list in progress.
    tokens: HashSet<u64>,
    /// When the first of the lists in a row that were older than the cache came, and their number.
    old_lists: Option<(Instant, u32)>,
    is_restoring: bool,
    /// Since when the watch has reported only progress from before the cache.
    old_progress_since: Option<Instant>,
    failures: u32,
    resume_at: Option<Instant>,
    random: Random,
}

/// Where an event stands among those before it.
#[derive(PartialEq, Eq)]
pub(super) enum EventOrder {
    New,
    /// It is from before the watch was opened, so the cache has it.
    Replayed,
    /// It should have come before an event that has already been applied.
    Late,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// A page is to be read, with this token unless it is the first.
    List(Option<String>),
    /// A watch is to be opened.
    Open,
    /// Events are to be read from the watch that was opened then.
    Read(Instant),
}

impl Reflector {
    pub(super) fn new(random: Random) -> Self {
        Self {
            phase: Phase::List(None),
            version: 0,
            watched_from: 0,
            tokens: HashSet::new(),
            old_lists: None,
            is_restoring: false,
            old_progress_since: None,
            failures: 0,
            resume_at: None,
            random,
        }
    }

    pub(super) fn phase(&self) -> &Phase {
        &self.phase
    }

    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn failures(&self) -> u32 {
        self.failures
    }

    /// When the backoff ends, if it has not yet.
    pub(super) fn waiting_until(&self, now: Instant) -> Option<Instant> {
        self.resume_at.filter(|at| *at > now)
    }

    /// Whether the list in progress replaces a cache from before a restore, whose versions mean
    /// nothing.
    pub(super) fn is_restoring(&self) -> bool {
        self.is_restoring
    }

    /// Refuses a page that would take the cache back in time, unless the server has gone back for good.
    pub(super) fn check_version(&mut self, version: u64, now: Instant) -> Result<(), WatchError> {
        if version >= self.version || self.is_restoring {
            self.old_lists = None;
            return Ok(());
        }
        let (since, count) = self.old_lists.get_or_insert((now, 0));
        *count += 1;
        self.is_restoring = *count >= RESTORED_AFTER_LISTS && after(*since, RESTORED_AFTER) <= now;
        if self.is_restoring {
            return Ok(());
        }
        let cached = self.version;
        let lag = format!("the answer is from version {version}, and the cache is at {cached}");
        Err(WatchError::failed(lag))
    }

    /// A page that is not the last has been read. The list has `objects` so far.
    pub(super) fn next_page(&mut self, token: String, objects: usize) -> Result<(), WatchError> {
        if !self.tokens.insert(digest(&token)) {
            return Err(WatchError::failed("a page pointed back to one that was already read"));
        }
        if self.tokens.len() > objects + MOST_EMPTY_PAGES {
            return Err(WatchError::failed(format!("over {MOST_EMPTY_PAGES} pages were empty")));
        }
        self.phase = Phase::List(Some(token));
        Ok(())
    }

    pub(super) fn listed(&mut self, version: u64) {
        self.phase = Phase::Open;
        self.version = version;
        self.tokens = HashSet::new();
        self.old_lists = None;
        self.old_progress_since = None;
        self.is_restoring = false;
    }

    pub(super) fn opened(&mut self, now: Instant) {
        self.phase = Phase::Read(now);
        self.watched_from = self.version;
    }

    /// One change may touch several objects at one version.
    pub(super) fn event_read(&mut self, version: u64) -> EventOrder {
        if version >= self.version {
            self.version = version;
            self.old_progress_since = None;
            EventOrder::New
        } else if version <= self.watched_from {
            EventOrder::Replayed
        } else {
            EventOrder::Late
        }
    }

    /// Fails if the server stays behind the cache. A restored one may accept a watch from a version
    /// that it has not reached, and only a list can tell.
    pub(super) fn progress_read(&mut self, version: u64, now: Instant) -> Result<(), WatchError> {
        if self.event_read(version) != EventOrder::Replayed
            || now < after(*self.old_progress_since.get_or_insert(now), RESTORED_AFTER)
        {
            return Ok(());
        }
        let cached = self.version;
        let lag = format!("the server is at version {version}, and the cache is at {cached}");
        Err(WatchError::out_of_step(lag))
    }

    /// Returns whether the watch ended at once and brought nothing.
    pub(super) fn closed(&mut self, now: Instant) -> bool {
        let was_short = self.leave_watch(now).is_some_and(|lasted| lasted < SHORT_WATCH);
        if was_short {
            self.back_off(now);
        }
        was_short && self.version == self.watched_from
    }

    pub(super) fn failed(&mut self, kind: FailureKind, now: Instant) {
        self.leave_watch(now);
        self.tokens = HashSet::new();
        if matches!(kind, FailureKind::Expired | FailureKind::OutOfStep)
            || self.phase != Phase::Open
        {
            self.phase = Phase::List(None);
        }
        self.back_off(now);
    }

    /// Asks for a consistent read. A list in progress is finished first, so that a stream of such
    /// requests cannot keep every list from ending.
    pub(super) fn list_again(&mut self, now: Instant) {
        self.leave_watch(now);
        if self.phase == Phase::Open {
            self.phase = Phase::List(None);
        }
    }

    fn leave_watch(&mut self, now: Instant) -> Option<Duration> {
        let Phase::Read(opened) = self.phase else {
            return None;
        };
        self.phase = Phase::Open;
        let lasted = now.saturating_duration_since(opened);
        if lasted >= HEALTHY_AFTER {
            self.failures = 0;
        }
        Some(lasted)
    }

    fn back_off(&mut self, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.resume_at = Some(after(now, retry_delay(self.failures, &self.random)));
    }
}

/// How long to leave a source alone after so many failures in a row.
pub(super) fn retry_delay(failures: u32, random: &Random) -> Duration {
    let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(10)).jitter(0.5);
    backoff.delay(failures, random)
}
