//! The queue as a plain state machine: it is handed the time, and never blocks.
//!
//! Times are nanoseconds since the queue was made: half the size of an `Instant`, and cheaper.

mod inspection;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;
use std::time::Duration;

use super::deadlines::{Deadlines, Position, UNSET};
use super::lists::{List, Lists, NO_NODE, Node, NodeId};
use super::reason::{EnqueueReason, Priority, ReasonKind};
use super::slots::{SlotId, Slots};
use crate::clock::FOREVER;

/// A waiting list that has been passed over this many times in a row goes next.
const MOST_SKIPS: u8 = 7;
/// How long a key whose `Clone` panicked waits before it is tried again.
const AFTER_KEY_PANIC: Duration = Duration::from_secs(1);

pub(super) struct QueueState<K> {
    slots: Slots<K, Entry>,
    lists: Lists,
    timers: Deadlines,
    /// How often in a row each of [`List::WAITING`] has been passed over.
    skips: [u8; List::WAITING.len()],
    /// Where retries wait.
    retry_priority: Priority,
    adds: u64,
    /// Slot ids from before a compaction are void.
    compactions: u32,
}

/// Kept small, since a controller may have a timer for each of a million keys.
struct Entry {
    node: NodeId,
    deadline: Position,
    timer: TimerKind,
    failures: u32,
    /// The first reason for the next run.
    reason: EnqueueReason,
    /// Set when the key was added while processing, parked, or held back by its timer.
    dirty: Option<Priority>,
}

impl Default for Entry {
    fn default() -> Self {
        let (timer, reason) = (TimerKind::default(), EnqueueReason::default());
        Self { node: NO_NODE, deadline: UNSET, timer, failures: 0, reason, dirty: None }
    }
}

/// How a key's timer and its adds affect each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TimerKind {
    /// The timer is cancelled if the key runs earlier.
    #[default]
    Replaceable,
    /// The timer fires even if the key runs earlier.
    Kept,
    /// Adds are deferred until this timer fires, and the key runs then only if there was one. It is
    /// `Retry::NotBefore` for a key that has no attempts left.
    Embargo,
    /// Adds are deferred until this timer fires (`Retry::NotBefore`).
    NotBefore,
}

/// A key that was taken, with what is known of it.
#[derive(Debug)]
pub(crate) struct Checkout<K> {
    pub(crate) key: K,
    pub(crate) failures: u32,
    pub(crate) reason: EnqueueReason,
    pub(crate) waited: Duration,
    pub(super) started: u64,
    /// How many other keys were waiting.
    pub(crate) depth: usize,
    pub(crate) hash: u32,
    slot: SlotId,
    compactions: u32,
}

/// What becomes of a key that a worker is done with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Release {
    /// The failures in a row to remember. They are forgotten unless the key is to run again.
    pub(crate) failures: u32,
    pub(crate) timer: Option<Timer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timer {
    pub(crate) delay: Duration,
    pub(crate) kind: TimerKind,
    pub(crate) reason: EnqueueReason,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) waiting: usize,
    /// Those of the waiting keys that were sent or have changed.
    pub(crate) fresh: usize,
    pub(crate) processing: usize,
    pub(crate) parked: usize,
    pub(crate) delayed: usize,
    pub(crate) adds: u64,
}

impl TimerKind {
    pub(crate) fn defers_adds(self) -> bool {
        self >= Self::Embargo
    }
}

impl<K: Clone + Eq> QueueState<K> {
    pub(super) fn new(retry_priority: Priority) -> Self {
        Self {
            slots: Slots::new(),
            lists: Lists::new(),
            timers: Deadlines::default(),
            skips: Default::default(),
            retry_priority,
            adds: 0,
            compactions: 0,
        }
    }

    pub(super) fn add(&mut self, key: K, hash: u32, reason: EnqueueReason, now: u64) {
        let id = self.slots.find_or_insert(key, hash);
        self.enqueue(id, reason, now);
    }

