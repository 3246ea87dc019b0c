//! The two ends of a wait for a key to be reconciled.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;

use crate::clock::FOREVER;
use crate::wait_error::WaitError;

type LastError = Mutex<Option<Arc<str>>>;

/// The controller's end. Dropping it tells the caller that the controller stopped.
pub(crate) struct Waiter {
    answer: Sender<Result<(), WaitError>>,
    /// Gone once the caller has stopped waiting.
    last_error: Weak<LastError>,
}

/// The caller's end.
pub(super) struct Answer {
    answer: Receiver<Result<(), WaitError>>,
    last_error: Arc<LastError>,
}

impl Waiter {
    pub(super) fn new() -> (Self, Answer) {
        let (sender, answer) = crossbeam_channel::bounded(1);
        let last_error: Arc<LastError> = Arc::default();
        let waiter = Self { answer: sender, last_error: Arc::downgrade(&last_error) };
        (waiter, Answer { answer, last_error })
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.last_error.strong_count() > 0
    }

    /// Keeps the error of a reconcile that will be retried, in case the wait times out.
    pub(crate) fn note_error(&self, error: &Arc<str>) {
        if let Some(last_error) = self.last_error.upgrade() {
            *last_error.lock() = Some(Arc::clone(error));
        }
    }

    pub(crate) fn answer(&self, answer: Result<(), WaitError>) {
        let _ = self.answer.try_send(answer);
    }
}

impl Answer {
    pub(super) fn wait(self, timeout: Duration) -> Result<(), WaitError> {
        self.answer.recv_timeout(timeout.min(FOREVER)).unwrap_or_else(|error| match error {
            RecvTimeoutError::Timeout => Err(WaitError::TimedOut(self.last_error.lock().take())),
            RecvTimeoutError::Disconnected => Err(WaitError::Stopped),
        })
    }
}
