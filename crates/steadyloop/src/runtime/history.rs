//! A controller's latest reconciles and its counters, kept for snapshots.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::timelines::Timelines;
use crate::key::{Key, key_text};
use crate::observe::{Cause, Outcome, PastReconcile, Totals};
use crate::queue::{EnqueueReason, ReasonKind};
use crate::write_log::WriteLog;

const RECENT_PER_CONTROLLER: usize = 512;

pub(super) struct ReconcileHistory<K> {
    /// One for each worker, so that recording a reconcile contends with nothing.
    by_worker: Vec<Mutex<WorkerHistory<K>>>,
    per_worker: usize,
    pub(super) in_progress: Vec<InProgress>,
    pub(super) timelines: Timelines<K>,
    /// By the number that an [`EnqueueReason`] has room for.
    source_names: RwLock<Vec<Arc<str>>>,
}

struct WorkerHistory<K> {
    totals: Totals,
    recent: VecDeque<(K, Entry)>,
}

/// What a worker's present reconcile has said so far. It has a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct InProgress {
    pub(super) log: WriteLog,
    /// The queue's hash of the key, which is cheaper to publish than the key.
    pub(super) key_hash: AtomicU32,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) id: u64,
    /// The queue's hash of the key.
    pub(super) key_hash: u32,
    pub(super) shard: usize,
    /// Whether it was stuck or began a hot loop, however it ended.
    pub(super) was_alarming: bool,
    pub(super) next_run: Option<Duration>,
    pub(super) reason: EnqueueReason,
    pub(super) woken_by_own_write: bool,
    pub(super) attempt: u32,
    pub(super) started: Instant,
    pub(super) waited: Duration,
    pub(super) took: Duration,
    pub(super) outcome: Outcome,
    pub(super) note: Option<Arc<str>>,
}

impl Entry {
    pub(super) fn ended(&self) -> Instant {
        self.started + self.took
    }
}

impl<K: Key> ReconcileHistory<K> {
    pub(super) fn new(workers: usize) -> Self {
        let per_worker = RECENT_PER_CONTROLLER.div_ceil(workers);
        // Allocated whole, so that a controller that is seldom woken does not seem to leak for hours.
        let empty = || WorkerHistory {
            totals: Totals::default(),
            recent: VecDeque::with_capacity(per_worker),
        };
        let by_worker = (0..workers).map(|_| Mutex::new(empty())).collect();
        Self {
            by_worker,
            per_worker,
            in_progress: (0..workers).map(|_| InProgress::default()).collect(),
            timelines: Timelines::new(),
            source_names: RwLock::default(),
        }
    }

    pub(super) fn workers(&self) -> usize {
        self.by_worker.len()
    }

    /// Numbers a source. Those that come and go share numbers by name, since there are only 65,535.
    pub(super) fn source_number(&self, name: &Arc<str>, is_dynamic: bool) -> u16 {
        let mut names = self.source_names.write();
        let shared = names.iter().position(|known| is_dynamic && known == name);
        let number = shared.unwrap_or(names.len());
        if number == names.len() && number < usize::from(u16::MAX) {
            names.push(Arc::clone(name));
        }
        number as u16
    }

    /// Gives the entry its id.
    pub(super) fn record(&self, worker: usize, key: &K, mut entry: Entry) {
        let WorkerHistory { totals, recent } = &mut *self.by_worker[worker].lock();
        entry.id = totals.reconciles * self.workers() as u64 + worker as u64;
        totals.reconciles += 1;
        totals.requeues += u64::from(matches!(entry.outcome, Outcome::Requeued(_)));
        totals.errors += u64::from(matches!(entry.outcome, Outcome::Failed(_)));
        totals.panics += u64::from(matches!(entry.outcome, Outcome::Panicked(_)));
        totals.retries += u64::from(entry.next_run.is_some() && entry.outcome.error().is_some());
        let is_full = recent.len() >= self.per_worker;
        // Cloning into the oldest entry's key spares an allocation.
        let key = match recent.pop_front_if(|_| is_full) {
            Some((mut reused, _)) => {
                reused.clone_from(key);
                reused
            }
            None => key.clone(),
        };
        let (key, entry) = recent.push_back_mut((key, entry));
        self.timelines.record(key, entry);
    }

    pub(super) fn latest_of(&self, worker: usize, now: Instant) -> Option<PastReconcile> {
        self.by_worker[worker]
            .lock()
            .recent
            .back()
            .map(|(key, entry)| self.describe(key, entry, now))
    }