    /// Takes the keys out of `batch`. A panic in a key's `Eq` loses that key alone, and is returned.
    pub(super) fn add_all(
        &mut self,
        batch: &mut Vec<(u32, K, EnqueueReason)>,
        now: u64,
    ) -> thread::Result<()> {
        self.slots.warm(batch.iter().map(|(hash, ..)| *hash));
        let add = |(hash, key, reason)| {
            catch_unwind(AssertUnwindSafe(|| self.add(key, hash, reason, now)))
        };
        batch.drain(..).map(add).fold(Ok(()), Result::and)
    }

    /// Queues the key at the front, even if its timer defers adds.
    pub(super) fn add_first(&mut self, key: K, hash: u32, now: u64) {
        let id = self.slots.find_or_insert(key, hash);
        let Entry { timer, reason: EnqueueReason { source, .. }, .. } = self.slots[id].value;
        if timer.defers_adds() {
            self.clear_timer(id);
        }
        let reason = EnqueueReason { source, ..EnqueueReason::new(ReasonKind::Manual) };
        self.enqueue(id, reason, now);
        self.slots[id].value.reason = reason;
    }

    pub(super) fn add_after(&mut self, key: K, hash: u32, timer: Timer, now: u64) {
        let id = self.slots.find_or_insert(key, hash);
        self.set_timer(id, timer, now);
    }

    /// Moves the next waiting key to the processing list. If its `Clone` panics, the key is delayed
    /// so that it blocks no other, and the panic goes on.
    pub(super) fn take(&mut self, now: u64) -> Option<Checkout<K>> {
        let list = self.next_list()?;
        let node = *self.lists.first(list)?;
        let id: SlotId = node.slot;
        self.move_to_list(id, List::Processing, now);
        if self.slots[id].value.timer == TimerKind::Replaceable {
            self.clear_timer(id);
        }
        let Entry { failures, reason, .. } = self.slots[id].value;
        if list == List::Manual {
            // A timer from `add_after` outlives this run, and must not jump the queue too.
            self.slots[id].value.reason.kind = ReasonKind::Sent;
        }
        let key = catch_unwind(AssertUnwindSafe(|| self.slots[id].key.clone()));
        let key = key.unwrap_or_else(|panic| {
            self.set_timer(
                id,
                Timer { delay: AFTER_KEY_PANIC, kind: TimerKind::Kept, reason },
                now,
            );
            self.finish(id, now);
            resume_unwind(panic)
        });
        Some(Checkout {
            key,
            failures,
            reason,
            waited: Duration::from_nanos(now.saturating_sub(node.since)),
            started: now,
            depth: self.waiting(),
            hash: self.slots[id].hash,
            slot: id,
            compactions: self.compactions,
        })
    }

    /// Shows a processing key as parked. It still cannot run until it is released.
    pub(super) fn park(&mut self, checkout: &Checkout<K>, now: u64) {
        if let Some(id) = self.slot_of(checkout) {
            self.move_to_list(id, List::Parked, now);
        }
    }

    /// Returns the queue's copy of the key if it is now forgotten, to be dropped outside the lock.
    pub(super) fn release(
        &mut self,
        checkout: &Checkout<K>,
        release: Release,
        now: u64,
    ) -> Option<K> {
        let id = self.slot_of(checkout)?;
        let entry = &mut self.slots[id].value;
        entry.failures = release.failures;
        let is_asked_for = entry.dirty.is_some() && entry.reason.kind == ReasonKind::Manual;
        if let Some(timer) =
            release.timer.filter(|timer| !(is_asked_for && timer.kind.defers_adds()))
        {
            self.set_timer(id, timer, now);
        }
        self.finish(id, now)
    }

