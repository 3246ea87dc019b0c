//! Caches that a list and a watch keep up to date.
//!
//! - A list is applied atomically, and the cache goes back in time only after a restore.
//! - What changed while the watch was down is reported by the next list.
//! - After a reconcile writes, its key does not run again until the cache shows that write.
//! - A write with an unknown outcome costs one read. Relists are a last resort, and rate-limited.
//! - A failing source is retried with backoff, never in a hot loop.
//! - A slow subscriber slows the informer down, and no backlog grows without bound.

mod barriers;
mod cache;
mod erased;
mod index;
mod list_watch;
mod metrics;
mod read_back;
mod reflector;
mod relists;
mod request;
mod runner;
mod shared;
mod subscribers;
mod transform;
mod writes;

use std::any::Any;
use std::borrow::Borrow;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{error, fmt, io};

use parking_lot::RwLockReadGuard;

use crate::context::Context;
use crate::notify::Notify;
use crate::write_log::{CacheWrites, WaitGroup};
use cache::Cache;
pub use cache::Change;
pub use erased::RunningInformer;
pub(crate) use erased::{AnyInformer, Subscription};
pub use index::Index;
pub use list_watch::{BoxWatch, Event, Item, ListWatch, Page, Watch, WatchError};
use shared::Shared;
pub(crate) use subscribers::{Batch, ChangeFilter};
use transform::Transformed;
pub use writes::Wrote;
use writes::{Effect, Expectations};

/// A cache of objects of type `T` under keys of type `K`, kept up to date from a [`ListWatch`].
///
/// Clones share one cache and one watch. It starts with the first controller that names it as a
/// source, and stops and empties with the last. [`ListWatch`] shows how to make one.
///
/// ```
/// use steadyloop::{Action, BoxError, Context, Controller, Informer, Sources};
///
/// struct Team { size: usize }
/// struct Seat { team: String }
///
/// struct Seating {
///     teams: Informer<String, Team>,
///     seats: Informer<u32, Seat>,
/// }
///
/// impl Controller for Seating {
///     type Key = String;
///     type Error = BoxError;
///
///     fn sources(&self) -> Sources<'_, String> {
///         Sources::new().with(self.teams.keys()).with(self.seats.map(|seat| [seat.team.clone()]))
///     }
///
///     fn reconcile(&self, name: &String, _: &Context) -> Result<Action, BoxError> {
///         let wanted = self.teams.get(name)?.map_or(0, |team| team.size);
///         let found = self.seats.list()?.iter().filter(|seat| seat.team == *name).count();
///         println!("{name} has {found} of {wanted} seats");
///         Ok(Action::Done)
///     }
/// }
/// ```
#[doc(alias = "SharedInformer", alias = "Reflector", alias = "Lister")]
pub struct Informer<K, T>(Arc<Shared<K, T>>);

/// A cache cannot be read: it has not synced yet, it has stopped, or the object that was asked for
/// has never decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotSynced {
    name: Arc<str>,
    last_error: Option<String>,
    is_unreadable: bool,
}

