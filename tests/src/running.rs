//! A manager that runs for as long as a test needs it.

use std::thread::{self, JoinHandle};

use steadyloop::crossbeam_channel::{Sender, bounded};
use steadyloop::{Manager, RunError};

/// A manager on a thread of its own. Dropping this stops it, and panics if it had failed.
pub struct Running(Option<(Sender<()>, ManagerThread)>);

type ManagerThread = JoinHandle<Result<(), RunError>>;

impl Running {
    /// With two workers for each controller that has no number of its own.
    pub fn start(manager: Manager<'static>) -> Self {
        let (stop, stopped) = bounded(0);
        let thread = thread::Builder::new().name("manager".to_owned());
        Self(Some((stop, thread.spawn(move || manager.run(2, stopped)).unwrap())))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.0.take() else { return };
        drop(stop);
        let ended = thread.join();
        if !thread::panicking() {
            ended.unwrap().unwrap();
        }
    }
}
