//! What a reconcile wrote, and how its key hears that the caches show it.
//!
//! This names no cache type. An informer records its own [`CacheWrites`], and ends each barrier
//! with a [`BarrierEnd`]. That is only stored: the controller's dispatcher acts on it.

use std::any::Any;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use crate::notify::Notify;

/// The writes of the reconcile in progress. Clones share one log.
#[derive(Clone, Default)]
pub(crate) struct WriteLog(Arc<Mutex<Writes>>);

#[derive(Default)]
pub(crate) struct Writes {
    pub(crate) by_cache: Vec<Box<dyn CacheWrites>>,
    /// The low bits of each version, to recognise the events that these writes cause.
    pub(crate) versions: Vec<u16>,
    /// From `Context::note`. It is kept here so that a worker collects everything under one lock.
    pub(crate) note: Option<Arc<str>>,
}

/// One reconcile's writes to one cache.
pub(crate) trait CacheWrites: Any + Send {
    /// Has `group` told once the cache shows the writes of the reconcile that began at `began`.
    fn raise_barrier(self: Box<Self>, began: Instant, group: WaitGroup);
}

/// How a wait for a cache ended. Of several, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BarrierEnd {
    /// The cache shows every write.
    Reached,
    /// A write was in doubt. The cache shows what a later read of the server found.
    SettledByRead,
    /// A relist skipped a write's event. If the write was undone meanwhile, no event will come.
    HiddenByList,
}

/// Collects the wait groups that have finished, each with its payload, and notifies their owner.
pub(crate) struct Completions<T> {
    finished: Arc<Mutex<Vec<(T, BarrierEnd)>>>,
    notify: Notify,
}

/// One member of a wait group. The group finishes when every member is [`done`](Self::done).
#[must_use = "the group waits until this is done"]
pub(crate) struct WaitGroup(Arc<Mutex<GroupState>>);

struct GroupState {
    members: usize,
    end: BarrierEnd,
    on_done: Option<Box<dyn FnOnce(BarrierEnd) + Send>>,
}

impl WriteLog {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Writes> {
        self.0.lock()
    }

    pub(crate) fn take(&self) -> Writes {
        mem::take(&mut self.0.lock())
    }
}

impl<T: Send + 'static> Completions<T> {
    pub(crate) fn new(notify: &Notify) -> Self {
        Self { finished: Arc::default(), notify: notify.clone() }
    }

    /// Starts a group. `add_members` is given one member, to [`add`](WaitGroup::add) the rest to.
    pub(crate) fn wait_for(&self, payload: T, add_members: impl FnOnce(&WaitGroup)) {
        let finished = Arc::clone(&self.finished);
        let notify = self.notify.clone();
        let on_done = Box::new(move |end| {
            finished.lock().push((payload, end));
            notify.notify();
        });
        let state = GroupState { members: 1, end: BarrierEnd::Reached, on_done: Some(on_done) };
        let first = WaitGroup(Arc::new(Mutex::new(state)));
        add_members(&first);
        first.done(BarrierEnd::Reached);
    }

    pub(crate) fn take(&self) -> Vec<(T, BarrierEnd)> {
        mem::take(&mut self.finished.lock())
    }
}

impl WaitGroup {
    pub(crate) fn add(&self) -> Self {
        self.0.lock().members += 1;
        Self(Arc::clone(&self.0))
    }

    /// Never blocks, and runs no code of a user.
    pub(crate) fn done(self, end: BarrierEnd) {
        let mut state = self.0.lock();
        state.members -= 1;
        state.end = state.end.max(end);
        if state.members == 0
            && let Some(on_done) = state.on_done.take()
        {
            on_done(state.end);
        }
    }
}
