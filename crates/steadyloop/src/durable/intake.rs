//! Reads a page of changes or timers into the window, and queues the keys that are this replica's.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use super::ledger::{LONGEST_KEY, StoredKey, StoredQueue, parse};
use super::store::{Change, KeyState, Settlement};
use super::sweep::Page;
use super::window::{Found, fence, whole_micros};
use crate::context::Context;
use crate::failure::{BoxError, safe_log};
use crate::queue::{EnqueueReason, ReasonKind};
use crate::source::{Host, Sink};
use crate::term::Term;

pub(super) const PAGE: usize = 1024;

/// A due time and a key.
pub(super) type TimerPosition = (SystemTime, String);

pub(super) struct Intake<'a, K> {
    pub(super) queue: &'a StoredQueue<K>,
    pub(super) host: &'a Host<'a, K>,
    /// From before the read, so that the last holder of each had stored all that it ever will.
    pub(super) terms: &'a [Option<Term>],
    pub(super) sink: &'a dyn Sink<K>,
    pub(super) cx: &'a Context,
}

/// A change, or a timer if it has no stamp.
struct Row {
    stamp: Option<u64>,
    text: String,
    state: Option<KeyState>,
}

impl<K: StoredKey> Intake<'_, K> {
    pub(super) fn changes(&self, after: u64) -> Result<Page<u64>, BoxError> {
        let Self { queue, cx, .. } = self;
        let began = cx.now();
        let mut changes =
            queue.call(cx, |store, cx| store.changes(&queue.name, after, PAGE, cx))?;
        let took = cx.now() - began;
        let (count, last) = (changes.len(), changes.last().map(|change| change.stamp));
        let window = queue.window.lock();
        changes.retain(|change| !window.has_change(change.stamp));
        drop(window);
        let row = |Change { stamp, key, state }| Row { stamp: Some(stamp), text: key, state };
        let taken = self.take_in(changes.into_iter().map(row))?;
        Ok(Page { last, is_final: count < PAGE, skipped: count - taken, took })
    }

    /// Also returns when the next timer is due, if the page reaches that far.
    pub(super) fn timers(
        &self,
        (due, key): &TimerPosition,
    ) -> Result<(Page<TimerPosition>, Option<SystemTime>), BoxError> {
        let Self { queue, cx, .. } = self;
        let (began, now) = (cx.now(), cx.wall());
        let mut timers =
            queue.call(cx, |store, cx| store.timers(&queue.name, (*due, key), now, PAGE, cx))?;
        let took = cx.now() - began;
        let count = timers.partition_point(|(_, state)| state.due <= Some(now));
        let upcoming = timers.drain(count..).next().and_then(|(_, state)| state.due);
        let last = timers.last().and_then(|(key, state)| Some((state.due?, key.clone())));
        let row = |(text, state)| Row { stamp: None, text, state: Some(state) };
        let taken = self.take_in(timers.into_iter().map(row))?;
        Ok((Page { last, is_final: count < PAGE, skipped: count - taken, took }, upcoming))
    }

    /// Returns how many rows were new, and this replica's.
    fn take_in(&self, rows: impl Iterator<Item = Row>) -> Result<usize, BoxError> {
        let mut ours: Vec<(K, Option<u64>, Found)> = Vec::new();
        let mut unreadable: BTreeMap<String, Settlement> = BTreeMap::new();
        for Row { stamp, text, state } in rows {
            let key = parse::<K>(&text);
            let shard = key.as_ref().map_or(0, &self.host.shard_of);
            let term = match self.terms.get(shard) {
                None => None,
                Some(Some(term)) if !term.is_retiring() => Some(term.clone()),
                Some(_) => continue,
            };
            match key {
                Ok(key) => ours.push((key, stamp, Found { text, state, term })),
                Err(problem) => {
                    let given_up = self.giving_up(&text, problem, term.as_ref());
                    unreadable.entry(given_up.key.clone()).or_insert(given_up).stamps.extend(stamp);
                }
            }
        }
        let taken = self.queue_keys(ours);
        self.set_aside(unreadable.into_values().collect()).map(|()| taken)
    }

    fn queue_keys(&self, rows: Vec<(K, Option<u64>, Found)>) -> usize {
        let mut taken = 0;
        let mut keys: Vec<(K, EnqueueReason)> = Vec::new();
        let mut window = self.queue.window.lock();
        for (key, stamp, found) in rows {
            let is_retry = found.state.as_ref().is_some_and(|state| state.failures > 0);
            let (must_queue, kind) = match stamp {
                Some(stamp) => (window.add_change(&key, stamp, found), ReasonKind::Stored),
                None if is_retry => (window.add_timer(&key, found), ReasonKind::Retry),
                None => (window.add_timer(&key, found), ReasonKind::Requeue),
            };
            taken += usize::from(must_queue || stamp.is_some());
            keys.extend(must_queue.then(|| (key, EnqueueReason::new(kind))));
        }
        drop(window);
        self.sink.add_all(&mut keys.into_iter());
        taken
    }

    /// A row that names no key is kept as one that gave up, where every replica's reports show it.
    fn giving_up(&self, text: &str, problem: String, term: Option<&Term>) -> Settlement {
        let mut key = text[..text.floor_char_boundary(LONGEST_KEY)].replace('\0', "\u{1a}");
        if text.len() > LONGEST_KEY {
            key.push_str("[cut]");
        }
        let state = KeyState {
            failures: 1,
            failing_since: Some(whole_micros(self.cx.wall())),
            error: Some(problem.into()),
            ..KeyState::default()
        };
        Settlement { key, stamps: Vec::new(), state: Some(Some(state)), fence: term.map(fence) }
    }

    fn set_aside(&self, settlements: Vec<Settlement>) -> Result<(), BoxError> {
        let Some(Settlement { key, state: Some(Some(state)), .. }) = settlements.first() else {
            return Ok(());
        };
        let (queue, count) = (&*self.queue.name, settlements.len());
        let problem = state.error.as_deref().unwrap_or_default();
        safe_log!(log::Level::Warn, queue, key:?; "gave up on {count} stored keys; {problem}");
        self.queue.call(self.cx, |store, cx| store.settle(queue, &settlements, cx))?;
        self.queue.saves.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }
}
