//! Why a request failed, and whether the server may have acted on it.

use std::{error, fmt, io};

use steadyloop::{BoxError, Stopped};

/// A request that got no whole response. A response of any status is not an error.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    sent: bool,
    /// The scheme, host and port, with no path or password.
    origin: String,
    cause: Option<BoxError>,
}

/// What went wrong with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The stop signal fired.
    Stopped,
    /// The connect, request or idle time-out passed.
    TimedOut,
    /// The server or its proxy could not be found or reached.
    Connect,
    /// One side refused the other's certificate, or TLS failed in another way.
    Tls,
    /// The connection ended early, or the answer was not HTTP.
    Broken,
    /// A body or a line is longer than its limit.
    TooLarge,
    /// The request cannot be sent as it is.
    Invalid,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, sent: bool, origin: &str, cause: Option<BoxError>) -> Self {
        Self { kind, sent, origin: origin.to_owned(), cause }
    }

    pub(super) fn from_io(cause: io::Error, sent: bool, origin: &str) -> Self {
        let kind = match cause.get_ref() {
            Some(inner) if inner.is::<Stopped>() => ErrorKind::Stopped,
            Some(inner) if inner.is::<rustls::Error>() => ErrorKind::Tls,
            _ if cause.kind() == io::ErrorKind::TimedOut => ErrorKind::TimedOut,
            _ if sent => ErrorKind::Broken,
            _ => ErrorKind::Connect,
        };
        let adds_nothing = matches!(kind, ErrorKind::Stopped | ErrorKind::TimedOut);
        Self::new(kind, sent, origin, (!adds_nothing).then(|| cause.into()))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// `false` if no byte of the request left this process, so that it is safe to send again.
    /// Otherwise its outcome is unknown.
    pub fn may_have_been_sent(&self) -> bool {
        self.sent
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = &self.origin;
        match self.kind {
            ErrorKind::Stopped => write!(f, "the request to {origin} was stopped"),
            ErrorKind::TimedOut if self.sent => write!(f, "timed out waiting for {origin}"),
            ErrorKind::TimedOut => write!(f, "timed out connecting to {origin}"),
            ErrorKind::Connect => write!(f, "cannot connect to {origin}"),
            ErrorKind::Tls => write!(f, "TLS with {origin} failed"),
            ErrorKind::Broken => write!(f, "the connection to {origin} broke"),
            ErrorKind::TooLarge => write!(f, "the response from {origin} is too large"),
            ErrorKind::Invalid => write!(f, "the request to {origin} is not valid"),
        }
    }
}

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::TimedOut => Self::new(io::ErrorKind::TimedOut, error),
            _ => Self::other(error),
        }
    }
}
