//! Brings a controller's sources into its queue, releases its parked keys, and follows the election.
//!
//! All of that calls users' code, so it has a thread of its own, and others only notify it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::binding::{ProducerJob, SourceBinding};
use super::leader_gate::{LeaderGate, Refresh};
use super::state::ControllerState;
use crate::clock::{Alarm, FOREVER, after};
use crate::context::Context;
use crate::informer::AnyInformer;
use crate::key::Key;
use crate::observe::NoticeKind;
use crate::queue::{Priority, ReasonKind};
use crate::run_error::RunError;
use crate::source::{Dynamic, Edit, Source};

/// Permissions that were just granted can take a moment to apply, but not minutes.
const FORBIDDEN_TIMEOUT: Duration = Duration::from_secs(10);
/// A mapper or a key that keeps panicking has the keys queued no more often than this.
const PANIC_RESYNC_GAP: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

pub(super) type Producers<'a> = Vec<Arc<dyn ProducerJob + 'a>>;

pub(super) struct Dispatcher<'a, K: Key> {
    state: Arc<ControllerState<K>>,
    cx: Context,
    bindings: Vec<SourceBinding<'a, K>>,
    /// Present until the caches are synced.
    sync_deadline: Option<(Instant, Alarm)>,
    last_resync: Option<Instant>,
    last_owed_requeue: Option<Instant>,
    /// Shards that were held here, and have no new holder yet. Their failures are still ours to report.
    vacated: Vec<usize>,
    /// For the next resync, debounce, or source to start again.
    alarm: Alarm,
    edits: u64,
    /// How many keys the informers' changes gave in the last round.
    changed_keys: usize,
    is_closed: bool,
}

impl<'a, K: Key> Dispatcher<'a, K> {
    pub(super) fn new(
        sources: Source<'a, K>,
        state: Arc<ControllerState<K>>,
        cx: Context,
    ) -> Result<Self, RunError> {
        let deadline = cx.clock.deadline(state.config.sync_timeout);
        let mut dispatcher = Self {
            bindings: Vec::new(),
            sync_deadline: Some((deadline, state.notify.alarm(&cx.clock))),
            last_resync: None,
            last_owed_requeue: None,
            vacated: Vec::new(),
            alarm: state.notify.alarm(&cx.clock),
            edits: 0,
            changed_keys: 0,
            is_closed: false,
            state,
            cx,
        };
        dispatcher.attach(sources, None)?;
        dispatcher.state.notify.notify();
        Ok(dispatcher)
    }

    pub(super) fn edits(&self) -> u64 {
        self.edits
    }

    pub(super) fn pause(&self) -> Duration {
        pause_after(self.changed_keys)
    }

    pub(super) fn can_list(&self) -> bool {
        self.bindings.iter().any(SourceBinding::can_list)
    }

    pub(super) fn informers(&self) -> impl Iterator<Item = &Arc<dyn AnyInformer>> {
        self.bindings.iter().filter_map(SourceBinding::informer)
    }

