//! An informer as one controller's source, with its key and object types erased.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::cache::Change;
use super::shared::Shared;
use super::writes::{Expected, WaitGroup, Wrote};
use crate::context::Context;
use crate::failure::Panic;
use crate::notify::Notify;
use crate::observe::SourceStatus;

/// What the runtime needs of any informer.
pub(crate) trait AnyInformer: Send + Sync {
    fn name(&self) -> &Arc<str>;
    fn status(&self) -> SourceStatus;
    fn is_synced(&self) -> bool;
    /// Whether it waits for news, or is failing, and is not on its way to a watch.
    fn is_settled(&self) -> bool;
    fn refused_since(&self) -> Option<Instant>;
    /// Keeps `latch` shut until a list that begins after this call is in the cache.
    fn refresh(&self, wait_group: WaitGroup);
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

/// Rings a bell for an informer's changes and status until it is dropped.
pub(crate) struct Subscription {
    informer: Arc<dyn AnyInformer>,
    id: u64,
}

/// The keys that one round of mapping gave.
pub(crate) struct Mapped<C> {
    /// Each with the low bits of the version of the change that gave it.
    pub(crate) keys: Vec<(C, u16)>,
    /// Whether these come from every object, and not from changes.
    pub(crate) is_listing: bool,
    pub(crate) changes: usize,
    /// The object on which the mapper panicked, if it did.
    pub(crate) panic: Option<(String, Panic)>,
}

pub(crate) trait Mapper<C>: Send {
    /// Maps the changes since the last call, or every object on the first.
    fn map_changes(&mut self, subscription: &Subscription) -> Mapped<C>;
    fn map_all(&mut self) -> Mapped<C>;
}

pub(super) struct MapWith<K, T, F> {
    pub(super) shared: Arc<Shared<K, T>>,
    pub(super) map: F,
}

impl RunningInformer {
    pub(crate) fn new(informer: Arc<dyn AnyInformer>, cx: &Context) -> io::Result<Self> {
        Arc::clone(&informer).add_user(cx)?;
        Ok(Self(informer))
    }

    pub(crate) fn informer(&self) -> &Arc<dyn AnyInformer> {
        &self.0
    }
}

impl Drop for RunningInformer {
    fn drop(&mut self) {
        self.0.remove_user();
    }
}

impl Debug for RunningInformer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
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

impl<K: Debug, T, F> MapWith<K, T, F> {
    fn map<C>(&mut self, changes: Vec<Change<K, T>>, is_listing: bool) -> Mapped<C>
    where
        F: FnMut(&Change<K, T>, &mut dyn FnMut(C)),
    {
        let mut mapped =
            Mapped { keys: Vec::new(), is_listing, changes: changes.len(), panic: None };
        for change in changes {
            let mut emit = |key: C| mapped.keys.push((key, change.version as u16));
            if let Err(panic) = Panic::catch(|| (self.map)(&change, &mut emit)) {
                mapped.panic.get_or_insert_with(|| (format!("{:?}", change.key), panic));
            }
        }
        mapped
    }
}

impl<K, T, C, F> Mapper<C> for MapWith<K, T, F>
where
    K: Clone + Ord + Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
    F: FnMut(&Change<K, T>, &mut dyn FnMut(C)) + Send,
{
    fn map_changes(&mut self, subscription: &Subscription) -> Mapped<C> {
        let (changes, is_listing) = self.shared.take_changes(subscription.id);
        self.map(changes, is_listing)
    }

    fn map_all(&mut self) -> Mapped<C> {
        let additions = self.shared.cache.read().as_additions().collect();
        self.map(additions, true)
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
        let state = self.state.lock();
        SourceStatus {
            name: Arc::clone(&self.name),
            synced: cache.synced,
            last_error: state.last_error.as_ref().or(state.unreadable.values().next()).cloned(),
            objects: Some(cache.objects.len()),
        }
    }

    fn is_synced(&self) -> bool {
        self.cache.read().synced
    }

    fn is_settled(&self) -> bool {
        let state = self.state.lock();
        (state.is_watching && !state.list_wanted) || state.last_error.is_some()
    }

    fn refused_since(&self) -> Option<Instant> {
        self.state.lock().refused_since
    }

    fn refresh(&self, wait_group: WaitGroup) {
        let mut expected = Expected::new();
        expected.add(Wrote::unknown());
        self.hold(expected, wait_group);
    }

    fn break_watch(&self, then_list: bool) {
        if then_list { self.list_again() } else { self.hang_up() }
    }

    fn is_due(&self) -> bool {
        self.runner.try_lock().is_some_and(|mut it| it.as_mut().is_some_and(|it| it.is_due(self)))
    }

    fn step(&self) {
        if let Some(mut runner) = self.runner.try_lock()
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
        Shared::subscribe(self, notify)
    }

    fn unsubscribe(&self, id: u64) {
        Shared::unsubscribe(self, id);
    }
}
