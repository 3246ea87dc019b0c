//! The crate's one error.

use std::time::Duration;
use std::{fmt, io};

use kube_core::Status;
use steadyloop::informer::NotSynced;
use steadyloop::{BoxError, Stopped, report};
use steadyloop_types::SyntaxError;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed, on which object, and why. Match on its [`kind`](Self::kind).
#[doc(alias = "StatusError")]
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    /// Such as `create pods default/web`.
    attempt: Option<String>,
    message: String,
    status: Option<Status>,
    retry_after: Option<Duration>,
    source: Option<BoxError>,
}

/// The sorts of [`Error`] that a caller may treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The object, its namespace or its kind does not exist.
    NotFound,
    /// A create found the name taken.
    AlreadyExists,
    /// The object changed since it was read, a precondition failed, or a field has another manager.
    Conflict,
    /// The server does not know the credentials.
    Unauthorized,
    /// RBAC, a quota or an admission rule said no.
    Forbidden,
    /// The object or the request is malformed.
    Invalid,
    /// The server no longer has, or does not yet have, the version asked for.
    #[doc(alias = "Gone")]
    Expired,
    /// The server asked for fewer requests, or a disruption budget refused an eviction.
    TooManyRequests,
    /// The server failed or timed out. A write may still have been stored.
    Server,
    /// The server was not reached, or its answer was lost. A write may still have been stored.
    Connection,
    /// An answer, or a cached object, did not fit the type that was asked for.
    Decode,
    /// The context was stopped.
    Stopped,
    /// A write was not sent, because this replica lost the leadership or the shard.
    Deposed,
    /// An informer was read before its first list arrived.
    NotSynced,
    /// A kubeconfig or a credential cannot be used.
    Config,
    /// Anything else, such as a controller's own [`Error::other`].
    Other,
}

impl Error {
    /// Wraps any error or message, so that a controller can use this as its only error type.
    pub fn other(error: impl Into<BoxError>) -> Self {
        Self::caused_by(ErrorKind::Other, error)
    }

    /// Which sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether its kind is [`ErrorKind::NotFound`].
    pub fn is_not_found(&self) -> bool {
        self.kind() == ErrorKind::NotFound
    }

    /// Whether its kind is [`ErrorKind::AlreadyExists`].
    pub fn is_already_exists(&self) -> bool {
        self.kind() == ErrorKind::AlreadyExists
    }

    /// Whether its kind is [`ErrorKind::Conflict`].
    pub fn is_conflict(&self) -> bool {
        self.kind() == ErrorKind::Conflict
    }

    /// The cause alone, without the verb and the object: for a `Status`, the server's own words.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The server's answer, if it gave one, with the code, the reason and the fields at fault.
    pub fn status(&self) -> Option<&Status> {
        self.0.status.as_ref()
    }

    /// How long the server asked the client to wait, by `Retry-After`.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            attempt: None,
            message: message.into(),
            status: None,
            retry_after: None,
            source: None,
        }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn caused_by(kind: ErrorKind, source: impl Into<BoxError>) -> Self {
        let source = source.into();
        let mut error = Self::new(kind, source.to_string());
        error.0.source = Some(source);
        error
    }

    pub(crate) fn undecodable(source: serde_json::Error) -> Self {
        Self::caused_by(ErrorKind::Decode, source)
    }

    /// From an answer that is not a success. A proxy's body may be anything.
    pub(crate) fn from_response(code: u16, body: &[u8], retry_after: Option<Duration>) -> Self {
        let parsed = serde_json::from_slice::<Status>(body).ok();
        let status = parsed.filter(|status| !status.message.is_empty()).unwrap_or_else(|| {
            let excerpt = String::from_utf8_lossy(&body[..body.len().min(200)]);
            Status::failure(&format!("the server answered {code}: {:?}", excerpt.trim()), "")
        });
        let mut error = Self::from(status.with_code(code));
        error.0.retry_after = retry_after.or(error.0.retry_after);
        error
    }

    /// Adds the verb and the object to the message, unless it has them already.
    pub(crate) fn during(mut self, attempt: impl fmt::Display) -> Self {
        self.0.attempt.get_or_insert_with(|| attempt.to_string());
        self
    }

    /// Removes the verb and the object, for a caller whose own message names them.
    pub(crate) fn without_attempt(mut self) -> Self {
        self.0.attempt = None;
        self
    }
}

fn kind_of(status: &Status) -> ErrorKind {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match status.code {
        401 => ErrorKind::Unauthorized,
        403 => ErrorKind::Forbidden,
        404 => ErrorKind::NotFound,
        409 if status.is_already_exists() => ErrorKind::AlreadyExists,
        409 => ErrorKind::Conflict,
        410 => ErrorKind::Expired,
        400 | 413 | 415 | 422 => ErrorKind::Invalid,
        429 => ErrorKind::TooManyRequests,
        504 if causes.any(|cause| cause.reason == "ResourceVersionTooLarge") => ErrorKind::Expired,
        500.. => ErrorKind::Server,
        _ => ErrorKind::Other,
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let mut error = Self::new(kind_of(&status), status.message.clone());
        let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        error.0.retry_after = (seconds > 0).then(|| Duration::from_secs(seconds.into()));
        error.0.status = Some(status);
        error
    }
}

impl From<Stopped> for Error {
    fn from(stopped: Stopped) -> Self {
        Self::caused_by(ErrorKind::Stopped, stopped)
    }
}

impl From<NotSynced> for Error {
    fn from(error: NotSynced) -> Self {
        let kind = if error.is_unreadable() { ErrorKind::Decode } else { ErrorKind::NotSynced };
        Self::caused_by(kind, error)
    }
}

/// For a controller's own files and sockets. Its kind is [`ErrorKind::Other`].
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::other(error)
    }
}

impl From<SyntaxError> for Error {
    fn from(error: SyntaxError) -> Self {
        Self::caused_by(ErrorKind::Invalid, error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::undecodable(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(attempt) = &self.0.attempt {
            write!(f, "cannot {attempt}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

/// A readable message and not the fields, since `unwrap` and a failing `main` print this.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", report(self), self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
