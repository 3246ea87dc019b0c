//! What a poll's function can do besides listing.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, iter};

use super::Sink;
use crate::clock::{Alarm, Clock};
use crate::notify::Notify;
use crate::queue::{EnqueueReason, ReasonKind};

/// One call of a [`poll_with`](super::poll_with).
pub struct PollCall<'a, K> {
    pub(super) sink: &'a dyn Sink<K>,
    pub(super) due: &'a Notify,
    pub(super) clock: &'a Clock,
    pub(super) is_takeover: bool,
    pub(super) is_standby: bool,
    pub(super) pause: Duration,
    pub(super) problem: Option<String>,
}

/// Brings a poll's next call forward, from any thread. Cheap to clone.
#[derive(Clone)]
pub struct PollWaker {
    alarm: Arc<Alarm>,
    clock: Clock,
}

impl<K> PollCall<'_, K> {
    /// Schedules the next call for no later than `delay` after this one returns.
    pub fn again_within(&mut self, delay: Duration) {
        self.pause = self.pause.min(delay);
    }

    /// A waker, for the code that is notified when the list changes.
    pub fn waker(&self) -> PollWaker {
        PollWaker { alarm: Arc::new(self.due.alarm(self.clock)), clock: self.clock.clone() }
    }

    /// Reports a partial failure. The call is retried as if it had failed, but its list is still
    /// used. The first problem of a call is the one shown.
    pub fn report(&mut self, problem: impl fmt::Display) {
        self.problem.get_or_insert_with(|| problem.to_string());
    }

    /// Whether this replica has won the election, or a shard, since the last call that gave a list.
    pub fn is_takeover(&self) -> bool {
        self.is_takeover
    }

    /// Queues `key`, as a [channel](super::channel) would: while another replica has the key, it is
    /// kept for a takeover.
    pub fn send(&self, key: K) {
        self.sink.add(key);
    }

    /// Queues `key`, unless another replica has it. Then it is dropped.
    pub fn send_if_leading(&self, key: K) {
        if !self.is_standby {
            // A worker drops a change to a shard that is not held here.
            self.sink.add_all(&mut iter::once((key, EnqueueReason::new(ReasonKind::Changed))));
        }
    }
}

impl PollWaker {
    /// Schedules the poll for no later than `delay` from now, so that a burst of hints costs one
    /// call. Dropping the waker's last clone cancels that request.
    pub fn wake_within(&self, delay: Duration) {
        self.alarm.fire_by(self.clock.deadline(delay));
    }
}

impl<K> fmt::Debug for PollCall<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PollCall").field("is_takeover", &self.is_takeover).finish_non_exhaustive()
    }
}

impl fmt::Debug for PollWaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PollWaker").finish_non_exhaustive()
    }
}
