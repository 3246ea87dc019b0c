//! One failed attempt at one endpoint, and what may be done about it.

use steadyloop_http as http;

use crate::error::{Error, ErrorKind};
use crate::wire::{Status, Streamed};

const CANCELLED: u32 = 1;
const UNKNOWN: u32 = 2;
const INVALID_ARGUMENT: u32 = 3;
const DEADLINE_EXCEEDED: u32 = 4;
pub(crate) const NOT_FOUND: u32 = 5;
const PERMISSION_DENIED: u32 = 7;
const RESOURCE_EXHAUSTED: u32 = 8;
const FAILED_PRECONDITION: u32 = 9;
const OUT_OF_RANGE: u32 = 11;
const UNAVAILABLE: u32 = 14;
const UNAUTHENTICATED: u32 = 16;

const TOO_MANY_REQUESTS: &str = "etcdserver: too many requests";

#[derive(Debug)]
pub(crate) enum Fault {
    Transport(http::Error),
    Refused(Status),
    /// An answer that is not etcd's, such as a load balancer's error page.
    Garbled(String),
    /// The request itself was never sent, because the login before it failed.
    Login(Box<Fault>),
}

impl From<http::Error> for Fault {
    fn from(error: http::Error) -> Self {
        Self::Transport(error)
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        // The error's own text can quote a value.
        Self::Garbled(format!("unexpected JSON at column {}", error.column()))
    }
}

impl<T> Streamed<T> {
    pub(crate) fn into_result(self) -> Result<T, Fault> {
        match self {
            Self::Result(message) => Ok(message),
            Self::Error(status) => Err(Fault::Refused(status)),
        }
    }
}

impl Fault {
    /// A watch that etcd ended. Version 3.4 reports an expired token as a denied permission.
    pub(crate) fn from_cancellation(reason: &str) -> Self {
        let is_denial = reason.contains("permission denied") || reason.contains("auth token");
        let code = if is_denial { UNAUTHENTICATED } else { UNKNOWN };
        Self::Refused(Status { code, message: format!("the watch is canceled: {reason}") })
    }

    pub(crate) fn unavailable(message: String) -> Self {
        Self::Refused(Status { code: UNAVAILABLE, message })
    }

    pub(crate) fn from_response(status: u16, body: &[u8]) -> Self {
        match (serde_json::from_slice(body), serde_json::from_slice::<Streamed<()>>(body)) {
            (Ok(refusal), _) | (_, Ok(Streamed::Error(refusal))) => Self::Refused(refusal),
            _ => {
                let start = String::from_utf8_lossy(&body[..body.len().min(200)]);
                Self::Garbled(format!("{status} {:?}", start.trim()))
            }
        }
    }

    pub(crate) fn has_code(&self, code: u32) -> bool {
        matches!(self, Self::Refused(status) if status.code == code)
    }

    /// etcd's own clients also tell its errors apart by their text.
    pub(crate) fn says(&self, text: &str) -> bool {
        matches!(self, Self::Refused(status) if status.message.contains(text))
    }

    pub(crate) fn wants_login(&self) -> bool {
        self.has_code(UNAUTHENTICATED)
            || self.says("user name is empty")
            || self.says("revision of auth store is old")
            || self.says("revision in header is old")
    }

    /// Whether another member might do better.
    pub(crate) fn blames_endpoint(&self) -> bool {
        match self {
            Self::Transport(error) => error.kind() != http::ErrorKind::TooLarge,
            Self::Refused(_) => {
                // The gateway of a member that is shutting down cancels its calls.
                self.is_passing() || self.is_turned_away() || self.has_code(CANCELLED)
            }
            Self::Garbled(_) => true,
            Self::Login(fault) => fault.blames_endpoint(),
        }
    }

    /// Whether the member refused before it proposed anything. The codes differ between versions.
    fn is_turned_away(&self) -> bool {
        let reasons = [
            "etcdserver: no leader",
            "etcdserver: not capable",
            "etcdserver: rpc not supported for learner",
            TOO_MANY_REQUESTS,
        ];
        reasons.into_iter().any(|reason| self.says(reason))
    }

    /// Whether the member is up, but waits for an election or works off a backlog.
    pub(crate) fn is_passing(&self) -> bool {
        match self {
            Self::Login(fault) => fault.is_passing(),
            _ => {
                self.has_code(UNAVAILABLE)
                    || self.has_code(DEADLINE_EXCEEDED)
                    || self.says("not leader")
                    || self.says(TOO_MANY_REQUESTS)
            }
        }
    }

    pub(crate) fn may_have_applied(&self) -> bool {
        match self {
            Self::Transport(error) => error.may_have_been_sent(),
            Self::Refused(_) if self.is_turned_away() || self.wants_login() => false,
            Self::Refused(status) => {
                !matches!(
                    status.code,
                    INVALID_ARGUMENT
                        | NOT_FOUND
                        | PERMISSION_DENIED
                        | FAILED_PRECONDITION
                        | OUT_OF_RANGE
                ) && !self.is_too_large()
            }
            Self::Garbled(_) => true,
            Self::Login(_) => false,
        }
    }

    pub(crate) fn is_too_large(&self) -> bool {
        match self {
            Self::Transport(error) => error.kind() == http::ErrorKind::TooLarge,
            _ => self.has_code(RESOURCE_EXHAUSTED) && self.says("larger than max"),
        }
    }

    fn kind(&self) -> ErrorKind {
        match self {
            Self::Login(fault) => fault.kind(),
            Self::Transport(error) if error.kind() == http::ErrorKind::Stopped => {
                ErrorKind::Stopped
            }
            _ if self.blames_endpoint() => ErrorKind::Unavailable,
            _ if self.wants_login()
                || self.has_code(PERMISSION_DENIED)
                || self.says("authentication failed") =>
            {
                ErrorKind::Denied
            }
            _ if self.says("has been compacted") => ErrorKind::Compacted,
            _ if self.has_code(INVALID_ARGUMENT) || self.is_too_large() => ErrorKind::Invalid,
            _ => ErrorKind::Other,
        }
    }

    pub(crate) fn into_error(self, endpoint: &str) -> Error {
        let kind = self.kind();
        match self {
            Self::Transport(cause) => Error::new(kind, "etcd did not answer").caused_by(cause),
            Self::Refused(status) => {
                Error::new(kind, format!("{endpoint} says {}", status.message))
            }
            Self::Garbled(what) => Error::new(
                kind,
                format!("{endpoint} did not answer as etcd's JSON gateway: {what}"),
            ),
            Self::Login(fault) => fault.into_error(endpoint).during(format_args!("log in")),
        }
    }
}
