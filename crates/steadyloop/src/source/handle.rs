//! Keys from the code that embeds the controller, which may wait for them.

use std::fmt;
use std::hash::Hash;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::{Sink, Source, SourceKind, Waiter};
use crate::wait_error::WaitError;

/// Queues keys from anywhere, and can wait until one has been reconciled. Cheap to clone.
///
/// It serves one controller at a time. Keys that are added before that starts are kept for it, and
/// those that are added after it has stopped are dropped.
///
/// ```
/// use std::{thread, time::Duration};
/// use steadyloop::{Action, BoxError, Context, Controller, Manager, Sources, Stop, source};
///
/// struct Orders(source::Handle<u32>);
///
/// impl Controller for Orders {
///     type Key = u32;
///     type Error = BoxError;
///
///     fn sources(&self) -> Sources<'_, u32> {
///         Sources::new().with(self.0.source())
///     }
///
///     fn reconcile(&self, _order: &u32, _: &Context) -> Result<Action, BoxError> {
///         Ok(Action::Done)
///     }
/// }
///
/// let orders = source::Handle::new();
/// let (shutdown, stop) = Stop::new();
/// let manager = Manager::new().controller(Orders(orders.clone()));
/// let running = thread::spawn(move || manager.run_until(2, &stop));
///
/// orders.add_and_wait(7, Duration::from_secs(60))?;
/// shutdown.stop();
/// running.join().unwrap()?;
/// # Ok::<(), BoxError>(())
/// ```
pub struct Handle<K>(Arc<RwLock<Link<K>>>);

enum Link<K> {
    /// The mutex keeps a handle `Send` and `Sync` for a key that is only `Send`.
    NotYet(Mutex<Vec<(K, Request)>>),
    To(Arc<dyn Sink<K>>),
    Ended,
}

enum Request {
    Now,
    After(Duration),
    Wait(Waiter),
}

impl<K: Clone + Eq + Hash + fmt::Debug + Send + Sync + 'static> Handle<K> {
    /// A handle that no controller has yet.
    pub fn new() -> Self {
        Self(Arc::new(RwLock::new(Link::NotYet(Mutex::default()))))
    }

    /// The source for the controller to return.
    pub fn source<'a>(&self) -> Source<'a, K> {
        Source::one("handle", SourceKind::Handle(self.clone()))
    }

    /// Queues `key`.
    pub fn add(&self, key: K) {
        self.request(key, Request::Now);
    }

    /// Queues `key` after `delay`. A key has one timer, and the earliest wins.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.request(key, Request::After(delay));
    }

    /// Queues `key`, and blocks until a reconcile of it that began after this call has succeeded.
    ///
    /// The wait goes on through retries, and on a standby in case it takes over; the time-out then
    /// says who leads. It is in real time, whatever the manager's clock.
    pub fn add_and_wait(&self, key: K, timeout: Duration) -> Result<(), WaitError> {
        let (waiter, answer) = Waiter::new();
        self.request(key, Request::Wait(waiter));
        answer.wait(timeout).map_err(|error| match (error, &*self.0.read()) {
            (WaitError::TimedOut(last_error), Link::To(sink)) => {
                let paused = sink.is_paused().then(|| "the controller is paused".into());
                WaitError::TimedOut(sink.standby_reason().or(paused).or(last_error))
            }
            (error, _) => error,
        })
    }

    fn request(&self, key: K, request: Request) {
        // Callers share the lock, so that one who waits for the queue holds up no other.
        match &*self.0.read() {
            Link::NotYet(early) => early.lock().push((key, request)),
            Link::To(sink) => request.send(key, &**sink),
            Link::Ended => {}
        }
    }

    /// Returns false if another controller has the handle.
    pub(crate) fn attach(&self, sink: Arc<dyn Sink<K>>) -> bool {
        let mut link = self.0.write();
        if matches!(*link, Link::To(_)) {
            return false;
        }
        if let Link::NotYet(early) = mem::replace(&mut *link, Link::To(Arc::clone(&sink))) {
            early.into_inner().into_iter().for_each(|(key, request)| request.send(key, &*sink));
        }
        true
    }

    pub(crate) fn detach(&self) {
        *self.0.write() = Link::Ended;
    }
}

impl Request {
    fn send<K>(self, key: K, sink: &dyn Sink<K>) {
        match self {
            Self::Now => sink.add(key),
            Self::After(delay) => sink.add_after(key, delay),
            Self::Wait(waiter) => sink.add_awaited(key, waiter),
        }
    }
}

impl<K> Clone for Handle<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K: Clone + Eq + Hash + fmt::Debug + Send + Sync + 'static> Default for Handle<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> fmt::Debug for Handle<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
