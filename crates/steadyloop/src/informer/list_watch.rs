//! What an informer needs from the system that it mirrors.

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::{fmt, io};

use crossbeam_channel::{Receiver, bounded, select};

use crate::context::Context;
use crate::failure::{BoxError, Panic};
use crate::stop::Stopped;

/// A collection that can be listed, and then watched from the version of that list.
///
/// Versions are numbers that grow with every change to the collection, as Kubernetes' resource
/// versions and etcd's revisions do.
///
/// ```
/// use std::sync::{Arc, Mutex};
/// use steadyloop::crossbeam_channel::{Sender, unbounded};
/// use steadyloop::informer::{BoxWatch, Event, Item, ListWatch, Page, WatchError};
/// use steadyloop::{Context, Informer};
///
/// /// Orders that are only ever added. The order with id N made version N.
/// #[derive(Default)]
/// struct Orders(Mutex<(Vec<String>, Vec<Sender<Event<u64, String>>>)>);
///
/// fn items(orders: &[String]) -> impl Iterator<Item = Item<u64, String>> {
///     (1..).zip(orders).map(|(id, order)| Item::new(id, id, order.clone()))
/// }
///
/// impl Orders {
///     fn add(&self, order: &str) {
///         let (orders, watches) = &mut *self.0.lock().unwrap();
///         orders.push(order.to_owned());
///         let id = orders.len() as u64;
///         watches.retain(|watch| watch.send(Event::Put(Item::new(id, id, order.to_owned()))).is_ok());
///     }
/// }
///
/// impl ListWatch for Orders {
///     type Key = u64;
///     type Object = String;
///
///     fn name(&self) -> String {
///         "orders".to_owned()
///     }
///
///     fn list(&self, _: Option<&str>, _: &Context) -> Result<Page<u64, String>, WatchError> {
///         let (orders, _) = &*self.0.lock().unwrap();
///         Ok(Page::new(items(orders).collect(), orders.len() as u64))
///     }
///
///     fn watch(&self, after: u64, _: &Context) -> Result<BoxWatch<u64, String>, WatchError> {
///         let ((orders, watches), (watch, events)) = (&mut *self.0.lock().unwrap(), unbounded());
///         if after > orders.len() as u64 {
///             return Err(WatchError::expired("the orders have gone back"));
///         }
///         for missed in items(orders).skip(after as usize) {
///             watch.send(Event::Put(missed)).map_err(WatchError::failed)?;
///         }
///         watches.push(watch);
///         Ok(Box::new(events))
///     }
/// }
///
/// let (orders, cx) = (Arc::new(Orders::default()), Context::background());
/// orders.add("tea");
/// let cache = Informer::new(Arc::clone(&orders));
/// let _running = cache.start(&cx)?; // or name `cache.keys()` among a controller's sources
/// cache.wait_synced(&cx)?;
/// assert_eq!(cache.get(&1)?.unwrap().as_str(), "tea");
/// # Ok::<(), steadyloop::BoxError>(())
/// ```
#[doc(alias = "ListerWatcher")]
pub trait ListWatch: Send + Sync + 'static {
    /// What tells the objects apart. Caches are in this order.
    type Key: Clone + Ord + fmt::Debug + Send + Sync + 'static;
    /// What is stored under a key.
    type Object: Send + Sync + 'static;

    /// What the collection is called in errors and reports, such as `pods`.
    fn name(&self) -> String;

    /// Reads one page. The first page must show every write that was finished before the call, and
    /// the later ones belong to the same version.
    ///
    /// `token` is `None` for the first page, and then what the page before gave.
    fn list(
        &self,
        token: Option<&str>,
        cx: &Context,
    ) -> Result<Page<Self::Key, Self::Object>, WatchError>;

    /// Opens a stream of the changes after version `after`. It must end when `cx` stops.
    ///
    /// If `after` is too old, or is ahead of the collection as it is after a restore, return
    /// [`WatchError::expired`]. A watch that waited for that version would leave the cache stale.
    fn watch(
        &self,
        after: u64,
        cx: &Context,
    ) -> Result<BoxWatch<Self::Key, Self::Object>, WatchError>;

    /// The version at which the object under `key` last changed, or `None` if the collection has no
    /// such object. Like a list, it must show every write that was finished before the call.
    ///
    /// It resolves a [write with an unknown outcome](super::Wrote::in_doubt) while the watch stays
    /// open, and `cx` stops after ten seconds. If it is [refused](WatchError::refused), as it is by
    /// default, or has failed for 30 seconds, the informer lists instead.
    fn current_version(&self, key: &Self::Key, cx: &Context) -> Result<Option<u64>, WatchError> {
        let _ = (key, cx);
        Err(WatchError::refused("this source cannot read one object"))
    }

    /// Its name in metrics, without any part that names an object. It is no part of the API.
    #[doc(hidden)]
    fn metric_label(&self) -> String {
        self.name()
    }
}

