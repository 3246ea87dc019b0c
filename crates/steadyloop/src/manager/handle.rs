//! Talking to a manager from other threads.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::Sender;

use super::registry::{Registry, RegistryState};
use super::{Message, Registered};
use crate::control_error::ControlError;
use crate::controller::Controller;
use crate::failure::safe_log;
use crate::observe::{KeyStatus, Snapshot};
use crate::stop::{Stop, Trigger};
use crate::wait_error::WaitError;

/// Sees and steers a manager from any thread, before and while it runs. Cheap to clone.
///
/// Time-outs are in real time, whatever the manager's clock.
#[derive(Clone)]
pub struct ManagerHandle {
    pub(super) registry: Arc<Registry>,
    pub(super) inbox: Sender<Message>,
}

/// A controller that was started by [`ManagerHandle::start`]. Dropping it stops the controller.
#[must_use = "dropping this stops the controller"]
pub struct ControllerHandle {
    registry: Arc<Registry>,
    id: u64,
    trigger: Trigger,
    error: Arc<OnceLock<Arc<str>>>,
}

impl ManagerHandle {
    /// Blocks until every controller's sources are synced and their first keys are queued.
    ///
    /// A standby is ready too. Controllers from [`start`](Self::start) are not waited for.
    pub fn wait_ready(&self, timeout: Duration) -> Result<(), WaitError> {
        let answer =
            |state: &RegistryState| state.ended().map(Err).or(state.is_ready().then_some(Ok(())));
        (self.registry.wait(timeout, answer))
            .unwrap_or_else(|| Err(WaitError::TimedOut(self.registry.what_is_missing(None))))
    }

    /// Whether the manager is ready and no work is due: no informer is between watches, no change
    /// waits to be mapped, and no key is waiting, processing or parked. Timers, and news that has not
    /// reached a source yet, do not count.
    pub fn is_idle(&self) -> bool {
        self.registry.is_idle()
    }

    /// What every controller is doing now.
    pub fn snapshot(&self) -> Snapshot {
        self.registry.snapshot()
    }

    /// One key's place in the queue and its latest reconciles, if the controller
    /// [knows it](ControlError::UnknownKey).
    ///
    /// `key` is the key's `Debug` text, as snapshots give it. A string's quotes may be left out. For a
    /// key that has not run or failed lately, this reads through the whole queue. Of a durable
    /// source's keys it finds those that are in memory or in a snapshot.
    pub fn key_status(&self, controller: &str, key: &str) -> Option<KeyStatus> {
        self.registry.monitor(controller).ok()?.key(key)
    }

    /// Queues a key at the front, whatever its backoff or [`Retry::NotBefore`](crate::Retry::NotBefore).
    /// A key that gave up gets a new set of attempts. `key` is as for [`key_status`](Self::key_status).
    ///
    /// With shards, ask the replica that holds the key's shard. Another refuses, unless the key is
    /// only queued or scheduled there: it then keeps the key for a takeover. With a
    /// [durable source](crate::durable) it stores a change of the key instead. Like any change, that
    /// waits for a `NotBefore`.
    pub fn retry(&self, controller: &str, key: &str) -> Result<(), ControlError> {
        self.registry.monitor(controller)?.retry(key)
    }

    /// Starts no more of a controller's reconciles until [`resume`](Self::resume). Those that are
    /// running finish, and keys go on being queued.
    ///
    /// It holds for this manager only, which keeps its leadership. A drain runs nothing while paused.
    pub fn pause(&self, controller: &str) -> Result<(), ControlError> {
        if self.registry.set_paused(controller, true)? {
            safe_log!(log::Level::Warn, controller; "paused: no key runs until it is resumed");
        }
        Ok(())
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self, controller: &str) -> Result<(), ControlError> {
        if self.registry.set_paused(controller, false)? {
            safe_log!(log::Level::Info, controller; "resumed");
        }
        Ok(())
    }

    /// Starts another controller, which shares informers and the election with the rest.
    ///
    /// If it cannot start or ends with an error, its handle is told and the manager goes on.
    pub fn start(&self, controller: impl Controller + 'static) -> ControllerHandle {
        let (trigger, stop) = Stop::new();
        let registered = Registered::new(Box::new(controller), &self.registry, Some(stop));
        let (id, error) = (registered.id, Arc::clone(&registered.error));
        // If the manager has ended, the message is dropped, and that takes the controller off.
        let _ = self.inbox.send(Message::Start(Box::new(registered)));
        ControllerHandle { registry: Arc::clone(&self.registry), id, trigger, error }
    }
}

impl ControllerHandle {
    /// Blocks until the controller's sources are synced and their first keys are queued.
    pub fn wait_ready(&self, timeout: Duration) -> Result<(), WaitError> {
        let answer = |state: &RegistryState| match state.members.get(&self.id) {
            Some(member) => state.ended().map(Err).or(member.ready.then_some(Ok(()))),
            None => Some(self.result().and(Err(WaitError::Stopped))),
        };
        (self.registry.wait(timeout, answer)).unwrap_or_else(|| {
            Err(WaitError::TimedOut(self.registry.what_is_missing(Some(self.id))))
        })
    }

    /// Stops the controller, and blocks until its reconciles have ended and it has been dropped.
    pub fn stop(self, timeout: Duration) -> Result<(), WaitError> {
        self.trigger.stop();
        let answer =
            |state: &RegistryState| (!state.members.contains_key(&self.id)).then(|| self.result());
        self.registry.wait(timeout, answer).unwrap_or(Err(WaitError::TimedOut(None)))
    }

    fn result(&self) -> Result<(), WaitError> {
        self.error.get().map_or(Ok(()), |error| Err(WaitError::Failed(Arc::clone(error))))
    }
}

impl fmt::Debug for ManagerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManagerHandle").finish_non_exhaustive()
    }
}

impl fmt::Debug for ControllerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControllerHandle").finish_non_exhaustive()
    }
}
