//! Sources that block, and so have a thread of their own unless a stepper drives them.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::Sink;
use crate::context::Context;
use crate::observe::{Activity, SourceStatus};
use crate::queue::ReasonKind;
use crate::write_log::{BarrierEnd, WaitGroup};

pub(crate) trait Producer<K>: Send + Sync {
    /// Queues keys until `cx` stops or the source ends.
    fn run(&self, sink: &dyn Sink<K>, cx: &Context);

    /// Whether [`step`](Self::step) has something to do.
    fn is_due(&self, sink: &dyn Sink<K>) -> bool;

    /// Queues what there is now, without waiting for more.
    fn step(&self, sink: &dyn Sink<K>, cx: &Context);

    /// Queues what was sent before a drain.
    fn flush(&self, _sink: &dyn Sink<K>) {}

    /// Whether it can say again which keys exist. One that can starts once the caches are synced.
    fn can_list(&self) -> bool {
        false
    }

    /// Has it list every key soon, and then tell `group`.
    fn list_again(&self, _why: ReasonKind, group: Option<WaitGroup>) {
        if let Some(group) = group {
            group.done(BarrierEnd::Reached);
        }
    }

    fn status(&self) -> Arc<ProducerStatus>;
}

/// The part of a producer that reports can hold on to, since it borrows nothing.
#[derive(Default)]
pub(crate) struct ProducerStatus {
    pub(crate) activity: Arc<Activity>,
    pub(super) progress: Mutex<Progress>,
}

#[derive(Default)]
pub(super) struct Progress {
    pub(super) awaits_first_list: bool,
    /// Whether it has been asked to list again, and has not tried yet.
    pub(super) awaits_list: bool,
    pub(super) keys: Option<usize>,
    /// When it will next queue the keys that have not changed, if it does.
    pub(super) next_listing: Option<Instant>,
}

impl ProducerStatus {
    pub(crate) fn awaiting_first_list() -> Self {
        let progress = Progress { awaits_first_list: true, ..Progress::default() };
        Self { progress: Mutex::new(progress), ..Self::default() }
    }

    /// Returns whether it was not synced before.
    pub(crate) fn mark_synced(&self) -> bool {
        std::mem::take(&mut self.progress.lock().awaits_first_list)
    }

    pub(crate) fn report(&self, name: &Arc<str>) -> SourceStatus {
        let progress = self.progress.lock();
        SourceStatus {
            synced: !progress.awaits_first_list,
            last_error: self.activity.last_error(),
            objects: progress.keys,
            ..SourceStatus::healthy(name)
        }
    }

    pub(crate) fn is_settled(&self) -> bool {
        !self.progress.lock().awaits_list
    }

    pub(crate) fn next_listing(&self) -> Option<Instant> {
        self.progress.lock().next_listing
    }
}
