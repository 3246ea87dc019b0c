//! A running controller as its manager's handle sees it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::failures::Failure;
use super::leader_gate::LeaderGate;
use super::state::ControllerState;
use crate::control_error::ControlError;
use crate::informer::AnyInformer;
use crate::key::{Key, key_text};
use crate::observe::{
    Activity, ControllerStatus, FailingKey, HeldKey, KeyStatus, PastReconcile, SCHEDULED_SHOWN,
    ScheduledKey, SourceStatus,
};
use crate::source::ProducerStatus;

const PARKED_SHOWN: usize = 100;
const NOTED_SHOWN: usize = 100;

pub(crate) trait Monitor: Send + Sync {
    fn status(&self) -> ControllerStatus;
    fn key(&self, text: &str) -> Option<KeyStatus>;
    fn retry(&self, text: &str) -> Result<(), ControlError>;
    fn set_paused(&self, paused: bool);
    fn sources(&self) -> Vec<SourceStatus>;
    fn is_idle(&self) -> bool;
    /// The keys and the sources that are in a call now.
    fn busy_parts(&self) -> Vec<String>;
    fn end_queue(&self);
}

/// Where one source's status is read. It borrows nothing from the controller.
#[derive(Clone)]
pub(super) struct SourceProbe {
    pub(super) name: Arc<str>,
    pub(super) number: u16,
    pub(super) target: ProbeTarget,
    /// Of the source's mapper, and of getting it a thread.
    pub(super) binding: Arc<Activity>,
}

#[derive(Clone)]
pub(super) enum ProbeTarget {
    Informer(Arc<dyn AnyInformer>),
    Producer(Arc<ProducerStatus>),
    /// A handle or a dynamic set, which make no calls.
    Passive,
}

impl SourceProbe {
    pub(super) fn activities(&self) -> Vec<Arc<Activity>> {
        let mut activities = vec![Arc::clone(&self.binding)];
        match &self.target {
            ProbeTarget::Informer(informer) => activities.extend(informer.activities()),
            ProbeTarget::Producer(status) => activities.push(Arc::clone(&status.activity)),
            ProbeTarget::Passive => {}
        }
        activities
    }

    pub(super) fn is_synced(&self) -> bool {
        match &self.target {
            ProbeTarget::Informer(informer) => informer.is_synced(),
            ProbeTarget::Producer(status) => status.report(&self.name).synced,
            ProbeTarget::Passive => true,
        }
    }

    fn is_settled(&self) -> bool {
        let is_settled = match &self.target {
            ProbeTarget::Informer(informer) => informer.is_settled(),
            ProbeTarget::Producer(status) => status.is_settled(),
            ProbeTarget::Passive => true,
        };
        is_settled || self.binding.last_error().is_some()
    }

    fn busy_for(&self, now: Instant) -> Option<Duration> {
        self.activities().iter().filter_map(|activity| activity.busy_for(now)).max()
    }

    fn report(&self, stuck_after: Duration, now: Instant) -> SourceStatus {
        let status = match &self.target {
            ProbeTarget::Informer(informer) => informer.status(),
            ProbeTarget::Producer(status) => status.report(&self.name),
            ProbeTarget::Passive => SourceStatus::healthy(&self.name),
        };
        let busy_for = self.busy_for(now);
        SourceStatus {
            name: Arc::clone(&self.name),
            last_error: self.binding.last_error().or(status.last_error),
            busy_for,
            stuck: busy_for.is_some_and(|busy_for| busy_for >= stuck_after),
            ..status
        }
    }
}

impl<K: Key> ControllerState<K> {
    fn held(&self, keys: Vec<(K, Instant)>, now: Instant) -> Vec<HeldKey> {
        let notes = self.history.running_notes();
        let note_of = |key: &K| {
            let hash = notes.first().and_then(|_| self.guarding(|| self.queue.hash(key)))?;
            notes.iter().find(|(other, _)| *other == hash).map(|(_, note)| Arc::clone(note))
        };
        let describe = |(key, since): (K, Instant)| {
            let held_for = now.saturating_duration_since(since);
            let stuck = held_for >= self.config.stuck_after;
            HeldKey { key: key_text(&key), held_for, stuck, note: note_of(&key) }
        };
        keys.into_iter().map(describe).collect()
    }

    fn scheduled(&self, now: Instant) -> Vec<ScheduledKey> {
        let describe = |(key, at, reason): (K, Instant, _)| ScheduledKey {
            key: key_text(&key),
            due_in: at.saturating_duration_since(now),
            cause: self.history.cause(reason, false),
        };
        self.queue.scheduled(SCHEDULED_SHOWN).into_iter().map(describe).collect()
    }

    fn noted(&self, now: Instant) -> Vec<PastReconcile> {
        let noted = self.history.timelines.noted(NOTED_SHOWN, now);
        noted.iter().map(|(key, entry)| self.history.describe(key, entry, now)).collect()
    }