/// Any [`Watch`].
pub type BoxWatch<K, T> = Box<dyn Watch<K, T>>;

/// An open stream of changes, in order. A crossbeam `Receiver` of events is one.
pub trait Watch<K, T>: Send {
    /// Blocks for the next event. `None` means that the stream was closed, or that `cx` stopped.
    fn next(&mut self, cx: &Context) -> Result<Option<Event<K, T>>, WatchError>;

    /// Whether [`next`](Self::next) would return without blocking. Only a
    /// [`Stepper`](crate::step::Stepper) asks, so a stream from a real server can keep the default.
    fn is_ready(&mut self) -> bool {
        true
    }
}

/// One object, as listed or watched.
#[derive(Debug)]
pub struct Item<K, T> {
    pub(super) key: K,
    pub(super) version: u64,
    pub(super) uid: u64,
    pub(super) object: Result<T, BoxError>,
}

/// Part of a list.
#[derive(Debug)]
pub struct Page<K, T> {
    pub(super) items: Vec<Item<K, T>>,
    pub(super) version: u64,
    pub(super) next: Option<String>,
}

/// One step of a watch.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<K, T> {
    /// An object was added or changed.
    Put(Item<K, T>),
    /// The object under this key was deleted, at this version.
    Delete(K, u64),
    /// Nothing else has changed up to this version.
    Progress(u64),
    /// Events that share a version, as those of one transaction do. A reader sees all or none.
    Together(Vec<Self>),
}

/// Why a list or a watch failed, which decides what the informer does next.
///
/// The informer reports it as `cannot list NAME: CAUSE` or `cannot watch NAME: CAUSE`, so the cause
/// should say only why.
#[derive(Debug)]
pub struct WatchError {
    pub(super) kind: FailureKind,
    cause: BoxError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    Failed,
    Expired,
    Refused,
    /// Like `Expired`, but a fault of the source and never routine.
    OutOfStep,
}

impl<K, T> Item<K, T> {
    /// An object that last changed at `version`.
    pub fn new(key: K, version: u64, object: T) -> Self {
        Self { key, version, uid: 0, object: Ok(object) }
    }

    /// An object that is there but cannot be decoded. It is reported by name, and the others keep
    /// flowing. The cache keeps what it last knew of it; if that is nothing, reading it is an error.
    pub fn unreadable(key: K, version: u64, error: impl Into<BoxError>) -> Self {
        Self { key, version, uid: 0, object: Err(error.into()) }
    }

    /// Sets what tells this object from an earlier one under the same key, so that one which was
    /// deleted and made again is seen as a deletion and an addition.
    #[must_use]
    pub fn uid(self, uid: impl Hash) -> Self {
        Self { uid: digest(uid), ..self }
    }

    pub(super) fn map<U>(self, transform: impl FnOnce(T) -> U) -> Item<K, U> {
        let object = self.object.and_then(|object| Ok(Panic::catch(|| transform(object))?));
        Item { key: self.key, version: self.version, uid: self.uid, object }
    }
}

pub(super) fn digest(uid: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    uid.hash(&mut hasher);
    hasher.finish()
}

