//! Stop signals.
//!
//! - A signal only ever goes from running to stopped, and every clone sees it.
//! - Stopping a signal stops its children, and never its parent.
//! - A hook runs once, even when it is added after the stop.
//! - Every child has stopped before any hook runs, so a hook that blocks delays no signal.

use std::any::Any;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::{error, fmt, io};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::failure::contain;

/// A cancellation signal, which tells work that it should end. Cheap to clone.
///
/// ```
/// use steadyloop::Stop;
///
/// let (trigger, stop) = Stop::new();
/// let (_child_trigger, child) = stop.child();
/// trigger.stop();
/// assert!(child.is_stopped());
/// ```
#[derive(Clone)]
pub struct Stop(Arc<Signal>);

/// Stops a [`Stop`], when told to or when its last clone is dropped.
#[derive(Clone, Debug)]
#[must_use = "dropping the trigger stops the signal"]
pub struct Trigger(Arc<StopOnDrop>);

/// Keeps a hook from [`Stop::on_stop`] registered until it is dropped.
#[derive(Debug)]
#[must_use = "dropping this removes the hook"]
pub struct StopHook {
    stop: Stop,
    id: u64,
}

/// A wait or a call ended early because its stop signal fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stopped;

struct Signal {
    stopped: AtomicBool,
    receiver: Receiver<Infallible>,
    running: Mutex<Option<Running>>,
    /// The hooks and alarms that will stop this signal, which live as long as it does.
    causes: Mutex<Vec<Box<dyn Any + Send>>>,
}

struct Running {
    sender: Sender<Infallible>,
    hooks: BTreeMap<u64, Hook>,
    next_hook: u64,
}

/// What was given to [`Stop::on_stop`].
pub(crate) type Callback = Box<dyn FnOnce() + Send>;

enum Hook {
    Child(WeakStop),
    /// The crate's own, which never blocks.
    Internal(Callback),
    User(Callback),
}

pub(crate) struct WeakStop(Weak<Signal>);

#[derive(Debug)]
struct StopOnDrop(Stop);

impl Stop {
    /// A new signal, with the trigger that stops it.
    pub fn new() -> (Trigger, Self) {
        Self::never().with_trigger()
    }

    /// A signal that nothing stops.
    pub fn never() -> Self {
        let (sender, receiver) = crossbeam_channel::bounded(0);
        Self(Arc::new(Signal {
            stopped: AtomicBool::new(false),
            receiver,
            running: Mutex::new(Some(Running { sender, hooks: BTreeMap::new(), next_hook: 0 })),
            causes: Mutex::default(),
        }))
    }

    /// A signal that stops with this one, or earlier by its own trigger.
    pub fn child(&self) -> (Trigger, Self) {
        Self::never().following(self).with_trigger()
    }

    /// A signal that stops as soon as this one or `other` does.
    #[must_use]
    pub fn or(&self, other: &Self) -> Self {
        Self::never().following(self).following(other)
    }

    /// Whether the signal has stopped.
    pub fn is_stopped(&self) -> bool {
        self.0.stopped.load(Ordering::Acquire)
    }

    /// `Err` once the signal has stopped, for use with `?`.
    pub fn check(&self) -> Result<(), Stopped> {
        if self.is_stopped() { Err(Stopped) } else { Ok(()) }
    }

    /// Blocks until the signal stops.
    pub fn wait(&self) {
        let Err(_closed) = self.0.receiver.recv();
    }

    /// A channel that carries nothing and closes on stop, for `select!`.
    ///
    /// A clone of the receiver also closes once this signal and its triggers are all dropped.
    pub fn receiver(&self) -> &Receiver<Infallible> {
        &self.0.receiver
    }

    /// Runs `hook` on the thread that stops the signal, or here and now if it has stopped. If a
    /// deadline, an election or a manager stops the signal, `hook` gets a thread of its own.
    ///
    /// This is how blocking I/O is interrupted: the hook shuts a socket down, or writes to a pipe.
    /// It should not block.
    pub fn on_stop(&self, hook: impl FnOnce() + Send + 'static) -> StopHook {
        self.add_hook(Hook::User(Box::new(hook)))
    }

    /// Like [`on_stop`](Self::on_stop), for a hook that never blocks and so may run on any thread.
    pub(crate) fn on_stop_inline(&self, hook: impl FnOnce() + Send + 'static) -> StopHook {
        self.add_hook(Hook::Internal(Box::new(hook)))
    }

    /// Keeps what will stop this signal alive for as long as the signal is.
    pub(crate) fn keep_alive(&self, cause: impl Any + Send) {
        self.0.causes.lock().push(Box::new(cause));
    }

    pub(crate) fn following(self, parent: &Self) -> Self {
        self.keep_alive(parent.add_hook(Hook::Child(self.downgrade())));
        self
    }

    pub(crate) fn downgrade(&self) -> WeakStop {
        WeakStop(Arc::downgrade(&self.0))
    }

    /// Stops the signal and its children, and returns users' hooks for the caller to run.
    #[must_use]
    pub(crate) fn propagate(&self) -> Vec<Callback> {
        self.0.stopped.store(true, Ordering::Release);
        let Some(running) = self.0.running.lock().take() else {
            return Vec::new();
        };
        drop(running.sender);
        running.hooks.into_values().flat_map(Hook::propagate).collect()
    }

    pub(crate) fn fire(&self) {
        self.propagate().into_iter().for_each(run_hook);
    }

    fn add_hook(&self, hook: Hook) -> StopHook {
        let stop = self.clone();
        if let Some(running) = self.0.running.lock().as_mut() {
            let id = running.next_hook;
            running.next_hook += 1;
            running.hooks.insert(id, hook);
            return StopHook { stop, id };
        }
        hook.propagate().into_iter().for_each(run_hook);
        StopHook { stop, id: u64::MAX }
    }

    fn with_trigger(self) -> (Trigger, Self) {
        (Trigger(Arc::new(StopOnDrop(self.clone()))), self)
    }
}

impl Hook {
    /// Does the part that cannot block, and returns the rest.
    fn propagate(self) -> Vec<Callback> {
        match self {
            Self::Child(child) => {
                child.upgrade().map(|child| child.propagate()).unwrap_or_default()
            }
            Self::Internal(hook) => {
                hook();
                Vec::new()
            }
            Self::User(hook) => vec![hook],
        }
    }
}

pub(crate) fn run_hook(hook: Callback) {
    contain("a stop hook", hook);
}

impl WeakStop {
    pub(crate) fn upgrade(&self) -> Option<Stop> {
        self.0.upgrade().map(Stop)
    }
}

impl Trigger {
    /// Stops the signal and its children. Later calls do nothing.
    pub fn stop(&self) {
        self.signal().fire();
    }

    pub(crate) fn signal(&self) -> &Stop {
        &self.0.0
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.fire();
    }
}

impl Drop for StopHook {
    fn drop(&mut self) {
        let mut running = self.stop.0.running.lock();
        let hook = running.as_mut().and_then(|running| running.hooks.remove(&self.id));
        // What the hook owns may stop this very signal when it is dropped.
        drop(running);
        drop(hook);
    }
}

impl fmt::Debug for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stop").field("stopped", &self.is_stopped()).finish()
    }
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stopped")
    }
}

impl error::Error for Stopped {}

impl From<Stopped> for io::Error {
    fn from(stopped: Stopped) -> Self {
        // Not `Interrupted`, which the standard library's read and write loops retry.
        Self::other(stopped)
    }
}
