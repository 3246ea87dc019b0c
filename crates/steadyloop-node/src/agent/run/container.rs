//! One container: its process, its probes and its restarts.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};
use std::{io, mem};

use k8s_openapi::api::core::v1::Container;
use k8s_openapi::jiff::Timestamp;
use steadyloop::Stopped;
use steadyloop_process::Process;

use super::Turn;
use super::action::Action;
use super::launch::Launch;
use super::probes::Probes;
use crate::agent::downward;
use crate::agent::folders::Record;
use crate::agent::logs::Log;
use crate::agent::tenant::grace_of;
use crate::status::{Exit, Progress, RestartPolicy, State, crash_loop_delay, wall};

/// A run this long makes the earlier crashes forgotten.
const STEADY_AFTER: Duration = Duration::from_secs(600);
/// How soon a container looks again for a ConfigMap or a Secret that it lacks.
const CONFIG_RETRY: Duration = Duration::from_secs(2);
const KILLED: i32 = 137;
const NOT_STARTED: i32 = 128;
const NO_COMMAND: &str = "the container has no command, and the process runtime pulls no image";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Init,
    Sidecar,
    Main,
}

pub(super) struct ContainerRun {
    pub(super) role: Role,
    pub(super) progress: Progress,
    pub(super) has_run: bool,
    spec: Container,
    policy: RestartPolicy,
    log: Arc<Log>,
    live: Option<Live>,
    /// `None` while it runs, and once it never will again.
    next_start: Option<Instant>,
    crashes: u32,
}

/// A container's processes, as the memory watch sees them too.
pub(in crate::agent) struct Child {
    pub(in crate::agent) process: Process,
    pub(in crate::agent) memory_limit: Option<u64>,
    is_over_limit: AtomicBool,
    _record: Option<Record>,
}

struct Live {
    child: Arc<Child>,
    launch: Launch,
    probes: Probes,
    since: Instant,
    started: Timestamp,
    asked_to_end: Once,
    /// Set once it has been found unfit and sent TERM.
    kill_at: Option<Instant>,
}

impl Child {
    pub(in crate::agent) fn kill_for_memory(&self) {
        self.is_over_limit.store(true, Ordering::Release);
        self.process.kill();
    }
}

impl ContainerRun {
    /// `stored` is what the API says of the container. Whatever ran then runs no more.
    pub(super) fn resume(
        turn: &Turn<'_>,
        spec: Container,
        role: Role,
        pod_policy: RestartPolicy,
        stored: Progress,
    ) -> io::Result<Self> {
        let folder = turn.runtime.roster.folder.in_pod(&turn.tenant.id.uid, "logs", &spec.name)?;
        let log = Arc::new(Log::new(folder));
        turn.tenant.show_container(&spec.name, &log, Weak::new());
        let policy = match (role, pod_policy) {
            (Role::Sidecar, _) => RestartPolicy::Always,
            (Role::Init, RestartPolicy::Always) => RestartPolicy::OnFailure,
            (_, policy) => policy,
        };
        let Progress { state, last_state, restart_count, .. } = stored;
        let has_crashed = last_state.terminated.is_some();
        let is_lost = state.running.is_some() || !has_crashed && log.exists();
        let exit = state.terminated.map(|exit| *exit).or_else(|| is_lost.then(|| lost(turn)));

        let has_init =
            turn.pod.spec.iter().any(|it| it.init_containers.iter().flatten().count() > 0);
        let reason = if has_init { "PodInitializing" } else { "ContainerCreating" };
        let state = State::waiting(reason, String::new());
        let mut run = Self {
            role,
            progress: Progress { state, last_state, restart_count, ..Progress::default() },
            has_run: has_crashed || exit.is_some(),
            spec,
            policy,
            log,
            live: None,
            next_start: Some(turn.cx.now()),
            crashes: 0,
        };
        if let Some(exit) = exit {
            // What an init container made may have gone with the agent's folder.
            if role == Role::Init && policy != RestartPolicy::Never && !run.log.exists() {
                run.progress.last_state = State::exited(exit);
            } else {
                run.follow_exit(turn, exit);
            }
        }
        Ok(run)
    }

