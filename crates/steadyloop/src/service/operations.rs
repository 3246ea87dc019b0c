//! At most one background operation for each key.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::operation::Operation;
use crate::backoff::Backoff;
use crate::context::Context;
use crate::failure::{BoxError, Panic, report};
use crate::source::{Handle, Source};

/// Runs slow work off a controller's workers: one operation for each key, with backoff after a
/// failure. Dropping it cancels them all, and waits for them.
///
/// A reconcile calls [`ensure`](Self::ensure) and returns. [`source`](Self::source) queues the key
/// again when the operation has succeeded, or when the backoff after its failure is over.
///
/// ```
/// use steadyloop::service::{OperationStatus, Operations};
/// use steadyloop::{Action, BoxError, Context, Controller, Sources};
///
/// struct Images(Operations<String, Vec<u8>>);
///
/// impl Controller for Images {
///     type Key = String;
///     type Error = BoxError;
///
///     fn sources(&self) -> Sources<'_, String> {
///         Sources::new().with(self.0.source()) // beside whatever names the images
///     }
///
///     fn reconcile(&self, image: &String, cx: &Context) -> Result<Action, BoxError> {
///         let path = image.clone();
///         if let OperationStatus::Done(bytes) = self.0.ensure(cx, image, |_| std::fs::read(path)) {
///             println!("{image} has {} bytes", bytes.len());
///         }
///         Ok(Action::Done)
///     }
/// }
/// ```
pub struct Operations<K, T> {
    name: String,
    backoff: Backoff,
    by_key: Mutex<HashMap<K, Entry<T>>>,
    finished: Handle<K>,
    /// A handle that no controller takes would keep its keys for ever.
    has_source: AtomicBool,
}

/// Where a key's operation stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OperationStatus<T> {
    /// It is running.
    Running,
    /// It has succeeded with this result, which is given once. The key is now forgotten.
    Done(T),
    /// It failed or panicked, and may not be started again yet.
    #[non_exhaustive]
    BackingOff {
        /// The error or the panic, with its causes.
        error: Arc<str>,
        /// How long until the next try.
        next_try: Duration,
    },
}

/// An operation's result, or its error and the end of its backoff.
type Ending<T> = Arc<Mutex<Option<Result<T, (Arc<str>, Instant)>>>>;

struct Entry<T> {
    operation: Operation<()>,
    ending: Ending<T>,
    earlier_failures: u32,
}

impl<K, T> Operations<K, T>
where
    K: Clone + Eq + Hash + fmt::Debug + Send + Sync + 'static,
    T: Send + 'static,
{
    /// Operations run on threads called `name`.
    pub fn new(name: &str) -> Self {
        let (backoff, by_key, finished, has_source) = Default::default();
        Self { name: name.to_owned(), backoff, by_key, finished, has_source }
    }

    /// How long a key waits after each failure. By default from 5 ms to 5 minutes.
    #[must_use]
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.backoff = backoff;
        self
    }

    /// Queues a key when its operation has succeeded, or may be tried again.
    pub fn source<'a>(&self) -> Source<'a, K> {
        self.has_source.store(true, Ordering::Release);
        self.finished.source().named(&self.name)
    }

    /// Starts `work` for `key`, unless the key has an operation that is running, has a result to
    /// give, or is backing off.
    pub fn ensure<E: Into<BoxError>>(
        &self,
        cx: &Context,
        key: &K,
        work: impl FnOnce(&Context) -> Result<T, E> + Send + 'static,
    ) -> OperationStatus<T> {
        let mut by_key = self.by_key.lock();
        let mut failures: u32 = 0;
        if let Some(entry) = by_key.get(key) {
            let mut ending = entry.ending.lock();
            match &*ending {
                None if !entry.operation.is_finished() => return OperationStatus::Running,
                Some(Err((error, until))) if *until > cx.now() => {
                    let (error, next_try) = (Arc::clone(error), *until - cx.now());
                    // A key has one timer, and an earlier one may have taken this one's place.
                    if self.has_source.load(Ordering::Acquire) {
                        self.finished.add_after(key.clone(), next_try);
                    }
                    return OperationStatus::BackingOff { error, next_try };
                }
                _ => failures = entry.earlier_failures.saturating_add(1),
            }
            if let Some(Ok(result)) = ending.take() {
                drop(ending);
                by_key.remove(key);
                return OperationStatus::Done(result);
            }
        }
        by_key.insert(key.clone(), self.start(cx, key, failures, None, work));
        OperationStatus::Running
    }

    /// Cancels the key's operation and forgets its failures, and runs `work` once it has ended.
    pub fn replace<E: Into<BoxError>>(
        &self,
        cx: &Context,
        key: &K,
        work: impl FnOnce(&Context) -> Result<T, E> + Send + 'static,
    ) {
        let mut by_key = self.by_key.lock();
        let older = by_key.remove(key).map(|entry| entry.operation);
        if let Some(older) = &older {
            older.cancel();
        }
        by_key.insert(key.clone(), self.start(cx, key, 0, older, work));
    }

    /// Cancels the key's operation, waits for it to end, and forgets the key.
    pub fn cancel(&self, key: &K) {
        let cancelled = self.by_key.lock().remove(key);
        drop(cancelled);
    }

    fn start<E: Into<BoxError>>(
        &self,
        cx: &Context,
        key: &K,
        earlier_failures: u32,
        older: Option<Operation<()>>,
        work: impl FnOnce(&Context) -> Result<T, E> + Send + 'static,
    ) -> Entry<T> {
        let ending: Ending<T> = Arc::default();
        let (key, backoff, reported) = (key.clone(), self.backoff, Arc::clone(&ending));
        let has_source = self.has_source.load(Ordering::Acquire);
        let finished = has_source.then(|| self.finished.clone());
        let attempt = earlier_failures.saturating_add(1);
        let conclude = move |result: Result<T, BoxError>, cx: &Context| {
            let delay =
                if result.is_ok() { Duration::ZERO } else { backoff.delay(attempt, cx.random()) };
            let describe =
                |error: BoxError| (report(&*error).to_string().into(), cx.clock.deadline(delay));
            *reported.lock() = Some(result.map_err(describe));
            if let Some(finished) = finished {
                finished.add_after(key, delay);
            }
        };
        let (cx, conclude_here) = (Context { attempt, ..cx.clone() }, conclude.clone());
        let operation = Operation::start(&cx, &self.name, move |cx| {
            drop(older);
            let result = Panic::catch(|| {
                cx.stop().check()?;
                work(cx).map_err(Into::into)
            });
            conclude(result.unwrap_or_else(|panic| Err(panic.into())), cx);
            Ok::<(), BoxError>(())
        });
        // Work that got no thread has failed too, or nothing would queue its key again.
        if !operation.has_thread()
            && let Err(error) = operation.wait(&cx)
        {
            conclude_here(Err(error.into()), &cx);
        }
        Entry { operation, ending, earlier_failures }
    }
}

impl<K, T> Drop for Operations<K, T> {
    fn drop(&mut self) {
        // All at once, so that they wind down side by side and not in turn.
        self.by_key.get_mut().values().for_each(|entry| entry.operation.cancel());
    }
}

impl<K, T> fmt::Debug for Operations<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operations").field(&self.name).finish()
    }
}
