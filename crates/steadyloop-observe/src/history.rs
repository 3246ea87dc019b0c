//! What is kept of each reconcile: histograms, and two minutes of totals by the second. No keys.
//!
//! Workers take the one lock here, so nothing under it calls out or waits.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use steadyloop::observe::{Observer, Reconciled, Snapshot};

use crate::histogram::Histogram;

const SECONDS_KEPT: u64 = 120;
/// Past this many controllers, the one that has been quiet longest is dropped even if nobody has looked.
const CONTROLLERS_KEPT: usize = 4096;

/// Close to controller-runtime's buckets for reconciles, with room below for how fast ours can be.
const RECONCILE_BUCKETS: [f64; 18] = [
    0.0001, 0.0005, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0,
    30.0, 60.0, 300.0,
];
/// client-go's buckets for its queues.
const QUEUE_BUCKETS: [f64; 12] =
    [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0];

#[derive(Default)]
pub(crate) struct History {
    controllers: Mutex<BTreeMap<String, Series>>,
    origin: OnceLock<Instant>,
}

struct Series {
    histograms: Histograms,
    seconds: VecDeque<(u64, Second)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Histograms {
    pub(crate) waited: Histogram,
    pub(crate) took: Histogram,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Second {
    pub(crate) reconciles: u32,
    pub(crate) failures: u32,
    pub(crate) greatest_depth: usize,
    pub(crate) total_time: Duration,
}

impl History {
    pub(crate) fn histograms(&self, controller: &str) -> Histograms {
        let controllers = self.controllers.lock();
        controllers.get(controller).map_or_else(Histograms::new, |series| series.histograms.clone())
    }

    /// The whole seconds before `now`, the oldest first.
    pub(crate) fn seconds(&self, controller: &str, now: Instant) -> Vec<Second> {
        let mut seconds = vec![Second::default(); SECONDS_KEPT as usize];
        if let Some(series) = self.controllers.lock().get(controller) {
            let now = self.second_of(now);
            for &(at, second) in series.seconds.iter().filter(|(at, _)| *at < now) {
                if let Some(position) = SECONDS_KEPT.checked_sub(now - at) {
                    seconds[position as usize] = second;
                }
            }
        }
        seconds
    }

    /// Forgets the controllers that have stopped, and samples the depth of the others' queues,
    /// which no reconcile reports while every worker is stuck.
    pub(crate) fn follow(&self, snapshot: &Snapshot) {
        let running: HashSet<&str> =
            snapshot.controllers.iter().map(|status| &*status.name).collect();
        let mut controllers = self.controllers.lock();
        controllers.retain(|name, _| running.contains(name.as_str()));
        for status in snapshot.controllers.iter().filter(|status| status.depth > 0) {
            let series = controllers.entry(status.name.to_string()).or_insert_with(Series::new);
            let second = series.second(self.second_of(snapshot.taken));
            second.greatest_depth = second.greatest_depth.max(status.depth);
        }
    }

    fn second_of(&self, moment: Instant) -> u64 {
        moment.saturating_duration_since(*self.origin.get_or_init(|| moment)).as_secs()
    }
}

impl Observer for History {
    fn reconciled(&self, reconciled: &Reconciled<'_>) {
        let now = self.second_of(reconciled.ended);
        let mut controllers = self.controllers.lock();
        if let Some(series) = controllers.get_mut(reconciled.controller) {
            return series.record(now, reconciled);
        }

        if controllers.len() >= CONTROLLERS_KEPT {
            let last_active = |series: &Series| series.seconds.back().map(|(at, _)| *at);
            let quietest = controllers.iter().min_by_key(|(_, series)| last_active(series));
            if let Some(name) = quietest.map(|(name, _)| name.clone()) {
                controllers.remove(&name);
            }
        }
        controllers
            .entry(reconciled.controller.to_owned())
            .or_insert_with(Series::new)
            .record(now, reconciled);
    }
}

impl Series {
    fn new() -> Self {
        Self { histograms: Histograms::new(), seconds: VecDeque::new() }
    }

    /// The latest second, which is a new one if `now` has moved on.
    fn second(&mut self, now: u64) -> &mut Second {
        let seconds = &mut self.seconds;
        if seconds.back().is_none_or(|(at, _)| *at < now) {
            seconds.retain(|(at, _)| at + SECONDS_KEPT >= now);
            seconds.push_back((now, Second::default()));
        }
        let latest = seconds.len() - 1;
        &mut seconds[latest].1
    }

    fn record(&mut self, now: u64, reconciled: &Reconciled<'_>) {
        self.histograms.waited.observe(reconciled.waited);
        self.histograms.took.observe(reconciled.took);
        let second = self.second(now);
        second.reconciles = second.reconciles.saturating_add(1);
        second.failures =
            second.failures.saturating_add(reconciled.outcome.error().is_some().into());
        second.greatest_depth = second.greatest_depth.max(reconciled.depth);
        second.total_time = second.total_time.saturating_add(reconciled.took);
    }
}

impl Histograms {
    fn new() -> Self {
        Self { waited: Histogram::new(&QUEUE_BUCKETS), took: Histogram::new(&RECONCILE_BUCKETS) }
    }
}

#[cfg(test)]
mod tests {
    use steadyloop::{Action, BoxError, Config, Context, Controller, Manager, ManualClock};
    use steadyloop::{Sources, source};

    use super::*;

    struct Tenant(usize);

    impl Controller for Tenant {
        type Key = ();
        type Error = BoxError;

        fn sources(&self) -> Sources<'_, ()> {
            Sources::new().with(source::every(Duration::from_secs(60), ()))
        }

        fn reconcile(&self, _: &(), _: &Context) -> Result<Action, BoxError> {
            Ok(Action::Done)
        }

        fn config(&self) -> Config {
            Config::new().name(format!("tenant-{}", self.0))
        }
    }

    #[test]
    fn a_burst_of_short_lived_controllers_is_bounded_though_nobody_looks() {
        let history: std::sync::Arc<History> = Default::default();
        let time = ManualClock::new();
        for number in 0..CONTROLLERS_KEPT + 10 {
            let manager = Manager::new().controller(Tenant(number)).observer(history.clone());
            manager.stepper(1, &time, 1).unwrap().run_for(Duration::from_millis(1)).unwrap();
        }
        assert_eq!(history.controllers.lock().len(), CONTROLLERS_KEPT);
    }
}
