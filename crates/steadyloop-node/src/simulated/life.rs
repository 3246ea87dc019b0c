//! The next step in a simulated pod's life: a pure function of its status and the time.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::fleet::Order;
use super::script::Script;
use crate::pod_view::PodView;
use crate::status::{Exit, Phase, Progress, State, Verdict, crash_loop_delay};

/// What a process that TERM ends exits with.
const TERMINATED: i32 = 143;

pub(super) struct Step {
    pub(super) phase: Phase,
    pub(super) progress: Progress,
    pub(super) verdict: Option<Verdict>,
    /// How long until time alone changes something.
    pub(super) wait: Duration,
}

pub(super) struct Life<'a> {
    pub(super) pod: &'a PodView,
    pub(super) script: Result<Script, String>,
    pub(super) order: Order,
    /// When the containers started, more exactly than the status says.
    pub(super) started: Option<Timestamp>,
    pub(super) now: Timestamp,
}

impl Life<'_> {
    /// For a pod that has not ended.
    pub(super) fn next_step(&self) -> Step {
        let (until_stop, until_deadline) = (self.until_stop(), self.until_deadline());
        if let Some(exit_code) = self.order.exit_code {
            return self.end(exit_code);
        }
        if until_stop.is_zero() {
            return self.end(TERMINATED);
        }
        if until_deadline.is_zero() {
            return Step { verdict: Some(Verdict::deadline_exceeded()), ..self.end(TERMINATED) };
        }
        let step = match (&self.script, self.started) {
            (Err(complaint), None) => self.refuse(complaint),
            (Err(_), Some(_)) => going_on(self.before().clone(), Duration::MAX),
            (Ok(script), None) => self.start(script),
            (Ok(script), Some(started)) => self.run(script, started),
        };
        Step { wait: step.wait.min(until_stop).min(until_deadline), ..step }
    }

    fn start(&self, script: &Script) -> Step {
        let mut progress = self.before().clone();
        if let Some(crash) = &progress.last_state.terminated {
            let crashed = crash.finished_at.unwrap_or(self.now);
            let wait = self.until(crashed, crash_loop_delay(progress.restart_count));
            if !wait.is_zero() {
                return going_on(progress, wait);
            }
            progress.restart_count += 1;
        }
        progress.state = State::running(self.now);
        progress.started = true;
        progress.ready = self.order.is_ready.unwrap_or(script.ready_after.is_zero());
        going_on(progress, self.wait_while_running(script, self.now))
    }

    fn run(&self, script: &Script, started: Timestamp) -> Step {
        if !self.until(started, script.run_for).is_zero() {
            let is_warm = self.until(started, script.ready_after).is_zero();
            let ready = self.order.is_ready.unwrap_or(is_warm);
            let progress = Progress { ready, ..self.before().clone() };
            return going_on(progress, self.wait_while_running(script, started));
        }
        let is_deleted = self.pod.metadata.deletion_timestamp.is_some();
        if is_deleted || !self.pod.spec.restart_policy.restarts_after(script.exit_code) {
            return self.end(script.exit_code);
        }
        let restart_count = self.before().restart_count;
        let delay = crash_loop_delay(restart_count);
        let crashed = Progress {
            state: State::crash_loop(delay),
            last_state: State::exited(Exit::new(script.exit_code, started, self.now)),
            restart_count,
            ..Progress::default()
        };
        going_on(crashed, delay)
    }

    fn end(&self, exit_code: i32) -> Step {
        let exit = Exit::new(exit_code, self.started.unwrap_or(self.now), self.now);
        let state = State::exited(exit);
        Step {
            phase: if exit_code == 0 { Phase::Succeeded } else { Phase::Failed },
            progress: Progress { state, ready: false, started: false, ..self.before().clone() },
            verdict: None,
            wait: Duration::MAX,
        }
    }

    fn refuse(&self, complaint: &str) -> Step {
        let state = State::waiting("CreateContainerConfigError", complaint.to_owned());
        let progress = Progress { state, ..self.before().clone() };
        Step { phase: self.pod.status.phase, ..going_on(progress, Duration::MAX) }
    }

    fn wait_while_running(&self, script: &Script, started: Timestamp) -> Duration {
        let until_ready = Some(self.until(started, script.ready_after)).filter(|it| !it.is_zero());
        self.until(started, script.run_for).min(until_ready.unwrap_or(Duration::MAX))
    }

    fn until_stop(&self) -> Duration {
        let Some(killed) = self.pod.metadata.deletion_timestamp else { return Duration::MAX };
        let stop_after = self.script.as_ref().map_or(Duration::ZERO, |script| script.stop_after);
        if self.started.is_none() || stop_after.is_zero() {
            return Duration::ZERO;
        }
        // The deletion timestamp is the end of the grace period, not its start.
        let grace = self.pod.metadata.deletion_grace_period_seconds.unwrap_or(0);
        let asked = killed.checked_sub(SignedDuration::from_secs(grace)).unwrap_or(killed);
        self.until(asked, stop_after).min(self.until(killed, Duration::ZERO))
    }

    fn until_deadline(&self) -> Duration {
        let limit = self.pod.spec.active_deadline_seconds;
        let since = self.pod.status.start_time.unwrap_or(self.now);
        self.until(since, limit.map_or(Duration::MAX, Duration::from_secs))
    }

    fn until(&self, since: Timestamp, length: Duration) -> Duration {
        let Ok(due) = since.checked_add(length) else { return Duration::MAX };
        due.duration_since(self.now).try_into().unwrap_or_default()
    }

    fn before(&self) -> &Progress {
        &self.pod.status.progress
    }
}

fn going_on(progress: Progress, wait: Duration) -> Step {
    Step { phase: Phase::Running, progress, verdict: None, wait }
}
