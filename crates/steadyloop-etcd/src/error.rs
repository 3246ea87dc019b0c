//! Why a request to etcd failed.

use std::{error, fmt};

use steadyloop::informer::NotSynced;
use steadyloop::{BoxError, Stopped};

/// A request to etcd that failed, or settings that cannot be used.
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Option<BoxError>,
    outcome_unknown: bool,
}

/// What went wrong, for code that acts on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No endpoint could be reached, or none had a leader.
    Unavailable,
    /// The password is wrong, or the user may not do this.
    Denied,
    /// The key is not at the revision that a conditional write asked for.
    Conflict,
    /// The revision is older than etcd's history.
    Compacted,
    /// The replica has lost the context's leadership or shard, so nothing was written.
    Deposed,
    /// The context stopped.
    Stopped,
    /// A cache was read before its first list arrived.
    NotSynced,
    /// A setting or a request is not valid, such as an empty key or a value past etcd's limit.
    Invalid,
    /// Anything else, such as a full database.
    Other,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cause: None, outcome_unknown: false }
    }

    pub(crate) fn caused_by(self, cause: impl Into<BoxError>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    pub(crate) fn with_unknown_outcome(self, outcome_unknown: bool) -> Self {
        Self { outcome_unknown, ..self }
    }

    /// Names the action that failed, such as `put "a"`.
    pub(crate) fn during(self, action: fmt::Arguments<'_>) -> Self {
        Self { message: format!("cannot {action}: {}", self.message), ..self }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether this was a write that etcd may have stored despite the error.
    pub fn is_outcome_unknown(&self) -> bool {
        self.outcome_unknown
    }
}

impl From<Stopped> for Error {
    fn from(stopped: Stopped) -> Self {
        Self::new(ErrorKind::Stopped, stopped.to_string())
    }
}

impl From<NotSynced> for Error {
    fn from(error: NotSynced) -> Self {
        Self::new(ErrorKind::NotSynced, error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// In words, since this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", steadyloop::report(self), self.kind)
    }
}

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}
