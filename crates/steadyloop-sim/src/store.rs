//! A durable store that the processes of one run share, and whose calls are marked.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use steadyloop::durable::{Change, KeyState, MemoryStore, Settled, Settlement, Store, Summary};
use steadyloop::{BoxError, Context};

use crate::call::Call;
use crate::sim::Sim;

/// The [`Store`] of one run, from [`Sim::store`]. Clones share it.
#[derive(Clone, Debug)]
pub struct SimStore(Sim);

impl Sim {
    /// This run's store for [`durable::source`](steadyloop::durable::source), which survives crashes
    /// and is fenced by its [elections](Self::election).
    ///
    /// Its reads and writes fail, answers are lost, sources lag, and processes die just after
    /// storing an outcome. For commits out of order, use [`SimStore::memory`].
    pub fn store(&self) -> SimStore {
        SimStore(self.clone())
    }
}

impl SimStore {
    /// The same contents, with no faults. A fake enqueues here inside its own
    /// [write](Sim::write), as a trigger would.
    pub fn memory(&self) -> &MemoryStore {
        &self.0.0.store
    }
}

impl Store for SimStore {
    fn enqueue(&self, queue: &str, keys: &[&str], cx: &Context) -> Result<(), BoxError> {
        let enqueue = || self.memory().enqueue(queue, keys, cx);
        self.0.write(format_args!("enqueue to {queue}: {keys:?}"), enqueue)?
    }

    fn changes(
        &self,
        queue: &str,
        after: u64,
        limit: usize,
        cx: &Context,
    ) -> Result<Vec<Change>, BoxError> {
        let read = || self.memory().changes(queue, after, limit, cx);
        self.0.read(format_args!("read changes of {queue}"), read)?
    }

    fn timers(
        &self,
        queue: &str,
        after: (SystemTime, &str),
        now: SystemTime,
        limit: usize,
        cx: &Context,
    ) -> Result<Vec<(String, KeyState)>, BoxError> {
        let read = || self.memory().timers(queue, after, now, limit, cx);
        self.0.read(format_args!("read timers of {queue}"), read)?
    }

    fn state(&self, queue: &str, key: &str, cx: &Context) -> Result<Option<KeyState>, BoxError> {
        self.0
            .read(format_args!("read state of {key:?}"), || self.memory().state(queue, key, cx))?
    }

    fn settle(
        &self,
        queue: &str,
        settlements: &[Settlement],
        cx: &Context,
    ) -> Result<Vec<Settled>, BoxError> {
        // Routine, since a key that asks for another look each minute is still at rest.
        let call = Call::write(format_args!("store outcomes of {queue}")).routine();
        self.0.call(call, |_| self.memory().settle(queue, settlements, cx))?
    }

    fn summary(&self, queue: &str, limit: usize, cx: &Context) -> Result<Summary, BoxError> {
        let read = || self.memory().summary(queue, limit, cx);
        let summary = self.0.read(format_args!("count keys of {queue}"), read)??;
        // A process can inherit failing keys without having run them.
        let mut state = self.0.state();
        if let Some(process) = state.current_step().map(|step| step.process) {
            state.processes[process].status.may_have_failing_keys |= summary.failing_count > 0;
        }
        Ok(summary)
    }

    fn update_debt(
        &self,
        name: &str,
        update: &mut dyn FnMut(Duration) -> Duration,
        cx: &Context,
    ) -> Result<(), BoxError> {
        let call = Call::write(format_args!("update limiter {name}")).routine();
        self.0.call(call, |_| self.memory().update_debt(name, update, cx))?
    }

    fn subscribe(
        &self,
        queue: &str,
        hint: Arc<dyn Fn() + Send + Sync>,
        cx: &Context,
    ) -> Box<dyn Any + Send> {
        self.memory().subscribe(queue, hint, cx)
    }

    fn poll_period(&self) -> Duration {
        self.memory().poll_period()
    }
}
