//! Brings a controller's sources into its queue, and decides when its workers may start.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::binding::{ProducerJob, SourceBinding};
use super::leader_gate::LeaderGate;
use super::state::ControllerState;
use crate::clock::{Alarm, after};
use crate::context::Context;
use crate::informer::AnyInformer;
use crate::key::Key;
use crate::queue::{EnqueueReason, ReasonKind};
use crate::run_error::RunError;
use crate::source::{Dynamic, Edit, Source};

/// Permissions that were just granted can take a moment to apply, but not minutes.
const FORBIDDEN_TIMEOUT: Duration = Duration::from_secs(10);
/// A mapper that keeps panicking has every key queued no more often than this.
const PANIC_RESYNC_GAP: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Dispatcher<'a, K: Key> {
    work: Arc<ControllerState<K>>,
    cx: Context,
    bindings: Vec<SourceBinding<'a, K>>,
    /// Present until the caches are synced.
    sync_deadline: Option<(Instant, Alarm)>,
    next_resync: Option<Instant>,
    last_resync: Option<Instant>,
    resync_alarm: Alarm,
    edits: u64,
    /// How many changes the last round mapped.
    changes: usize,
}

impl<'a, K: Key> Dispatcher<'a, K> {
    pub(super) fn new(
        sources: Source<'a, K>,
        work: Arc<ControllerState<K>>,
        cx: Context,
    ) -> Result<Self, RunError> {
        let deadline = cx.clock.deadline(work.config.sync_timeout);
        let mut dispatcher = Self {
            bindings: Vec::new(),
            sync_deadline: Some((deadline, work.notify.alarm(&cx.clock))),
            next_resync: None,
            last_resync: None,
            resync_alarm: work.notify.alarm(&cx.clock),
            edits: 0,
            changes: 0,
            work,
            cx,
        };
        dispatcher.attach(sources, None)?;
        dispatcher.work.notify.notify();
        Ok(dispatcher)
    }

    pub(super) fn edits(&self) -> u64 {
        self.edits
    }

    pub(super) fn pause(&self) -> Duration {
        pause_after(self.changes)
    }

    pub(super) fn can_list(&self) -> bool {
        self.bindings.iter().any(SourceBinding::can_list)
    }

    pub(super) fn informers(&self) -> impl Iterator<Item = &Arc<dyn AnyInformer>> {
        self.bindings.iter().filter_map(SourceBinding::informer)
    }

    /// Does all that is due, and returns the feeds that should now start.
    pub(super) fn dispatch(
        &mut self,
        gate: Option<&LeaderGate>,
    ) -> Result<Vec<Arc<dyn ProducerJob + 'a>>, RunError> {
        self.apply_edits()?;
        let is_synced = self.check_sync()?;
        if is_synced {
            self.map_changes();
            self.resync_if_due();
            if let Some(gate) = gate {
                let synced = self.informers().filter(|informer| informer.is_synced());
                if gate.follow(synced, &self.work.notify, &self.cx) {
                    self.list_again(ReasonKind::Leadership);
                }
            }
            if gate.is_some() || !self.work.ready.load(Ordering::Acquire) {
                let may_work = gate.is_none_or(|it| it.is_sharded() || it.holds_any());
                self.work.queue.set_paused(!may_work);
                self.check_ready();
            }
        }
        Ok(self
            .bindings
            .iter_mut()
            .filter_map(|binding| binding.start_producer(is_synced, &self.cx))
            .collect())
    }

    /// Ends the sources. For a drain, what informers have seen so far is queued first.
    pub(super) fn close(&mut self, drain: bool) {
        if drain && self.sync_deadline.is_none() {
            self.map_changes();
        }
        self.bindings.iter_mut().for_each(SourceBinding::close);
    }

    pub(super) fn flush(&self) {
        self.bindings.iter().for_each(SourceBinding::flush);
    }

    fn attach(&mut self, source: Source<'a, K>, label: Option<&str>) -> Result<(), RunError> {
        for part in source.parts {
            self.bindings.push(SourceBinding::attach(
                part,
                label.map(str::to_owned),
                &self.work,
                &self.cx,
            )?);
        }
        self.publish_sources();
        Ok(())
    }

    fn publish_sources(&mut self) {
        self.edits += 1;
        *self.work.sources.lock() =
            self.bindings.iter().filter_map(SourceBinding::health).collect();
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

    /// Returns whether the caches that the controller named are synced.
    fn check_sync(&mut self) -> Result<bool, RunError> {
        let Some((deadline, alarm)) = &self.sync_deadline else {
            return Ok(true);
        };
        let named = self.bindings.iter().filter(|binding| binding.label.is_none());
        let unsynced =
            named.filter_map(SourceBinding::informer).filter(|informer| !informer.is_synced());
        let with_deadline = unsynced.map(|informer| {
            let refused = informer.refused_since().map(|since| after(since, FORBIDDEN_TIMEOUT));
            (refused.map_or(*deadline, |refused| refused.min(*deadline)), informer)
        });
        let now = self.cx.now();
        match with_deadline.min_by_key(|(deadline, _)| *deadline) {
            Some((deadline, informer)) if deadline <= now => {
                let last_error = informer.status().last_error;
                Err(RunError::not_synced(&self.work.name, informer.name(), last_error.as_deref()))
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

    fn check_ready(&self) {
        let named = self.bindings.iter().filter(|binding| binding.label.is_none());
        if !self.work.ready.load(Ordering::Acquire)
            && named
                .filter_map(SourceBinding::health)
                .all(|(name, health)| health.report(&name).synced)
        {
            self.work.ready.store(true, Ordering::Release);
        }
    }

    fn map_changes(&mut self) {
        let mut panicked = false;
        self.changes = 0;
        for binding in &mut self.bindings {
            let (changes, has_panicked) = binding.map_changes();
            self.changes += changes;
            panicked |= has_panicked;
        }
        if panicked {
            // The keys that the mapper should have given are unknown, so all must run.
            let earliest = self.last_resync.map(|last| after(last, PANIC_RESYNC_GAP));
            self.plan_resync(earliest.unwrap_or_else(|| self.cx.now()));
        }
    }

    fn resync_if_due(&mut self) {
        let Some(due) = self.next_resync else {
            return;
        };
        let now = self.cx.now();
        if due > now {
            return self.resync_alarm.fire_by(due);
        }
        (self.next_resync, self.last_resync) = (None, Some(now));
        self.list_again(ReasonKind::Resync);
        self.plan_periodic_resync(now);
    }

    fn plan_periodic_resync(&mut self, now: Instant) {
        if let Some(period) = self.work.config.resync {
            self.plan_resync(after(now, period));
        }
    }

    fn plan_resync(&mut self, at: Instant) {
        self.next_resync = Some(self.next_resync.map_or(at, |planned| planned.min(at)));
        self.resync_alarm.fire_by(at);
    }

    fn list_again(&mut self, reason: ReasonKind) {
        self.bindings.iter_mut().for_each(|binding| binding.list_again(EnqueueReason::new(reason)));
    }
}

/// How long to let changes gather after a round that found so many. In a storm, that turns a
/// wake-up for each change into one for a hundred, and many runs of a key into one. Changes that come
/// one or two at a time, as in a chain of causes and effects, are never held.
fn pause_after(changes: usize) -> Duration {
    Duration::from_millis(changes.saturating_sub(2) as u64).min(LONGEST_PAUSE)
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
