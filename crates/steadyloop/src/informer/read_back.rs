//! Settles writes in doubt by reading their objects, one at a time, beside the open watch.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use super::barriers::ReadBack;
use super::list_watch::{FailureKind, WatchError};
use super::reflector::retry_delay;
use super::shared::{InformerState, Shared};
use crate::context::Context;
use crate::failure::{Panic, repeat_level, report, safe_log};

const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// One backoff for all reads, so that an outage costs the same however many writes are in doubt.
#[derive(Default)]
pub(super) struct ReadBackoff {
    is_reading: bool,
    failures: u32,
    pub(super) resume_at: Option<Instant>,
}

impl<K: Clone + Ord, T> InformerState<K, T> {
    pub(super) fn has_writes_in_doubt(&self) -> bool {
        self.reads.is_reading || self.barriers.wants_read()
    }

    pub(super) fn is_read_due(&self) -> bool {
        let ReadBackoff { is_reading, resume_at, .. } = self.reads;
        let Some(running) = self.running.as_ref().filter(|_| self.barriers.wants_read()) else {
            return false;
        };
        !is_reading && resume_at.is_none_or(|at| at <= running.cx.now())
    }
}

impl<K, T> Shared<K, T>
where
    K: Clone + Ord + Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    /// The body of the thread that an informer starts with its first write in doubt.
    pub(super) fn read_back_until_stopped(&self, cx: &Context) {
        let _wake_on_stop = self.read_due.notify_on(cx.stop());
        while self.read_due.handle(|| !cx.stop().is_stopped()) {
            if !self.read_back_one(cx) {
                self.read_due.wait();
            }
        }
    }

    /// Returns whether a read was due.
    pub(super) fn read_back_one(&self, cx: &Context) -> bool {
        let mut state = self.state.lock();
        let Some((id, key)) = state.is_read_due().then(|| state.barriers.next_read()).flatten()
        else {
            return false;
        };
        state.reads.is_reading = true;
        drop(state);

        let _busy = self.read_activity.busy(cx.now());
        let read = Panic::catch(|| self.read_back(&key, cx))
            .unwrap_or_else(|panic| Err(panic.to_string()));
        let (found, problem) = match read {
            Ok(found) => (found, None),
            Err(problem) => (ReadBack::Failed, Some(problem)),
        };
        let cache = self.cache.read();
        let mut state = self.state.lock();
        let failures = problem.as_ref().map_or(0, |_| state.reads.failures.saturating_add(1));
        let resume_at =
            (failures > 0).then(|| cx.clock.deadline(retry_delay(failures, cx.random())));
        state.reads = ReadBackoff { is_reading: false, failures, resume_at };
        state.barriers.read((id, key), found, &cache, cx.now());
        drop((state, cache));
        self.review_barriers();

        match problem.filter(|_| !cx.stop().is_stopped()) {
            Some(problem) => {
                self.read_activity.fail(&problem, failures);
                safe_log!(repeat_level(failures), source = &*self.name; "{problem}");
            }
            None => self.read_activity.clear_error(),
        }
        true
    }

    fn read_back(&self, key: &K, cx: &Context) -> Result<ReadBack, String> {
        // From before the read: an object that reaches the cache later may have been made later.
        let cached_uid = self.cache.read().uid_of(key);
        match self.source.current_version(key, &cx.with_timeout(READ_TIMEOUT)) {
            Ok(Some(version)) => Ok(ReadBack::Present(version)),
            Ok(None) => Ok(ReadBack::Absent(cached_uid)),
            Err(WatchError { kind: FailureKind::Refused, .. }) => Ok(ReadBack::Refused),
            Err(error) => {
                Err(format!("cannot read back {} {key:?}: {}", self.name, report(&error)))
            }
        }
    }
}
