//! The queue as a plain state machine: it is handed the time, and never blocks.
//!
//! Times are nanoseconds since the queue was made: half the size of an `Instant`, and cheaper.

use std::num::NonZeroU64;
use std::time::Duration;

use super::deadlines::Deadlines;
use super::slots::{Line, SlotId, Slots};
use super::wake::{Priority, Wake};
use crate::clock::FOREVER;

/// While both lines hold keys, one key in this many is taken from the resync line.
const RESYNC_TURN: u8 = 8;

pub(super) struct QueueState<K> {
    slots: Slots<K, Entry>,
    timers: Deadlines,

    fresh_in_a_row: u8,
    adds: u64,
}

#[derive(Default)]
struct Entry {
    /// When the key joined its line.
    since: u64,
    deadline: Option<NonZeroU64>,
    timer: Timer,
    failures: u32,
    /// The first reason for the next run.
    wake: Wake,
    /// Set when the key was added at a time when it could not join a waiting line.
    wanted: Option<Priority>,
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
    pub(super) hash: u32,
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
        Self { slots: Slots::new(), timers: Deadlines::default(), fresh_in_a_row: 0, adds: 0 }
    }

    pub(super) fn add(&mut self, key: K, hash: u32, wake: Wake, now: u64) {
        let id = self.slots.find_or_insert(key, hash);
        self.want(id, wake, now);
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
        let first = |line: Line| self.slots.line(line).next();
        let id = match (first(Line::Fresh), first(Line::Resync)) {
            (Some(fresh), Some(_)) if self.fresh_in_a_row + 1 < RESYNC_TURN => {
                self.fresh_in_a_row += 1;
                fresh
            }
            (fresh, resync) => {
                self.fresh_in_a_row = 0;
                resync.or(fresh)?
            }
        };
        let key = self.slots[id].key.clone();
        self.slots.join_line(id, Line::InHand);
        if self.slots[id].value.timer == Timer::Replaceable {
            self.clear_timer(id);
        }
        let depth = self.waiting();
        let slot = &mut self.slots[id];
        let waited = Duration::from_nanos(now.saturating_sub(slot.value.since));
        slot.value.since = now;
        let Entry { failures, wake, .. } = slot.value;
        Some(Checkout { key, failures, wake, waited, started: now, depth, hash: slot.hash() })
    }

    pub(super) fn release(&mut self, key: &K, hash: u32, release: Release, now: u64) {
        let Some(id) = self.slots.find(key, hash) else {
            return;
        };
        self.slots[id].value.failures = release.failures;
        if let Some(again) = release.again {
            self.delay(id, again, now);
        }
        if release.park {
            self.slots.join_line(id, Line::Parked);
            self.slots[id].value.since = now;
        } else {
            self.set_free(id, now);
        }
    }

    pub(super) fn unpark(&mut self, key: &K, hash: u32, now: u64) {
        if let Some(id) = self.slots.find(key, hash)
            && self.slots[id].line() == Some(Line::Parked)
        {
            self.set_free(id, now);
        }
    }

    /// Queues up to `limit` keys whose timers are due.
    pub(super) fn fire_timers(&mut self, now: u64, limit: usize) {
        for _ in 0..limit {
            let Some((_, id)) = self.timers.first().filter(|(at, _)| *at <= now) else {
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
        self.timers.first().map(|(at, _)| at)
    }

    pub(super) fn timer_of(&self, key: &K, hash: u32) -> Option<u64> {
        self.slots[self.slots.find(key, hash)?].value.deadline.map(NonZeroU64::get)
    }

    pub(super) fn waiting(&self) -> usize {
        self.slots.line_len(Line::Fresh) + self.slots.line_len(Line::Resync)
    }

    /// Whether no key waits, is in hand or is parked. Timers do not count.
    pub(super) fn is_idle(&self) -> bool {
        self.waiting() + self.slots.line_len(Line::InHand) + self.slots.line_len(Line::Parked) == 0
    }

    pub(super) fn counts(&self) -> Counts {
        Counts {
            waiting: self.waiting(),
            in_hand: self.slots.line_len(Line::InHand),
            parked: self.slots.line_len(Line::Parked),
            delayed: self.timers.len(),
            adds: self.adds,
        }
    }

    /// The keys in a line, oldest first, each with the moment it joined.
    pub(super) fn keys_in(&self, line: Line) -> impl Iterator<Item = (K, u64)> {
        let slots = self.slots.line(line).map(|id| &self.slots[id]);
        slots.map(|slot| (slot.key.clone(), slot.value.since))
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.slots.capacity().max(self.timers.capacity())
    }

    fn want(&mut self, id: SlotId, wake: Wake, now: u64) {
        let line = self.slots[id].line();
        let entry = &mut self.slots[id].value;
        match line {
            Some(Line::Resync) if wake.priority == Priority::Fresh => {
                entry.wake = wake;
                self.slots.join_line(id, Line::Fresh);
            }
            Some(Line::Fresh | Line::Resync) => {}
            None if entry.timer != Timer::NotBefore => {
                // A key that was wanted while it could not run has been counted.
                self.adds += u64::from(entry.wanted.take().is_none());
                (entry.wake, entry.since) = (wake, now);
                let fresh = wake.priority == Priority::Fresh;
                self.slots.join_line(id, if fresh { Line::Fresh } else { Line::Resync });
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
        let delay = delay.min(FOREVER).as_nanos() as u64;
        let Some(deadline) = NonZeroU64::new(now.saturating_add(delay)).filter(|_| delay > 0)
        else {
            return self.want(id, wake, now);
        };
        let is_waiting = matches!(self.slots[id].line(), Some(Line::Fresh | Line::Resync));
        let entry = &mut self.slots[id].value;
        if entry.timer == Timer::NotBefore {
            return;
        }
        entry.timer = entry.timer.max(timer);
        if timer == Timer::NotBefore || entry.deadline.is_none_or(|set| deadline < set) {
            if !is_waiting && entry.wanted.is_none() {
                entry.wake = wake;
            }
            let kind = entry.timer;
            self.clear_timer(id);
            let entry = &mut self.slots[id].value;
            (entry.deadline, entry.timer) = (Some(deadline), kind);
            self.timers.insert(deadline.get(), id);
        }
    }

    fn clear_timer(&mut self, id: SlotId) {
        let entry = &mut self.slots[id].value;
        entry.timer = Timer::Replaceable;
        if entry.deadline.take().is_some() {
            let deadline_of = |id: SlotId| self.slots.get(id)?.value.deadline.map(NonZeroU64::get);
            self.timers.one_cancelled(|(at, id)| deadline_of(id) == Some(at));
        }
    }

    /// Lets go of a key that was in hand or parked: it waits, rests until its timer, or is gone.
    fn set_free(&mut self, id: SlotId, now: u64) {
        self.slots.leave_line(id);
        let entry = &self.slots[id].value;
        if entry.wanted.is_some() {
            self.want(id, entry.wake.or_priority(entry.wanted), now);
        } else if entry.deadline.is_none() {
            self.slots.remove(id);
            if self.slots.compact() {
                self.timers = Deadlines::default();
                for (id, slot) in self.slots.iter() {
                    slot.value.deadline.inspect(|at| self.timers.insert(at.get(), id));
                }
            }
        }
    }
}
