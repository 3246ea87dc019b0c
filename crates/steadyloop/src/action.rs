//! What a reconcile asks of the queue.

use std::time::Duration;

/// Whether to requeue a key after a successful reconcile. It replaces the previous reconcile's
/// choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Action {
    /// Do not requeue. The key runs again only when a source queues it.
    Done,
    /// Requeue after this long, or sooner if a source queues the key.
    RequeueAfter(Duration),
}

/// When a key that failed runs again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Retry {
    /// After a delay that grows with each failure, or sooner if a source queues the key.
    Backoff,
    /// Only when a source queues the key: retrying with the same input would not help.
    OnChange,
    /// After this long, and no sooner even if a source queues the key.
    NotBefore(Duration),
}
