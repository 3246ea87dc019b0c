//! How one source puts keys in its controller's queue.

use std::sync::Arc;
use std::time::Duration;

use super::state::ControllerState;
use super::waiters::Waiter;
use crate::failure::Panic;
use crate::informer::Mapped;
use crate::key::Key;
use crate::observe::NoticeKind;
use crate::queue::{EnqueueReason, Priority, TimerKind};

pub(crate) struct Sink<K> {
    work: Arc<ControllerState<K>>,
    name: Arc<str>,
    number: u16,
}

impl<K: Key> Sink<K> {
    pub(super) fn new(work: &Arc<ControllerState<K>>, name: Arc<str>) -> Self {
        Self { number: work.source_number(&name), work: Arc::clone(work), name }
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(crate) fn changed(&self, keys: impl IntoIterator<Item = K>) {
        self.fresh(keys.into_iter().map(|key| (key, 0)));
    }

    /// Queues keys that exist but are not known to have changed.
    pub(crate) fn listed(
        &self,
        keys: impl IntoIterator<Item = K>,
        asked_by: Option<EnqueueReason>,
    ) {
        let reason = asked_by.unwrap_or(EnqueueReason::source(self.number, Priority::Resync));
        self.work.queue.add_all(keys.into_iter().map(|key| (key, reason)));
    }

    /// Returns whether the mapper panicked.
    pub(super) fn mapped(&self, mapped: Mapped<K>, asked_by: Option<EnqueueReason>) -> bool {
        if mapped.is_listing {
            self.listed(mapped.keys.into_iter().map(|(key, _)| key), asked_by);
        } else {
            self.fresh(mapped.keys.into_iter());
        }
        let Some((object, panic)) = mapped.panic else {
            return false;
        };
        self.work.notice(NoticeKind::Panic(panic), vec![format!("{} {object}", self.name)]);
        true
    }

    pub(crate) fn after(&self, key: K, delay: Duration) {
        self.work.queue.add_after(key, delay, TimerKind::Kept, self.reason());
    }

    pub(crate) fn awaited(&self, key: K, waiter: Waiter) {
        self.work.waiters.add(key.clone(), waiter);
        self.work.queue.add(key, self.reason());
    }

    /// The source has queued its first keys.
    pub(crate) fn synced(&self) {
        self.work.notify.notify();
    }

    pub(crate) fn panicked(&self, panic: &Panic) {
        self.work.tell_observers(NoticeKind::Panic(panic.clone()), vec![self.name.to_string()]);
    }

    pub(crate) fn warn(&self, problem: &str) {
        let (controller, source) = (&*self.work.name, &*self.name);
        log::warn!(controller, source; "the source failed: {problem}");
    }

    fn fresh(&self, keys: impl Iterator<Item = (K, u16)>) {
        let keys = keys.map(|(key, version)| (key, EnqueueReason { version, ..self.reason() }));
        match self.work.config.debounce {
            Duration::ZERO => self.work.queue.add_all(keys),
            delay => keys.for_each(|(key, reason)| {
                self.work.queue.add_after(key, delay, TimerKind::Replaceable, reason);
            }),
        }
    }

    fn reason(&self) -> EnqueueReason {
        EnqueueReason::source(self.number, Priority::Fresh)
    }
}

impl<K> Clone for Sink<K> {
    fn clone(&self) -> Self {
        Self { work: Arc::clone(&self.work), name: Arc::clone(&self.name), number: self.number }
    }
}
