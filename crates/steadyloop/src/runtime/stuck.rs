//! Reports reconciles that have run for longer than `stuck_after`, once each.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::state::ControllerState;
use crate::clock::{Alarm, after};
use crate::key::{Key, key_text};
use crate::observe::NoticeKind;

/// One alarm for all workers. It is set only while some key is processing.
pub(super) struct StuckWatch<K> {
    state: Arc<ControllerState<K>>,
    alarm: Alarm,
    is_set: AtomicBool,
    /// Reconciles that began up to this moment have been reported if they were stuck.
    reported: Mutex<Option<Instant>>,
}

impl<K: Key> StuckWatch<K> {
    pub(super) fn new(state: &Arc<ControllerState<K>>) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let (this, reporter) = (this.clone(), state.reporter.clone());
            let alarm = state.clock.alarm(move |now| {
                let this = this.clone();
                reporter.on_watchdog(move || {
                    if let Some(watch) = this.upgrade() {
                        watch.check(now);
                    }
                });
                None
            });
            Self {
                state: Arc::clone(state),
                alarm,
                is_set: AtomicBool::new(false),
                reported: Mutex::new(None),
            }
        })
    }

    pub(super) fn reconcile_began(&self, started: Instant) {
        if !self.is_set.load(Ordering::SeqCst) && !self.is_set.swap(true, Ordering::SeqCst) {
            self.alarm.fire_by(self.stuck_at(started));
        }
    }

    fn check(&self, now: Instant) {
        self.is_set.store(false, Ordering::SeqCst);
        let mut reported = self.reported.lock();
        let mut processing = self.state.queue.processing();
        processing.retain(|(_, since)| Some(*since) > *reported);
        let (stuck, young): (Vec<_>, Vec<_>) =
            processing.into_iter().partition(|(_, since)| self.stuck_at(*since) <= now);
        if let Some(oldest) = young.iter().map(|(_, since)| *since).min() {
            self.alarm.fire_by(self.stuck_at(oldest));
        }
        if let Some(latest) = stuck.iter().map(|(_, since)| *since).max() {
            *reported = Some(latest);
            self.state
                .announce(NoticeKind::Stuck, stuck.iter().map(|(key, _)| key_text(key)).collect());
        }
    }

    fn stuck_at(&self, started: Instant) -> Instant {
        after(started, self.state.config.stuck_after)
    }
}
