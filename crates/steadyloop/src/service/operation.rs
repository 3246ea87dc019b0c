//! One piece of work on a thread of its own.

use std::error::Error;
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use crossbeam_channel::{Receiver, select_biased};

use crate::context::Context;
use crate::failure::{BoxError, Panic};
use crate::stop::{Stop, Stopped, Trigger};
use crate::term::{Term, TermWork};
use crate::thread_name::thread_name;

/// Work that runs in the background. Dropping it cancels the work, and waits for its thread.
///
/// ```
/// use std::time::Duration;
/// use steadyloop::{BoxError, Context, service::Operation};
///
/// let cx = Context::background();
/// let download = Operation::start(&cx, "download", |_| Ok::<_, BoxError>("42"));
/// let parsed = download.then(|text, _| text.parse::<u32>());
/// assert_eq!(parsed.wait(&cx.with_timeout(Duration::from_secs(60)))?, 42);
/// # Ok::<(), BoxError>(())
/// ```
#[must_use = "dropping an operation cancels it"]
pub struct Operation<T> {
    name: String,
    result: Receiver<Result<T, OperationError>>,
    cancel: Trigger,
    cancelled: Stop,
    /// The context that it was started in, which its own cancel does not stop.
    parent: Context,
    thread: Option<JoinHandle<()>>,
}

/// Why there is no result from background work.
#[derive(Debug)]
#[non_exhaustive]
pub enum OperationError {
    /// The work returned this error.
    Failed(BoxError),
    /// The work panicked.
    Panicked(Panic),
    /// The work was not started, for this reason.
    NotStarted(io::Error),
    /// The waiter's context stopped or timed out first. The work may still be running.
    Unfinished,
    /// An earlier wait took the result.
    Taken,
}

impl<T: Send + 'static> Operation<T> {
    /// Starts `work` on a thread called `name`. Its context stops when `cx` does, or on a cancel.
    ///
    /// If `cx` has a [term](Context::term), that lock is not given up until the work has returned.
    pub fn start<E: Into<BoxError>>(
        cx: &Context,
        name: &str,
        work: impl FnOnce(&Context) -> Result<T, E> + Send + 'static,
    ) -> Self {
        Self::spawn(name, cx.clone(), |cx| work(cx).map_err(OperationError::failed))
    }

    /// Runs `next` on the result, once there is one. An error or a panic skips it, and is passed on.
    pub fn then<U: Send + 'static, E: Into<BoxError>>(
        self,
        next: impl FnOnce(T, &Context) -> Result<U, E> + Send + 'static,
    ) -> Operation<U> {
        let first_trigger = self.cancel.clone();
        Operation::spawn(&self.name.clone(), self.parent.clone(), move |cx| {
            let _cancel_both = cx.stop().on_stop(move || first_trigger.stop());
            let first = self.result.recv().unwrap_or(Err(OperationError::Taken))?;
            // It may have been cancelled before this step was added.
            self.cancelled.check().map_err(OperationError::failed)?;
            cx.stop().check().map_err(OperationError::failed)?;
            next(first, cx).map_err(OperationError::failed)
        })
    }

    fn spawn(
        name: &str,
        parent: Context,
        work: impl FnOnce(&Context) -> Result<T, OperationError> + Send + 'static,
    ) -> Self {
        let (sender, result) = crossbeam_channel::bounded(1);
        // Its writes belong to no reconcile, whichever one started it.
        let parent = Context { writes: None, ..parent };
        let (answer, (cancel, inside)) = (sender.clone(), parent.child());
        let cancelled = inside.stop.clone();
        let in_flight: Option<TermWork> = parent.term.as_ref().map(Term::extend_work);
        let started = thread::Builder::new().name(thread_name(name, "")).spawn(move || {
            let _in_flight = in_flight;
            let result = Panic::catch(|| work(&inside));
            let _ =
                answer.send(result.unwrap_or_else(|panic| Err(OperationError::Panicked(panic))));
        });
        let thread = started.map_err(|error| sender.send(Err(OperationError::NotStarted(error))));
        Self { name: name.to_owned(), result, cancel, cancelled, parent, thread: thread.ok() }
    }
}

impl<T> Operation<T> {
    /// Blocks for the result, until `cx` stops or times out. After that it can be waited for again.
    pub fn wait(&self, cx: &Context) -> Result<T, OperationError> {
        select_biased! {
            recv(self.result) -> result => result.unwrap_or(Err(OperationError::Taken)),
            recv(cx.stop().receiver()) -> _ => Err(OperationError::Unfinished),
        }
    }

    /// Whether a wait would return at once.
    pub fn is_finished(&self) -> bool {
        !self.result.is_empty() || self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Stops the work's context. It is up to the work to notice.
    pub fn cancel(&self) {
        self.cancel.stop();
    }

    pub(super) fn has_thread(&self) -> bool {
        self.thread.is_some()
    }

    /// Cancels the work, and lets its thread go without waiting.
    pub(super) fn abandon(mut self) {
        self.thread = None;
    }
}

impl<T> Drop for Operation<T> {
    fn drop(&mut self) {
        self.cancel();
        let is_another = |thread: &JoinHandle<()>| thread.thread().id() != thread::current().id();
        if let Some(thread) = self.thread.take().filter(is_another) {
            let _ = thread.join();
        }
    }
}

impl<T> fmt::Debug for Operation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operation").field(&self.name).finish()
    }
}

impl OperationError {
    fn failed(error: impl Into<BoxError>) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Stopped> for OperationError {
    fn from(_: Stopped) -> Self {
        Self::Unfinished
    }
}

impl fmt::Display for OperationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            Self::Panicked(panic) => panic.fmt(f),
            Self::NotStarted(error) => write!(f, "not started: {error}"),
            Self::Unfinished => f.write_str("not finished in time"),
            Self::Taken => f.write_str("the result was already taken"),
        }
    }
}

impl Error for OperationError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Failed(error) => error.source(),
            _ => None,
        }
    }
}