    fn failing(&self, now: Instant) -> Vec<FailingKey> {
        let describe = |(key, failure): (Arc<K>, Failure)| FailingKey {
            key: key_text(&key),
            next_try: self.next_try(&key, &failure).map(|at| at.saturating_duration_since(now)),
            gave_up: failure.retry_at.is_none(),
            error: failure.error,
            failures: failure.count,
            failing_for: now.saturating_duration_since(failure.since),
        };
        let mut failing: Vec<FailingKey> =
            self.failures.details().into_iter().map(describe).collect();
        failing.sort_unstable_by(|a, b| (b.failing_for, &a.key).cmp(&(a.failing_for, &b.key)));
        failing
    }

    /// The earliest of the key's retry and the next listing that names it, unless it may not run yet.
    fn next_try(&self, key: &K, failure: &Failure) -> Option<Instant> {
        let timer = || self.guarding_keys(|| self.queue.timer_of(key)).flatten();
        let retry = failure.retry_at.map(|at| timer().unwrap_or(at));
        let poll = failure.listed_by.and_then(|number| {
            match &self.sources.lock().iter().find(|source| source.number == number)?.target {
                ProbeTarget::Producer(status) => status.next_listing(),
                _ => None,
            }
        });
        let resync = failure.listed_by.and(*self.next_resync.lock());
        let next = [retry, poll, resync].into_iter().flatten().min()?;
        Some(failure.not_before.map_or(next, |not_before| not_before.max(next)))
    }
}

impl<K: Key> Monitor for ControllerState<K> {
    fn status(&self) -> ControllerStatus {
        let now = self.clock.now();
        let counts = self.queue.counts();
        let (mut totals, recent) = self.history.read(now);
        totals.adds = counts.adds;
        let (remembered, forgotten) =
            self.gate.as_ref().map_or((0, 0), LeaderGate::remembered_and_dropped);
        totals.dropped = forgotten + self.left_at_stop.load(Ordering::Relaxed);
        let is_standby = self.gate.as_ref().is_some_and(LeaderGate::is_standby);
        let depth = if is_standby { 0 } else { counts.waiting };
        let waiting_since = self.queue.longest_waiting_since().filter(|_| !is_standby);
        let mut status = ControllerStatus {
            name: Arc::clone(&self.name),
            ready: self.ready.load(Ordering::Acquire),
            paused: self.queue.is_paused(),
            workers: self.history.workers(),
            depth,
            oldest_wait: waiting_since.map(|since| now.saturating_duration_since(since)),
            deferred: remembered + counts.waiting - depth,
            delayed: counts.delayed + self.debouncer.len(),
            scheduled: if is_standby { Vec::new() } else { self.scheduled(now) },
            totals,
            sources: self.sources(),
            in_hand: self.held(self.queue.processing(), now),
            parked: self.held(self.queue.parked(PARKED_SHOWN), now),
            // What failed under a former leader is for the present one to report.
            failing: if is_standby { Vec::new() } else { self.failing(now) },
            failing_count: if is_standby { 0 } else { self.failures.count() },
            hot: self.hot_loops.hot(now),
            recent,
            noted: self.noted(now),
        };
        if let Some(ledger) = &self.ledger {
            ledger.report(&mut status);
        }
        status
    }

    fn key(&self, text: &str) -> Option<KeyStatus> {
        self.guarding(|| self.key_status(text))?
    }

    fn retry(&self, text: &str) -> Result<(), ControlError> {
        self.guarding(|| self.retry_now(text)).unwrap_or(Err(ControlError::UnknownKey))
    }

    fn set_paused(&self, paused: bool) {
        self.queue.set_paused(paused);
    }

    fn sources(&self) -> Vec<SourceStatus> {
        let now = self.clock.now();
        let probes = self.sources.lock().clone();
        probes.iter().map(|source| source.report(self.config.stuck_after, now)).collect()
    }

    fn is_idle(&self) -> bool {
        // In the order in which work flows, so that a key in between is not missed.
        self.ready.load(Ordering::Acquire)
            && self.gate.as_ref().is_none_or(|gate| !gate.holds_keys_back())
            && self.notify.is_idle()
            && self.sources.lock().iter().all(SourceProbe::is_settled)
            && self.notify.is_idle()
            && self.queue.is_idle()
            && self.ledger.as_ref().is_none_or(|ledger| ledger.is_idle())
    }

    fn busy_parts(&self) -> Vec<String> {
        let now = self.clock.now();
        let keys = self.queue.processing();
        let sources = self.sources.lock().clone();
        let sources = sources.iter().filter(|source| source.busy_for(now).is_some());
        let sources = sources.map(|source| format!("source {}", source.name));
        keys.iter().map(|(key, _)| key_text(key)).chain(sources).collect()
    }

    fn end_queue(&self) {
        self.queue.end();
        self.notify.notify();
    }
}
