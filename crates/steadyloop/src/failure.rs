//! Errors and panics as values, and how they are printed.

use std::any::Any;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, mem};

/// Any error that can cross threads.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// A panic that was caught.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Panic {
    message: String,
}

impl Panic {
    /// Runs `work`, and returns its panic instead of unwinding further.
    pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Self> {
        catch_unwind(AssertUnwindSafe(work)).map_err(Self::from_payload)
    }

    /// The text that was given to `panic!`.
    pub fn message(&self) -> &str {
        &self.message
    }

    fn from_payload(payload: Box<dyn Any + Send>) -> Self {
        let message = (payload.downcast_ref::<&str>().copied())
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
            .unwrap_or("(a payload that is not text)")
            .to_owned();
        // A payload can panic again when it is dropped, and so can the payload of that panic.
        if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            mem::forget(second);
        }
        Self { message }
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "panicked: {}", self.message)
    }
}

impl Error for Panic {}

/// Prints an error with its whole chain of causes, as `outer: middle: inner`.
pub fn report<'a>(error: &'a (dyn Error + 'a)) -> impl fmt::Display + 'a {
    fmt::from_fn(move |f| {
        let mut printed = error.to_string();
        let mut cause = error.source();
        while let Some(error) = cause {
            let text = error.to_string();
            // Many errors print their cause as well as returning it.
            if !printed.ends_with(&text) {
                printed.push_str(": ");
                printed.push_str(&text);
            }
            cause = error.source();
        }
        f.write_str(&printed)
    })
}

/// `log::log!`, for a logger that may panic.
macro_rules! safe_log {
    ($($arguments:tt)+) => {
        drop($crate::failure::Panic::catch(|| log::log!($($arguments)+)))
    };
}
pub(crate) use safe_log;

/// Runs a callback whose panic has nowhere to go but the log.
pub(crate) fn contain<T>(what: &str, callback: impl FnOnce() -> T) -> Option<T> {
    Panic::catch(callback).inspect_err(|panic| safe_log!(log::Level::Error, "{what} {panic}")).ok()
}

/// A failure that repeats is a warning only the 1st, 2nd, 4th, 8th… time, so as not to flood the log.
pub(crate) fn repeat_level(in_a_row: u32) -> log::Level {
    if in_a_row.is_power_of_two() { log::Level::Warn } else { log::Level::Debug }
}
