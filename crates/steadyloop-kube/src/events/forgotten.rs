//! Warns of a recorder that no manager runs, whose events are therefore never sent.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A program may record its first events shortly before it starts its manager.
const GRACE: Duration = Duration::from_secs(10);

/// Warns once: at the first event after the grace period, or else when the recorder is dropped.
pub(super) struct ForgottenCheck {
    component: String,
    phase: Mutex<Phase>,
}

#[derive(Clone, Copy)]
enum Phase {
    NoEvents,
    UnsentSince(Instant),
    Done,
}

impl ForgottenCheck {
    pub(super) fn new(component: &str) -> Self {
        Self { component: component.to_owned(), phase: Mutex::new(Phase::NoEvents) }
    }

    pub(super) fn manager_started(&self) {
        *self.phase.lock() = Phase::Done;
    }

    pub(super) fn recorded(&self, now: Instant) {
        let mut phase = self.phase.lock();
        match *phase {
            Phase::NoEvents => *phase = Phase::UnsentSince(now),
            Phase::UnsentSince(first) if now.saturating_duration_since(first) >= GRACE => {
                *phase = Phase::Done;
                drop(phase);
                self.warn();
            }
            _ => {}
        }
    }

    fn warn(&self) {
        log::warn!(
            "the events of {:?} are not sent, because no manager runs their recorder; add it with \
             `.controller(recorder.clone())`, or use `Recorder::log_only`",
            self.component
        );
    }
}

impl Drop for ForgottenCheck {
    fn drop(&mut self) {
        if matches!(self.phase.get_mut(), Phase::UnsentSince(_)) {
            self.warn();
        }
    }
}
