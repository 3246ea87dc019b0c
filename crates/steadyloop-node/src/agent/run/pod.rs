//! The order in which one pod's containers start and end.

use std::time::{Duration, Instant};
use std::{io, thread};

use k8s_openapi::api::core::v1::{Container, PodStatus};
use k8s_openapi::jiff::Timestamp;
use serde_json::{from_value, json};
use steadyloop::Stopped;

use super::Turn;
use super::container::{ContainerRun, Role};
use crate::agent::api_pods::progress_in;
use crate::agent::tenant::{Outlook, grace_of, seconds};
use crate::agent::volumes::{is_plain, volumes_of};
use crate::status::{Phase, Progress, RestartPolicy, Verdict, wall};

/// How long a ready pod goes on serving after it is deleted, so that proxies hear of that first.
const DRAIN: Duration = Duration::from_millis(500);

pub(in crate::agent) struct PodRun {
    init_containers: Vec<ContainerRun>,
    containers: Vec<ContainerRun>,
    start_time: Timestamp,
    is_initialized: bool,
    is_ending: bool,
    verdict: Option<Verdict>,
}

impl PodRun {
    /// Goes on from the pod's status, which an earlier agent may have written.
    pub(super) fn resume(turn: &Turn<'_>) -> io::Result<Self> {
        let spec = turn.pod.spec.clone().unwrap_or_default();
        let status = turn.pod.status.clone().unwrap_or_default();
        let PodStatus { init_container_statuses, container_statuses, .. } = &status;
        let is_ending = from_value(json!(status.phase)).is_ok_and(Phase::is_final);
        let policy: RestartPolicy = from_value(json!(spec.restart_policy)).unwrap_or_default();
        let init_role = |container: &Container| match container.restart_policy.as_deref() {
            Some("Always") => Role::Sidecar,
            _ => Role::Init,
        };
        let resume_all = |specs: Vec<Container>, stored: Vec<Progress>, role: &dyn Fn(&_) -> _| {
            let mut stored = stored.into_iter();
            let resume = |spec| {
                let (role, stored) = (role(&spec), stored.next().unwrap_or_default());
                ContainerRun::resume(turn, spec, role, policy, stored)
            };
            specs.into_iter().map(resume).collect::<io::Result<Vec<_>>>()
        };
        let init_specs = spec.init_containers.unwrap_or_default();
        Ok(Self {
            is_initialized: init_specs.is_empty(),
            init_containers: resume_all(
                init_specs,
                progress_in(init_container_statuses),
                &init_role,
            )?,
            containers: resume_all(spec.containers, progress_in(container_statuses), &|_| {
                Role::Main
            })?,
            start_time: status.start_time.map_or_else(|| wall(turn.cx), |time| time.0),
            is_ending,
            verdict: None,
        })
    }

    /// Does what is due, and returns when something next will be.
    pub(super) fn sync(&mut self, turn: &Turn<'_>) -> Option<Instant> {
        let deadline = self.active_deadline(turn);
        if !self.is_ending && deadline.is_some_and(|deadline| deadline <= turn.cx.now()) {
            self.verdict = Some(Verdict::deadline_exceeded());
        } else if !self.is_ending && !self.has_run_its_course() {
            let next = self.advance(turn);
            if !self.has_run_its_course() {
                return next.into_iter().chain(deadline).min();
            }
        }
        let deadline = turn.cx.clock().deadline(grace_of(turn.pod));
        self.end_by(turn, &|| deadline).ok();
        None
    }

    pub(super) fn drain(&self, turn: &Turn<'_>) -> Result<(), Stopped> {
        if self.outlook().is_ready { turn.cx.sleep(DRAIN) } else { Ok(()) }
    }

    /// Ends every process by the tenant's deadline, which may come closer meanwhile.
    pub(super) fn tear_down(&mut self, turn: &Turn<'_>) -> Result<(), Stopped> {
        self.end_by(turn, &|| turn.tenant.deadline().unwrap_or_else(|| turn.cx.now()))
    }

