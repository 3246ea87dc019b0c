//! Why a manager ended by itself.

use std::error::Error;
use std::{fmt, io};

use crate::failure::{BoxError, Panic};

/// Why [`Manager::run`](crate::Manager::run) ended without being asked to.
pub struct RunError {
    kind: RunErrorKind,
    message: String,
    cause: Option<BoxError>,
}

/// What sort of [`RunError`] it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RunErrorKind {
    /// The settings cannot work.
    Setup,
    /// A cache did not sync in time.
    NotSynced,
    /// A controller panicked where that cannot be retried, or has
    /// [`fatal_panics`](crate::Config::fatal_panics) set.
    Panicked,
    /// The leadership was lost, and the election was not set to stand again.
    LeadershipLost,
    /// The system refused to start a thread.
    NoThread,
}

impl RunError {
    /// What sort of error it was.
    pub fn kind(&self) -> RunErrorKind {
        self.kind
    }

    pub(crate) fn setup(name: &str, problem: &str) -> Self {
        Self::new(RunErrorKind::Setup, format!("{name} cannot start: {problem}"))
    }

    pub(crate) fn not_synced(name: &str, source: &str, last_error: Option<&str>) -> Self {
        let why = last_error.unwrap_or("the list has not finished");
        let message = format!("{name} gave up waiting for {source} to sync: {why}");
        Self::new(RunErrorKind::NotSynced, message)
    }

    pub(crate) fn panicked(name: &str, doing: &str, panic: Panic) -> Self {
        let error = Self::new(RunErrorKind::Panicked, format!("{name} failed while {doing}"));
        Self { cause: Some(panic.into()), ..error }
    }

    pub(crate) fn leadership_lost(lock: &str) -> Self {
        Self::new(RunErrorKind::LeadershipLost, format!("lost the leadership of {lock}"))
    }

    pub(crate) fn no_thread(cause: io::Error) -> Self {
        let error = Self::new(RunErrorKind::NoThread, "cannot start a thread".to_owned());
        Self { cause: Some(cause.into()), ..error }
    }

    fn new(kind: RunErrorKind, message: String) -> Self {
        Self { kind, message, cause: None }
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The error and its causes in one line, since this is what a `main` that returns the error prints.
impl fmt::Debug for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", crate::failure::report(self))
    }
}

impl Error for RunError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as &(dyn Error + 'static))
    }
}
