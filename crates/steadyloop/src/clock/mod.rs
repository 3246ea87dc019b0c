//! The only place that reads the time or draws a seed from the system.
#![allow(clippy::disallowed_methods)]

mod deadline;
mod manual;
mod timers;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, io};

use crate::stop::{Stop, Stopped};
pub use manual::ManualClock;
use manual::ManualTime;
pub(crate) use timers::Alarm;
use timers::Timers;

/// Longer delays are cut to this, so that adding one to an `Instant` cannot overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Tells the time and waits for it: the system's, or a [`ManualClock`]'s. Cheap to clone.
#[derive(Clone)]
pub struct Clock {
    manual: Option<Arc<ManualTime>>,
    timers: Arc<Timers>,
}

impl Clock {
    /// The system's clock.
    ///
    /// Its clones share one timer thread, which runs only while something holds a deadline.
    pub fn system() -> Self {
        Self { manual: None, timers: Arc::new(Timers::threaded()) }
    }

    /// Monotonic time, for measuring and for deadlines.
    pub fn now(&self) -> Instant {
        self.manual.as_deref().map_or_else(Instant::now, ManualTime::now)
    }

    /// Calendar time, for timestamps. It can jump.
    pub fn wall(&self) -> SystemTime {
        self.manual.as_deref().map_or_else(SystemTime::now, ManualTime::wall)
    }

    /// The moment `delay` from now, a century away at most.
    pub fn deadline(&self, delay: Duration) -> Instant {
        after(self.now(), delay)
    }

    pub(crate) fn sleep_until(&self, deadline: Instant, stop: &Stop) -> Result<(), Stopped> {
        stop.check()?;
        match self.manual.as_deref().map(ManualTime::driver) {
            None => drop(stop.receiver().recv_deadline(deadline)),
            Some(None) => stop.with_deadline(self, deadline).wait(),
            Some(Some(driver)) => {
                while !stop.is_stopped() && self.now() < deadline {
                    driver(&ManualClock::of(self), deadline, stop);
                }
            }
        }
        stop.check()
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.manual.is_some()
    }

    /// Whether one thread drives everything on this clock, so that no other may be started.
    pub(crate) fn is_driven(&self) -> bool {
        self.manual.as_deref().is_some_and(|time| time.driver().is_some())
    }

    /// An alarm that is not set yet. `callback` is given the time, and returns when to fire again.
    ///
    /// It runs on the timer thread, so it must not block, log or call any code of a user.
    pub(crate) fn alarm(
        &self,
        callback: impl Fn(Instant) -> Option<Instant> + Send + Sync + 'static,
    ) -> Alarm {
        Alarm::new(Arc::clone(&self.timers), Arc::new(callback))
    }

    /// Starts the timer thread, and keeps it until the result is dropped. No alarm can then be
    /// late for lack of a thread.
    pub(crate) fn keep_thread(&self) -> io::Result<Alarm> {
        let alarm = self.alarm(|_| None);
        self.timers.ensure_thread()?;
        Ok(alarm)
    }

    /// For how long the timer thread has been late, if it is.
    pub(crate) fn overdue(&self, now: Instant) -> Option<Duration> {
        now.checked_duration_since(self.timers.next().filter(|_| self.manual.is_none())?)
    }

    /// Waits for the timer thread to end, unless an alarm still needs it.
    pub(crate) fn join_unused_thread(&self) {
        self.timers.join_unused_thread();
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::system()
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Clock").field("manual", &self.manual.is_some()).finish()
    }
}

pub(crate) fn after(start: Instant, delay: Duration) -> Instant {
    start + delay.min(FOREVER)
}

/// A seed that differs on every call and in every process.
pub(crate) fn fresh_seed() -> u64 {
    RandomState::new().hash_one(0u8)
}
