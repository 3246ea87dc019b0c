//! What a controller's router, sources and workers share, and the reports that are made from it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::binding::Health;
use super::failures::Failures;
use super::hot_loops::HotLoopDetector;
use super::waiters::Waiters;
use crate::clock::{Alarm, Clock, after};
use crate::context::Context;
use crate::controller::Config;
use crate::key::Key;
use crate::notify::Notify;
use crate::observe::Observers;
use crate::observe::{
    Cause, ControllerStatus, FailingKey, HeldKey, Notice, NoticeKind, Outcome, PastReconcile,
    SourceStatus, Totals,
};
use crate::queue::{Checkout, EnqueueReason, ReasonKind, SharedQueue};

const RECENT_PER_CONTROLLER: usize = 512;
const PARKED_SHOWN: usize = 100;

pub(super) struct ControllerState<K> {
    pub(super) name: Arc<str>,
    pub(super) config: Config,
    pub(super) queue: Arc<SharedQueue<K>>,
    /// Rung when the router has something to do.
    pub(super) notify: Notify,
    pub(super) observers: Observers,
    pub(super) waiters: Waiters<K>,
    pub(super) failures: Failures<K>,
    pub(super) hot: HotLoopDetector<K>,
    /// One for each worker, so that recording a reconcile contends with nothing.
    pub(super) histories: Vec<Mutex<ReconcileHistory<K>>>,
    pub(super) ready: AtomicBool,
    pub(super) sources: Mutex<Vec<(Arc<str>, Health)>>,
    source_names: RwLock<Vec<Arc<str>>>,
    clock: Clock,
    stuck_watch_is_set: AtomicBool,
    /// Reconciles that began up to this moment have been reported if they were stuck.
    stuck_reported: Mutex<Option<Instant>>,
}

pub(super) struct ReconcileHistory<K> {
    pub(super) totals: Totals,
    recent: VecDeque<Entry<K>>,
    limit: usize,
}

pub(super) struct Entry<K> {
    pub(super) key: K,
    pub(super) reason: EnqueueReason,
    pub(super) woken_by_own_write: bool,
    pub(super) attempt: u32,
    pub(super) started: Instant,
    pub(super) waited: Duration,
    pub(super) took: Duration,
    pub(super) outcome: Outcome,
}

/// A running controller as its manager's handle sees it.
pub(crate) trait Monitor: Send + Sync {
    fn status(&self) -> ControllerStatus;
    fn sources(&self) -> Vec<SourceStatus>;
    fn is_idle(&self) -> bool;
    fn processing_keys(&self) -> Vec<String>;
    fn end_queue(&self);
}

impl<K: Clone> ReconcileHistory<K> {
    pub(super) fn push(&mut self, key: &K, entry: impl FnOnce(K) -> Entry<K>) {
        let is_full = self.recent.len() >= self.limit;
        // Cloning into the oldest entry's key spares an allocation.
        let key = match self.recent.pop_front_if(|_| is_full) {
            Some(Entry { key: mut reused, .. }) => {
                reused.clone_from(key);
                reused
            }
            None => key.clone(),
        };
        self.recent.push_back(entry(key));
    }
}

impl<K: Key> ControllerState<K> {
    pub(super) fn new(
        name: Arc<str>,
        config: Config,
        workers: usize,
        observers: Observers,
        cx: &Context,
    ) -> Self {
        let queue = SharedQueue::new(cx, config.backoff, config.retry_rate, true);
        queue.set_paused(true);
        let limit = RECENT_PER_CONTROLLER.div_ceil(workers);
        // Allocated whole, so that a controller that is seldom woken does not seem to leak for hours.
        let history = || ReconcileHistory {
            totals: Totals::default(),
            recent: VecDeque::with_capacity(limit),
            limit,
        };
        Self {
            name,
            config,
            queue,
            notify: Notify::default(),
            observers,
            waiters: Waiters::new(),
            failures: Failures::new(),
            hot: HotLoopDetector::new(),
            histories: (0..workers).map(|_| Mutex::new(history())).collect(),
            ready: AtomicBool::new(false),
            sources: Mutex::default(),
            source_names: RwLock::default(),
            clock: cx.clock.clone(),
            stuck_watch_is_set: AtomicBool::new(false),
            stuck_reported: Mutex::new(None),
        }
    }

    pub(super) fn source_number(&self, name: &Arc<str>) -> u16 {
        let mut names = self.source_names.write();
        let number = names.iter().position(|known| known == name).unwrap_or_else(|| {
            if names.len() < usize::from(u16::MAX) {
                names.push(Arc::clone(name));
                return names.len() - 1;
            }
            names.len()
        });
        number as u16
    }

    pub(super) fn notice(&self, kind: NoticeKind, keys: Vec<String>) {
        self.observers.announce(&Notice { kind, name: Arc::clone(&self.name), keys });
    }

    /// Like [`notice`](Self::notice), for what the caller logs in its own way.
    pub(super) fn tell_observers(&self, kind: NoticeKind, keys: Vec<String>) {
        self.observers.tell(&Notice { kind, name: Arc::clone(&self.name), keys });
    }

    /// An alarm that reports stuck reconciles. It is set only while there is work in hand.
    pub(super) fn stuck_watch(self: &Arc<Self>) -> Alarm {
        let work: Weak<Self> = Arc::downgrade(self);
        self.clock.alarm(move |now| work.upgrade()?.report_stuck(now))
    }

