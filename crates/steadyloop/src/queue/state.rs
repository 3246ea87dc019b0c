//! The queue as a plain state machine: it is handed the time, and never blocks.
//!
//! Times are nanoseconds since the queue was made: half the size of an `Instant`, and cheaper.

use std::time::Duration;

use super::deadlines::{Deadlines, Position, UNSET};
use super::lines::{Line, Lines, NOWHERE, PlaceId};
use super::slots::{SlotId, Slots};
use super::wake::{Priority, Wake};
use crate::clock::FOREVER;

/// While both lines hold keys, one key in this many is taken from the resync line.
const RESYNC_TURN: u8 = 8;

pub(super) struct QueueState<K> {
    slots: Slots<K, Entry>,
    lines: Lines,
    timers: Deadlines,
    fresh_in_a_row: u8,
    adds: u64,
}

/// Kept small, since a controller may have a timer for each of a million keys.
struct Entry {
    place: PlaceId,
    deadline: Position,
    timer: Timer,
    failures: u32,
    /// The first reason for the next run.
    wake: Wake,
    /// Set when the key was added at a time when it could not join a waiting line.
    wanted: Option<Priority>,
}

impl Default for Entry {
    fn default() -> Self {
        let (timer, wake) = (Timer::default(), Wake::default());
        Self { place: NOWHERE, deadline: UNSET, timer, failures: 0, wake, wanted: None }
    }
}

/// What becomes of a key's timer when the key is wanted earlier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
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
    pub(crate) wake: Wake,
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
    pub(crate) again: Option<(Duration, Timer, Wake)>,
    /// Keeps the key from running until it is unparked.
    pub(crate) park: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) waiting: usize,
    pub(crate) in_hand: usize,
    pub(crate) parked: usize,
    pub(crate) delayed: usize,
    pub(crate) adds: u64,
}

impl<K: Clone + Eq> QueueState<K> {
    pub(super) fn new() -> Self {
        let (slots, lines, timers) = (Slots::new(), Lines::new(), Deadlines::default());
        Self { slots, lines, timers, fresh_in_a_row: 0, adds: 0 }
    }

    pub(super) fn add(&mut self, key: K, hash: u32, wake: Wake, now: u64) {
        let id = self.slots.find_or_insert(key, hash);
        self.want(id, wake, now);
    }

    /// Takes the keys out of `batch`.
    pub(super) fn add_all(&mut self, batch: &mut Vec<(u32, K, Wake)>, now: u64) {
        self.slots.warm(batch.iter().map(|(hash, ..)| *hash));
        batch.drain(..).for_each(|(hash, key, wake)| self.add(key, hash, wake, now));
    }

    pub(super) fn add_after(
        &mut self,
        key: K,
        hash: u32,
        (delay, timer, wake): (Duration, Timer, Wake),
        now: u64,
    ) {
        let id = self.slots.find_or_insert(key, hash);
        self.delay(id, (delay, timer, wake), now);
    }

