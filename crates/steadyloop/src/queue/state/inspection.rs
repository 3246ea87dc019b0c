//! What reports read of the queue's state. A key whose `Clone` panics is left out.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{QueueState, TimerKind};
use crate::queue::EnqueueReason;
use crate::queue::lists::List;
use crate::queue::slots::SlotId;

/// An embargo queues nothing, and a million of them must not be read under the lock.
const MOST_TIMERS_READ: usize = 1024;

impl<K: Clone + Eq> QueueState<K> {
    /// The keys in a list, oldest first, each with the moment it joined.
    pub(in crate::queue) fn keys_in(&self, list: List) -> impl Iterator<Item = (K, u64)> {
        self.lists.iter(list).filter_map(|node| Some((self.clone_key(node.slot)?, node.since)))
    }

    /// The keys that the next `limit` timers will queue, each with its deadline and its reason.
    pub(in crate::queue) fn scheduled(
        &self,
        limit: usize,
    ) -> impl Iterator<Item = (K, u64, EnqueueReason)> {
        let timers = self
            .timers
            .in_order()
            .take(MOST_TIMERS_READ)
            .filter(|(_, id)| self.timer_queues(*id))
            .take(limit);
        timers.filter_map(|(at, id)| Some((self.clone_key(id)?, at, self.slots[id].value.reason)))
    }

    /// Since when the key has waited for a worker, and when its timer will queue it.
    pub(in crate::queue) fn schedule_of(&self, key: &K, hash: u32) -> [Option<u64>; 2] {
        let Some(id) = self.slots.find(key, hash) else {
            return [None, None];
        };
        let node = self.lists.get(self.slots[id].value.node).filter(|node| node.list.is_waiting());
        [node.map(|node| node.since), self.deadline_of(id).filter(|_| self.timer_queues(id))]
    }

    pub(in crate::queue) fn longest_waiting_since(&self) -> Option<u64> {
        List::WAITING
            .into_iter()
            .filter_map(|list| self.lists.first(list))
            .map(|node| node.since)
            .min()
    }

    /// The keys in `count` slots from position `start` on, or `None` past the end.
    pub(in crate::queue) fn keys_from(
        &self,
        start: usize,
        count: usize,
    ) -> Option<impl Iterator<Item = &K>> {
        self.slots.range(start, count)
    }

    fn timer_queues(&self, id: SlotId) -> bool {
        let entry = &self.slots[id].value;
        entry.timer != TimerKind::Embargo || entry.dirty.is_some()
    }

    fn clone_key(&self, id: SlotId) -> Option<K> {
        catch_unwind(AssertUnwindSafe(|| self.slots[id].key.clone())).ok()
    }
}
