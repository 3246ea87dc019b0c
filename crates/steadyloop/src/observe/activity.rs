//! The state of anything that calls out and can fail or hang: a source, a task, a lock.
//!
//! The one that makes the calls keeps its [`Activity`] up to date. Snapshots read it, and each
//! [`ActivityWatch`] on it turns lasting trouble into a notice.

use std::mem;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{NoticeKind, Reporter};
use crate::clock::{Alarm, Clock, after};

/// Fewer failures in a row than this are routine, and give no notice.
pub(crate) const LASTING_FAILURES: u32 = 3;

#[derive(Default)]
pub(crate) struct Activity(Mutex<ActivityState>);

#[derive(Default)]
struct ActivityState {
    busy_since: Option<Instant>,
    last_error: Option<Arc<str>>,
    failures: u32,
    watches: Vec<Weak<ActivityWatch>>,
}

/// Marks a call as in progress until it is dropped.
#[must_use]
pub(crate) struct Busy<'a>(&'a Activity);

/// Gives notices about one activity until it is dropped.
pub(crate) struct ActivityWatch {
    activity: Arc<Activity>,
    subject: Subject,
    alarm: Alarm,
    /// The start of the last call that was reported as hung.
    reported: Mutex<Option<Instant>>,
}

/// Who hears of an activity, and what they call it.
#[derive(Clone)]
pub(crate) struct Subject {
    pub(crate) reporter: Reporter,
    /// The controller, task or election.
    pub(crate) name: Arc<str>,
    /// Which of a controller's sources.
    pub(crate) source: Option<Arc<str>>,
    /// `None` if a call may take any time.
    pub(crate) stuck_after: Option<Duration>,
}

impl Activity {
    pub(crate) fn busy(&self, now: Instant) -> Busy<'_> {
        self.begin(now);
        Busy(self)
    }

    /// Like [`busy`](Self::busy), until the next [`Busy`] is dropped.
    pub(crate) fn begin(&self, now: Instant) {
        let since = *self.0.lock().busy_since.get_or_insert(now);
        self.watches().iter().for_each(|watch| watch.arm(since));
    }

    pub(crate) fn busy_for(&self, now: Instant) -> Option<Duration> {
        Some(now.saturating_duration_since(self.0.lock().busy_since?))
    }

    /// Records the failure that is number `in_a_row`. The caller logs it.
    pub(crate) fn fail(&self, error: &str, in_a_row: u32) {
        let error: Arc<str> = error.into();
        let mut state = self.0.lock();
        state.last_error = Some(Arc::clone(&error));
        let before = mem::replace(&mut state.failures, in_a_row);
        drop(state);
        let was_reported = (LASTING_FAILURES..in_a_row).contains(&before);
        if in_a_row >= LASTING_FAILURES && !was_reported {
            for watch in self.watches() {
                let Subject { reporter, name, .. } = &watch.subject;
                reporter.tell(NoticeKind::Failing(Arc::clone(&error)), name, watch.subject.keys());
            }
        }
    }

    pub(crate) fn clear_error(&self) {
        self.0.lock().last_error = None;
    }

    pub(crate) fn last_error(&self) -> Option<String> {
        self.0.lock().last_error.as_deref().map(str::to_owned)
    }

    pub(crate) fn announce(&self, kind: &NoticeKind) {
        self.watches().iter().for_each(|watch| watch.announce(kind.clone()));
    }

    pub(crate) fn watch(self: &Arc<Self>, subject: Subject, clock: &Clock) -> Arc<ActivityWatch> {
        let watch = Arc::new_cyclic(|this: &Weak<ActivityWatch>| {
            let this = this.clone();
            let alarm = clock.alarm(move |now| this.upgrade()?.check(now));
            ActivityWatch { activity: Arc::clone(self), subject, alarm, reported: Mutex::new(None) }
        });
        let mut state = self.0.lock();
        state.watches.retain(|watch| watch.strong_count() > 0);
        state.watches.push(Arc::downgrade(&watch));
        let busy_since = state.busy_since;
        drop(state);
        if let Some(since) = busy_since {
            watch.arm(since);
        }
        watch
    }

    fn watches(&self) -> Vec<Arc<ActivityWatch>> {
        self.0.lock().watches.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.0.lock().busy_since = None;
    }
}

impl ActivityWatch {
    /// The alarm stays set when the call ends, so that frequent calls do not wake the timer thread.
    fn arm(&self, busy_since: Instant) {
        if let Some(limit) = self.subject.stuck_after {
            self.alarm.fire_by(after(busy_since, limit));
        }
    }

    fn check(&self, now: Instant) -> Option<Instant> {
        let since = self.activity.0.lock().busy_since?;
        let deadline = after(since, self.subject.stuck_after?);
        if deadline > now {
            return Some(deadline);
        }
        if self.reported.lock().replace(since) != Some(since) {
            self.announce(NoticeKind::Hung);
        }
        None
    }

    fn announce(&self, kind: NoticeKind) {
        self.subject.reporter.announce(kind, &self.subject.name, self.subject.keys());
    }
}

impl Subject {
    fn keys(&self) -> Vec<String> {
        self.source.iter().map(|source| source.to_string()).collect()
    }
}
