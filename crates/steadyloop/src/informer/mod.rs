//! Caches that a list and a watch keep up to date.
//!
//! - The cache never goes back in time, and a reader never sees half of a list.
//! - What changed while the watch was down is reported by the next list.
//! - After a reconcile writes, its key does not run again until the cache shows that write.
//! - A failing source is retried with backoff, never in a hot loop.
//! - A slow subscriber slows the informer down, and no backlog grows without bound.

mod cache;
mod index;
mod list_watch;
mod reflector;
mod runner;
mod shared;
mod subscription;
mod transform;
mod writes;

use std::any::Any;
use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt, io};

use parking_lot::RwLockReadGuard;

use crate::context::Context;
use crate::notify::Notify;
use crate::source::Source;
use cache::Cache;
pub use cache::Change;
pub use index::Index;
pub use list_watch::{BoxWatch, Event, Item, ListWatch, Page, Watch, WatchError};
use shared::Shared;
use subscription::MapWith;
pub use subscription::RunningInformer;
pub(crate) use subscription::{AnyInformer, Mapped, Mapper, Subscription};
use transform::Transformed;
pub use writes::Wrote;
use writes::{CacheWrites, Expected};
pub(crate) use writes::{WaitGroup, Writes, Written};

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
pub struct Informer<K, T>(Arc<Shared<K, T>>);

/// A cache was read before its first list was in, or after it stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotSynced {
    name: Arc<str>,
    last_error: Option<String>,
}

/// Reading.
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

    /// The object under `key`.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Result<Option<Arc<T>>, NotSynced>
    where
        K: Borrow<Q>,
    {
        Ok(self.synced_cache()?.objects.get(key).map(|stored| Arc::clone(&stored.object)))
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
    /// If the watch does not get there within two seconds, the informer lists again.
    pub fn wrote(&self, cx: &Context, wrote: Wrote<K>) {
        let Some(writes) = &cx.writes else {
            return;
        };
        let mut written = writes.record(&wrote);
        let earlier = (written.by_cache.iter_mut())
            .filter_map(|writes| (&mut **writes as &mut dyn Any).downcast_mut::<WritesTo<K, T>>())
            .find(|writes| Arc::ptr_eq(&writes.shared, &self.0));
        if let Some(earlier) = earlier {
            return earlier.expected.add(wrote);
        }
        let mut expected = Expected::new();
        expected.add(wrote);
        written.by_cache.push(Box::new(WritesTo { shared: Arc::clone(&self.0), expected }));
    }

    fn synced_cache(&self) -> Result<RwLockReadGuard<'_, Cache<K, T>>, NotSynced> {
        let cache = self.0.cache.read();
        if cache.synced {
            return Ok(cache);
        }
        let last_error = self.0.state.lock().last_error.clone();
        Err(NotSynced { name: Arc::clone(&self.0.name), last_error })
    }

    fn erased(&self) -> Arc<dyn AnyInformer> {
        Arc::<Shared<K, T>>::clone(&self.0)
    }
}

/// As a controller's source. Mappers run on one thread for each controller, once all the caches
/// that it names are synced, and may read them.
impl<K, T> Informer<K, T>
where
    K: Clone + Ord + fmt::Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    /// Queues the key of each object that changes.
    pub fn keys<'a>(&self) -> Source<'a, K> {
        self.map_changes(|change| [change.key().clone()])
    }

    /// Queues the keys that `keys_of` gives for an object that changes, such as its owner's. It is
    /// asked about the object both as it was and as it is.
    pub fn map<'a, C, I: IntoIterator<Item = C>>(
        &self,
        mut keys_of: impl FnMut(&T) -> I + Send + 'a,
    ) -> Source<'a, C> {
        self.source(move |change, emit| change.objects().flat_map(&mut keys_of).for_each(emit))
    }

    /// Queues the keys that `keys_of` gives for each change.
    pub fn map_changes<'a, C, I: IntoIterator<Item = C>>(
        &self,
        mut keys_of: impl FnMut(&Change<K, T>) -> I + Send + 'a,
    ) -> Source<'a, C> {
        self.source(move |change, emit| keys_of(change).into_iter().for_each(emit))
    }

    /// Queues nothing, and only makes sure that the cache runs and is synced.
    pub fn read_only<'a, C>(&self) -> Source<'a, C> {
        Source::informer(self.erased(), None)
    }

    fn source<'a, C>(
        &self,
        map: impl FnMut(&Change<K, T>, &mut dyn FnMut(C)) + Send + 'a,
    ) -> Source<'a, C> {
        Source::informer(
            self.erased(),
            Some(Box::new(MapWith { shared: Arc::clone(&self.0), map })),
        )
    }
}

struct WritesTo<K, T> {
    shared: Arc<Shared<K, T>>,
    expected: Expected<K>,
}

impl<K, T> CacheWrites for WritesTo<K, T>
where
    K: Clone + Ord + fmt::Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    fn hold(self: Box<Self>, wait_group: WaitGroup) {
        self.shared.hold(self.expected, wait_group);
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

impl fmt::Display for NotSynced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
