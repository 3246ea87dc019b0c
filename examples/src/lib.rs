//! What the examples share: waiting for a result, and stopping on Ctrl-C.

use std::io;
use std::time::Duration;

use steadyloop::{BoxError, Context, Loop};

/// Waits until `condition` gives a value. After a minute it fails, naming `what` it waited for.
pub fn eventually<T>(
    cx: &Context,
    what: &str,
    condition: impl FnMut() -> Option<T>,
) -> Result<T, BoxError> {
    Loop::every(Duration::from_millis(20))
        .until(&cx.with_timeout(Duration::from_secs(60)), condition)
        .map_err(|_| format!("gave up waiting for {what}").into())
}

/// Sends warnings, or what `RUST_LOG` asks for, to standard error.
pub fn log_warnings() {
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("warn"));
}

/// A context that stops on Ctrl-C or `SIGTERM`.
pub fn until_interrupted() -> io::Result<Context> {
    Ok(Context::new(&steadyloop_daemon::stop_on_signals()?))
}