impl<K, T> Informer<K, T>
where
    K: Clone + Ord + fmt::Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    /// An informer that keeps the objects of `source` as they are.
    pub fn new(source: impl ListWatch<Key = K, Object = T>) -> Self {
        Self(Shared::new(Box::new(source)))
    }

    /// An informer that keeps only what `transform` makes of each object.
    pub fn with_transform<S: ListWatch<Key = K>>(
        source: S,
        transform: impl Fn(S::Object) -> T + Send + Sync + 'static,
    ) -> Self {
        Self::new(Transformed { inner: source, transform: Arc::new(transform) })
    }

    /// Reconnects when a list or a watch has been silent for this long, instead of five minutes.
    /// It holds for every clone.
    #[must_use]
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        self.0.state.lock().idle_timeout = timeout;
        self
    }

    /// The object under `key`. `None` means that there is none.
    ///
    /// One that exists but has never [decoded](Item::unreadable) is an error, and is left out of
    /// lists and indexes.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Result<Option<Arc<T>>, NotSynced>
    where
        K: Borrow<Q>,
    {
        let cache = self.synced_cache()?;
        if let Some(stored) = cache.objects.get(key) {
            return Ok(Some(Arc::clone(&stored.object)));
        }
        cache.unreadable.get(key).map_or(Ok(None), |problem| {
            let last_error = Some(problem.object.to_string());
            Err(NotSynced { name: Arc::clone(&self.0.name), last_error, is_unreadable: true })
        })
    }

    /// Every object, in the order of their keys.
    pub fn list(&self) -> Result<Vec<Arc<T>>, NotSynced> {
        Ok(self.synced_cache()?.objects.values().map(|stored| Arc::clone(&stored.object)).collect())
    }

    /// The objects from the key `first` onwards, for as long as their keys satisfy `keep`: those
    /// under one prefix, say. `keep` runs with the cache locked.
    pub fn list_from(
        &self,
        first: &K,
        keep: impl Fn(&K) -> bool,
    ) -> Result<Vec<Arc<T>>, NotSynced> {
        let cache = self.synced_cache()?;
        let run = cache.objects.range(first..).take_while(|(key, _)| keep(key));
        Ok(run.map(|(_, stored)| Arc::clone(&stored.object)).collect())
    }

    /// Whether the cache can be read.
    pub fn is_synced(&self) -> bool {
        self.0.is_synced()
    }

    /// Runs the informer outside a manager, on the clock of `cx`, until the result is dropped.
    pub fn start(&self, cx: &Context) -> io::Result<RunningInformer> {
        RunningInformer::new(self.erased(), cx)
    }

    /// Blocks until the cache can be read. If `cx` stops first, the error says what went wrong.
    pub fn wait_synced(&self, cx: &Context) -> Result<(), NotSynced> {
        let notify = Notify::default();
        let _listening = (Subscription::new(self.erased(), &notify), notify.notify_on(cx.stop()));
        while notify.handle(|| !self.is_synced() && !cx.stop().is_stopped()) {
            notify.wait();
        }
        self.synced_cache().map(drop)
    }

    /// Tells the informer of a write to its collection. If `cx` is a reconcile's, that key is
    /// parked afterwards, holding no worker, until the cache shows the write.
    ///
    /// If the watch makes no progress towards the write for two seconds, the informer relists. The
    /// first such relist is immediate, and later ones back off from 1 to 15 seconds.
    pub fn wrote(&self, cx: &Context, wrote: Wrote<K>) {
        let Some(log) = &cx.writes else {
            return;
        };
        let mut writes = log.lock();
        if let Effect::Version(version) = wrote.0 {
            writes.versions.push(version as u16);
        }
        let earlier = (writes.by_cache.iter_mut())
            .filter_map(|writes| (&mut **writes as &mut dyn Any).downcast_mut::<WritesTo<K, T>>())
            .find(|writes| Arc::ptr_eq(&writes.shared, &self.0));
        match earlier {
            Some(earlier) => earlier.expected.add(wrote),
            None => {
                let expected = Expectations::of(wrote);
                writes.by_cache.push(Box::new(WritesTo { shared: Arc::clone(&self.0), expected }));
            }
        }
    }

    /// The changes since the last call. The first call gives every object, and says so.
    pub(crate) fn take_changes(
        &self,
        subscription: &Subscription,
        filter: Option<ChangeFilter<K, T>>,
    ) -> (Vec<Batch<K, T>>, bool) {
        let cache = self.0.cache.read();
        let mut state = self.0.state.lock();
        if !state.subscribers.have_room() {
            self.0.room.notify();
        }
        let backlog = state.subscribers.take(subscription.id, filter);
        drop(state);
        match backlog {
            Some(batches) => (batches, false),
            None => (vec![Arc::new(cache.as_additions().collect())], true),
        }
    }

    /// Every object, as if it had just been added.
    pub(crate) fn as_additions(&self) -> Batch<K, T> {
        Arc::new(self.0.cache.read().as_additions().collect())
    }

    pub(crate) fn erased(&self) -> Arc<dyn AnyInformer> {
        Arc::<Shared<K, T>>::clone(&self.0)
    }

    fn synced_cache(&self) -> Result<RwLockReadGuard<'_, Cache<K, T>>, NotSynced> {
        let cache = self.0.cache.read();
        if cache.synced {
            return Ok(cache);
        }
        let last_error = self.0.last_error();
        Err(NotSynced { name: Arc::clone(&self.0.name), last_error, is_unreadable: false })
    }
}

struct WritesTo<K, T> {
    shared: Arc<Shared<K, T>>,
    expected: Expectations<K>,
}

impl<K, T> CacheWrites for WritesTo<K, T>
where
    K: Clone + Ord + fmt::Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    fn raise_barrier(self: Box<Self>, began: Instant, group: WaitGroup) {
        self.shared.raise_barrier(self.expected, began, group);
    }
}

impl<K, T> Clone for Informer<K, T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K, T> fmt::Debug for Informer<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Informer").field(&self.0.name).finish()
    }
}

impl NotSynced {
    /// Whether the cache is synced, and it is this one object that has never decoded.
    pub fn is_unreadable(&self) -> bool {
        self.is_unreadable
    }
}

impl fmt::Display for NotSynced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(problem) = self.last_error.as_ref().filter(|_| self.is_unreadable) {
            return f.write_str(problem);
        }
        write!(f, "the cache of {} is not synced", self.name)?;
        match &self.last_error {
            Some(error) => write!(f, ": {error}"),
            None => f.write_str(
                "; name it among the controller's sources, with `read_only` if it queues nothing",
            ),
        }
    }
}

impl error::Error for NotSynced {}

impl From<NotSynced> for io::Error {
    fn from(error: NotSynced) -> Self {
        Self::other(error)
    }
}