    /// Does what is due, and returns when something next will be.
    pub(super) fn sync(&mut self, turn: &Turn<'_>) -> Option<Instant> {
        if let Some(exit) = self.reap(turn) {
            self.follow_exit(turn, exit);
        }
        if self.next_start.is_some_and(|due| due <= turn.cx.now()) && !turn.cx.stop().is_stopped() {
            self.start(turn);
        }
        self.watch_over(turn).or(self.next_start)
    }

    pub(super) fn is_running(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.child.process.status().is_none())
    }

    /// Its exit code, once it will not run again.
    pub(super) fn final_exit_code(&self) -> Option<i32> {
        self.progress.state.terminated.as_ref().map(|exit| exit.exit_code)
    }

    pub(super) fn lets_the_next_start(&self) -> bool {
        self.role == Role::Sidecar && self.progress.started || self.final_exit_code() == Some(0)
    }

    /// Runs the `preStop` hook, once, and sends TERM.
    pub(super) fn ask_to_end(&self, turn: &Turn<'_>) {
        let Some(live) = &self.live else { return };
        live.asked_to_end.call_once(|| {
            turn.note("Killing", format!("Stopping container {}", self.spec.name));
            let hook = self.spec.lifecycle.as_ref().and_then(|it| it.pre_stop.as_ref());
            if let Some(Err(why)) = hook.map(|it| Action::from(it).perform(turn.cx, &live.launch))
                && !turn.cx.stop().is_stopped()
            {
                turn.warn("FailedPreStopHook", format!("container {}: {why}", self.spec.name));
            }
            live.child.process.terminate();
        });
    }

    pub(super) fn kill(&self) {
        self.live.iter().for_each(|live| live.child.process.kill());
    }

    /// Kills what is left, and makes the container's state final.
    pub(super) fn finish(&mut self, turn: &Turn<'_>) -> Result<(), Stopped> {
        self.kill();
        self.live.as_ref().map(|live| live.child.process.wait(turn.cx)).transpose()?;
        self.next_start = None;
        if let Some(exit) = self.reap(turn) {
            self.progress.state = State::exited(exit);
        } else if self.final_exit_code().is_none() && self.has_run {
            self.progress.state = mem::take(&mut self.progress.last_state);
        }
        Ok(())
    }

    fn start(&mut self, turn: &Turn<'_>) {
        self.next_start = None;
        if self.spec.command.as_ref().is_none_or(Vec::is_empty) {
            self.fail_to_start(turn, "NoCommand", NO_COMMAND.to_owned());
            // A pod's command cannot change, so there is no point in trying again.
            self.next_start = None;
            return;
        }
        let launch = match Launch::prepare(turn, &self.spec) {
            Ok(launch) => launch,
            Err(problem) => {
                turn.warn("Failed", format!("container {}: {problem}", self.spec.name));
                self.progress.state = State::waiting("CreateContainerConfigError", problem);
                self.next_start = Some(turn.cx.clock().deadline(CONFIG_RETRY));
                return;
            }
        };
        self.progress.restart_count += u32::from(mem::replace(&mut self.has_run, true));
        match self.spawn(turn, &launch) {
            Ok(child) => self.welcome(turn, Arc::new(child), launch),
            Err(error) => self.fail_to_start(turn, "StartError", error.to_string()),
        }
    }

    fn spawn(&self, turn: &Turn<'_>, launch: &Launch) -> io::Result<Child> {
        self.log.begin_run()?;
        let (log, cx) = (Arc::clone(&self.log), turn.cx.detached());
        let tenant = Arc::downgrade(turn.tenant);
        let process = (launch.main_program(&self.spec).grace(grace_of(turn.pod)))
            // A full disk loses lines, and must not stop the container.
            .on_line(move |line| drop(log.append(wall(&cx), line)))
            .on_exit(move |_| tenant.upgrade().iter().for_each(|tenant| tenant.wake()))
            .start(turn.cx)
            .inspect_err(|_| self.log.end_run())?;
        let limit = downward::amount(&self.spec, "limits.memory").map(|limit| limit.units());
        Ok(Child {
            memory_limit: limit.map(i64::unsigned_abs).filter(|bytes| *bytes > 0),
            is_over_limit: AtomicBool::new(false),
            _record: turn.runtime.roster.folder.record(process.id()),
            process,
        })
    }

    fn welcome(&mut self, turn: &Turn<'_>, child: Arc<Child>, launch: Launch) {
        let (name, since, started) = (&self.spec.name, turn.cx.now(), wall(turn.cx));
        turn.tenant.show_container(name, &self.log, Arc::downgrade(&child));
        turn.note("Started", format!("Started container {name}"));
        self.progress.state = State::running(started);

        let hook = self.spec.lifecycle.as_ref().and_then(|it| it.post_start.as_ref());
        let hooked = hook.map(|hook| Action::from(hook).perform(turn.cx, &launch));
        let (probes, asked_to_end) = (Probes::new(&self.spec, since), Once::new());
        self.live =
            Some(Live { child, launch, probes, since, started, asked_to_end, kill_at: None });
        if let Some(Err(why)) = hooked.filter(|_| !turn.cx.stop().is_stopped()) {
            turn.warn("FailedPostStartHook", format!("container {name}: {why}"));
            self.condemn(turn);
        }
    }

    fn fail_to_start(&mut self, turn: &Turn<'_>, reason: &str, message: String) {
        turn.warn("Failed", format!("container {}: {message}", self.spec.name));
        let exit = Exit::new(NOT_STARTED, wall(turn.cx), wall(turn.cx));
        self.follow_exit(
            turn,
            Exit { reason: reason.to_owned(), message: message.clone(), ..exit },
        );
        if self.final_exit_code().is_none() {
            self.progress.state = State::waiting(reason, message);
        }
    }

    /// Probes a container that runs, and returns when to look at it again.
    fn watch_over(&mut self, turn: &Turn<'_>) -> Option<Instant> {
        let live = self.live.as_mut()?;
        if live.kill_at.is_none() {
            let health = live.probes.run_due(turn, &live.launch);
            self.progress.started = health.has_started;
            self.progress.ready = health.is_ready && self.role != Role::Init;
            if !health.is_unfit {
                return live.probes.next_due();
            }
            self.condemn(turn);
        }
        let kill_at = self.live.as_ref()?.kill_at.filter(|kill_at| turn.cx.now() < *kill_at);
        if kill_at.is_none() {
            self.kill();
        }
        kill_at
    }

    /// Ends this run, after which the restart policy decides.
    fn condemn(&mut self, turn: &Turn<'_>) {
        let grace = grace_of(turn.pod);
        self.live.iter_mut().for_each(|live| live.kill_at = Some(turn.cx.clock().deadline(grace)));
        self.progress.ready = false;
        self.ask_to_end(&Turn { cx: &turn.cx.with_timeout(grace), ..*turn });
    }

    fn reap(&mut self, turn: &Turn<'_>) -> Option<Exit> {
        let status = self.live.as_ref()?.child.process.status()?;
        let live = self.live.take()?;
        self.log.end_run();
        (self.progress.ready, self.progress.started) = (false, false);
        if turn.cx.now() - live.since >= STEADY_AFTER {
            self.crashes = 0;
        }
        let mut exit = Exit::new(exit_code(status), live.started, wall(turn.cx));
        let by_kernel =
            || !live.asked_to_end.is_completed() && turn.runtime.oom.has_just_killed(turn.cx.now());
        if exit.exit_code == KILLED
            && (live.child.is_over_limit.load(Ordering::Acquire) || by_kernel())
        {
            exit.reason = "OOMKilled".to_owned();
        }
        Some(exit)
    }

    fn follow_exit(&mut self, turn: &Turn<'_>, exit: Exit) {
        if !self.policy.restarts_after(exit.exit_code) {
            self.progress.ready = self.role == Role::Init && exit.exit_code == 0;
            (self.progress.state, self.next_start) = (State::exited(exit), None);
            return;
        }
        let delay = crash_loop_delay(self.crashes);
        if !delay.is_zero() {
            turn.warn("BackOff", format!("Back-off restarting container {}", self.spec.name));
        }
        self.crashes = self.crashes.saturating_add(1);
        self.progress.state = State::crash_loop(delay);
        self.progress.last_state = State::exited(exit);
        self.next_start = Some(turn.cx.clock().deadline(delay));
    }
}

/// The end of a run that went with an earlier agent.
fn lost(turn: &Turn<'_>) -> Exit {
    Exit {
        reason: "ContainerStatusUnknown".to_owned(),
        message: "the container ended with the node's agent".to_owned(),
        started_at: None,
        ..Exit::new(KILLED, wall(turn.cx), wall(turn.cx))
    }
}

/// As a shell gives it.
fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}
