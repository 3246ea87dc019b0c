//! The objects of one kind, with their history and their subscribers.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::subscription::Subscriber;
use crate::model::{Change, Object, Value};

/// The fewest writes that a kind remembers, unless the options say otherwise.
pub(super) const HISTORY: usize = 10_000;
/// The fewest bytes of objects that a watcher may fall behind by.
const BACKLOG_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Collection {
    pub(super) objects: BTreeMap<Arc<str>, Arc<Object>>,
    /// The length of all the objects' JSON.
    pub(super) bytes: usize,
    /// How many times `objects` has been changed.
    pub(super) edits: u64,
    pub(super) history: VecDeque<Change>,
    pub(super) history_bytes: usize,
    /// The newest write that has left the history.
    pub(super) forgotten: u64,
    pub(super) subscribers: Vec<Subscriber>,
}

impl Collection {
    /// Puts an object in its place or empties that, and returns what was there.
    pub(super) fn place(
        &mut self,
        key: &Arc<str>,
        new: Option<&Arc<Object>>,
    ) -> Option<Arc<Object>> {
        let old = match new {
            Some(new) => self.objects.insert(Arc::clone(key), Arc::clone(new)),
            None => self.objects.remove(key),
        };
        self.edits += 1;
        self.bytes += new.map_or(0, |new| new.size);
        self.bytes -= old.as_ref().map_or(0, |old| old.size);
        old
    }

    /// Shares what `value` has in common with the object at `key` and with those beside it, which
    /// are often of one template. Returns the key, which is shared too.
    pub(super) fn deduplicate(&self, key: &str, value: &mut Value) -> Arc<str> {
        let before = self.objects.range::<str, _>((Unbounded, Excluded(key))).next_back();
        let after = self.objects.range::<str, _>((Excluded(key), Unbounded)).next();
        let own = self.objects.get_key_value(key);
        for (_, object) in [before, after, own].into_iter().flatten() {
            value.deduplicate(&object.value);
        }
        own.map_or_else(|| key.into(), |(key, _)| Arc::clone(key))
    }

    /// Grows with the kind, so that a list of any size can finish while its objects change.
    fn capacity(&self, limit: Option<usize>) -> usize {
        limit.unwrap_or(self.objects.len().max(HISTORY))
    }

    pub(super) fn remember(&mut self, change: &Change, limit: Option<usize>) {
        self.history_bytes += change.retained;
        self.history.push_back(Change { printed: None, ..change.clone() });
        while self.history.len() > self.capacity(limit) {
            self.forget_oldest();
        }
    }

    pub(super) fn forget_oldest(&mut self) {
        if let Some(oldest) = self.history.pop_front() {
            self.history_bytes -= oldest.retained;
            self.forgotten = oldest.version();
        }
    }

    /// Shows a write to the watchers, and ends the watches that are too far behind.
    pub(super) fn publish(&mut self, change: &Change, limit: Option<usize>) {
        let (events, bytes) = (self.capacity(limit).max(HISTORY), self.bytes.max(BACKLOG_BYTES));
        self.subscribers.retain_mut(|each| each.is_within(events, bytes) && each.offer(change));
    }
}
