//! The queue as a plain state machine: it is handed the time, and never blocks.
//!
//! Times are nanoseconds since the queue was made: half the size of an `Instant`, and cheaper.

use std::time::Duration;

use super::deadlines::{Deadlines, Position, UNSET};
use super::lists::{List, Lists, NO_NODE, NodeId};
use super::reason::{EnqueueReason, Priority};
use super::slots::{SlotId, Slots};
use crate::clock::FOREVER;

/// While both lines hold keys, one key in this many is taken from the resync line.
const RESYNC_TURN: u8 = 8;

pub(super) struct QueueState<K> {
    slots: Slots<K, Entry>,
    lists: Lists,
    timers: Deadlines,
    fresh_in_a_row: u8,
    adds: u64,
}

/// Kept small, since a controller may have a timer for each of a million keys.
struct Entry {
    node: NodeId,
    deadline: Position,
    timer: TimerKind,
    failures: u32,
    /// The first reason for the next run.
    reason: EnqueueReason,
    /// Set when the key was added at a time when it could not join a waiting line.
    dirty: Option<Priority>,
}

impl Default for Entry {
    fn default() -> Self {
        let (timer, reason) = (TimerKind::default(), EnqueueReason::default());
        Self { node: NO_NODE, deadline: UNSET, timer, failures: 0, reason, dirty: None }
    }
}

/// What becomes of a key's timer when the key is wanted earlier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TimerKind {
    /// The earlier run replaces it.
    #[default]
    Replaceable,
    /// It still fires after the earlier run.
    Kept,
    /// There is no earlier run.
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
    hash: u32,
    /// Where the key was. A compaction may have moved it since.
    slot: SlotId,
}

/// What should become of a key that is handed back.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Release {
    /// The failures in a row to remember. They are forgotten unless the key is to run again.
    pub(crate) failures: u32,
    pub(crate) again: Option<(Duration, TimerKind, EnqueueReason)>,
    /// Keeps the key from running until it is unparked.
    pub(crate) park: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) waiting: usize,
    pub(crate) processing: usize,
    pub(crate) parked: usize,
    pub(crate) delayed: usize,
    pub(crate) adds: u64,
}

impl<K: Clone + Eq> QueueState<K> {
    pub(super) fn new() -> Self {
        let (slots, lists, timers) = (Slots::new(), Lists::new(), Deadlines::default());
        Self { slots, lists, timers, fresh_in_a_row: 0, adds: 0 }
    }

    pub(super) fn add(&mut self, key: K, hash: u32, reason: EnqueueReason, now: u64) {
        let id = self.slots.find_or_insert(key, hash);
        self.enqueue(id, reason, now);
    }

    /// Takes the keys out of `batch`.
    pub(super) fn add_all(&mut self, batch: &mut Vec<(u32, K, EnqueueReason)>, now: u64) {
        self.slots.warm(batch.iter().map(|(hash, ..)| *hash));
        batch.drain(..).for_each(|(hash, key, reason)| self.add(key, hash, reason, now));
    }

    pub(super) fn add_after(
        &mut self,
        key: K,
        hash: u32,
        (delay, timer, reason): (Duration, TimerKind, EnqueueReason),
        now: u64,
    ) {
        let id = self.slots.find_or_insert(key, hash);
        self.delay(id, (delay, timer, reason), now);
    }

    pub(super) fn take(&mut self, now: u64) -> Option<Checkout<K>> {
        let node = *match (self.lists.first(List::Fresh), self.lists.first(List::Resync)) {
            (Some(fresh), Some(_)) if self.fresh_in_a_row + 1 < RESYNC_TURN => {
                self.fresh_in_a_row += 1;
                fresh
            }
            (fresh, resync) => {
                self.fresh_in_a_row = 0;
                resync.or(fresh)?
            }
        };
        let id: SlotId = node.slot;
        let key = self.slots[id].key.clone();
        self.move_to_list(id, List::Processing, now);
        if self.slots[id].value.timer == TimerKind::Replaceable {
            self.clear_timer(id);
        }
        let waited = Duration::from_nanos(now.saturating_sub(node.since));
        let (hash, depth) = (self.slots[id].hash, self.waiting());
        let Entry { failures, reason, .. } = self.slots[id].value;
        Some(Checkout { key, failures, reason, waited, started: now, depth, hash, slot: id })
    }

    /// Returns the queue's copy of the key if it is now forgotten, to be dropped outside the lock.
    pub(super) fn release(
        &mut self,
        checkout: &Checkout<K>,
        release: Release,
        now: u64,
    ) -> Option<K> {
        let has_stayed = self.slots.get(checkout.slot).is_some_and(|slot| slot.key == checkout.key);
        let id: SlotId = if has_stayed {
            checkout.slot
        } else {
            self.slots.find(&checkout.key, checkout.hash)?
        };
        self.slots[id].value.failures = release.failures;
        if let Some(again) = release.again {
            self.delay(id, again, now);
        }
        if release.park {
            self.move_to_list(id, List::Parked, now);
            return None;
        }
        self.finish(id, now)
    }

    pub(super) fn unpark(&mut self, key: &K, hash: u32, now: u64) {
        if let Some(id) = self.slots.find(key, hash)
            && self.list_of(id) == Some(List::Parked)
        {
            self.finish(id, now);
        }
    }

