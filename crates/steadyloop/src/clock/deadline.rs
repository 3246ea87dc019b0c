//! Stop signals that a clock fires.

use std::time::Instant;

use super::Clock;
use crate::stop::Stop;

impl Stop {
    /// A signal that stops with this one, or when `clock` reaches `deadline`.
    #[must_use]
    pub fn with_deadline(&self, clock: &Clock, deadline: Instant) -> Self {
        let child = Self::never().following(self);
        if deadline <= clock.now() {
            child.fire();
            return child;
        }
        let fire = child.weak_fire();
        let alarm = clock.alarm(move |_| {
            fire();
            None
        });
        alarm.fire_by(deadline);
        child.keep_alive(alarm);
        child
    }
}
