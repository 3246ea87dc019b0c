//! The keys that are between being read from the store and having their outcomes stored, as a
//! plain state machine. All other keys, timers included, are in the store alone.
//!
//! A change is removed only after a reconcile that began after it was read, or while another change
//! or a timer of its key stays in the store.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::store::{KeyState, Settled, Settlement};
use crate::clock::FOREVER;
use crate::key::Key;
use crate::queue::{EnqueueReason, Priority, ReasonKind, Release};
use crate::term::{Term, TermWork};

pub(super) struct Window<K> {
    entries: HashMap<K, Entry>,
    /// The stamps of all the entries.
    stamps: HashSet<u64>,
    /// The keys with something to store, oldest first.
    unsaved: Vec<K>,
    /// Those whose rows another transaction held.
    held_back: Vec<K>,
}

#[derive(Default)]
struct Entry {
    /// The key as the store spells it.
    text: String,
    /// The term under which `state` was read.
    term: Option<Term>,
    /// Newer than the store's, or the same.
    state: Option<KeyState>,
    /// The change that the next reconcile answers.
    waiting: Option<u64>,
    /// Whether it was put in the controller's queue, and has not begun since.
    is_queued: bool,
    /// Present during a reconcile, with the change that it answers.
    running: Option<Option<u64>>,
    /// The changes to remove.
    answered: Vec<u64>,
    is_state_unsaved: bool,
    /// Whether it is in `unsaved`, in `held_back`, or being stored.
    is_listed: bool,
    /// Keeps the lock from being given up before the outcome is stored.
    work: Option<TermWork>,
}

/// A key's row, as it was read.
pub(super) struct Found {
    pub(super) text: String,
    pub(super) state: Option<KeyState>,
    pub(super) term: Option<Term>,
}