    /// The counters, and the latest reconciles with the newest first.
    pub(super) fn read(&self, now: Instant) -> (Totals, Vec<PastReconcile>) {
        let mut totals = Totals::default();
        let mut recent: Vec<PastReconcile> = Vec::new();
        for history in &self.by_worker {
            let history = history.lock();
            totals.reconciles += history.totals.reconciles;
            totals.requeues += history.totals.requeues;
            totals.errors += history.totals.errors;
            totals.panics += history.totals.panics;
            totals.retries += history.totals.retries;
            recent.extend(
                history.recent.iter().rev().map(|(key, entry)| self.describe(key, entry, now)),
            );
        }
        recent.sort_by_key(|reconcile| reconcile.age);
        (totals, recent)
    }

    /// The notes of the reconciles that are running, by the hashes of their keys.
    pub(super) fn running_notes(&self) -> Vec<(u32, Arc<str>)> {
        let note_of = |running: &InProgress| {
            // While the log is locked with a note in it, its worker cannot begin another key.
            let log = running.log.lock();
            Some((running.key_hash.load(Ordering::Relaxed), log.note.clone()?))
        };
        self.in_progress.iter().filter_map(note_of).collect()
    }

    pub(super) fn find_recent(&self, is_wanted: impl Fn(&K) -> bool) -> Option<K> {
        self.by_worker.iter().find_map(|history| {
            history.lock().recent.iter().map(|(key, _)| key).find(|key| is_wanted(key)).cloned()
        })
    }

    /// Known only if a run of the key is remembered.
    pub(super) fn shard_of(&self, key: &K, now: Instant) -> Option<usize> {
        let among_recent = |history: &Mutex<WorkerHistory<K>>| {
            history
                .lock()
                .recent
                .iter()
                .find(|(other, _)| other == key)
                .map(|(_, entry)| entry.shard)
        };
        let kept = self.timelines.of(key, now).first().map(|entry| entry.shard);
        kept.or_else(|| self.by_worker.iter().find_map(among_recent))
    }

    /// The key's latest reconciles, the newest first and with none missing in between.
    pub(super) fn timeline(&self, key: &K, now: Instant) -> Vec<PastReconcile> {
        let mut runs: Vec<Entry> = Vec::new();
        // Workers forget at different rates. Before this moment, one of them may have forgotten a run.
        let mut complete_since: Option<Instant> = None;
        for history in &self.by_worker {
            let WorkerHistory { totals, recent } = &*history.lock();
            let has_forgotten = totals.reconciles > recent.len() as u64;
            let oldest = recent.front().filter(|_| has_forgotten);
            complete_since = complete_since.max(oldest.map(|(_, entry)| entry.ended()));
            runs.extend(
                recent
                    .iter()
                    .rev()
                    .filter(|(other, _)| other == key)
                    .map(|(_, entry)| entry.clone()),
            );
        }
        runs.retain(|entry| Some(entry.ended()) >= complete_since);
        runs.sort_by_key(|entry| Reverse(entry.started));
        // Both end with the key's last run, so the longer has all of the other.
        let kept = self.timelines.of(key, now);
        let runs = if kept.len() >= runs.len() { kept } else { runs };
        runs.iter().map(|entry| self.describe(key, entry, now)).collect()
    }

    pub(super) fn cause(&self, reason: EnqueueReason, woken_by_own_write: bool) -> Cause {
        let source = || {
            let name = self.source_names.read().get(usize::from(reason.source)).cloned();
            name.unwrap_or_else(|| "a source".into())
        };
        match reason.kind {
            ReasonKind::Resync | ReasonKind::Handover => Cause::Resync,
            ReasonKind::Requeue | ReasonKind::HiddenWrite => Cause::Requeue,
            ReasonKind::Retry => Cause::Retry,
            ReasonKind::Leadership => Cause::Leadership,
            ReasonKind::Manual => Cause::Manual,
            _ if woken_by_own_write => Cause::OwnWrite(source()),
            _ => Cause::Source(source()),
        }
    }

    pub(super) fn describe(&self, key: &K, entry: &Entry, now: Instant) -> PastReconcile {
        PastReconcile {
            id: entry.id,
            key: key_text(key),
            cause: self.cause(entry.reason, entry.woken_by_own_write),
            attempt: entry.attempt,
            age: now.saturating_duration_since(entry.started),
            waited: entry.waited,
            took: entry.took,
            outcome: entry.outcome.clone(),
            note: entry.note.clone(),
        }
    }
}
