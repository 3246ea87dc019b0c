//! Calls that cannot be stopped, and so are left behind.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::operation::{Operation, OperationError};
use crate::context::Context;
use crate::failure::BoxError;

/// Gives a deadline to calls that take no stop signal, such as a read from a hung network mount.
///
/// A call that overruns is abandoned, and its thread is counted until it ends. While too many are
/// abandoned, new calls are refused, so that a service that hangs cannot use up the process's
/// threads. Clones share one count.
///
/// ```
/// use std::{fs, time::Duration};
/// use steadyloop::{Context, service::DeadlineCalls};
///
/// let (mount, cx) = (DeadlineCalls::new("mount", 8), Context::background());
/// assert!(mount.call(&cx, Duration::from_secs(60), || fs::metadata("."))?.is_dir());
/// # Ok::<(), steadyloop::BoxError>(())
/// ```
#[derive(Clone, Debug)]
pub struct DeadlineCalls {
    name: Arc<str>,
    limit: usize,
    /// Each call's thread holds the other reference to its token.
    abandoned: Arc<Mutex<Vec<Arc<()>>>>,
}

impl DeadlineCalls {
    /// Calls run on threads called `name`, and are refused while `limit` are abandoned.
    pub fn new(name: &str, limit: usize) -> Self {
        Self { name: name.into(), limit: limit.max(1), abandoned: Arc::default() }
    }

    /// Runs `work`, and gives up on it after `timeout` or when `cx` stops.
    pub fn call<T: Send + 'static, E: Into<BoxError>>(
        &self,
        cx: &Context,
        timeout: Duration,
        work: impl FnOnce() -> Result<T, E> + Send + 'static,
    ) -> Result<T, OperationError> {
        let hanging = self.abandoned();
        if hanging >= self.limit {
            let why = format!("{hanging} earlier calls to {} still hang", self.name);
            return Err(OperationError::NotStarted(io::Error::other(why)));
        }
        let token = Arc::new(());
        let held = Arc::clone(&token);
        // A call that is abandoned may never end, so it must not keep a lock from being given up.
        let outside_term = Context { term: None, ..cx.clone() };
        let operation = Operation::start(&outside_term, &self.name, move |_| {
            let _held = held;
            work()
        });
        let result = operation.wait(&cx.with_timeout(timeout));
        if matches!(result, Err(OperationError::Unfinished)) {
            operation.abandon();
            self.abandoned.lock().push(token);
        }
        result
    }

    /// How many abandoned calls are still running.
    pub fn abandoned(&self) -> usize {
        let mut abandoned = self.abandoned.lock();
        abandoned.retain(|token| Arc::strong_count(token) > 1);
        abandoned.len()
    }
}
