//! Durable keys within one process.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::store::{Change, KeyState, Settled, Settlement, Store, Summary};
use crate::clock::FOREVER;
use crate::context::Context;
use crate::election::{Lock, MemoryLock, Record};
use crate::failure::BoxError;

/// A [`Store`] and a [`Lock`] in memory, for tests. Clones share their contents, so it outlives
/// the managers that use it.
///
/// [`begin`](Self::begin) and [`set_reachable`](Self::set_reachable) stage faults by hand. The
/// simulator has one whose calls fail as its seed decides.
#[derive(Clone, Default)]
pub struct MemoryStore {
    contents: Arc<Mutex<Contents>>,
    lock: MemoryLock,
}

/// Changes that nobody sees until they are committed. Dropping this rolls them back.
#[derive(Debug)]
#[must_use = "dropping this rolls the changes back"]
pub struct Uncommitted {
    store: MemoryStore,
    queue: String,
    changes: Vec<(u64, String)>,
}

#[derive(Default)]
struct Contents {
    queues: BTreeMap<String, Queue>,
    /// When each limiter's debt will have run down.
    debts: BTreeMap<String, SystemTime>,
    last_stamp: u64,
    is_unreachable: bool,
}

#[derive(Default)]
struct Queue {
    changes: BTreeMap<u64, String>,
    states: BTreeMap<String, KeyState>,
    timers: BTreeSet<(SystemTime, String)>,
    subscribers: Vec<Weak<dyn Fn() + Send + Sync>>,
}

impl MemoryStore {
    /// Nothing stored yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Enqueues `keys` as an open transaction would: they get their stamps now, and appear later.
    pub fn begin(&self, queue: &str, keys: &[&str]) -> Uncommitted {
        let mut contents = self.contents.lock();
        let stamps = contents.last_stamp + 1..;
        let changes = stamps.zip(keys.iter().map(|&key| key.to_owned())).collect();
        contents.last_stamp += keys.len() as u64;
        Uncommitted { store: self.clone(), queue: queue.to_owned(), changes }
    }

    /// While it is not reachable, every call of [`Store`] and [`Lock`] fails, and hints are lost.
    pub fn set_reachable(&self, is_reachable: bool) {
        self.contents.lock().is_unreachable = !is_reachable;
    }

    fn reach(&self) -> Result<MutexGuard<'_, Contents>, BoxError> {
        let contents = self.contents.lock();
        if contents.is_unreachable { Err("the store is unreachable".into()) } else { Ok(contents) }
    }

    fn queue(&self, name: &str) -> Result<MappedMutexGuard<'_, Queue>, BoxError> {
        Ok(MutexGuard::map(self.reach()?, |contents| contents.queue(name)))
    }

    fn hint(&self, queue: &str) {
        let subscribers = self.queue(queue).map(|queue| queue.subscribers.clone());
        for hint in subscribers.iter().flatten().filter_map(Weak::upgrade) {
            hint();
        }
    }
}

impl Uncommitted {
    /// Makes the changes visible.
    pub fn commit(self) {
        self.store.contents.lock().queue(&self.queue).changes.extend(self.changes);
        self.store.hint(&self.queue);
    }
}

impl Contents {
    fn queue(&mut self, name: &str) -> &mut Queue {
        self.queues.entry(name.to_owned()).or_default()
    }
}

impl Queue {
    fn replace_state(&mut self, key: &str, state: Option<&KeyState>) {
        if let Some(due) = self.states.remove(key).and_then(|old| old.due) {
            self.timers.remove(&(due, key.to_owned()));
        }
        if let Some(state) = state {
            self.timers.extend(state.due.map(|due| (due, key.to_owned())));
            self.states.insert(key.to_owned(), state.clone());
        }
    }
}

impl Store for MemoryStore {
    fn enqueue(&self, queue: &str, keys: &[&str], _: &Context) -> Result<(), BoxError> {
        drop(self.reach()?);
        self.begin(queue, keys).commit();
        Ok(())
    }

    fn changes(
        &self,
        queue: &str,
        after: u64,
        limit: usize,
        _: &Context,
    ) -> Result<Vec<Change>, BoxError> {
        let queue = self.queue(queue)?;
        let change = |(&stamp, key): (&u64, &String)| Change {
            stamp,
            key: key.clone(),
            state: queue.states.get(key).cloned(),
        };
        Ok(queue.changes.range((Excluded(after), Unbounded)).take(limit).map(change).collect())
    }

