//! One call to an informer's source.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::clock::{Alarm, after};
use crate::context::Context;
use crate::stop::Trigger;

/// A context that is cancelled when it is dropped, or when the source stays silent for too long.
pub(super) struct Request {
    pub(super) cx: Context,
    pub(super) cancel: Trigger,
    last_heard: Arc<Mutex<Instant>>,
    _idle_alarm: Alarm,
}

impl Request {
    pub(super) fn new(cx: &Context, idle_timeout: Duration) -> Self {
        let (cancel, cx) = cx.child();
        let last_heard = Arc::new(Mutex::new(cx.now()));
        let (heard, trigger, clock) = (Arc::clone(&last_heard), cancel.clone(), cx.clock.clone());
        let idle_alarm = cx.clock.alarm(move |now| {
            let deadline = after(*heard.lock(), idle_timeout);
            if deadline <= now {
                clock.stop(&trigger);
            }
            (deadline > now).then_some(deadline)
        });
        idle_alarm.fire_by(cx.clock.deadline(idle_timeout));
        Self { cx, cancel, last_heard, _idle_alarm: idle_alarm }
    }

    pub(super) fn heard(&self) {
        *self.last_heard.lock() = self.cx.now();
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cx.stop().is_stopped()
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.cancel.stop();
    }
}
