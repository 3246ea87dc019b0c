//! A key's way from one source into its controller's queue: the leader gate, then the debounce.

use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::select;

use super::state::ControllerState;
use crate::context::Context;
use crate::failure::{Panic, repeat_level, safe_log};
use crate::key::Key;
use crate::observe::NoticeKind;
use crate::queue::{EnqueueReason, Priority, ReasonKind, Timer, TimerKind};
use crate::source::{Sink, Waiter};

pub(super) struct QueueSink<K> {
    pub(super) state: Arc<ControllerState<K>>,
    pub(super) name: Arc<str>,
    pub(super) number: u16,
}

impl<K: Key> ControllerState<K> {
    /// Queues each key, past the gate and with no debounce. Returns false if a panic lost one.
    pub(super) fn enqueue(&self, keys: impl Iterator<Item = (K, EnqueueReason)>) -> bool {
        self.add_all(keys.filter_map(|(key, reason)| Some((self.accept(key, reason)?, reason))))
    }

    /// Queues the debounced keys that are due by `limit`.
    pub(super) fn end_debounces(&self, limit: Instant) {
        if self.debouncer.is_on() {
            self.add_all(iter::from_fn(|| self.debouncer.take(limit)));
            self.made_room();
        }
    }

    fn accept(&self, key: K, reason: EnqueueReason) -> Option<K> {
        match &self.gate {
            Some(gate) => gate.accept(key, reason),
            None => Some(key),
        }
    }

    /// Returns the key unless it is to wait for its debounce.
    fn unless_debounced(&self, key: K, reason: EnqueueReason) -> Option<K> {
        if !self.debouncer.is_on() || reason.priority != Priority::Fresh {
            return Some(key);
        }
        if self.debouncer.add(key, reason, self.clock.now()) {
            self.notify.notify();
        }
        None
    }

    /// A panic in one key's own code is reported, and the rest go on. Returns false if there was one.
    fn add_all(&self, mut keys: impl Iterator<Item = (K, EnqueueReason)>) -> bool {
        let mut lost_none = true;
        while self.guarding_keys(|| self.queue.add_all(&mut keys)).is_none() {
            lost_none = false;
        }
        lost_none
    }
}

impl<K: Key> QueueSink<K> {
    fn sent(&self) -> EnqueueReason {
        EnqueueReason { source: self.number, ..EnqueueReason::new(ReasonKind::Sent) }
    }

    fn admit(&self, key: K, reason: EnqueueReason) -> Option<(K, EnqueueReason)> {
        let reason = EnqueueReason { source: self.number, ..reason };
        let key = self.state.accept(key, reason)?;
        Some((self.state.unless_debounced(key, reason)?, reason))
    }
}

impl<K: Key> Sink<K> for QueueSink<K> {
    fn add(&self, key: K) {
        self.state.guarding_keys(|| {
            if let Some((key, reason)) = self.admit(key, self.sent()) {
                self.state.queue.add_promptly(key, reason);
            }
        });
    }

    fn add_all(&self, keys: &mut dyn Iterator<Item = (K, EnqueueReason)>) -> bool {
        self.state.add_all(keys.filter_map(|(key, reason)| self.admit(key, reason)))
    }

    fn add_after(&self, key: K, delay: Duration) {
        let timer = Timer { delay, kind: TimerKind::Kept, reason: self.sent() };
        self.state.guarding_keys(|| self.state.queue.add_after(key, timer));
    }

    fn add_awaited(&self, key: K, waiter: Waiter) {
        self.state.guarding_keys(|| self.state.waiters.add(key.clone(), waiter));
        self.state.enqueue(iter::once((key, self.sent())));
    }

    fn standby_reason(&self) -> Option<Arc<str>> {
        self.state.gate.as_ref()?.standby_reason(self.state.clock.now())
    }

    fn is_paused(&self) -> bool {
        self.state.queue.is_paused()
    }

    fn room(&self) -> usize {
        self.state.config.max_waiting.map_or(usize::MAX, |limit| {
            limit.saturating_sub(self.state.queue.counts().fresh + self.state.debouncer.len())
        })
    }

    fn wait_for_room(&self, cx: &Context) -> usize {
        loop {
            let room = self.room();
            if room > 0 {
                // The token that woke this channel may have been meant for another too.
                self.state.made_room();
                return room;
            }
            select! {
                recv(self.state.room.1) -> _ => {}
                recv(cx.stop().receiver()) -> _ => return 0,
            }
        }
    }

    fn synced(&self) {
        self.state.notify.notify();
    }

    fn panicked(&self, panic: &Panic) {
        let kind = NoticeKind::Panic(panic.clone());
        self.state.reporter.tell(kind, &self.state.name, vec![self.name.to_string()]);
    }

    fn log_failure(&self, problem: &str, in_a_row: u32) {
        let (controller, source) = (&*self.state.name, &*self.name);
        safe_log!(repeat_level(in_a_row), controller, source; "the source failed: {problem}");
    }
}
