//! One replica's way to the lock that all share.

use std::sync::Arc;

use steadyloop::election::{Lock, MemoryLock, Record};
use steadyloop::{BoxError, Context};

use crate::faults::Part;
use crate::replica::Parts;

pub(crate) const ELECTION: &str = "torture";

pub(crate) struct FaultyLock {
    pub(crate) shared: MemoryLock,
    pub(crate) parts: Arc<Parts>,
}

impl FaultyLock {
    /// A fault may also begin between a call and its answer.
    fn call<T>(&self, call: impl FnOnce() -> Result<T, BoxError>) -> Result<T, BoxError> {
        self.parts.faults.call(Part::Lock)?;
        let answer = call();
        self.parts.faults.call(Part::Lock)?;
        answer
    }

    fn shard_named(&self, name: &str) -> Option<usize> {
        match self.parts.settings.shards {
            None => Some(0),
            Some(_) => name.strip_prefix(ELECTION)?.strip_prefix("-shard-")?.parse().ok(),
        }
    }
}

impl Lock for FaultyLock {
    fn read(&self, name: &str, cx: &Context) -> Result<Option<Record>, BoxError> {
        self.call(|| self.shared.read(name, cx))
    }

    fn write(&self, name: &str, record: &Record, cx: &Context) -> Result<Option<Record>, BoxError> {
        if let Some(shard) = self.shard_named(name).filter(|_| record.holder.is_none()) {
            self.parts.ledger.releasing(self.parts.number, shard, record.term);
        }
        self.call(|| self.shared.write(name, record, cx))
    }

    fn list(&self, prefix: &str, cx: &Context) -> Result<Vec<(String, Record)>, BoxError> {
        self.call(|| self.shared.list(prefix, cx))
    }

    fn remove(&self, name: &str, revision: &str, cx: &Context) -> Result<(), BoxError> {
        self.call(|| self.shared.remove(name, revision, cx))
    }
}
