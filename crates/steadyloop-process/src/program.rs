//! What to run, and how to keep it running.

use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use steadyloop::{Backoff, Context};

use crate::output::{LineHook, printable};
use crate::process::Process;
use crate::signal::{Signal, Signaller};

/// A run this long makes the earlier failures forgotten.
const STEADY_AFTER: Duration = Duration::from_secs(60);

pub(crate) type ExitHook = Arc<dyn Fn(ExitStatus) + Send + Sync>;

/// A command that can be started, and started again.
///
/// Its standard input is empty, and its standard output and error are read together. Whatever the
/// `Command` says of those, or of its process group, is replaced.
#[must_use]
pub struct Program {
    pub(crate) name: String,
    pub(crate) command: Command,
    pub(crate) grace: Duration,
    pub(crate) stop_signal: Signal,
    pub(crate) stops_on_drop: bool,
    pub(crate) signaller: Signaller,
    pub(crate) on_line: LineHook,
    pub(crate) on_exit: Option<ExitHook>,
    backoff: Backoff,
}

impl Program {
    /// `name` is what logs, errors and threads call it.
    pub fn new(name: &str, command: Command) -> Self {
        let name = printable(name.as_bytes());
        let prefix = name.clone();
        Self {
            name,
            command,
            grace: Duration::from_secs(10),
            stop_signal: Signal::Terminate,
            stops_on_drop: false,
            signaller: Signaller::new(),
            on_line: Arc::new(move |line| log::info!("{prefix}: {}", printable(line))),
            on_exit: None,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(30)).jitter(0.1),
        }
    }

    /// How long the group has between TERM and KILL. By default 10 seconds.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// What a stop sends to the group in place of TERM.
    pub fn stop_signal(self, stop_signal: Signal) -> Self {
        Self { stop_signal, ..self }
    }

    /// Makes dropping a [`Process`] [stop](Process::stop) it, with its grace period, and not kill
    /// it at once. It is for a controller that holds processes when its manager stops.
    ///
    /// The period counts from the first TERM, so many processes share one if each is
    /// [terminated](Process::terminate) before any is dropped.
    pub fn stop_on_drop(self) -> Self {
        Self { stops_on_drop: true, ..self }
    }

    /// A way to signal its latest run, while [`run`](Self::run) or [`supervise`](Self::supervise)
    /// has the program on another thread.
    pub fn signaller(&self) -> Signaller {
        self.signaller.clone()
    }

    /// How [`supervise`](Self::supervise) slows its restarts down. By default from 100 ms to 30
    /// seconds. A run of a minute starts it afresh.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    /// Hands each line of output, without its newline, to `hook` and not to the log. A line over
    /// 16 KiB comes in pieces. While `hook` blocks, so may the process.
    pub fn on_line(self, hook: impl Fn(&[u8]) + Send + Sync + 'static) -> Self {
        Self { on_line: Arc::new(hook), ..self }
    }

    /// Calls `hook` each time a run has ended and its output has been handed over. A controller
    /// queues the process's key here. Dropping the [`Process`] waits for `hook`.
    pub fn on_exit(self, hook: impl Fn(ExitStatus) + Send + Sync + 'static) -> Self {
        Self { on_exit: Some(Arc::new(hook)), ..self }
    }

    /// Starts it once. `cx` gives the clock for the grace period; the process outlives its stop.
    pub fn start(&mut self, cx: &Context) -> io::Result<Process> {
        Process::start(self, cx.clock().clone()).map_err(|error| {
            let program = self.command.get_program().display();
            io::Error::new(error.kind(), format!("cannot start {program}: {error}"))
        })
    }

    /// Runs it once, until it exits or `cx` stops it. Exiting by itself without success is an
    /// error, so as a [`Manager::task`](steadyloop::Manager::task) it is restarted on failure.
    pub fn run(&mut self, cx: &Context) -> io::Result<()> {
        let process = self.start(cx)?;
        match process.wait(cx) {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(io::Error::other(format!("ended with {status}"))),
            Err(_stopped) => {
                process.stop();
                Ok(())
            }
        }
    }

    /// Keeps it running until `cx` stops: however it ends, or fails to start, it is started again
    /// after the [`backoff`](Self::backoff).
    pub fn supervise(&mut self, cx: &Context) {
        let mut failures = 0_u32;
        while !cx.stop().is_stopped() {
            let started = cx.now();
            let outcome = self.run(cx);
            if cx.stop().is_stopped() {
                return;
            }
            let was_steady = cx.now() - started >= STEADY_AFTER;
            failures = if was_steady { 1 } else { failures.saturating_add(1) };
            let delay = self.backoff.delay(failures, cx.random());
            let what = outcome.map_or_else(|error| error.to_string(), |()| "ended".to_owned());
            log::warn!("{}: {what}; starting it again in {delay:.1?}", self.name);
            cx.sleep(delay).ok();
        }
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Not the command, whose arguments and environment may hold secrets.
        f.debug_struct("Program").field("name", &self.name).finish_non_exhaustive()
    }
}
