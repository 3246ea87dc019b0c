//! Tells one consumer that it has something to look at.

use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex};

use crate::clock::{Alarm, Clock};
use crate::stop::{Stop, StopHook};

/// Any number of rings before the consumer answers count as one. Clones share one bell.
#[derive(Clone, Default)]
pub(crate) struct Bell(Arc<(Mutex<State>, Condvar)>);

pub(crate) struct WeakBell(Weak<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    rung: bool,
    answering: bool,
}

impl Bell {
    pub(crate) fn ring(&self) {
        let (state, changed) = &*self.0;
        if !std::mem::replace(&mut state.lock().rung, true) {
            changed.notify_one();
        }
    }

    pub(crate) fn is_rung(&self) -> bool {
        self.0.0.lock().rung
    }

    /// Whether every ring so far has been dealt with.
    pub(crate) fn is_quiet(&self) -> bool {
        let state = self.0.0.lock();
        !state.rung && !state.answering
    }

    pub(crate) fn wait(&self) {
        let (state, changed) = &*self.0;
        let mut state = state.lock();
        while !state.rung {
            changed.wait(&mut state);
        }
    }

    /// Resets the bell and runs `look`. A ring during `look` is kept for next time.
    pub(crate) fn answer<T>(&self, look: impl FnOnce() -> T) -> T {
        *self.0.0.lock() = State { rung: false, answering: true };
        let result = look();
        self.0.0.lock().answering = false;
        result
    }

    pub(crate) fn downgrade(&self) -> WeakBell {
        WeakBell(Arc::downgrade(&self.0))
    }

    pub(crate) fn alarm(&self, clock: &Clock) -> Alarm {
        let bell = self.clone();
        clock.alarm(move |_| {
            bell.ring();
            None
        })
    }

    pub(crate) fn ring_on(&self, stop: &Stop) -> StopHook {
        let bell = self.clone();
        stop.on_stop(move || bell.ring())
    }
}

impl WeakBell {
    pub(crate) fn upgrade(&self) -> Option<Bell> {
        self.0.upgrade().map(Bell)
    }
}
