//! Signals to a program's first process.

use std::process::{Child, ExitStatus};
use std::sync::{Arc, Weak};
use std::{fmt, io};

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, WaitId, WaitIdOptions, kill_process, waitid};

/// A signal that a program can handle.
// The group's guard must ignore each of these, since any can be the stop signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGHUP`, which many servers take as a request to reload.
    Hangup,
    /// `SIGINT`.
    Interrupt,
    /// `SIGQUIT`.
    Quit,
    /// `SIGTERM`.
    Terminate,
    /// `SIGUSR1`.
    User1,
    /// `SIGUSR2`.
    User2,
}

/// Signals the latest run of a [`Program`](crate::Program), through its restarts. Cheap to clone.
#[derive(Clone)]
pub struct Signaller(Arc<Mutex<Weak<FirstProcess>>>);

/// A child's id, for as long as it cannot belong to another process.
pub(crate) struct FirstProcess(Mutex<Option<Pid>>);

impl Signal {
    pub(crate) fn raw(self) -> process::Signal {
        match self {
            Self::Hangup => process::Signal::HUP,
            Self::Interrupt => process::Signal::INT,
            Self::Quit => process::Signal::QUIT,
            Self::Terminate => process::Signal::TERM,
            Self::User1 => process::Signal::USR1,
            Self::User2 => process::Signal::USR2,
        }
    }
}

impl Signaller {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Sends `signal` to the first process. Returns false if none is running, as between two
    /// restarts; the signal is not kept for the next.
    pub fn signal(&self, signal: Signal) -> io::Result<bool> {
        self.0.lock().upgrade().map_or(Ok(false), |first| first.signal(signal))
    }

    /// Makes `child` the latest run.
    pub(crate) fn follow(&self, child: &Child) -> Arc<FirstProcess> {
        let first = Arc::new(FirstProcess(Mutex::new(Some(Pid::from_child(child)))));
        *self.0.lock() = Arc::downgrade(&first);
        first
    }
}

impl FirstProcess {
    pub(crate) fn signal(&self, signal: Signal) -> io::Result<bool> {
        let unreaped = self.0.lock();
        let Some(id) = *unreaped else {
            return Ok(false);
        };
        kill_process(id, signal.raw())?;
        Ok(true)
    }

    /// Waits for `child`. Reaping frees its id for reuse, so the id is forgotten before that.
    pub(crate) fn reap(&self, mut child: Child) -> io::Result<ExitStatus> {
        let id = Pid::from_child(&child);
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        // Whatever makes this fail makes the wait below fail too.
        retry_on_intr(|| waitid(WaitId::Pid(id), options)).ok();
        *self.0.lock() = None;
        child.wait()
    }
}

impl fmt::Debug for Signaller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signaller").finish_non_exhaustive()
    }
}
