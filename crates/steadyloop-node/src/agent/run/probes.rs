//! When a container's probes run, and what their results add up to.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Container, Probe};

use super::Turn;
use super::action::Action;
use super::launch::Launch;
use crate::agent::tenant::seconds;

/// A new container is asked this often, whatever the period, whether it is ready yet.
const EAGER_PERIOD: Duration = Duration::from_millis(250);
const EAGER_FOR: Duration = Duration::from_secs(10);

pub(super) struct Probes {
    startup: Option<Prober>,
    liveness: Option<Prober>,
    readiness: Option<Prober>,
}

pub(super) struct Health {
    pub(super) has_started: bool,
    pub(super) is_ready: bool,
    /// The container should be ended.
    pub(super) is_unfit: bool,
}

struct Prober {
    kind: &'static str,
    action: Action,
    period: Duration,
    timeout: Duration,
    /// How many results in a row make a verdict: first failures, then successes.
    thresholds: [u32; 2],
    due: Instant,
    eager_until: Instant,
    streak: (bool, u32),
    verdict: Option<bool>,
}

impl Probes {
    pub(super) fn new(container: &Container, started: Instant) -> Self {
        let prober =
            |kind, probe: &Option<Probe>| Some(Prober::new(kind, probe.as_ref()?, started));
        let eager = |prober: Prober| Prober { eager_until: prober.due + EAGER_FOR, ..prober };
        Self {
            startup: prober("Startup", &container.startup_probe),
            liveness: prober("Liveness", &container.liveness_probe),
            readiness: prober("Readiness", &container.readiness_probe).map(eager),
        }
    }

    pub(super) fn run_due(&mut self, turn: &Turn<'_>, launch: &Launch) -> Health {
        let run = |prober: &mut Option<Prober>| {
            prober.as_mut().map_or(Some(true), |prober| prober.run_if_due(turn, launch))
        };
        let startup = run(&mut self.startup);
        if startup != Some(true) {
            return Health { has_started: false, is_ready: false, is_unfit: startup.is_some() };
        }
        self.startup = None;
        let is_unfit = run(&mut self.liveness) == Some(false);
        Health { has_started: true, is_ready: run(&mut self.readiness) == Some(true), is_unfit }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        let later = self.liveness.iter().chain(&self.readiness).map(|prober| prober.due).min();
        self.startup.as_ref().map(|prober| prober.due).or(later)
    }
}

impl Prober {
    fn new(kind: &'static str, probe: &Probe, started: Instant) -> Self {
        let or = |setting: Option<i32>, usual| setting.filter(|it| *it > 0).unwrap_or(usual);
        let thresholds = [or(probe.failure_threshold, 3), or(probe.success_threshold, 1)];
        Self {
            kind,
            action: probe.into(),
            period: seconds(or(probe.period_seconds, 10)),
            timeout: seconds(or(probe.timeout_seconds, 1)),
            thresholds: thresholds.map(i32::unsigned_abs),
            due: started + seconds(or(probe.initial_delay_seconds, 0)),
            eager_until: started,
            streak: (false, 0),
            verdict: None,
        }
    }

    /// Returns the verdict so far.
    fn run_if_due(&mut self, turn: &Turn<'_>, launch: &Launch) -> Option<bool> {
        let now = turn.cx.now();
        if now < self.due {
            return self.verdict;
        }
        let result = self.action.perform(&turn.cx.with_timeout(self.timeout), launch);
        if turn.cx.stop().is_stopped() {
            return self.verdict;
        }
        let has_passed = result.is_ok();
        let in_a_row =
            if self.streak.0 == has_passed { self.streak.1.saturating_add(1) } else { 1 };
        self.streak = (has_passed, in_a_row);
        if in_a_row >= self.thresholds[usize::from(has_passed)] {
            self.verdict = Some(has_passed);
        }
        if has_passed {
            self.eager_until = now;
        }
        let is_eager = now < self.eager_until;
        self.due = turn.cx.clock().deadline(if is_eager { EAGER_PERIOD } else { self.period });
        if let (Err(why), false) = (result, is_eager) {
            turn.warn("Unhealthy", format!("{} probe failed: {why}", self.kind));
        }
        self.verdict
    }
}
