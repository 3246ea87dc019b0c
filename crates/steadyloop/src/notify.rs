//! Tells one consumer that it has something to look at.

use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex};

use crate::clock::{Alarm, Clock};
use crate::stop::{Stop, StopHook};

/// Notifications that arrive before the consumer handles them count as one. Clones share one.
#[derive(Clone, Default)]
pub(crate) struct Notify(Arc<(Mutex<NotifyState>, Condvar)>);

pub(crate) struct WeakNotify(Weak<(Mutex<NotifyState>, Condvar)>);

#[derive(Default)]
struct NotifyState {
    notified: bool,
    handling: bool,
}

impl Notify {
    pub(crate) fn notify(&self) {
        let (state, changed) = &*self.0;
        if !std::mem::replace(&mut state.lock().notified, true) {
            changed.notify_one();
        }
    }

    pub(crate) fn is_notified(&self) -> bool {
        self.0.0.lock().notified
    }

    /// Whether every notification so far has been handled.
    pub(crate) fn is_idle(&self) -> bool {
        let state = self.0.0.lock();
        !state.notified && !state.handling
    }

    pub(crate) fn wait(&self) {
        let (state, changed) = &*self.0;
        let mut state = state.lock();
        while !state.notified {
            changed.wait(&mut state);
        }
    }

    /// Clears the notification and runs `work`. One that arrives during `work` is kept.
    pub(crate) fn handle<T>(&self, work: impl FnOnce() -> T) -> T {
        *self.0.0.lock() = NotifyState { notified: false, handling: true };
        let result = work();
        self.0.0.lock().handling = false;
        result
    }

    pub(crate) fn downgrade(&self) -> WeakNotify {
        WeakNotify(Arc::downgrade(&self.0))
    }

    pub(crate) fn alarm(&self, clock: &Clock) -> Alarm {
        let notify = self.clone();
        clock.alarm(move |_| {
            notify.notify();
            None
        })
    }

    pub(crate) fn notify_on(&self, stop: &Stop) -> StopHook {
        let notify = self.clone();
        stop.on_stop_inline(move || notify.notify())
    }
}

impl WeakNotify {
    pub(crate) fn upgrade(&self) -> Option<Notify> {
        self.0.upgrade().map(Notify)
    }
}
