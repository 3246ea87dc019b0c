//! Why a manager would not pause, resume or retry.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// Why a [`ManagerHandle`](crate::ManagerHandle) could not pause, resume or retry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ControlError {
    /// The manager has no controller of that name.
    UnknownController,
    /// The controller knows no such key. It knows those that are queued, scheduled or failing, and
    /// those that ran lately. With a [durable source](crate::durable), any key can be retried
    /// by its `Display` text.
    UnknownKey,
    /// This replica does not lead, or does not hold the key's shard. The text says who does.
    OtherReplica(Arc<str>),
    /// The controller has not started, or is stopping.
    NotRunning,
}

impl fmt::Display for ControlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownController => "there is no controller of that name",
            Self::UnknownKey => {
                "the key is not queued, scheduled or failing, and has not run lately"
            }
            Self::OtherReplica(reason) => reason,
            Self::NotRunning => "the controller is not running",
        })
    }
}

impl Error for ControlError {}
