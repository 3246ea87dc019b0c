//! What the runtime and a durable source ask of each other.

use std::sync::Arc;
use std::time::Duration;

use super::Producer;
use crate::context::Context;
use crate::key::KeyName;
use crate::observe::ControllerStatus;
use crate::queue::{EnqueueReason, Release};
use crate::term::Term;

/// Keeps a controller's failures and timers, in the place of its queue.
pub(crate) trait Ledger<K>: Send + Sync {
    /// The producer that queues stored keys, and stores outcomes. `cx` is the controller's.
    fn producer<'a>(self: Arc<Self>, host: Host<'a, K>, cx: &Context) -> Arc<dyn Producer<K> + 'a>;

    /// Says whether a key that a worker took is to run, whichever source queued it.
    fn begin(&self, key: &K, reason: EnqueueReason, cx: &Context) -> Turn;

    /// Takes over what the queue would have done after a [`Turn::Run`].
    fn finish(&self, key: &K, release: Release, error: Option<&Arc<str>>, cx: &Context);

    /// Stores the last outcomes, within a short time. The workers and the producer have ended.
    fn flush(&self, cx: &Context);

    /// Forgets what is not stored, so that it keeps no lock from being given up.
    fn close(&self);

    /// Whether nothing is known to need reading or storing.
    fn is_idle(&self) -> bool;

    /// Adds what is stored to what the runtime knows.
    fn report(&self, status: &mut ControllerStatus);

    /// The key of that name, whether or not it is stored.
    fn parse(&self, name: &KeyName<'_>) -> Option<K>;

    /// The key of that name, among those that [`report`](Self::report) lists.
    fn find(&self, name: &KeyName<'_>) -> Option<K>;

    /// How long until the stored timer of such a key.
    fn next_run(&self, key: &K) -> Option<Duration>;

    /// How often the key has failed in a row, unless the store's summary cannot tell.
    fn failures(&self, key: &K) -> Option<u32>;

    /// Stores a change, for the replica that holds the key's shard.
    fn pass_on(&self, key: &K, cx: &Context);
}

/// What a ledger needs to know of its controller.
pub(crate) struct Host<'a, K> {
    pub(crate) workers: usize,
    /// For each shard, its term if the controller works on it. Empty with no election.
    pub(crate) terms: Box<dyn Fn() -> Vec<Option<Term>> + Send + Sync + 'a>,
    pub(crate) shard_of: Box<dyn Fn(&K) -> usize + Send + Sync + 'a>,
}

pub(crate) enum Turn {
    Run {
        failures: u32,
    },
    /// Its stored state says when it runs, and that is not now.
    Skip,
    /// Its state cannot be read now.
    Postpone,
    /// It cannot be stored, so the queue keeps its failures and its timer.
    InMemory,
}
