//! A wait that another thread can end early, again and again.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::context::Context;
use crate::stop::{Stop, Stopped, Trigger};

/// Ends a wait early when there is reason to think that trying now will work. Clones share one.
///
/// A nudge that comes while nobody waits is kept for the next wait, and several count as one. To
/// cut a backoff short, give it to [`Loop::nudged_by`](crate::Loop::nudged_by).
#[derive(Clone, Debug)]
pub struct Nudge(Arc<Mutex<(Trigger, Stop)>>);

impl Nudge {
    /// One that has not been nudged.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Stop::new())))
    }

    /// Ends every wait in progress, or else the next one.
    pub fn nudge(&self) {
        self.0.lock().0.stop();
    }

    /// Waits for `duration`, or until a nudge or the stop. Returns whether it was nudged.
    pub fn sleep(&self, cx: &Context, duration: Duration) -> Result<bool, Stopped> {
        let nudged = self.0.lock().1.clone();
        let _ = cx.clock.sleep_until(cx.clock.deadline(duration), &nudged.or(cx.stop()));
        cx.stop().check()?;
        let mut current = self.0.lock();
        if nudged.is_stopped() && current.1.is_stopped() {
            *current = Stop::new();
        }
        Ok(nudged.is_stopped())
    }
}

impl Default for Nudge {
    fn default() -> Self {
        Self::new()
    }
}
