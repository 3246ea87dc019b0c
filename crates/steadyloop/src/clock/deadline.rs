//! Stop signals that a clock fires.

use std::time::Instant;

use super::{Alarm, Clock};
use crate::stop::{Stop, Trigger};

impl Stop {
    /// A signal that stops with this one, or when `clock` reaches `deadline`.
    #[must_use]
    pub fn with_deadline(&self, clock: &Clock, deadline: Instant) -> Self {
        let child = Self::never().following(self);
        if deadline <= clock.now() {
            child.fire();
            return child;
        }
        let alarm = clock.stop_alarm(&child);
        alarm.fire_by(deadline);
        child.keep_alive(alarm);
        child
    }
}

impl Clock {
    /// Like [`Trigger::stop`], for a thread that keeps time or leadership: users' hooks run on
    /// threads of their own.
    pub(crate) fn stop(&self, trigger: &Trigger) {
        self.timers.run_hooks(trigger.signal().propagate());
    }

    /// An alarm that stops `stop`, and is not set yet.
    pub(crate) fn stop_alarm(&self, stop: &Stop) -> Alarm {
        let stop = stop.downgrade();
        let clock = self.clone();
        self.alarm(move |_| {
            clock.timers.run_hooks(stop.upgrade()?.propagate());
            None
        })
    }
}
