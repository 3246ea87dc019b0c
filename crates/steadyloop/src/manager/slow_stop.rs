//! Says what a stop is waiting for.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::{Alarm, Clock, after};
use crate::observe::{NoticeKind, Reporter};
use crate::stop::{Stop, StopHook};

const SLOW_STOP: Duration = Duration::from_secs(5);

/// Until it is dropped, looks every five seconds after a stop at what still runs, and gives a notice
/// whenever that has changed.
pub(super) struct SlowStopWatch {
    _set_on_stop: StopHook,
    _alarm: Arc<Alarm>,
}

impl SlowStopWatch {
    pub(super) fn new(
        name: &Arc<str>,
        stop: &Stop,
        (reporter, clock): (&Reporter, &Clock),
        still_running: impl Fn() -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        let (name, announcer) = (Arc::clone(name), reporter.clone());
        let reported: Mutex<Vec<String>> = Mutex::default();
        let check = Arc::new(move || {
            let parts = still_running();
            if !parts.is_empty() && parts != std::mem::replace(&mut *reported.lock(), parts.clone())
            {
                announcer.announce(NoticeKind::SlowStop, &name, parts);
            }
        });
        let reporter = reporter.clone();
        let alarm = Arc::new(clock.alarm(move |now| {
            let check = Arc::clone(&check);
            reporter.on_watchdog(move || check());
            Some(after(now, SLOW_STOP))
        }));
        Self { _set_on_stop: set_on_stop(&alarm, SLOW_STOP, stop, clock), _alarm: alarm }
    }
}

/// Sets `alarm` for `delay` after `stop` fires.
pub(super) fn set_on_stop(
    alarm: &Arc<Alarm>,
    delay: Duration,
    stop: &Stop,
    clock: &Clock,
) -> StopHook {
    let (alarm, clock) = (Arc::downgrade(alarm), clock.clone());
    stop.on_stop_inline(move || {
        if let Some(alarm) = alarm.upgrade() {
            alarm.fire_by(clock.deadline(delay));
        }
    })
}