    pub(super) fn outlook(&self) -> Outlook {
        let progress =
            |runs: &[ContainerRun]| runs.iter().map(|run| run.progress.clone()).collect();
        let serving = self.init_containers.iter().filter(|run| run.role == Role::Sidecar);
        Outlook {
            phase: self.phase(),
            verdict: self.verdict.clone(),
            start_time: self.start_time,
            is_initialized: self.is_initialized,
            is_ready: serving.chain(&self.containers).all(|run| run.progress.ready),
            init_containers: progress(&self.init_containers),
            containers: progress(&self.containers),
        }
    }

    fn advance(&mut self, turn: &Turn<'_>) -> Option<Instant> {
        if !turn.tenant.has_volumes() && !volumes_of(turn.pod).all(is_plain) {
            return None;
        }
        let mut due = Vec::new();
        for run in &mut self.init_containers {
            due.extend(run.sync(turn));
            if !self.is_initialized && !run.lets_the_next_start() {
                return due.into_iter().min();
            }
        }
        self.is_initialized = true;
        due.extend(self.containers.iter_mut().filter_map(|run| run.sync(turn)));
        due.into_iter().min()
    }

    fn has_run_its_course(&self) -> bool {
        let has_failed = |run: &ContainerRun| run.final_exit_code().is_some_and(|code| code != 0);
        self.init_containers.iter().any(has_failed)
            || self.containers.iter().all(|run| run.final_exit_code().is_some())
    }

    fn phase(&self) -> Phase {
        let mut all = self.init_containers.iter().chain(&self.containers);
        if self.is_ending && !all.any(ContainerRun::is_running) {
            let is_clean = self.containers.iter().all(|run| run.final_exit_code() == Some(0));
            if is_clean && self.verdict.is_none() { Phase::Succeeded } else { Phase::Failed }
        } else if self.containers.iter().all(|run| run.has_run) {
            Phase::Running
        } else {
            Phase::Pending
        }
    }

    fn active_deadline(&self, turn: &Turn<'_>) -> Option<Instant> {
        let limit = seconds(turn.pod.spec.as_ref()?.active_deadline_seconds?);
        let used = wall(turn.cx).duration_since(self.start_time).try_into().unwrap_or_default();
        Some(turn.cx.clock().deadline(limit.saturating_sub(used)))
    }

    /// The main containers end together, and then the sidecars, the last first.
    fn end_by(
        &mut self,
        turn: &Turn<'_>,
        deadline: &(dyn Fn() -> Instant + Sync),
    ) -> Result<(), Stopped> {
        self.is_ending = true;
        end_together(turn, &mut self.containers, deadline)?;
        self.init_containers
            .chunks_mut(1)
            .rev()
            .try_for_each(|one| end_together(turn, one, deadline))
    }
}

fn end_together(
    turn: &Turn<'_>,
    runs: &mut [ContainerRun],
    deadline: &(dyn Fn() -> Instant + Sync),
) -> Result<(), Stopped> {
    // `preStop` hooks run side by side, and are given up when the time is.
    let (give_up, hooks) = turn.cx.child();
    let (hooks, running) = (&Turn { cx: &hooks, ..*turn }, &*runs);
    thread::scope(|scope| {
        let _gives_up_on_drop = give_up;
        for run in running.iter().filter(|run| run.is_running()) {
            let thread = thread::Builder::new().name("container-end".into());
            if thread.spawn_scoped(scope, move || run.ask_to_end(hooks)).is_err() {
                run.kill();
            }
        }
        while running.iter().any(ContainerRun::is_running) && turn.cx.now() < deadline() {
            turn.tenant
                .nudge
                .sleep(turn.cx, deadline().saturating_duration_since(turn.cx.now()))?;
        }
        Ok(())
    })?;
    runs.iter_mut().try_for_each(|run| run.finish(turn))
}
