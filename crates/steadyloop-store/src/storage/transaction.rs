//! Optimistic transactions: read, compute outside the lock, and commit if what was read still holds.

use std::cell::RefCell;
use std::sync::Arc;

use smol_str::SmolStr;

use super::Storage;
use crate::model::{Change, Object, Result, StatusError, Value};
use crate::storage::ClusterState;

/// etcd's default limit, and so that of a real cluster.
const MAX_OBJECT_BYTES: usize = 3 << 19;
/// After this many conflicts, a transaction runs while the others wait, so that it cannot starve.
const OPTIMISTIC_ATTEMPTS: usize = 4;
/// One that calls webhooks lets the others run meanwhile, so it can lose every time.
const MAX_ATTEMPTS: usize = 100;

/// One request's reads, and its writes, which are made together or not at all. A read does not see
/// the transaction's own writes.
pub(crate) struct Transaction<'a> {
    pub(crate) storage: &'a Storage,
    /// Runs its argument while this transaction holds up no other.
    step_aside: &'a dyn Fn(&mut dyn FnMut()),
    reads: RefCell<Vec<(SmolStr, Read)>>,
    writes: Vec<(Arc<str>, Operation, Value)>,
}

/// What was read of one resource. Not by version: one that is taken back is given out again.
enum Read {
    Object(String, Option<Arc<Object>>),
    /// The whole collection, when it had been changed this many times.
    Collection(u64),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    /// Stores an object that a client has shaped, unless it is too large.
    Save,
    /// Stores the server's own edit, which must not fail.
    Edit,
    /// Removes the object, whose last state is given.
    Remove,
}

impl Storage {
    /// Runs `work` until nothing that it read has changed by its end, and then makes its writes as of
    /// `now`, unless it failed. The first of them is returned too.
    pub(crate) fn transact<T>(
        &self,
        now: i64,
        mut work: impl FnMut(&mut Transaction) -> Result<T>,
    ) -> Result<(T, Option<Change>)> {
        for conflicts in 0..MAX_ATTEMPTS {
            let take_turn = || match conflicts < OPTIMISTIC_ATTEMPTS {
                true => (Some(self.writers.read()), None),
                false => (None, Some(self.writers.write())),
            };
            let turn = RefCell::new(take_turn());
            let step_aside = &|call: &mut dyn FnMut()| {
                drop(turn.take());
                call();
                turn.replace(take_turn());
            };
            let (reads, writes) = Default::default();
            let mut transaction = Transaction { storage: self, step_aside, reads, writes };
            let answer = work(&mut transaction);
            let committed = self.durably(|state| match transaction.still_holds(state) {
                true => Ok(Some((answer?, transaction.commit(state, now)?))),
                false => Ok(None),
            });
            if let Some(committed) = committed? {
                return Ok(committed);
            }
        }
        let message = "what the write depends on changed during each call of its webhooks";
        Err(StatusError::new(409, "Conflict", message))
    }
}

impl Transaction<'_> {
    /// Runs `call` with no lock held. What was read before it is checked at the commit, as ever.
    pub(crate) fn unlocked<T>(&self, call: impl FnOnce() -> T) -> T {
        let (mut call, mut result) = (Some(call), None);
        (self.step_aside)(&mut || result = call.take().map(|call| call()));
        result.expect("stepping aside makes the call")
    }

    pub(crate) fn get(&self, resource: &str, key: String) -> Option<Value> {
        let object: Option<Arc<Object>> = self.storage.lock().get(resource, &key).cloned();
        let value: Option<Value> = object.as_ref().map(|object| object.value.clone());
        self.reads.borrow_mut().push((resource.into(), Read::Object(key, object)));
        value
    }

    /// The objects of a kind in a namespace, or all of them if that is empty.
    pub(crate) fn list(&self, resource: &str, namespace: &str) -> Vec<Value> {
        self.read(resource, |state| {
            state.objects(resource, namespace, "").map(|object| object.value.clone()).collect()
        })
    }

    /// Looks, under the lock, at a part of the state that only writes to `resource` change.
    pub(crate) fn read<T>(&self, resource: &str, look: impl FnOnce(&ClusterState) -> T) -> T {
        let state = self.storage.lock();
        self.reads.borrow_mut().push((resource.into(), Read::Collection(state.edits(resource))));
        look(&state)
    }

    /// Whether the stock controller of this short name is known to run.
    pub(crate) fn runs(&self, controller: &str) -> bool {
        self.storage.lock().controllers.contains(&controller)
    }

    /// Adds a write of an object that is in its stored API version.
    pub(crate) fn stage(&mut self, resource: &Arc<str>, operation: Operation, value: Value) {
        self.writes.push((Arc::clone(resource), operation, value));
    }

    /// How many objects of a kind the staged writes remove.
    pub(crate) fn removals(&self, resource: &str) -> usize {
        let writes = self.writes.iter().filter(|(each, ..)| **each == *resource);
        writes.filter(|(_, operation, _)| *operation == Operation::Remove).count()
    }

    fn still_holds(&self, state: &ClusterState) -> bool {
        self.reads.borrow().iter().all(|(resource, read)| match read {
            Read::Collection(edits) => state.edits(resource) == *edits,
            Read::Object(key, object) => {
                state.get(resource, key).map(Arc::as_ptr) == object.as_ref().map(Arc::as_ptr)
            }
        })
    }

    fn commit(self, state: &mut ClusterState, now: i64) -> Result<Option<Change>> {
        let mut changes: Vec<Change> = Vec::with_capacity(self.writes.len());
        for ((resource, operation, value), version) in
            self.writes.into_iter().zip(state.version + 1..)
        {
            let change = state.draft(resource, value, version, now, operation == Operation::Remove);
            operation.check_size(change.object.size)?;
            changes.push(change);
        }
        let first: Option<Change> = changes.first().cloned();
        changes.into_iter().for_each(|change| state.commit(change));
        Ok(first)
    }
}

impl Operation {
    pub(crate) fn check_size(self, bytes: usize) -> Result<()> {
        if self == Self::Save && bytes > MAX_OBJECT_BYTES {
            return Err(StatusError::too_large(format!(
                "an object may have {MAX_OBJECT_BYTES} bytes"
            )));
        }
        Ok(())
    }
}
