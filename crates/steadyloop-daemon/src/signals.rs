//! A stop for SIGINT and SIGTERM.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{io, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::iterator::Signals;
use steadyloop::Stop;

const SIGNALS: [c_int; 2] = [SIGINT, SIGTERM];

/// Installs handlers for SIGINT and SIGTERM, and returns a [`Stop`] that the first of them fires.
///
/// A later SIGINT, as from a second Ctrl-C, ends the process at once: nothing is dropped and no
/// lock is released. A later SIGTERM does nothing, since `timeout` and others send it twice.
/// The handlers stay for the life of the process, and a thread named `signals` waits for the first.
///
/// ```no_run
/// let stop = steadyloop_daemon::stop_on_signals()?;
/// steadyloop::Manager::new().run_until(4, &stop)?;
/// # Ok::<(), steadyloop::BoxError>(())
/// ```
pub fn stop_on_signals() -> io::Result<Stop> {
    let (trigger, stop) = Stop::new();
    let mut signals = Signals::new(SIGNALS)?;
    // The handler itself acts on the second signal, so a stop hook that blocks cannot delay it.
    let has_come = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, Arc::clone(&has_come))?;
    for signal in SIGNALS {
        flag::register(signal, Arc::clone(&has_come))?;
    }
    thread::Builder::new().name("signals".into()).spawn(move || {
        signals.forever().next();
        trigger.stop();
    })?;
    Ok(stop)
}