    pub(super) fn set_stuck_watch(&self, alarm: &Alarm, checkout: &Checkout<K>) {
        let is_set = &self.stuck_watch_is_set;
        if !is_set.load(Ordering::SeqCst) && !is_set.swap(true, Ordering::SeqCst) {
            alarm.fire_by(after(self.queue.started(checkout), self.config.stuck_after));
        }
    }

    fn report_stuck(&self, now: Instant) -> Option<Instant> {
        self.stuck_watch_is_set.store(false, Ordering::SeqCst);
        let mut reported = self.stuck_reported.lock();
        let mut in_hand = self.queue.processing();
        in_hand.retain(|(_, since)| Some(*since) > *reported);
        let stuck_at = |since: Instant| after(since, self.config.stuck_after);
        let (stuck, young): (Vec<_>, Vec<_>) =
            in_hand.into_iter().partition(|(_, since)| stuck_at(*since) <= now);
        if let Some(latest) = stuck.iter().map(|(_, since)| *since).max() {
            *reported = Some(latest);
            self.notice(
                NoticeKind::Stuck,
                stuck.iter().map(|(key, _)| format!("{key:?}")).collect(),
            );
        }
        young.iter().map(|(_, since)| stuck_at(*since)).min()
    }

    pub(super) fn last_record(&self, worker: usize) -> Option<PastReconcile> {
        let now = self.clock.now();
        self.histories[worker].lock().recent.back().map(|entry| self.record(entry, now))
    }

    fn record(&self, entry: &Entry<K>, now: Instant) -> PastReconcile {
        let source = || {
            let name = self.source_names.read().get(usize::from(entry.reason.source)).cloned();
            name.unwrap_or_else(|| "a source".into())
        };
        let cause = match entry.reason.kind {
            ReasonKind::Source if entry.woken_by_own_write => Cause::OwnWrite(source()),
            ReasonKind::Source => Cause::Source(source()),
            ReasonKind::Resync => Cause::Resync,
            ReasonKind::Requeue => Cause::Requeue,
            ReasonKind::Retry => Cause::Retry,
            ReasonKind::Leadership => Cause::Leadership,
        };
        PastReconcile {
            key: format!("{:?}", entry.key),
            cause,
            attempt: entry.attempt,
            age: now.saturating_duration_since(entry.started),
            waited: entry.waited,
            took: entry.took,
            outcome: entry.outcome.clone(),
        }
    }

    fn held(&self, keys: Vec<(K, Instant)>, now: Instant) -> Vec<HeldKey> {
        let describe = |(key, since): (K, Instant)| {
            let held_for = now.saturating_duration_since(since);
            HeldKey {
                key: format!("{key:?}"),
                held_for,
                stuck: held_for >= self.config.stuck_after,
            }
        };
        keys.into_iter().map(describe).collect()
    }

    fn failing(&self, now: Instant) -> Vec<FailingKey> {
        let mut failing: Vec<FailingKey> = Vec::new();
        for (key, failure) in self.failures.all() {
            let next_try = failure.will_retry.then(|| self.queue.timer_of(&key).unwrap_or(now));
            failing.push(FailingKey {
                key: format!("{key:?}"),
                error: failure.error,
                failures: failure.count,
                failing_for: now.saturating_duration_since(failure.since),
                next_try: next_try.map(|at| at.saturating_duration_since(now)),
            });
        }
        failing.sort_unstable_by(|a, b| (b.failing_for, &a.key).cmp(&(a.failing_for, &b.key)));
        failing
    }
}

impl<K: Key> Monitor for ControllerState<K> {
    fn status(&self) -> ControllerStatus {
        let (now, counts) = (self.clock.now(), self.queue.counts());
        let mut totals = Totals { adds: counts.adds, ..Totals::default() };
        let mut recent: Vec<PastReconcile> = Vec::new();
        for history in &self.histories {
            let history = history.lock();
            totals.reconciles += history.totals.reconciles;
            totals.requeues += history.totals.requeues;
            totals.errors += history.totals.errors;
            totals.panics += history.totals.panics;
            totals.retries += history.totals.retries;
            recent.extend(history.recent.iter().rev().map(|entry| self.record(entry, now)));
        }
        recent.sort_by_key(|record| record.age);
        ControllerStatus {
            name: Arc::clone(&self.name),
            ready: self.ready.load(Ordering::Acquire),
            workers: self.histories.len(),
            depth: counts.waiting,
            delayed: counts.delayed,
            totals,
            sources: self.sources(),
            in_hand: self.held(self.queue.processing(), now),
            parked: self.held(self.queue.parked(PARKED_SHOWN), now),
            failing: self.failing(now),
            hot: self.hot.hot(now),
            recent,
        }
    }

    fn sources(&self) -> Vec<SourceStatus> {
        self.sources.lock().iter().map(|(name, health)| health.report(name)).collect()
    }

    fn is_idle(&self) -> bool {
        // In the order in which work flows, so that a key in between is not missed.
        self.ready.load(Ordering::Acquire)
            && self.sources.lock().iter().all(|(_, health)| health.is_settled())
            && self.notify.is_idle()
            && self.queue.is_idle()
    }

    fn end_queue(&self) {
        self.queue.end();
    }

    fn processing_keys(&self) -> Vec<String> {
        self.queue.processing().iter().map(|(key, _)| format!("{key:?}")).collect()
    }
}
