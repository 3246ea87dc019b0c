//! When to list, watch and wait, as a plain state machine: it is handed the time and what happened.

use std::time::{Duration, Instant};

use super::list_watch::FailureKind;
use crate::backoff::Backoff;
use crate::clock::after;
use crate::random::Random;

/// A watch that lasts this long shows that the server is well, and resets the backoff. A list that
/// succeeds does not: a server that expires every watch would then be listed in a hot loop.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);
/// A watch that is closed sooner than this counts as a failure.
const SHORT_WATCH: Duration = Duration::from_secs(1);

pub(super) struct Reflector {
    phase: Phase,
    /// How far the cache has come. It never falls.
    version: u64,
    failures: u32,
    resume_at: Option<Instant>,
    random: Random,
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
        Self { phase: Phase::List(None), version: 0, failures: 0, resume_at: None, random }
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

    pub(super) fn page_read(&mut self, version: u64, next: Option<String>) {
        self.phase = match next {
            Some(token) => Phase::List(Some(token)),
            None => {
                self.version = version;
                Phase::Open
            }
        };
    }

    pub(super) fn opened(&mut self, now: Instant) {
        self.phase = Phase::Read(now);
    }

    /// Returns whether an event is news, and not a replay of what the cache has moved past. One
    /// change may touch several objects at one version.
    pub(super) fn event_read(&mut self, version: u64) -> bool {
        self.version = self.version.max(version);
        self.version == version
    }

    pub(super) fn closed(&mut self, now: Instant) {
        if self.leave_watch(now).is_some_and(|lasted| lasted < SHORT_WATCH) {
            self.back_off(now);
        }
    }

    pub(super) fn failed(&mut self, kind: FailureKind, now: Instant) {
        self.leave_watch(now);
        if kind == FailureKind::Expired || self.phase != Phase::Open {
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
        let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(10)).jitter(0.5);
        self.failures = self.failures.saturating_add(1);
        self.resume_at = Some(after(now, backoff.delay(self.failures, &self.random)));
    }
}
