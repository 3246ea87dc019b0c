//! An informer with its key and object types erased, as the runtime and the stepper see it.

use std::fmt::{self, Debug};
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::shared::Shared;
use crate::context::Context;
use crate::notify::Notify;
use crate::observe::{Activity, SourceStatus};
use crate::write_log::WaitGroup;

pub(crate) trait AnyInformer: Send + Sync {
    fn name(&self) -> &Arc<str>;
    /// Without how long it has been busy, which its [`activities`](Self::activities) tell.
    fn status(&self) -> SourceStatus;
    fn activities(&self) -> [Arc<Activity>; 2];
    fn is_synced(&self) -> bool;
    /// Whether it waits for news, or is failing, and is not on its way to a watch.
    fn is_settled(&self) -> bool;
    fn refused_since(&self) -> Option<Instant>;
    /// Tells `group` once a list that begins after this call is in the cache.
    fn refresh(&self, group: WaitGroup, unless_it_fails: bool);
    /// Ends the open watch as a broken connection would.
    fn break_watch(&self, then_list: bool);
    fn is_due(&self) -> bool;
    fn step(&self);
    fn add_user(self: Arc<Self>, cx: &Context) -> io::Result<()>;
    fn remove_user(&self);
    fn subscribe(&self, notify: Notify) -> u64;
    fn unsubscribe(&self, id: u64);
}

/// Keeps an informer running until it is dropped. Made by [`Informer::start`](super::Informer::start).
#[must_use = "dropping this stops the informer"]
pub struct RunningInformer(Arc<dyn AnyInformer>);

/// Notifies of an informer's changes and status until it is dropped.
pub(crate) struct Subscription {
    informer: Arc<dyn AnyInformer>,
    pub(super) id: u64,
}

impl RunningInformer {
    pub(crate) fn new(informer: Arc<dyn AnyInformer>, cx: &Context) -> io::Result<Self> {
        Arc::clone(&informer).add_user(cx)?;
        Ok(Self(informer))
    }
}

impl Drop for RunningInformer {
    fn drop(&mut self) {
        self.0.remove_user();
    }
}

impl Debug for RunningInformer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunningInformer").field(self.0.name()).finish()
    }
}

impl Subscription {
    pub(crate) fn new(informer: Arc<dyn AnyInformer>, notify: &Notify) -> Self {
        Self { id: informer.subscribe(notify.clone()), informer }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.informer.unsubscribe(self.id);
    }
}

impl<K, T> AnyInformer for Shared<K, T>
where
    K: Clone + Ord + Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    fn name(&self) -> &Arc<str> {
        &self.name
    }

    fn status(&self) -> SourceStatus {
        let cache = self.cache.read();
        let unreadable =
            || cache.unreadable.values().next().map(|problem| problem.object.to_string());
        let last_error = self.last_error().or_else(unreadable);
        let state = self.state.lock();
        SourceStatus {
            synced: cache.synced,
            last_error,
            lists: state.lists_begun,
            watch_restarts: state.watches_opened.saturating_sub(1),
            objects: Some(cache.objects.len()),
            ..SourceStatus::healthy(&self.name)
        }
    }

    fn activities(&self) -> [Arc<Activity>; 2] {
        [Arc::clone(&self.activity), Arc::clone(&self.read_activity)]
    }

    fn is_synced(&self) -> bool {
        self.cache.read().synced
    }

    fn is_settled(&self) -> bool {
        let state = self.state.lock();
        (state.is_watching && !state.list_wanted) || self.activity.last_error().is_some()
    }

    fn refused_since(&self) -> Option<Instant> {
        self.state.lock().refused_since
    }

    fn refresh(&self, group: WaitGroup, unless_it_fails: bool) {
        Shared::refresh(self, group, unless_it_fails);
    }

    fn break_watch(&self, then_list: bool) {
        if then_list { self.list_again() } else { self.cancel_watch() }
    }

    fn is_due(&self) -> bool {
        let is_read_due = self.state.lock().is_read_due();
        is_read_due
            || self
                .runner
                .try_lock()
                .is_some_and(|mut runner| runner.as_mut().is_some_and(|runner| runner.is_due(self)))
    }

    fn step(&self) {
        let state = self.state.lock();
        let running = state.running.as_ref().filter(|_| state.is_read_due());
        let reading = running.map(|running| running.cx.clone());
        drop(state);
        if let Some(cx) = reading {
            self.read_back_one(&cx);
        } else if let Some(mut runner) = self.runner.try_lock()
            && let Some(runner) = runner.as_mut()
            && runner.is_due(self)
        {
            runner.step(self);
        }
    }

    fn add_user(self: Arc<Self>, cx: &Context) -> io::Result<()> {
        Shared::add_user(&self, cx)
    }

    fn remove_user(&self) {
        Shared::remove_user(self);
    }

    fn subscribe(&self, notify: Notify) -> u64 {
        self.state.lock().subscribers.add(notify)
    }

    fn unsubscribe(&self, id: u64) {
        self.state.lock().subscribers.remove(id);
        self.room.notify();
    }
}
