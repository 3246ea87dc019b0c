//! How a wait on a handle can fail.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// Why a wait ended without what it waited for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitError {
    /// The time ran out, with the last error or the thing that was missing, if there is one.
    TimedOut(Option<Arc<str>>),
    /// It failed with this error, and will not be tried again by itself.
    Failed(Arc<str>),
    /// The key's shard belongs to another replica.
    OtherReplica,
    /// The controller or the manager stopped.
    Stopped,
}

impl fmt::Display for WaitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut(None) => f.write_str("timed out"),
            Self::TimedOut(Some(reason)) => write!(f, "timed out: {reason}"),
            Self::Failed(error) => f.write_str(error),
            Self::OtherReplica => f.write_str("the key's shard belongs to another replica"),
            Self::Stopped => f.write_str("stopped"),
        }
    }
}

impl Error for WaitError {}
