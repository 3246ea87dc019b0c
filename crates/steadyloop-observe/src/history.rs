//! What is kept of each reconcile: histograms, and two minutes of totals by the second. No keys.

use std::collections::{BTreeMap, VecDeque};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use steadyloop::observe::{Observer, Reconciled, Snapshot};

use crate::histogram::Histogram;

const SECONDS_KEPT: u64 = 120;
/// Past this many controllers, those that have been quiet are dropped even if nobody has looked.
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

    /// Forgets the controllers that have stopped.
    pub(crate) fn keep_only(&self, snapshot: &Snapshot) {
        let is_running = |name: &String| snapshot.controllers.iter().any(|it| *it.name == **name);
        self.controllers.lock().retain(|name, _| is_running(name));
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
            let is_recent = |(at, _): &(u64, Second)| at + SECONDS_KEPT > now;
            controllers.retain(|_, series| series.seconds.back().is_some_and(is_recent));
        }
        let new = || Series { histograms: Histograms::new(), seconds: VecDeque::new() };
        controllers
            .entry(reconciled.controller.to_owned())
            .or_insert_with(new)
            .record(now, reconciled);
    }
}

impl Series {
    fn record(&mut self, now: u64, reconciled: &Reconciled<'_>) {
        self.histograms.waited.observe(reconciled.waited);
        self.histograms.took.observe(reconciled.took);
        let seconds = &mut self.seconds;
        if seconds.back().is_none_or(|(at, _)| *at < now) {
            seconds.retain(|(at, _)| at + SECONDS_KEPT >= now);
            seconds.push_back((now, Second::default()));
        }
        if let Some((_, second)) = seconds.back_mut() {
            second.reconciles = second.reconciles.saturating_add(1);
            second.failures =
                second.failures.saturating_add(reconciled.outcome.error().is_some().into());
            second.greatest_depth = second.greatest_depth.max(reconciled.depth);
            second.total_time = second.total_time.saturating_add(reconciled.took);
        }
    }
}

impl Histograms {
    fn new() -> Self {
        Self { waited: Histogram::new(&QUEUE_BUCKETS), took: Histogram::new(&RECONCILE_BUCKETS) }
    }
}
