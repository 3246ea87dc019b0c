//! Advancing virtual time, and deciding when a run has converged.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use steadyloop::observe::{ControllerStatus, Snapshot};

use crate::failure::{FailureKind, Problem};
use crate::process::RunningManager;
use crate::sim::{Frame, Sim};

/// How long convergence may take after the last fault: several of the longest default backoff.
pub(crate) const CONVERGENCE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_KEYS_SHOWN: usize = 10;

impl Sim {
    /// Lets `duration` pass, and the controllers do all that falls due in it. Faults are injected.
    pub fn advance(&self, duration: Duration) {
        let end = self.deadline(duration);
        self.begin_phase(duration, false);
        self.run_while(move |sim| (sim.now() < end).then_some(end));
        self.unwind_if_failed();
    }

    /// Runs until `is_reached`, which is asked between reconciles. Faults are injected at first.
    ///
    /// The run fails if that takes 30 minutes more than the faults do.
    pub fn wait_until(&self, what: &str, mut is_reached: impl FnMut() -> bool) {
        let quiet = self.state().quiet;
        self.begin_phase(quiet, false);
        loop {
            match self.run_in_frame(Frame::Check, &mut is_reached).0 {
                Ok(true) => return self.unwind_if_failed(),
                Ok(false) => {}
                Err(panic) => self.fail(FailureKind::Panic, "the test", panic.to_string()),
            }
            if self.run_freezable(Self::run_next) {
                continue;
            }
            if self.now() >= self.convergence_deadline() {
                let failing = self.unfinished_work().map(|problem| problem.detail);
                let detail = format!("it is still not so{}", failing.unwrap_or_default());
                self.fail(FailureKind::NotConverged, what, detail);
            }
            self.idle_towards(self.convergence_deadline());
        }
    }

    /// Runs until the faults have stopped and the run has converged: every [goal](Self::eventually) is
    /// reached, no key waits for a retry, and nothing has been written for a
    /// [while](Self::quiet_for).
    ///
    /// The run fails, saying what is in the way, if that takes 30 minutes more than the faults do.
    /// A [`Simulation`](crate::Simulation) settles by itself when its scenario ends.
    #[doc(alias("converge", "quiesce"))]
    pub fn settle(&self) {
        if let Err(problem) = self.run_until_settled() {
            self.state().problem.get_or_insert(problem);
        }
        self.unwind_if_failed();
    }

    /// Like [`settle`](Self::settle), but returns false where keys keep failing or a goal is missed.
    #[doc(hidden)]
    pub fn try_settle(&self) -> bool {
        let outcome: Result<(), Problem> = self.run_until_settled();
        let is_settled: bool = outcome.is_ok();
        if let Err(problem @ Problem { kind: FailureKind::NotQuiet, .. }) = outcome {
            self.state().problem.get_or_insert(problem);
        }
        self.unwind_if_failed();
        is_settled
    }

    /// The keys whose last reconcile failed, whether or not they will be retried.
    #[doc(hidden)]
    pub fn failing_keys(&self) -> BTreeSet<String> {
        let running: Vec<Arc<RunningManager>> =
            self.state().processes.iter().filter_map(|entry| entry.running.clone()).collect();
        let controllers = running
            .iter()
            .flat_map(|running| running.borrow_owner().handle().snapshot().controllers);
        let keys_of = |controller: ControllerStatus| {
            let name: String = controller.name.to_string();
            controller.failing.into_iter().map(move |failing| format!("{name} {}", failing.key))
        };
        controllers.flat_map(keys_of).collect()
    }

    fn run_until_settled(&self) -> Result<(), Problem> {
        let quiet = self.state().quiet;
        self.begin_phase(quiet, true);
        loop {
            self.run_while(|sim| {
                let deadline: Instant = sim.convergence_deadline();
                (!sim.has_gone_quiet() && sim.now() < deadline).then_some(deadline)
            });
            let is_quiet: bool = self.has_gone_quiet();
            let is_overdue: bool = self.now() >= self.convergence_deadline();
            let obstacle = is_quiet.then(|| self.unmet_goal().or_else(|| self.unfinished_work()));
            match obstacle {
                Some(None) if is_overdue || !self.is_settling_delayed() => {
                    self.state().is_settled = true;
                    return Ok(());
                }
                _ if is_overdue => return Err(self.explain_unsettled(obstacle.flatten())),
                _ => self.idle_towards(self.convergence_deadline()),
            }
        }
    }

