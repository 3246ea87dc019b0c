//! Stop signals.
//!
//! - A signal only ever goes from running to stopped, and every clone sees it.
//! - Stopping a signal stops its children, and never its parent.
//! - A hook runs once, even when it is added after the stop.

use std::any::Any;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{error, fmt, io};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::failure::contain;

/// Tells work that it should end. Cheap to clone.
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
    hooks: BTreeMap<u64, Box<dyn FnOnce() + Send>>,
    next_hook: u64,
}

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

    /// Runs `hook` on the thread that stops the signal, or here and now if it has stopped.
    ///
    /// This is how blocking I/O is interrupted: the hook shuts a socket down, or writes to a pipe.
    /// It should not block.
    pub fn on_stop(&self, hook: impl FnOnce() + Send + 'static) -> StopHook {
        let stop = self.clone();
        if let Some(running) = self.0.running.lock().as_mut() {
            let id = running.next_hook;
            running.next_hook += 1;
            running.hooks.insert(id, Box::new(hook));
            return StopHook { stop, id };
        }
        contain("a stop hook", hook);
        StopHook { stop, id: u64::MAX }
    }

    fn with_trigger(self) -> (Trigger, Self) {
        (Trigger(Arc::new(StopOnDrop(self.clone()))), self)
    }

    /// Keeps what will stop this signal alive for as long as the signal is.
    pub(crate) fn keep_alive(&self, cause: impl Any + Send) {
        self.0.causes.lock().push(Box::new(cause));
    }

    pub(crate) fn following(self, parent: &Self) -> Self {
        let hook = parent.on_stop(self.weak_fire());
        self.keep_alive(hook);
        self
    }

    pub(crate) fn weak_fire(&self) -> impl Fn() + Send + Sync + use<> {
        let signal = Arc::downgrade(&self.0);
        move || {
            if let Some(signal) = signal.upgrade() {
                Self(signal).fire();
            }
        }
    }

    pub(crate) fn fire(&self) {
        self.0.stopped.store(true, Ordering::Release);
        let Some(running) = self.0.running.lock().take() else {
            return;
        };
        drop(running.sender);
        for hook in running.hooks.into_values() {
            contain("a stop hook", hook);
        }
    }
}

impl Trigger {
    /// Stops the signal and its children. Later calls do nothing.
    pub fn stop(&self) {
        self.0.0.fire();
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
