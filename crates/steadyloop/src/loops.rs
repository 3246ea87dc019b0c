//! Loops that survive panics.
//!
//! - A panic goes to the log and to every handler, and the loop goes on after its pause.
//! - A loop that keeps panicking never spins, whatever its period.
//! - A stop ends the pause at once, and nothing runs after it.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::backoff::{Backoff, jittered};
use crate::clock::after;
use crate::context::Context;
use crate::failure::{BoxError, Panic, contain, safe_log};
use crate::nudge::Nudge;

type PanicHandler<'a> = Box<dyn Fn(&Panic) + Send + Sync + 'a>;

/// Calls a function again and again on the caller's thread: for ever, until a condition holds, or
/// until it succeeds. For a time limit, pass it [`Context::with_timeout`].
///
/// ```
/// use std::time::Duration;
/// use steadyloop::{Backoff, Context, Loop};
///
/// let (trigger, cx) = Context::background().child();
/// let mut beats = 0;
/// Loop::every(Duration::from_millis(1)).jitter(0.1).run(&cx, || {
///     beats += 1;
///     if beats == 3 {
///         trigger.stop();
///     }
/// });
///
/// let cx = Context::background();
/// let parsed = Loop::backoff(Backoff::default()).max_attempts(3).retry(&cx, || "x".parse::<u8>());
/// assert_eq!(parsed.unwrap_err().attempts(), 3);
/// ```
#[must_use = "a loop does nothing until it is run"]
pub struct Loop<'a> {
    pace: Pace,
    jitter: f64,
    from_start: bool,
    attempts: Option<u32>,
    nudge: Option<Nudge>,
    panic_handlers: Vec<PanicHandler<'a>>,
}

#[derive(Clone, Copy, Debug)]
enum Pace {
    Every(Duration),
    Backoff(Backoff),
}

/// A [`Loop`] was stopped, or used up its attempts. Its source is the last error or panic.
#[derive(Debug)]
pub struct GaveUp {
    attempts: u32,
    stopped: bool,
    last_error: Option<BoxError>,
}

impl<'a> Loop<'a> {
    /// Pauses for `period` between calls. The first call is made at once.
    pub fn every(period: Duration) -> Self {
        Self::at(Pace::Every(period))
    }

    /// Pauses for longer after each call.
    pub fn backoff(backoff: Backoff) -> Self {
        Self::at(Pace::Backoff(backoff))
    }

    fn at(pace: Pace) -> Self {
        Self {
            pace,
            jitter: 0.0,
            from_start: false,
            attempts: None,
            nudge: None,
            panic_handlers: Vec::new(),
        }
    }

    /// Lengthens each pause by a random part of itself, up to `fraction`.
    pub fn jitter(self, fraction: f64) -> Self {
        Self { jitter: fraction, ..self }
    }

    /// Counts each pause from the start of the call before it, not from its end. Calls that were
    /// missed during a slow one are not made up.
    pub fn counted_from_start(self) -> Self {
        Self { from_start: true, ..self }
    }

    /// Gives up after this many calls, of which there is at least one.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// Lets `nudge` end a pause early.
    pub fn nudged_by(self, nudge: &Nudge) -> Self {
        Self { nudge: Some(nudge.clone()), ..self }
    }

    /// Adds a handler that is called for each panic.
    pub fn on_panic(mut self, handler: impl Fn(&Panic) + Send + Sync + 'a) -> Self {
        self.panic_handlers.push(Box::new(handler));
        self
    }

    /// Calls `work` until `cx` stops.
    pub fn run(&self, cx: &Context, mut work: impl FnMut()) {
        let _: Result<(), GaveUp> = self.until(cx, || {
            work();
            None
        });
    }

    /// Calls `condition` until it returns `Some`.
    pub fn until<T>(
        &self,
        cx: &Context,
        mut condition: impl FnMut() -> Option<T>,
    ) -> Result<T, GaveUp> {
        self.repeat(cx, &mut || condition().ok_or(None))
    }

    /// Calls `work` until it returns `Ok`. To end on an error that a retry cannot fix, return it
    /// inside the `Ok`.
    pub fn retry<T, E: Into<BoxError>>(
        &self,
        cx: &Context,
        mut work: impl FnMut() -> Result<T, E>,
    ) -> Result<T, GaveUp> {
        self.repeat(cx, &mut || work().map_err(|error| Some(error.into())))
    }

    fn repeat<T>(
        &self,
        cx: &Context,
        work: &mut dyn FnMut() -> Result<T, Option<BoxError>>,
    ) -> Result<T, GaveUp> {
        let after_panics = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));
        let mut progress = GaveUp { attempts: 0, stopped: true, last_error: None };
        let mut panics_in_a_row: u32 = 0;
        while !cx.stop().is_stopped() {
            let started = cx.now();
            progress.attempts = progress.attempts.saturating_add(1);
            let mut least_pause = Duration::ZERO;
            match Panic::catch(&mut *work) {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(error)) => (progress.last_error, panics_in_a_row) = (error, 0),
                Err(panic) => {
                    self.report(&panic);
                    panics_in_a_row = panics_in_a_row.saturating_add(1);
                    least_pause = after_panics.delay(panics_in_a_row, cx.random());
                    progress.last_error = Some(panic.into());
                }
            }
            if self.attempts.is_some_and(|limit| progress.attempts >= limit) {
                progress.stopped = false;
                break;
            }
            let now = cx.now();
            let pause = self.pause(progress.attempts, cx);
            // Only a period too short to keep a panicking loop from spinning is lengthened.
            let least_pause =
                if pause < Duration::from_millis(1) { least_pause } else { Duration::ZERO };
            let next = after(if self.from_start { started } else { now }, pause);
            let pause = next.saturating_duration_since(now).max(least_pause);
            let _ = match &self.nudge {
                Some(nudge) => nudge.sleep(cx, pause).map(drop),
                None => cx.sleep(pause),
            };
        }
        Err(progress)
    }

    fn pause(&self, calls: u32, cx: &Context) -> Duration {
        let pause = match self.pace {
            Pace::Every(period) => period,
            Pace::Backoff(backoff) => backoff.delay(calls, cx.random()),
        };
        jittered(pause, self.jitter, cx.random())
    }

    fn report(&self, panic: &Panic) {
        safe_log!(log::Level::Error, "a loop {panic}");
        for handler in &self.panic_handlers {
            contain("a panic handler", || handler(panic));
        }
    }
}

impl fmt::Debug for Loop<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loop").field("pace", &self.pace).finish_non_exhaustive()
    }
}

impl GaveUp {
    /// How many calls were made.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether a stop or a time-out ended the loop, and not the limit on attempts.
    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// The last call's error or [`Panic`], if it had one.
    pub fn into_last_error(self) -> Option<BoxError> {
        self.last_error
    }
}

impl fmt::Display for GaveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = if self.stopped { "stopped" } else { "gave up" };
        let plural = if self.attempts == 1 { "" } else { "s" };
        write!(f, "{how} after {} attempt{plural}", self.attempts)
    }
}

impl Error for GaveUp {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.last_error.as_deref().map(|error| error as &(dyn Error + 'static))
    }
}