    /// Does all that is due, and returns the producers that should now start.
    pub(super) fn dispatch(
        &mut self,
        shard_of: impl Fn(&K) -> usize,
    ) -> Result<Producers<'a>, RunError> {
        let state = Arc::clone(&self.state);
        self.apply_edits()?;
        let is_synced =
            if self.is_closed { self.sync_deadline.is_none() } else { self.check_sync()? };
        if is_synced {
            // Taken before the changes are mapped, so that those include all that a barrier saw. A
            // key that its own write makes dirty then runs once and not twice.
            let unparked = state.unparked.take();
            let refreshed = state.gate.as_ref().map(|gate| gate.refreshed.take());
            self.map_changes();
            for (parked, barrier) in unparked {
                state.guarding_keys(|| parked.release(barrier, &state));
            }
            self.resync_if_due();
            if let Some(gate) = &state.gate {
                for (refresh, _) in refreshed.unwrap_or_default() {
                    self.finish_refresh(refresh, gate, &shard_of);
                }
                self.follow_election(gate);
                self.requeue_owed_keys_if_in_doubt(gate);
            }
            self.open_queue();
        }
        state.end_debounces(self.cx.now());
        let mut producers: Producers<'a> = Vec::new();
        for binding in &mut self.bindings {
            producers.extend(binding.start(is_synced, &self.cx)?);
        }
        let restarts = self.bindings.iter().filter_map(SourceBinding::retry_at);
        if let Some(next) =
            restarts.chain(*state.next_resync.lock()).chain(state.debouncer.next_due()).min()
        {
            self.alarm.fire_by(next);
        }
        Ok(producers)
    }

    /// Ends the sources. For a drain, what informers have seen so far is queued first.
    pub(super) fn close(&mut self, drain: bool) {
        if drain && self.sync_deadline.is_none() {
            self.map_changes();
        }
        let owes_vanished = self.state.gate.as_ref().is_some_and(|gate| gate.owed.vanished() > 0);
        if owes_vanished && !self.is_closed {
            // A deleted child's owner is still listed, and the next leader will find it.
            self.list_again(ReasonKind::Handover);
        }
        self.is_closed = true;
        self.bindings.iter_mut().for_each(SourceBinding::close);
    }

    /// Queues what the closed sources have accepted, debounced keys included.
    pub(super) fn flush(&self) {
        self.bindings.iter().for_each(SourceBinding::flush);
        self.state.end_debounces(self.cx.clock.deadline(FOREVER));
    }

    fn attach(&mut self, source: Source<'a, K>, label: Option<&str>) -> Result<(), RunError> {
        for part in source.parts {
            let mut binding = SourceBinding::new(part, label.map(str::to_owned), &self.state);
            // Producers wait for `dispatch`, which hands them to the driver.
            if !binding.is_producer() {
                binding.start(false, &self.cx)?;
            }
            self.bindings.push(binding);
        }
        self.publish_sources();
        Ok(())
    }

    fn publish_sources(&mut self) {
        self.edits += 1;
        let reported = self.bindings.iter().filter(|binding| binding.is_reported());
        *self.state.sources.lock() = reported.map(|binding| binding.probe.clone()).collect();
    }

    fn apply_edits(&mut self) -> Result<(), RunError> {
        let mut position = 0;
        while let Some(binding) = self.bindings.get(position) {
            let edits = binding.dynamic().map(Dynamic::take_edits);
            for Edit { label, source } in edits.into_iter().flatten() {
                // Labels of different sets must not collide.
                let label = format!("{position}/{label}");
                let has_label =
                    |binding: &mut SourceBinding<'a, K>| binding.label.as_ref() == Some(&label);
                // Kept until the successor is attached, so that an informer in both goes on.
                let mut replaced: Vec<SourceBinding<'a, K>> =
                    self.bindings.extract_if(.., has_label).collect();
                replaced.retain_mut(|binding| binding.informer().is_some());
                match source {
                    Some(source) => self.attach(source, Some(&label))?,
                    None => self.publish_sources(),
                }
            }
            position += 1;
        }
        Ok(())
    }

    /// The sources that the controller named itself, and so waits for.
    fn named(&self) -> impl Iterator<Item = &SourceBinding<'a, K>> {
        self.bindings.iter().filter(|binding| binding.label.is_none())
    }

    /// Returns whether the caches that the controller named are synced.
    fn check_sync(&mut self) -> Result<bool, RunError> {
        let Some((deadline, alarm)) = &self.sync_deadline else {
            return Ok(true);
        };
        let unsynced = self
            .named()
            .filter_map(SourceBinding::informer)
            .filter(|informer| !informer.is_synced());
        let with_deadline = unsynced.map(|informer| {
            let refused = informer.refused_since().map(|since| after(since, FORBIDDEN_TIMEOUT));
            (refused.map_or(*deadline, |refused| refused.min(*deadline)), informer)
        });
        let now = self.cx.now();
        match with_deadline.min_by_key(|(deadline, _)| *deadline) {
            Some((deadline, informer)) if deadline <= now => {
                let last_error = informer.status().last_error;
                Err(RunError::not_synced(&self.state.name, informer.name(), last_error.as_deref()))
            }
            Some((deadline, _)) => {
                alarm.fire_by(deadline);
                Ok(false)
            }
            None => {
                self.sync_deadline = None;
                self.plan_periodic_resync(now);
                Ok(true)
            }
        }
    }

    /// Lets the workers take keys unless this is a standby, and marks the controller ready.
    fn open_queue(&self) {
        let ControllerState { gate, queue, ready, .. } = &*self.state;
        let is_ready = ready.load(Ordering::Acquire);
        if gate.is_some() || !is_ready {
            queue.set_gated(gate.as_ref().is_some_and(LeaderGate::is_standby));
        }
        if !is_ready && self.named().all(|binding| binding.probe.is_synced()) {
            ready.store(true, Ordering::Release);
        }
    }

    fn map_changes(&mut self) {
        let mut panicked = false;
        self.changed_keys = 0;
        for binding in &mut self.bindings {
            let (keys, has_panicked) = binding.map_changes();
            self.changed_keys += keys;
            panicked |= has_panicked;
        }
        if panicked {
            // The keys that the mapper should have given are unknown, so all must run.
            let earliest = self.last_resync.map(|last| after(last, PANIC_RESYNC_GAP));
            self.plan_resync(earliest.unwrap_or_else(|| self.cx.now()));
        }
    }

    fn resync_if_due(&mut self) {
        let now = self.cx.now();
        if self.state.next_resync.lock().take_if(|due| *due <= now).is_some() {
            self.last_resync = Some(now);
            self.list_again(ReasonKind::Resync);
            self.plan_periodic_resync(now);
        }
    }

    fn plan_periodic_resync(&self, now: Instant) {
        if let Some(period) = self.state.config.resync {
            self.plan_resync(after(now, period));
        }
    }

    fn plan_resync(&self, at: Instant) {
        let mut next = self.state.next_resync.lock();
        *next = Some(next.map_or(at, |planned| planned.min(at)));
    }

    fn list_again(&mut self, why: ReasonKind) {
        self.bindings.iter_mut().for_each(|binding| binding.list_again(why));
    }

    fn follow_election(&mut self, gate: &LeaderGate<K>) {
        let refreshes = gate.follow(&self.state.name, &mut self.vacated);
        if !self.vacated.is_empty() {
            let moved: Vec<usize> = gate.take_moved(&mut self.vacated);
            if !moved.is_empty() && gate.is_sharded() {
                self.state.failures.forget_shards(&moved);
            }
        }
        for refresh in refreshes {
            let is_handover = matches!(refresh, Refresh::Handover(_));
            gate.refreshed.wait_for(refresh, |group| {
                self.bindings.iter().for_each(|binding| binding.refresh(group, is_handover));
            });
        }
    }

    /// Which key a panic kept out of the queue is not known, so all that are owed run again,
    /// but for those that have a timer.
    fn requeue_owed_keys_if_in_doubt(&mut self, gate: &LeaderGate<K>) {
        if self.is_closed || !gate.owed.is_in_doubt() {
            return;
        }
        let now = self.cx.now();
        let earliest = self.last_owed_requeue.map_or(now, |last| after(last, PANIC_RESYNC_GAP));
        if earliest > now {
            return self.alarm.fire_by(earliest);
        }
        self.last_owed_requeue = Some(now);
        let owed = gate.owed.end_doubt().into_iter();
        let owed = owed.filter(|(key, _)| self.state.queue.timer_of(key).is_none());
        self.state.enqueue(owed.map(|(key, reason)| (K::clone(&key), reason)));
    }

    fn finish_refresh(
        &mut self,
        refresh: Refresh,
        gate: &LeaderGate<K>,
        shard_of: impl Fn(&K) -> usize,
    ) {
        match refresh {
            Refresh::Takeover(won) => {
                let Some((recent, dropped)) = gate.take_up(&won, &self.cx) else {
                    return;
                };
                if dropped > 0 {
                    self.state.announce(NoticeKind::KeysDropped(dropped), Vec::new());
                }
                self.state.enqueue(recent.into_iter().map(|(key, mut reason)| {
                    // The last holder has most likely run this change, and stored that it gave up.
                    if self.state.ledger.is_some() && reason.kind != ReasonKind::Sent {
                        reason.priority = Priority::Resync;
                    }
                    (key, reason)
                }));
                self.list_again(ReasonKind::Leadership);
            }
            Refresh::Handover(leaving) => {
                self.list_again(ReasonKind::Handover);
                gate.await_owed_keys(&leaving, shard_of);
            }
        }
    }
}

/// How long to let changes gather after a round that gave so many keys. In a storm, that turns a
/// wake-up for each change into one for a hundred, and many runs of a key into one. Keys that come
/// one or two at a time, as in a chain of causes and effects, are never held.
fn pause_after(keys: usize) -> Duration {
    Duration::from_millis(keys.saturating_sub(2) as u64).min(LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_storm_of_changes_is_held_and_only_briefly() {
        let pauses = [0, 2, 3, 12, usize::MAX].map(|changes| pause_after(changes).as_millis());
        assert_eq!(pauses, [0, 0, 1, 10, 10]);
    }
}