    /// Sets how long nothing must be written for the run to count as settled. Faults are injected for
    /// as long at the start of a [`settle`](Self::settle).
    ///
    /// By default a minute, or a second in a [`Standalone`](crate::Standalone). Make it longer than
    /// the slowest poll, and shorter than the gaps between writes that are meant to recur.
    pub fn quiet_for(&self, quiet: Duration) {
        self.state().quiet = quiet.min(Duration::from_secs(365 * 24 * 3600));
    }

    fn begin_phase(&self, faults_for: Duration, is_settling: bool) {
        let mut state = self.state();
        state.injector.reset_budget();
        state.hot_loops.reset(is_settling);
        if !self.0.is_standalone {
            state.faults_until = self.deadline(faults_for);
        }
        (state.last_disturbance, state.is_settled) = (self.now(), false);
    }

    fn convergence_deadline(&self) -> Instant {
        let state = self.state();
        let undisturbed_from = state.events.next().unwrap_or(state.last_disturbance);
        undisturbed_from + state.quiet + CONVERGENCE_TIMEOUT
    }

    /// Whether nothing is due before the quiet period ends. The clock need not advance to find out.
    fn has_gone_quiet(&self) -> bool {
        let next = self.next_wakeup();
        let state = self.state();
        let quiet_at = state.last_write.max(state.last_disturbance) + state.quiet;
        state.events.next().is_none() && next.is_none_or(|next| next > quiet_at)
    }

    /// Why the run has not settled. Without an `obstacle`, the writes never stopped.
    fn explain_unsettled(&self, obstacle: Option<Problem>) -> Problem {
        match obstacle {
            Some(mut goal) if goal.kind == FailureKind::NotConverged => {
                goal.detail.extend(self.unfinished_work().map(|problem| problem.detail));
                goal
            }
            Some(problem) => problem,
            None => {
                let detail = indented(&self.state().timeline.latest_writers());
                Problem { kind: FailureKind::NotQuiet, subject: String::new(), detail }
            }
        }
    }

    fn unfinished_work(&self) -> Option<Problem> {
        let count = self.state().processes.len();
        let keys: Vec<String> = (0..count).flat_map(|index| self.unfinished_in(index)).collect();
        let (subject, detail) = (String::new(), indented(&keys));
        (!keys.is_empty()).then_some(Problem { kind: FailureKind::StillFailing, subject, detail })
    }

    fn unfinished_in(&self, index: usize) -> Vec<String> {
        let state = self.state();
        let entry = &state.processes[index];
        let (name, may_fail) = (Arc::clone(&entry.name), entry.status.may_have_failing_keys);
        let running: Option<Arc<RunningManager>> = entry.running.clone();
        drop(state);
        let handle = running.map(|running| running.borrow_owner().handle());
        let Some(handle) = handle.filter(|handle| may_fail || !handle.is_idle()) else {
            return Vec::new();
        };
        let Snapshot { controllers, election, .. } = handle.snapshot();
        let has_failing = controllers.iter().any(|controller| !controller.failing.is_empty());
        self.state().processes[index].status.may_have_failing_keys = has_failing;
        // A standby keeps its keys for when it leads.
        if election.is_some_and(|election| !election.seats.iter().any(|seat| seat.mine)) {
            return Vec::new();
        }
        controllers.iter().flat_map(unfinished_keys).map(|key| format!("{name}/{key}")).collect()
    }
}

fn unfinished_keys(controller: &ControllerStatus) -> Vec<String> {
    let name = &controller.name;
    let unsynced = controller.sources.iter().filter(|source| !source.synced).map(|source| {
        let why = source.last_error.as_deref().unwrap_or("no list has arrived");
        format!("{name} waits for {}: {why}", source.name)
    });
    let failing =
        (controller.failing.iter().filter(|failing| failing.next_try.is_some())).map(|failing| {
            format!(
                "{name} {} has failed {} times: {}",
                failing.key, failing.failures, failing.error
            )
        });
    let parked = (controller.parked.iter())
        .map(|parked| format!("{name} {} waits for a cache to show its write", parked.key));
    unsynced.chain(failing).chain(parked).collect()
}

fn indented(lines: &[String]) -> String {
    let mut text: String =
        lines.iter().take(MAX_KEYS_SHOWN).map(|line| format!("\n  {line}")).collect();
    if lines.len() > MAX_KEYS_SHOWN {
        text.push_str(&format!("\n  and {} more", lines.len() - MAX_KEYS_SHOWN));
    }
    text
}
