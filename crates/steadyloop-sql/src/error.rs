//! Why a call failed.

use std::{error, fmt, io};

use steadyloop::Stopped;

/// Why a call to a [`Database`](crate::Database) failed. It never holds the password.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    is_transient: bool,
}

impl Error {
    /// Whether the same call may succeed later: the database was unreachable, restarting or busy,
    /// or the call was cancelled or timed out. A write that failed in this way may still have been
    /// stored.
    pub fn is_transient(&self) -> bool {
        self.is_transient
    }

    pub(crate) fn new(message: impl fmt::Display, is_transient: bool) -> Self {
        Self { message: message.to_string(), is_transient }
    }

    pub(crate) fn transient(message: impl fmt::Display) -> Self {
        Self::new(message, true)
    }

    pub(crate) fn permanent(message: impl fmt::Display) -> Self {
        Self::new(message, false)
    }

    /// Says first where it happened.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl error::Error for Error {}

impl From<Stopped> for Error {
    fn from(_: Stopped) -> Self {
        Self::transient("no answer came before the stop or the time-out")
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{InvalidData, InvalidInput};
        let is_transient = !matches!(error.kind(), InvalidData | InvalidInput);
        Self::new(error, is_transient)
    }
}
