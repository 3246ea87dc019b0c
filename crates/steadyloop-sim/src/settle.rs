//! Letting time pass, and deciding when a run has come to rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use steadyloop::observe::{ControllerStatus, Snapshot};

use crate::failure::{FailureKind, Problem};
use crate::process::Running;
use crate::sim::{Frame, Sim};

/// How long convergence may take after the last fault: several of the longest default backoff.
const PATIENCE: Duration = Duration::from_secs(30 * 60);
const KEYS_NAMED: usize = 10;

impl Sim {
    /// Lets `duration` pass, and the controllers do all that falls due in it. Faults can strike.
    pub fn advance(&self, duration: Duration) {
        let end = self.context().clock().deadline(duration);
        self.begin(duration, false);
        loop {
            while self.take_turn() {}
            if self.now() >= end {
                return self.end_if_failed();
            }
            self.move_towards(end);
        }
    }

    /// Runs until `is_reached`, which is asked between reconciles. Faults can strike at first.
    ///
    /// The run fails if that takes 30 minutes more than the faults do.
    pub fn wait_until(&self, what: &str, mut is_reached: impl FnMut() -> bool) {
        let quiet = self.state().quiet;
        self.begin(quiet, false);
        loop {
            match self.within(Frame::Check, &mut is_reached).0 {
                Ok(true) => return self.end_if_failed(),
                Ok(false) => {}
                Err(panic) => self.fail(FailureKind::Panic, "the test", panic.to_string()),
            }
            if self.take_turn() {
                continue;
            }
            if self.now() >= self.give_up_at() {
                let failing = self.unfinished_work().map(|problem| problem.detail);
                let detail = format!("it is still not so{}", failing.unwrap_or_default());
                self.fail(FailureKind::NotConverged, what, detail);
            }
            self.move_towards(self.give_up_at());
        }
    }

    /// Runs until the faults have stopped and all is at rest: every [goal](Self::eventually) is
    /// reached, no key waits for a retry, and nothing has been written for a
    /// [while](Self::quiet_for).
    ///
    /// The run fails, saying what is in the way, if that takes 30 minutes more than the faults do.
    /// A [`Simulation`](crate::Simulation) settles by itself when its scenario ends.
    pub fn settle(&self) {
        let quiet = self.state().quiet;
        self.begin(quiet, true);
        loop {
            while self.take_turn() {}
            let obstacle = if self.has_gone_quiet() {
                let Some(obstacle) = self.unmet_goal().or_else(|| self.unfinished_work()) else {
                    self.state().is_settled = true;
                    return self.end_if_failed();
                };
                Some(obstacle)
            } else {
                None
            };
            if self.now() >= self.give_up_at() {
                let problem = self.explained(obstacle);
                self.state().problem.get_or_insert(problem);
            }
            self.move_towards(self.give_up_at());
        }
    }

    /// Sets how long nothing must be written for the run to count as settled. Faults strike for as
    /// long at the start of a [`settle`](Self::settle).
    ///
    /// By default a minute, or a second in a [`Standalone`](crate::Standalone). Make it longer than
    /// the slowest poll, and shorter than the gaps between writes that are meant to recur.
    pub fn quiet_for(&self, quiet: Duration) {
        self.state().quiet = quiet.min(Duration::from_secs(365 * 24 * 3600));
    }

    fn begin(&self, faults_for: Duration, is_settling: bool) {
        let mut state = self.state();
        state.plan.refill();
        state.heat.reset(is_settling);
        if !self.0.is_standalone {
            state.faults_until = self.context().clock().deadline(faults_for);
        }
        (state.last_disturbance, state.is_settled) = (self.now(), false);
    }

    fn give_up_at(&self) -> Instant {
        let state = self.state();
        let calm_from = state.agenda.next().unwrap_or(state.last_disturbance);
        calm_from + state.quiet + PATIENCE
    }

    /// Looks ahead, so that settling moves the time no further than it must.
    fn has_gone_quiet(&self) -> bool {
        let next = self.next_moment();
        let state = self.state();
        let quiet_at = state.last_write.max(state.last_disturbance) + state.quiet;
        state.agenda.next().is_none() && next.is_none_or(|next| next > quiet_at)
    }

    /// Why the run has not settled. Without an `obstacle`, it has not gone quiet.
    fn explained(&self, obstacle: Option<Problem>) -> Problem {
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
        let slot = &state.processes[index];
        let (name, may_fail) = (Arc::clone(&slot.name), slot.condition.may_have_failing_keys);
        let running: Option<Arc<Running>> = slot.running.clone();
        drop(state);
        let handle = running.map(|running| running.borrow_owner().handle());
        let Some(handle) = handle.filter(|handle| may_fail || !handle.is_idle()) else {
            return Vec::new();
        };
        let Snapshot { controllers, election, .. } = handle.snapshot();
        let has_failing = controllers.iter().any(|controller| !controller.failing.is_empty());
        self.state().processes[index].condition.may_have_failing_keys = has_failing;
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
    let failing = (controller.failing.iter().filter(|failing| failing.next_try.is_some()))
        .map(|it| format!("{name} {} has failed {} times: {}", it.key, it.failures, it.error));
    let parked = (controller.parked.iter())
        .map(|parked| format!("{name} {} waits for a cache to show its write", parked.key));
    unsynced.chain(failing).chain(parked).collect()
}

fn indented(lines: &[String]) -> String {
    let mut text: String = lines.iter().take(KEYS_NAMED).map(|it| format!("\n  {it}")).collect();
    if lines.len() > KEYS_NAMED {
        text.push_str(&format!("\n  and {} more", lines.len() - KEYS_NAMED));
    }
    text
}
