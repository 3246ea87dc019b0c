//! Brings a controller's sources into its queue, and decides when its workers may start.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Key;
use super::route::{FeedJob, Route};
use super::shards::Shards;
use super::work::Work;
use crate::clock::{Alarm, after};
use crate::context::Context;
use crate::informer::AnyInformer;
use crate::manager::RunError;
use crate::queue::{Reason, Wake};
use crate::source::{Dynamic, Edit, Source};

/// Permissions that were just granted can take a moment to apply, but not minutes.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(10);
/// A mapper that keeps panicking has every key queued no more often than this.
const PANIC_RESYNC_GAP: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Router<'a, K: Key> {
    work: Arc<Work<K>>,
    cx: Context,
    routes: Vec<Route<'a, K>>,
    /// Present until the caches are synced.
    sync_deadline: Option<(Instant, Alarm)>,
    next_resync: Option<Instant>,
    last_resync: Option<Instant>,
    resync_alarm: Alarm,
    edits: u64,
    /// How many changes the last round mapped.
    changes: usize,
}

impl<'a, K: Key> Router<'a, K> {
    pub(super) fn new(
        sources: Source<'a, K>,
        work: Arc<Work<K>>,
        cx: Context,
    ) -> Result<Self, RunError> {
        let deadline = cx.clock.deadline(work.config.sync_timeout);
        let mut router = Self {
            routes: Vec::new(),
            sync_deadline: Some((deadline, work.bell.alarm(&cx.clock))),
            next_resync: None,
            last_resync: None,
            resync_alarm: work.bell.alarm(&cx.clock),
            edits: 0,
            changes: 0,
            work,
            cx,
        };
        router.attach(sources, None)?;
        router.work.bell.ring();
        Ok(router)
    }

    pub(super) fn edits(&self) -> u64 {
        self.edits
    }

    pub(super) fn pause(&self) -> Duration {
        pause_after(self.changes)
    }

    pub(super) fn can_list(&self) -> bool {
        self.routes.iter().any(Route::can_list)
    }

    pub(super) fn informers(&self) -> impl Iterator<Item = &Arc<dyn AnyInformer>> {
        self.routes.iter().filter_map(Route::informer)
    }

    /// Does all that is due, and returns the feeds that should now start.
    pub(super) fn route(
        &mut self,
        shards: Option<&Shards>,
    ) -> Result<Vec<Arc<dyn FeedJob + 'a>>, RunError> {
        self.apply_edits()?;
        let is_synced = self.check_sync()?;
        if is_synced {
            self.map_changes();
            self.resync_if_due();
            if let Some(shards) = shards {
                let synced = self.informers().filter(|informer| informer.is_synced());
                if shards.follow(synced, &self.work.bell, &self.cx) {
                    self.list_again(Reason::Leadership);
                }
            }
            if shards.is_some() || !self.work.ready.load(Ordering::Acquire) {
                let may_work = shards.is_none_or(|it| it.is_sharded() || it.holds_any());
                self.work.queue.set_paused(!may_work);
                self.check_ready();
            }
        }
        Ok(self
            .routes
            .iter_mut()
            .filter_map(|route| route.start_feed(is_synced, &self.cx))
            .collect())
    }

    /// Ends the sources. For a drain, what informers have seen so far is queued first.
    pub(super) fn close(&mut self, drain: bool) {
        if drain && self.sync_deadline.is_none() {
            self.map_changes();
        }
        self.routes.iter_mut().for_each(Route::close);
    }

    pub(super) fn flush(&self) {
        self.routes.iter().for_each(Route::flush);
    }

    fn attach(&mut self, source: Source<'a, K>, label: Option<&str>) -> Result<(), RunError> {
        for part in source.parts {
            self.routes.push(Route::attach(part, label.map(str::to_owned), &self.work, &self.cx)?);
        }
        self.publish_sources();
        Ok(())
    }

    fn publish_sources(&mut self) {
        self.edits += 1;
        *self.work.sources.lock() = self.routes.iter().filter_map(Route::health).collect();
    }

    fn apply_edits(&mut self) -> Result<(), RunError> {
        let mut position = 0;
        while let Some(route) = self.routes.get(position) {
            let edits = route.dynamic().map(Dynamic::take_edits);
            for Edit { label, source } in edits.into_iter().flatten() {
                // Labels of different sets must not collide.
                let label = format!("{position}/{label}");
                let has_label = |route: &mut Route<'a, K>| route.label.as_ref() == Some(&label);
                // Kept until the successor is attached, so that an informer in both goes on.
                let mut replaced: Vec<Route<'a, K>> =
                    self.routes.extract_if(.., has_label).collect();
                replaced.retain_mut(|route| route.informer().is_some());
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
        let named = self.routes.iter().filter(|route| route.label.is_none());
        let unsynced = named.filter_map(Route::informer).filter(|informer| !informer.is_synced());
        let with_deadline = unsynced.map(|informer| {
            let refused = informer.refused_since().map(|since| after(since, REFUSAL_PATIENCE));
            (refused.map_or(*deadline, |refused| refused.min(*deadline)), informer)
        });
        let now = self.cx.now();
        match with_deadline.min_by_key(|(deadline, _)| *deadline) {
            Some((deadline, informer)) if deadline <= now => {
                Err(RunError::not_synced(&self.work.name, &informer.status()))
            }
            Some((deadline, _)) => {
                alarm.ring_by(deadline);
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
        let named = self.routes.iter().filter(|route| route.label.is_none());
        if !self.work.ready.load(Ordering::Acquire)
            && named.filter_map(Route::health).all(|(name, health)| health.report(&name).synced)
        {
            self.work.ready.store(true, Ordering::Release);
        }
    }

    fn map_changes(&mut self) {
        let mut panicked = false;
        self.changes = 0;
        for route in &mut self.routes {
            let (changes, has_panicked) = route.map_changes();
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
            return self.resync_alarm.ring_by(due);
        }
        (self.next_resync, self.last_resync) = (None, Some(now));
        self.list_again(Reason::Resync);
        self.plan_periodic_resync(now);
    }

    fn plan_periodic_resync(&mut self, now: Instant) {
        if let Some(period) = self.work.config.resync {
            self.plan_resync(after(now, period));
        }
    }

    fn plan_resync(&mut self, at: Instant) {
        self.next_resync = Some(self.next_resync.map_or(at, |planned| planned.min(at)));
        self.resync_alarm.ring_by(at);
    }

    fn list_again(&mut self, reason: Reason) {
        self.routes.iter_mut().for_each(|route| route.list_again(Wake::new(reason)));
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