    /// Queues up to `limit` keys whose timers are due. Returns those that are now forgotten.
    pub(super) fn fire_timers(&mut self, now: u64, limit: usize) -> Vec<K> {
        let mut forgotten: Vec<K> = Vec::new();
        for _ in 0..limit {
            let Some((_, id)) = self.timers.get(0).filter(|(at, _)| *at <= now) else {
                break;
            };
            let Entry { timer, reason, dirty, .. } = self.slots[id].value;
            self.clear_timer(id);
            // These timers outlive other adds, so the entry's reason may be another add's.
            let priority = match timer {
                TimerKind::Replaceable => None,
                TimerKind::Kept => Some(Priority::Fresh),
                TimerKind::NotBefore => Some(Priority::Retry),
                TimerKind::Embargo => {
                    forgotten.extend(self.finish(id, now));
                    continue;
                }
            };
            self.enqueue(id, reason.or_priority(dirty.max(priority)), now);
        }
        forgotten
    }

    pub(super) fn next_timer(&self) -> Option<u64> {
        self.timers.get(0).map(|(at, _)| at)
    }

    pub(super) fn timer_of(&self, key: &K, hash: u32) -> Option<u64> {
        self.deadline_of(self.slots.find(key, hash)?)
    }

    pub(super) fn waiting(&self) -> usize {
        List::WAITING.into_iter().map(|list| self.lists.len(list)).sum()
    }

    pub(super) fn due(&self) -> usize {
        let is_dirty = |node: &&Node| self.slots[node.slot].value.dirty.is_some();
        self.waiting() + self.lists.iter(List::Parked).filter(is_dirty).count()
    }

    /// Whether no key is waiting, processing or parked. Timers do not count.
    pub(super) fn is_idle(&self) -> bool {
        self.waiting() + self.lists.len(List::Processing) + self.lists.len(List::Parked) == 0
    }

    pub(super) fn counts(&self) -> Counts {
        Counts {
            waiting: self.waiting(),
            fresh: self.lists.len(List::Fresh),
            processing: self.lists.len(List::Processing),
            parked: self.lists.len(List::Parked),
            delayed: self.timers.len(),
            adds: self.adds,
        }
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.slots.capacity().max(self.lists.capacity()).max(self.timers.capacity())
    }

    /// The list with the highest priority, unless another has been passed over too often.
    fn next_list(&mut self) -> Option<List> {
        let has_keys = |list: &List| self.lists.len(*list) > 0;
        let starved = List::WAITING
            .into_iter()
            .find(|list| self.skips[*list as usize] >= MOST_SKIPS && has_keys(list));
        let next = starved.or_else(|| List::WAITING.into_iter().rfind(has_keys));
        self.skips = List::WAITING.map(|list| {
            if has_keys(&list) && Some(list) != next { self.skips[list as usize] + 1 } else { 0 }
        });
        next
    }

    fn slot_of(&self, checkout: &Checkout<K>) -> Option<SlotId> {
        if checkout.compactions == self.compactions {
            return Some(checkout.slot);
        }
        self.slots.find(&checkout.key, checkout.hash)
    }

    fn list_of(&self, id: SlotId) -> Option<List> {
        self.lists.get(self.slots[id].value.node).map(|node| node.list)
    }

    fn deadline_of(&self, id: SlotId) -> Option<u64> {
        self.timers.get(self.slots[id].value.deadline).map(|(at, _)| at)
    }

    /// Moves a key to the back of `list`.
    fn move_to_list(&mut self, id: SlotId, list: List, since: u64) {
        let node = &mut self.slots[id].value.node;
        self.lists.unlink(*node);
        *node = self.lists.push_back(list, id, since);
    }

    /// Makes sure that the key will run. A waiting key keeps its place, unless this add has a higher
    /// priority. A key that cannot run yet is marked dirty, and [`finish`](Self::finish) or its timer
    /// queues it later.
    fn enqueue(&mut self, id: SlotId, mut reason: EnqueueReason, now: u64) {
        if reason.priority == Priority::Retry {
            reason.priority = self.retry_priority;
        }
        let target = List::of(reason);
        let entry = &mut self.slots[id].value;
        match self.lists.get(entry.node).copied() {
            Some(node) if node.list.is_waiting() => {
                if node.list < target {
                    entry.reason = reason;
                    self.move_to_list(id, target, node.since);
                }
            }
            None if !entry.timer.defers_adds() => {
                // A dirty key was counted when it was marked.
                self.adds += u64::from(entry.dirty.take().is_none());
                entry.reason = reason;
                self.move_to_list(id, target, now);
            }
            _ => {
                if entry.dirty.is_none() {
                    entry.reason = reason;
                    self.adds += 1;
                }
                entry.dirty = entry.dirty.max(Some(reason.priority));
            }
        }
    }