    fn timers(
        &self,
        queue: &str,
        after: (SystemTime, &str),
        now: SystemTime,
        limit: usize,
        _: &Context,
    ) -> Result<Vec<(String, KeyState)>, BoxError> {
        let queue = self.queue(queue)?;
        let later = queue.timers.range((Excluded((after.0, after.1.to_owned())), Unbounded));
        let mut timers: Vec<(String, KeyState)> = Vec::new();
        for (due, key) in later.take(limit) {
            timers.push((key.clone(), queue.states[key].clone()));
            if *due > now {
                break;
            }
        }
        Ok(timers)
    }

    fn state(&self, queue: &str, key: &str, _: &Context) -> Result<Option<KeyState>, BoxError> {
        Ok(self.queue(queue)?.states.get(key).cloned())
    }

    fn settle(
        &self,
        queue: &str,
        settlements: &[Settlement],
        cx: &Context,
    ) -> Result<Vec<Settled>, BoxError> {
        let mut stored = self.queue(queue)?;
        let mut results: Vec<Settled> = Vec::new();
        for Settlement { key, stamps, state, fence } in settlements {
            if let Some((lock, term)) = fence
                && self.lock.read(lock, cx)?.is_some_and(|record| record.term > *term)
            {
                results.push(Settled::Fenced);
                continue;
            }
            if let Some(state) = state {
                stored.replace_state(key, state.as_ref());
            }
            for stamp in stamps {
                stored.changes.remove(stamp);
            }
            results.push(Settled::Stored);
        }
        drop(stored);
        // Other replicas' reports follow without a quick poll, which would slow a simulation.
        if results.contains(&Settled::Stored) {
            self.hint(queue);
        }
        Ok(results)
    }

    fn summary(&self, queue: &str, limit: usize, _: &Context) -> Result<Summary, BoxError> {
        let queue = self.queue(queue)?;
        let mut failing: Vec<(&String, &KeyState)> =
            queue.states.iter().filter(|(_, state)| state.failures > 0).collect();
        failing.sort_by_key(|(_, state)| state.failing_since);
        let owned = |&(key, state): &(&String, &KeyState)| (key.clone(), state.clone());
        Ok(Summary {
            changes: queue.changes.len(),
            timers: queue.timers.len(),
            failing_count: failing.len(),
            failing: failing.iter().take(limit).map(owned).collect(),
        })
    }

    fn update_debt(
        &self,
        name: &str,
        update: &mut dyn FnMut(Duration) -> Duration,
        cx: &Context,
    ) -> Result<(), BoxError> {
        let mut contents = self.reach()?;
        let now = cx.wall();
        let paid_at = contents.debts.entry(name.to_owned()).or_insert(now);
        *paid_at = now + update(paid_at.duration_since(now).unwrap_or_default()).min(FOREVER);
        Ok(())
    }

    fn subscribe(
        &self,
        queue: &str,
        hint: Arc<dyn Fn() + Send + Sync>,
        _: &Context,
    ) -> Box<dyn Any + Send> {
        let mut contents = self.contents.lock();
        let subscribers = &mut contents.queue(queue).subscribers;
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(&hint));
        Box::new(hint)
    }

    /// Seldom, so that a month of virtual time is few steps.
    fn poll_period(&self) -> Duration {
        Duration::from_mins(10)
    }
}

impl Lock for MemoryStore {
    fn read(&self, name: &str, cx: &Context) -> Result<Option<Record>, BoxError> {
        let _contents = self.reach()?;
        self.lock.read(name, cx)
    }

    fn write(&self, name: &str, record: &Record, cx: &Context) -> Result<Option<Record>, BoxError> {
        // Held, so that no term begins between a settlement's fence and its effect.
        let _contents = self.reach()?;
        self.lock.write(name, record, cx)
    }

    fn list(&self, prefix: &str, cx: &Context) -> Result<Vec<(String, Record)>, BoxError> {
        let _contents = self.reach()?;
        self.lock.list(prefix, cx)
    }

    fn remove(&self, name: &str, revision: &str, cx: &Context) -> Result<(), BoxError> {
        let _contents = self.reach()?;
        self.lock.remove(name, revision, cx)
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}
