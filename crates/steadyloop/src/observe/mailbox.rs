//! A bounded queue of jobs that one helper thread runs, so that whoever posts never waits.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::HelperStatus;
use crate::clock::{Clock, after};
use crate::failure::contain;

/// Past this many waiting jobs, the oldest is dropped.
const CAPACITY: usize = 1024;
pub(crate) const HELPER_STUCK_AFTER: Duration = Duration::from_secs(60);

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Mailbox {
    name: Arc<str>,
    clock: Clock,
    state: Mutex<MailboxState>,
    changed: Condvar,
}

#[derive(Default)]
struct MailboxState {
    jobs: VecDeque<Job>,
    busy_since: Option<Instant>,
    is_closed: bool,
    dropped: u64,
    /// How many of the dropped jobs the consumer has not been told of.
    unreported_drops: u64,
}

impl Mailbox {
    pub(super) fn new(name: &str, clock: &Clock) -> Arc<Self> {
        let state = Mutex::default();
        Arc::new(Self { name: name.into(), clock: clock.clone(), state, changed: Condvar::new() })
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(super) fn post(&self, job: Job) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.keep_newest(CAPACITY - 1);
            state.jobs.push_back(job);
            self.changed.notify_all();
        }
    }

    /// Runs jobs until the mailbox is closed. `on_dropped` hears how many were skipped, and the timer
    /// thread calls `on_stuck` for each job that runs for too long.
    pub(super) fn serve(
        &self,
        on_dropped: impl Fn(u64),
        on_stuck: impl Fn() + Clone + Send + Sync + 'static,
    ) {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while(&mut state, |state| !state.has_work() && !state.is_closed);
            if !state.has_work() {
                return;
            }
            // Drops are reported once the backlog is empty, or every other job would be such a report.
            let job = state.jobs.pop_front();
            let unreported_drops =
                if job.is_none() { mem::take(&mut state.unreported_drops) } else { 0 };
            let stuck_at = after(*state.busy_since.insert(self.clock.now()), HELPER_STUCK_AFTER);
            MutexGuard::unlocked(&mut state, || {
                let on_stuck = on_stuck.clone();
                let alarm = self.clock.alarm(move |_| {
                    on_stuck();
                    None
                });
                let alarm = alarm.unlisted();
                let _ = alarm.try_fire_by(stuck_at);
                contain(&self.name, || {
                    job.map_or_else(|| on_dropped(unreported_drops), |job| job())
                });
            });
            state.busy_since = None;
            self.changed.notify_all();
        }
    }

    /// Gives the backlog `limit` of real time, drops the rest, and waits for the job in progress.
    pub(super) fn flush(&self, limit: Duration) {
        let is_working = |state: &mut MailboxState| state.has_work() || state.busy_since.is_some();
        let mut state = self.state.lock();
        while self.changed.wait_while_for(&mut state, is_working, limit).timed_out() {
            state.keep_newest(0);
        }
    }

    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }

    pub(crate) fn status(&self, now: Instant) -> HelperStatus {
        let state = self.state.lock();
        let busy_for = state.busy_since.map(|since| now.saturating_duration_since(since));
        HelperStatus { dropped: state.dropped, ..HelperStatus::new(&self.name, busy_for) }
    }
}

impl MailboxState {
    fn has_work(&self) -> bool {
        !self.jobs.is_empty() || self.unreported_drops > 0
    }

    fn keep_newest(&mut self, count: usize) {
        let excess = self.jobs.drain(..self.jobs.len().saturating_sub(count)).count() as u64;
        self.dropped += excess;
        self.unreported_drops += excess;
    }
}