impl<K, T> Event<K, T> {
    pub(super) fn map<U>(self, transform: &impl Fn(T) -> U) -> Event<K, U> {
        match self {
            Self::Put(item) => Event::Put(item.map(transform)),
            Self::Delete(key, version) => Event::Delete(key, version),
            Self::Progress(version) => Event::Progress(version),
            Self::Together(all) => {
                Event::Together(all.into_iter().map(|event| event.map(transform)).collect())
            }
        }
    }
}

impl<K, T> Page<K, T> {
    /// The last or only page of the collection as it was at `version`.
    pub fn new(items: Vec<Item<K, T>>, version: u64) -> Self {
        Self { items, version, next: None }
    }

    /// Says how to ask for the next page. An empty token means that there is none.
    #[must_use]
    pub fn next_token(self, token: impl Into<String>) -> Self {
        Self { next: Some(token.into()).filter(|token| !token.is_empty()), ..self }
    }
}

impl WatchError {
    /// A transient error. After a backoff, a watch resumes where it was and a list starts over.
    pub fn failed(cause: impl Into<BoxError>) -> Self {
        Self { kind: FailureKind::Failed, cause: cause.into() }
    }

    /// The server cannot resume from this version or token. After a backoff, the informer relists.
    pub fn expired(cause: impl Into<BoxError>) -> Self {
        Self { kind: FailureKind::Expired, cause: cause.into() }
    }

    /// Access is denied. It is retried like any error, but a controller that waits for its first
    /// sync gives up after ten seconds.
    pub fn refused(cause: impl Into<BoxError>) -> Self {
        Self { kind: FailureKind::Refused, cause: cause.into() }
    }

    pub(super) fn out_of_step(cause: impl Into<BoxError>) -> Self {
        Self { kind: FailureKind::OutOfStep, cause: cause.into() }
    }
}

impl From<io::Error> for WatchError {
    fn from(error: io::Error) -> Self {
        Self::failed(error)
    }
}

impl From<Stopped> for WatchError {
    fn from(stopped: Stopped) -> Self {
        Self::failed(stopped)
    }
}

impl fmt::Display for WatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for WatchError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}

impl<K: Send, T: Send> Watch<K, T> for Receiver<Event<K, T>> {
    fn next(&mut self, cx: &Context) -> Result<Option<Event<K, T>>, WatchError> {
        select! {
            recv(self) -> event => Ok(event.ok()),
            recv(cx.stop().receiver()) -> _ => Ok(None),
        }
    }

    fn is_ready(&mut self) -> bool {
        // Only receiving tells a closed channel from an idle one without yielding the thread.
        match self.is_empty().then(|| self.try_recv()) {
            None => true,
            Some(Err(error)) => error.is_disconnected(),
            // Another thread has just sent it, and it cannot be put back. So the stream ends after
            // it, and the informer watches again from there.
            Some(Ok(event)) => {
                let (last, rest) = bounded(1);
                *self = rest;
                last.send(event).is_ok()
            }
        }
    }
}

macro_rules! forward_list_watch {
    ($($pointer:ty),*) => {$(
        impl<L: ListWatch + ?Sized> ListWatch for $pointer {
            type Key = L::Key;
            type Object = L::Object;

            fn name(&self) -> String {
                L::name(self)
            }

            fn metric_label(&self) -> String {
                L::metric_label(self)
            }

            fn list(
                &self,
                token: Option<&str>,
                cx: &Context,
            ) -> Result<Page<L::Key, L::Object>, WatchError> {
                L::list(self, token, cx)
            }

            fn watch(
                &self,
                after: u64,
                cx: &Context,
            ) -> Result<BoxWatch<L::Key, L::Object>, WatchError> {
                L::watch(self, after, cx)
            }

            fn current_version(&self, key: &L::Key, cx: &Context) -> Result<Option<u64>, WatchError> {
                L::current_version(self, key, cx)
            }
        }
    )*};
}

forward_list_watch!(Arc<L>, Box<L>);
