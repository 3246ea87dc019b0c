//! The order of the queue's timers: a heap from which cancelled ones are cleared lazily.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::slots::SlotId;

/// So few cancelled timers are not worth a pass over the heap.
const KEPT_STALE: usize = 64;

/// The slot holds a timer's true deadline. An entry here that disagrees with it is stale, and the
/// first entry never is.
#[derive(Default)]
pub(super) struct Deadlines {
    /// The deadline's high and low halves, then the slot: 12 bytes, where a tuple would take 16.
    heap: BinaryHeap<Reverse<[u32; 3]>>,
    live: usize,
}

fn unpack(&Reverse([high, low, id]): &Reverse<[u32; 3]>) -> (u64, SlotId) {
    (u64::from(high) << 32 | u64::from(low), id)
}

impl Deadlines {
    pub(super) fn len(&self) -> usize {
        self.live
    }

    pub(super) fn first(&self) -> Option<(u64, SlotId)> {
        self.heap.peek().map(unpack)
    }

    pub(super) fn insert(&mut self, at: u64, id: SlotId) {
        self.heap.push(Reverse([(at >> 32) as u32, at as u32, id]));
        self.live += 1;
    }

    /// Notes that one timer has been taken off its slot.
    pub(super) fn one_cancelled(&mut self, is_live: impl Fn((u64, SlotId)) -> bool) {
        self.live -= 1;
        if self.heap.len() > 2 * self.live + KEPT_STALE {
            let mut entries = std::mem::take(&mut self.heap).into_vec();
            entries.retain(|entry| is_live(unpack(entry)));
            // A timer that was cancelled and set again for the same moment is there twice.
            entries.sort_unstable();
            entries.dedup();
            entries.shrink_to_fit();
            self.heap = entries.into();
        }
        while self.first().is_some_and(|first| !is_live(first)) {
            self.heap.pop();
        }
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.heap.capacity()
    }
}