    /// Queues up to `limit` keys whose timers are due.
    pub(super) fn fire_timers(&mut self, now: u64, limit: usize) {
        for _ in 0..limit {
            let Some((_, id)) = self.timers.get(0).filter(|(at, _)| *at <= now) else {
                break;
            };
            let entry = &self.slots[id].value;
            // These outlive other runs, so the entry's own wake may be a later one's.
            let urgency = (entry.timer != TimerKind::Replaceable).then_some(Priority::Fresh);
            let reason = entry.reason.or_priority(entry.dirty.max(urgency));
            self.clear_timer(id);
            self.enqueue(id, reason, now);
        }
    }

    pub(super) fn next_timer(&self) -> Option<u64> {
        self.timers.get(0).map(|(at, _)| at)
    }

    pub(super) fn timer_of(&self, key: &K, hash: u32) -> Option<u64> {
        self.deadline_of(self.slots.find(key, hash)?)
    }

    pub(super) fn waiting(&self) -> usize {
        self.lists.len(List::Fresh) + self.lists.len(List::Resync)
    }

    /// Whether no key waits, is in hand or is parked. Timers do not count.
    pub(super) fn is_idle(&self) -> bool {
        self.waiting() + self.lists.len(List::Processing) + self.lists.len(List::Parked) == 0
    }

    pub(super) fn counts(&self) -> Counts {
        Counts {
            waiting: self.waiting(),
            processing: self.lists.len(List::Processing),
            parked: self.lists.len(List::Parked),
            delayed: self.timers.len(),
            adds: self.adds,
        }
    }

    /// The keys in a line, oldest first, each with the moment it joined.
    pub(super) fn keys_in(&self, list: List) -> impl Iterator<Item = (K, u64)> {
        self.lists.iter(list).map(|node| (self.slots[node.slot].key.clone(), node.since))
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.slots.capacity().max(self.lists.capacity()).max(self.timers.capacity())
    }

    fn list_of(&self, id: SlotId) -> Option<List> {
        self.lists.get(self.slots[id].value.node).map(|node| node.list)
    }

    fn deadline_of(&self, id: SlotId) -> Option<u64> {
        self.timers.get(self.slots[id].value.deadline).map(|(at, _)| at)
    }

    /// Moves a key to the back of `line`.
    fn move_to_list(&mut self, id: SlotId, list: List, since: u64) {
        let node = &mut self.slots[id].value.node;
        self.lists.unlink(*node);
        *node = self.lists.push_back(list, id, since);
    }

    fn enqueue(&mut self, id: SlotId, reason: EnqueueReason, now: u64) {
        let entry = &mut self.slots[id].value;
        let node = self.lists.get(entry.node);
        match node.map(|node| node.list) {
            Some(List::Resync) if reason.priority == Priority::Fresh => {
                entry.reason = reason;
                self.move_to_list(id, List::Fresh, node.map_or(now, |node| node.since));
            }
            Some(List::Fresh | List::Resync) => {}
            None if entry.timer != TimerKind::NotBefore => {
                // A key that was wanted while it could not run has been counted.
                self.adds += u64::from(entry.dirty.take().is_none());
                entry.reason = reason;
                let fresh = reason.priority == Priority::Fresh;
                self.move_to_list(id, if fresh { List::Fresh } else { List::Resync }, now);
            }
            None | Some(List::Processing | List::Parked) => {
                if entry.dirty.is_none() {
                    entry.reason = reason;
                    self.adds += 1;
                }
                entry.dirty = entry.dirty.max(Some(reason.priority));
            }
        }
    }

    fn delay(
        &mut self,
        id: SlotId,
        (delay, timer, reason): (Duration, TimerKind, EnqueueReason),
        now: u64,
    ) {
        if delay.is_zero() {
            return self.enqueue(id, reason, now);
        }
        let deadline: u64 = now.saturating_add(delay.min(FOREVER).as_nanos() as u64);
        let is_waiting = matches!(self.list_of(id), Some(List::Fresh | List::Resync));
        let is_earliest = self.deadline_of(id).is_none_or(|set| deadline < set);
        let entry = &mut self.slots[id].value;
        if entry.timer == TimerKind::NotBefore {
            return;
        }
        let kind: TimerKind = entry.timer.max(timer);
        if timer == TimerKind::NotBefore || is_earliest {
            if !is_waiting && entry.dirty.is_none() {
                entry.reason = reason;
            }
            self.clear_timer(id);
            self.set_deadline(id, deadline);
        }
        self.slots[id].value.timer = kind;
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

    /// Lets go of a key that was in hand or parked: it waits, rests until its timer, or is returned.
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
        let empty = Self { fresh_in_a_row: self.fresh_in_a_row, adds: self.adds, ..Self::new() };
        let Self { mut slots, lists, timers, .. } = std::mem::replace(self, empty);
        let in_lists = List::ALL.into_iter().flat_map(|list| lists.iter(list));
        for old in in_lists.map(|node| node.slot).chain(timers.iter().map(|(_, id)| id)) {
            // A key that has both a place and a timer comes up twice.
            let Some(mut slot) = slots.remove(old) else {
                continue;
            };
            let node = lists.get(std::mem::replace(&mut slot.value.node, NO_NODE));
            let timer = timers.get(slot.value.deadline);
            let id: SlotId = self.slots.insert(slot);
            node.inspect(|node| self.move_to_list(id, node.list, node.since));
            timer.inspect(|&(at, _)| self.set_deadline(id, at));
        }
    }
}