    pub(super) fn take(&mut self, now: u64) -> Option<Checkout<K>> {
        let place = *match (self.lines.first(Line::Fresh), self.lines.first(Line::Resync)) {
            (Some(fresh), Some(_)) if self.fresh_in_a_row + 1 < RESYNC_TURN => {
                self.fresh_in_a_row += 1;
                fresh
            }
            (fresh, resync) => {
                self.fresh_in_a_row = 0;
                resync.or(fresh)?
            }
        };
        let id: SlotId = place.slot;
        let key = self.slots[id].key.clone();
        self.join_line(id, Line::InHand, now);
        if self.slots[id].value.timer == Timer::Replaceable {
            self.clear_timer(id);
        }
        let waited = Duration::from_nanos(now.saturating_sub(place.since));
        let (hash, depth) = (self.slots[id].hash, self.waiting());
        let Entry { failures, wake, .. } = self.slots[id].value;
        Some(Checkout { key, failures, wake, waited, started: now, depth, hash, slot: id })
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
            self.join_line(id, Line::Parked, now);
            return None;
        }
        self.set_free(id, now)
    }

    pub(super) fn unpark(&mut self, key: &K, hash: u32, now: u64) {
        if let Some(id) = self.slots.find(key, hash)
            && self.line_of(id) == Some(Line::Parked)
        {
            self.set_free(id, now);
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
            let urgency = (entry.timer != Timer::Replaceable).then_some(Priority::Fresh);
            let wake = entry.wake.or_priority(entry.wanted.max(urgency));
            self.clear_timer(id);
            self.want(id, wake, now);
        }
    }

    pub(super) fn next_timer(&self) -> Option<u64> {
        self.timers.get(0).map(|(at, _)| at)
    }

    pub(super) fn timer_of(&self, key: &K, hash: u32) -> Option<u64> {
        self.deadline_of(self.slots.find(key, hash)?)
    }

    pub(super) fn waiting(&self) -> usize {
        self.lines.len(Line::Fresh) + self.lines.len(Line::Resync)
    }

    /// Whether no key waits, is in hand or is parked. Timers do not count.
    pub(super) fn is_idle(&self) -> bool {
        self.waiting() + self.lines.len(Line::InHand) + self.lines.len(Line::Parked) == 0
    }

    pub(super) fn counts(&self) -> Counts {
        Counts {
            waiting: self.waiting(),
            in_hand: self.lines.len(Line::InHand),
            parked: self.lines.len(Line::Parked),
            delayed: self.timers.len(),
            adds: self.adds,
        }
    }

    /// The keys in a line, oldest first, each with the moment it joined.
    pub(super) fn keys_in(&self, line: Line) -> impl Iterator<Item = (K, u64)> {
        self.lines.iter(line).map(|place| (self.slots[place.slot].key.clone(), place.since))
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.slots.capacity().max(self.lines.capacity()).max(self.timers.capacity())
    }

    fn line_of(&self, id: SlotId) -> Option<Line> {
        self.lines.get(self.slots[id].value.place).map(|place| place.line)
    }

    fn deadline_of(&self, id: SlotId) -> Option<u64> {
        self.timers.get(self.slots[id].value.deadline).map(|(at, _)| at)
    }

    /// Moves a key to the back of `line`.
    fn join_line(&mut self, id: SlotId, line: Line, since: u64) {
        let place = &mut self.slots[id].value.place;
        self.lines.leave(*place);
        *place = self.lines.join(line, id, since);
    }

    fn want(&mut self, id: SlotId, wake: Wake, now: u64) {
        let entry = &mut self.slots[id].value;
        let place = self.lines.get(entry.place);
        match place.map(|place| place.line) {
            Some(Line::Resync) if wake.priority == Priority::Fresh => {
                entry.wake = wake;
                self.join_line(id, Line::Fresh, place.map_or(now, |place| place.since));
            }
            Some(Line::Fresh | Line::Resync) => {}
            None if entry.timer != Timer::NotBefore => {
                // A key that was wanted while it could not run has been counted.
                self.adds += u64::from(entry.wanted.take().is_none());
                entry.wake = wake;
                let fresh = wake.priority == Priority::Fresh;
                self.join_line(id, if fresh { Line::Fresh } else { Line::Resync }, now);
            }
            None | Some(Line::InHand | Line::Parked) => {
                if entry.wanted.is_none() {
                    entry.wake = wake;
                    self.adds += 1;
                }
                entry.wanted = entry.wanted.max(Some(wake.priority));
            }
        }
    }

    fn delay(&mut self, id: SlotId, (delay, timer, wake): (Duration, Timer, Wake), now: u64) {
        if delay.is_zero() {
            return self.want(id, wake, now);
        }
        let deadline: u64 = now.saturating_add(delay.min(FOREVER).as_nanos() as u64);
        let is_waiting = matches!(self.line_of(id), Some(Line::Fresh | Line::Resync));
        let is_earliest = self.deadline_of(id).is_none_or(|set| deadline < set);
        let entry = &mut self.slots[id].value;
        if entry.timer == Timer::NotBefore {
            return;
        }
        let kind: Timer = entry.timer.max(timer);
        if timer == Timer::NotBefore || is_earliest {
            if !is_waiting && entry.wanted.is_none() {
                entry.wake = wake;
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
        entry.timer = Timer::Replaceable;
        let position: Position = std::mem::replace(&mut entry.deadline, UNSET);
        if position != UNSET {
            self.timers.remove(position, |id, position| self.slots[id].value.deadline = position);
        }
    }

    /// Lets go of a key that was in hand or parked: it waits, rests until its timer, or is returned.
    fn set_free(&mut self, id: SlotId, now: u64) -> Option<K> {
        let entry = &mut self.slots[id].value;
        self.lines.leave(std::mem::replace(&mut entry.place, NOWHERE));
        if entry.wanted.is_some() {
            let wake = entry.wake.or_priority(entry.wanted);
            self.want(id, wake, now);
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
        let Self { mut slots, lines, timers, .. } = std::mem::replace(self, empty);
        let in_lines = Line::ALL.into_iter().flat_map(|line| lines.iter(line));
        for old in in_lines.map(|place| place.slot).chain(timers.iter().map(|(_, id)| id)) {
            // A key that has both a place and a timer comes up twice.
            let Some(mut slot) = slots.remove(old) else {
                continue;
            };
            let place = lines.get(std::mem::replace(&mut slot.value.place, NOWHERE));
            let timer = timers.get(slot.value.deadline);
            let id: SlotId = self.slots.insert(slot);
            place.inspect(|place| self.join_line(id, place.line, place.since));
            timer.inspect(|&(at, _)| self.set_deadline(id, at));
        }
    }
}