    /// Merges `timer` into the key's one timer: the earlier deadline and the stronger kind win. A
    /// timer that defers adds keeps its own deadline, and counts any other as an add.
    fn set_timer(&mut self, id: SlotId, timer: Timer, now: u64) {
        let Timer { delay, kind, reason } = timer;
        let present: TimerKind = self.slots[id].value.timer;
        if delay.is_zero() && kind == TimerKind::Embargo
            || present == TimerKind::NotBefore && !delay.is_zero()
        {
            return;
        }
        if delay.is_zero() || present == TimerKind::Embargo {
            return self.enqueue(id, reason, now);
        }
        let deadline: u64 = now.saturating_add(delay.min(FOREVER).as_nanos() as u64);
        // The key must still run for its `add_after`, though only when the embargo ends.
        let must_run = kind == TimerKind::Embargo && present == TimerKind::Kept;
        let merged = if must_run { TimerKind::NotBefore } else { present.max(kind) };
        if kind.defers_adds() || self.deadline_of(id).is_none_or(|set| deadline < set) {
            let is_waiting = self.list_of(id).is_some_and(List::is_waiting);
            let entry = &mut self.slots[id].value;
            if !is_waiting && entry.dirty.is_none() {
                entry.reason = reason;
            }
            self.clear_timer(id);
            self.set_deadline(id, deadline);
        }
        self.slots[id].value.timer = merged;
    }

    fn set_deadline(&mut self, id: SlotId, at: u64) {
        self.timers.insert(at, id, |id, position| self.slots[id].value.deadline = position);
    }

    fn clear_timer(&mut self, id: SlotId) {
        let entry = &mut self.slots[id].value;
        entry.timer = TimerKind::Replaceable;
        let position: Position = std::mem::replace(&mut entry.deadline, UNSET);
        if position != UNSET {
            self.timers.remove(position, |id, position| self.slots[id].value.deadline = position);
        }
    }

    /// Takes a key off its list. A dirty one is queued again, one with a timer waits for that, and
    /// any other is forgotten and returned.
    fn finish(&mut self, id: SlotId, now: u64) -> Option<K> {
        let entry = &mut self.slots[id].value;
        self.lists.unlink(std::mem::replace(&mut entry.node, NO_NODE));
        if entry.dirty.is_some() {
            let reason = entry.reason.or_priority(entry.dirty);
            self.enqueue(id, reason, now);
            return None;
        }
        if entry.deadline != UNSET {
            return None;
        }
        let forgotten = self.slots.remove(id);
        if self.slots.is_sparse() {
            self.compact();
        }
        forgotten.map(|slot| slot.key)
    }

    /// Gives memory back, by moving every key to new and smaller tables.
    #[cold]
    fn compact(&mut self) {
        let empty = Self {
            skips: self.skips,
            adds: self.adds,
            compactions: self.compactions.wrapping_add(1),
            ..Self::new(self.retry_priority)
        };
        let Self { mut slots, lists, timers, .. } = std::mem::replace(self, empty);
        let in_lists = List::ALL.into_iter().flat_map(|list| lists.iter(list));
        for old in in_lists.map(|node| node.slot).chain(timers.iter().map(|(_, id)| id)) {
            // A key that has both a node and a timer comes up twice.
            let Some(mut slot) = slots.remove(old) else {
                continue;
            };
            let node = lists.get(std::mem::replace(&mut slot.value.node, NO_NODE));
            let timer = timers.get(slot.value.deadline);
            let id: SlotId = self.slots.insert(slot);
            if let Some(node) = node {
                self.move_to_list(id, node.list, node.since);
            }
            if let Some((at, _)) = timer {
                self.set_deadline(id, at);
            }
        }
    }
}
