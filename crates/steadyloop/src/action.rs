//! What a reconcile asks of the queue.

use std::time::Duration;

/// What a successful reconcile wants next. It replaces what the one before asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Action {
    /// Nothing, until a source queues the key again.
    Done,
    /// Another look after this long, or sooner if a source queues the key.
    RequeueAfter(Duration),
}

/// When a key that failed runs again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Retry {
    /// After a delay that grows with each failure, or sooner if a source queues the key.
    Backoff,
    /// Only when a source queues the key: trying again as it is would not help.
    OnChange,
    /// After this long, and no sooner even if a source queues the key.
    NotBefore(Duration),
}