impl<K: Key> Window<K> {
    pub(super) fn new() -> Self {
        Self {
            entries: HashMap::new(),
            stamps: HashSet::new(),
            unsaved: Vec::new(),
            held_back: Vec::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn changes(&self) -> usize {
        self.stamps.len()
    }

    /// About how many keys are here for another reason than a change.
    pub(super) fn others(&self) -> usize {
        self.entries.len().saturating_sub(self.stamps.len())
    }

    pub(super) fn has_change(&self, stamp: u64) -> bool {
        self.stamps.contains(&stamp)
    }

    /// Returns whether the key is to be queued.
    pub(super) fn add_change(&mut self, key: &K, stamp: u64, found: Found) -> bool {
        let entry = self.entry(key, found);
        let must_queue = !mem::replace(&mut entry.is_queued, true);
        // One change is enough to owe a reconcile, so a busy key cannot fill the window.
        if let Some(earlier) = entry.waiting.replace(stamp) {
            entry.answered.push(earlier);
            self.tidy(key);
        }
        self.stamps.insert(stamp);
        must_queue
    }

    /// Returns whether the key is to be queued. A reconcile's outcome replaces the timer.
    pub(super) fn add_timer(&mut self, key: &K, found: Found) -> bool {
        let entry = self.entry(key, found);
        let is_replaced = entry.running.is_some() || entry.is_state_unsaved;
        !is_replaced && !mem::replace(&mut entry.is_queued, true)
    }

    /// Whether the key's state is known under `term`.
    pub(super) fn knows(&self, key: &K, term: Option<&Term>) -> bool {
        self.entries.get(key).is_some_and(|entry| is_same(entry.term.as_ref(), term))
    }

    /// Returns the key's failures so far if it is to run. `found` is for a key that is not
    /// [known](Self::knows).
    pub(super) fn begin(
        &mut self,
        key: &K,
        found: Option<Found>,
        reason: EnqueueReason,
        now: SystemTime,
    ) -> Option<u32> {
        let entry = match found {
            Some(found) => self.entry(key, found),
            None => self.entries.get_mut(key)?,
        };
        entry.is_queued = false;
        let change = entry.waiting.take();
        let is_news = reason.priority == Priority::Fresh && reason.kind != ReasonKind::Stored;
        let is_changed = is_news || change.is_some();
        let state = entry.state.clone().unwrap_or_default();
        let gave_up = entry.state.is_some() && state.due.is_none();
        let is_due = reason.kind == ReasonKind::Manual || state.due.is_some_and(|due| due <= now);

        if let Some(until) = state.not_before.filter(|until| *until > now && !is_due) {
            entry.answered.extend(change);
            if gave_up && is_changed {
                entry.set_state(Some(KeyState {
                    due: Some(until),
                    not_before: Some(until),
                    ..KeyState::default()
                }));
            }
        } else if is_changed || is_due || !gave_up && state.failures == 0 {
            entry.running = Some(change);
            entry.hold_term();
            return Some(if gave_up { 0 } else { state.failures });
        }
        self.tidy(key);
        None
    }

    /// Notes what the requeue function decided, or with `None` that the reconcile does not count.
    pub(super) fn finish(
        &mut self,
        key: &K,
        release: Option<Release>,
        failure: Option<(&Arc<str>, u32)>,
        now: SystemTime,
    ) {
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        let Some(change) = entry.running.take() else {
            return;
        };
        match release {
            Some(release) => {
                entry.answered.extend(change);
                entry.set_state(next_state(entry.state.as_ref(), release, failure, now));
            }
            None => drop(change.map(|stamp| self.stamps.remove(&stamp))),
        }
        self.tidy(key);
    }

    /// What there is to store. Each must be given back to [`settled`](Self::settled).
    pub(super) fn take_unsaved(&mut self, with_held_back: bool) -> (Vec<K>, Vec<Settlement>) {
        if with_held_back {
            self.unsaved.append(&mut self.held_back);
        }
        let settlement = |key: K| {
            let entry = self.entries.get_mut(&key)?;
            let settlement = Settlement {
                key: entry.text.clone(),
                stamps: mem::take(&mut entry.answered),
                state: mem::take(&mut entry.is_state_unsaved).then(|| entry.state.clone()),
                fence: entry.term.as_ref().map(fence),
            };
            Some((key, settlement))
        };
        mem::take(&mut self.unsaved).into_iter().filter_map(settlement).unzip()
    }

    /// Returns the key's term if the store knows of a later one.
    pub(super) fn settled(&mut self, key: K, sent: Settlement, result: Settled) -> Option<Term> {
        let entry = self.entries.get_mut(&key);
        let entry = entry.filter(|entry| entry.term.as_ref().map(fence) == sent.fence);
        match (entry, result) {
            (Some(entry), Settled::Held) => {
                entry.answered.extend(sent.stamps);
                entry.is_state_unsaved |= sent.state.is_some();
                self.held_back.push(key);
                return None;
            }
            (Some(entry), _) => entry.is_listed = false,
            (None, _) => {}
        }
        for stamp in &sent.stamps {
            self.stamps.remove(stamp);
        }
        let term = (result == Settled::Fenced).then(|| self.entries.get(&key)?.term.clone());
        self.tidy(&key);
        term.flatten().filter(|term| Some(fence(term)) == sent.fence)
    }

    pub(super) fn held_back(&self) -> usize {
        self.held_back.len()
    }

    /// Leaves the keys of terms that are over to their next holder. Returns those that may have to
    /// run again although the store does not say so.
    pub(super) fn forget_ended_terms(&mut self, now: Instant) -> Vec<K> {
        let is_over = |entry: &Entry| entry.term.as_ref().is_some_and(|term| term.is_over(now));
        let mut ended: Vec<(K, Entry)> =
            self.entries.extract_if(|_, entry| is_over(entry)).collect();
        // The map's order must not decide that of the queue.
        ended.sort_unstable_by(|(_, one), (_, other)| one.text.cmp(&other.text));
        let mut unstored: Vec<K> = Vec::new();
        for (key, entry) in ended {
            let has_timer = entry.state.as_ref().is_some_and(|state| state.due.is_some());
            let may_run_again = entry.running.is_some() || entry.is_state_unsaved && has_timer;
            if self.forget_stamps(entry) == 0 && may_run_again {
                unstored.push(key);
            }
        }
        self.unlist_missing();
        unstored
    }

    /// The key's entry, made anew if it is from another term: others may have run the key since.
    fn entry(&mut self, key: &K, Found { text, state, term }: Found) -> &mut Entry {
        if !self.knows(key, term.as_ref())
            && let Some(stale) = self.entries.remove(key)
        {
            self.forget_stamps(stale);
            self.unlist_missing();
        }
        self.entries.entry(key.clone()).or_insert(Entry { text, term, state, ..Entry::default() })
    }

    /// Returns how many the entry had.
    fn forget_stamps(&mut self, entry: Entry) -> usize {
        let stamps = entry.answered.into_iter().chain(entry.waiting).chain(entry.running.flatten());
        stamps.filter(|stamp| self.stamps.remove(stamp)).count()
    }

    fn unlist_missing(&mut self) {
        self.unsaved.retain(|key| self.entries.contains_key(key));
        self.held_back.retain(|key| self.entries.contains_key(key));
    }

    /// Lists the key if it has something to store, and forgets it if it has nothing ahead.
    fn tidy(&mut self, key: &K) {
        let Some(entry) = self.entries.get_mut(key).filter(|entry| !entry.is_listed) else {
            return;
        };
        if entry.is_state_unsaved || !entry.answered.is_empty() {
            entry.is_listed = true;
            entry.hold_term();
            self.unsaved.push(key.clone());
        } else if entry.running.is_none() {
            entry.work = None;
            if !entry.is_queued {
                self.entries.remove(key);
            }
        }
    }
}

impl Entry {
    fn set_state(&mut self, state: Option<KeyState>) {
        // An equal timer is written too, since it may have been passed over while the key ran.
        self.is_state_unsaved |= self.state.is_some() || state.is_some();
        self.state = state;
    }

    fn hold_term(&mut self) {
        if self.work.is_none() {
            self.work = self.term.as_ref().map(Term::extend_work);
        }
    }
}

pub(super) fn fence(term: &Term) -> (Arc<str>, u64) {
    (Arc::clone(term.lock()), term.token())
}

fn is_same(one: Option<&Term>, other: Option<&Term>) -> bool {
    one.zip(other).is_none_or(|(one, other)| one.is(other))
}

/// The queue's action, as a state. `failure` is the error, and how many there have been in a row.
fn next_state(
    before: Option<&KeyState>,
    release: Release,
    failure: Option<(&Arc<str>, u32)>,
    now: SystemTime,
) -> Option<KeyState> {
    let after = |delay: Duration| whole_micros(now + delay.min(FOREVER));
    let due = release.next_run().map(after);
    let Some((error, failures)) = failure else {
        return due.map(|due| KeyState { due: Some(due), ..KeyState::default() });
    };
    let since = before.filter(|_| failures > 1).and_then(|state| state.failing_since);
    let deferring = release.timer.filter(|timer| timer.kind.defers_adds());
    Some(KeyState {
        due,
        not_before: deferring.map(|timer| after(timer.delay)),
        failures,
        failing_since: since.or(Some(after(Duration::ZERO))),
        // Not every store can keep a NUL.
        error: Some(error.replace('\0', "\u{fffd}").into()),
    })
}

/// Rounds up, so that no timer fires early.
pub(super) fn whole_micros(time: SystemTime) -> SystemTime {
    let nanos = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    UNIX_EPOCH + Duration::from_nanos_u128(nanos.next_multiple_of(1000))
}
