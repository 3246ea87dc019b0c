//! A controller's latest reconciles and its counters, kept for snapshots.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use crate::key::{Key, key_text};
use crate::observe::{Cause, Outcome, PastReconcile, Totals};
use crate::queue::{EnqueueReason, ReasonKind};

const RECENT_PER_CONTROLLER: usize = 512;

pub(super) struct ReconcileHistory<K> {
    /// One for each worker, so that recording a reconcile contends with nothing.
    by_worker: Vec<Mutex<WorkerHistory<K>>>,
    per_worker: usize,
    /// By the number that an [`EnqueueReason`] has room for.
    source_names: RwLock<Vec<Arc<str>>>,
}

struct WorkerHistory<K> {
    totals: Totals,
    recent: VecDeque<(K, Entry)>,
}

pub(super) struct Entry {
    pub(super) reason: EnqueueReason,
    pub(super) woken_by_own_write: bool,
    pub(super) attempt: u32,
    pub(super) started: Instant,
    pub(super) waited: Duration,
    pub(super) took: Duration,
    pub(super) outcome: Outcome,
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
        Self { by_worker, per_worker, source_names: RwLock::default() }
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

    pub(super) fn record(&self, worker: usize, key: &K, entry: Entry, runs_again: bool) {
        let WorkerHistory { totals, recent } = &mut *self.by_worker[worker].lock();
        totals.reconciles += 1;
        totals.requeues += u64::from(matches!(entry.outcome, Outcome::Requeued(_)));
        totals.errors += u64::from(matches!(entry.outcome, Outcome::Failed(_)));
        totals.panics += u64::from(matches!(entry.outcome, Outcome::Panicked(_)));
        totals.retries += u64::from(runs_again && entry.outcome.error().is_some());
        let is_full = recent.len() >= self.per_worker;
        // Cloning into the oldest entry's key spares an allocation.
        let key = match recent.pop_front_if(|_| is_full) {
            Some((mut reused, _)) => {
                reused.clone_from(key);
                reused
            }
            None => key.clone(),
        };
        recent.push_back((key, entry));
    }

    pub(super) fn latest_of(&self, worker: usize, now: Instant) -> Option<PastReconcile> {
        self.by_worker[worker].lock().recent.back().map(|entry| self.describe(entry, now))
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
            recent.extend(history.recent.iter().rev().map(|entry| self.describe(entry, now)));
        }
        recent.sort_by_key(|reconcile| reconcile.age);
        (totals, recent)
    }

    fn describe(&self, (key, entry): &(K, Entry), now: Instant) -> PastReconcile {
        let source = || {
            let name = self.source_names.read().get(usize::from(entry.reason.source)).cloned();
            name.unwrap_or_else(|| "a source".into())
        };
        let cause = match entry.reason.kind {
            ReasonKind::Resync | ReasonKind::Handover => Cause::Resync,
            ReasonKind::Requeue | ReasonKind::HiddenWrite => Cause::Requeue,
            ReasonKind::Retry => Cause::Retry,
            ReasonKind::Leadership => Cause::Leadership,
            _ if entry.woken_by_own_write => Cause::OwnWrite(source()),
            _ => Cause::Source(source()),
        };
        PastReconcile {
            key: key_text(key),
            cause,
            attempt: entry.attempt,
            age: now.saturating_duration_since(entry.started),
            waited: entry.waited,
            took: entry.took,
            outcome: entry.outcome.clone(),
        }
    }
}
