//! Where a source puts its keys. The runtime implements it.

use std::sync::Arc;
use std::time::Duration;

use super::waiter::Waiter;
use crate::context::Context;
use crate::failure::Panic;
use crate::queue::EnqueueReason;

/// One source's way into its controller's queue.
pub(crate) trait Sink<K>: Send + Sync {
    /// Queues one key that was sent.
    fn add(&self, key: K);

    /// Queues each key. Returns false if one was lost to a panic, which has been reported.
    fn add_all(&self, keys: &mut dyn Iterator<Item = (K, EnqueueReason)>) -> bool;

    fn add_after(&self, key: K, delay: Duration);

    /// Queues `key` with no debounce, and answers `waiter` once it has run.
    fn add_awaited(&self, key: K, waiter: Waiter);

    /// Why no key runs on this replica, if none does.
    fn standby_reason(&self) -> Option<Arc<str>>;

    fn is_paused(&self) -> bool;

    /// How many more keys a source that can hold its producer back may add now.
    fn room(&self) -> usize;

    /// Blocks until there is [`room`](Self::room) and returns it, or returns 0 when `cx` stops.
    fn wait_for_room(&self, cx: &Context) -> usize;

    /// The source has queued its first keys.
    fn synced(&self);

    /// Tells the observers. The source logs it as a failure.
    fn panicked(&self, panic: &Panic);

    /// Logs the source's failure that is number `in_a_row`.
    fn log_failure(&self, problem: &str, in_a_row: u32);
}
