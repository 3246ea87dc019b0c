//! Chooses which step of which process runs next.
//!
//! With no fault, every cache has caught up before a reconcile begins. So whenever a controller
//! reads something stale, a fault in the timeline says why.

use std::sync::Arc;
use std::time::{Duration, Instant};

use steadyloop::observe::PastReconcile;
use steadyloop::step::{Step, StepKind};
use steadyloop::{RunError, RunErrorKind, Stop, report};

use crate::events::ScheduledEvent;
use crate::failure::FailureKind;
use crate::fault::Fault;
use crate::injector::{FaultSite, hash, mix};
use crate::process::RunningManager;
use crate::restart::IdleMoment;
use crate::sim::{ActiveStep, Frame, Sim};
use crate::timeline::EntryKind;

const MAX_LAG: Duration = Duration::from_secs(5);
/// How long a supervisor takes to start a process that ended because of a fault.
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// A sleep runs other steps inside it. At this depth it only advances the clock.
const MAX_NESTING: usize = 8;
/// Outside a simulation a controller runs this many keys in a row, as it would with a thread of
/// its own. One at a time, the owner of 1,000 pods would be reconciled for each of them.
const STANDALONE_BURST: usize = 256;

/// One incarnation of a process that is up and not frozen.
#[derive(Clone)]
struct Runnable {
    index: usize,
    incarnation: u64,
    name: Arc<str>,
    running: Arc<RunningManager>,
}

impl Sim {
    /// Runs what is due next without advancing the clock, and returns whether anything was.
    pub(crate) fn run_next(&self) -> bool {
        self.unwind_if_failed();
        self.drop_crashed();
        if self.run_due_event() {
            return true;
        }
        let mut has_progressed = false;
        let mut reconciles: Vec<(Runnable, Step)> = Vec::new();
        let count = self.state().processes.len();
        for process in (0..count).filter_map(|index| self.runnable(index)) {
            let (progressed, due) = self.catch_up(&process);
            has_progressed |= progressed;
            reconciles.extend(due.into_iter().map(|step| (process.clone(), step)));
        }
        match self.choose(reconciles) {
            Some((process, step)) => self.reconcile(&process, &step),
            None => return has_progressed || self.run_pending_action(),
        }
        true
    }

    /// Runs all that is due, and lets time pass towards `limit`, for as long as that gives a moment.
    pub(crate) fn run_while(
        &self,
        limit: impl Fn(&Self) -> Option<Instant> + Copy + Send + 'static,
    ) {
        let job = move |sim: &Self| loop {
            let has_progressed: bool = sim.run_next();
            if sim.is_in_thawed_job() {
                return false;
            }
            if !has_progressed {
                let Some(limit) = limit(sim) else { return false };
                sim.idle_towards(limit);
            }
        };
        while self.run_freezable(job) {}
    }

    /// Like [`advance_towards`](Self::advance_towards), when no step is waiting for the clock.
    pub(crate) fn idle_towards(&self, limit: Instant) {
        self.inject_restarts(IdleMoment::BeforeTimePasses);
        self.advance_towards(limit);
    }

    /// When the next scheduled event or timer is due.
    pub(crate) fn next_wakeup(&self) -> Option<Instant> {
        let event = self.state().events.next();
        event.into_iter().chain(self.0.time.next_timer()).min()
    }

    /// Runs other steps, nested in the caller's, until `deadline` or `stop`.
    pub(crate) fn yield_until(&self, deadline: Instant, stop: &Stop) {
        let can_nest = self.state().stack.len() < MAX_NESTING;
        while !stop.is_stopped() && self.now() < deadline && !self.state().is_in_crashed_process() {
            if !can_nest {
                let next = self.0.time.next_timer();
                self.0.time.advance_to(next.map_or(deadline, |next| next.min(deadline)));
            } else if !self.run_next() {
                self.advance_towards(deadline);
            }
        }
        self.unwind_if_failed_or_crashed();
    }

    pub(crate) fn advance_towards(&self, limit: Instant) {
        self.0.time.advance_to(self.next_wakeup().map_or(limit, |next| next.min(limit)));
    }

    fn runnable(&self, index: usize) -> Option<Runnable> {
        let state = self.state();
        let entry = state.processes.get(index).filter(|entry| !entry.status.is_frozen)?;
        let running = entry.running.clone()?;
        Some(Runnable {
            index,
            incarnation: entry.incarnation,
            name: Arc::clone(&entry.name),
            running,
        })
    }

    fn is_alive(&self, process: &Runnable) -> bool {
        self.state().processes[process.index].incarnation == process.incarnation
    }

    /// Runs every due step except reconciles. Returns whether any ran, and the reconciles that are due.
    fn catch_up(&self, process: &Runnable) -> (bool, Vec<Step>) {
        let mut has_progressed = false;
        while self.is_alive(process) && !self.state().processes[process.index].status.is_frozen {
            self.unwind_if_failed();
            let mut due = process.running.with_dependent(|_, stepper| stepper.due());
            let mut state = self.state();
            let status = &mut state.processes[process.index].status;
            due.retain(|step| !status.lagging.contains(step));
            let Some(stage) =
                due.iter().map(stage_of).min().filter(|stage| *stage != Stage::Reconcile)
            else {
                status.has_started = true;
                return (has_progressed, due);
            };
            let has_started = status.has_started;
            drop(state);
            for step in due.iter().filter(|step| stage_of(step) == stage) {
                if !(has_started && self.inject_lag(process, step)) {
                    self.step(process, step);
                }
            }
            has_progressed = true;
        }
        (has_progressed, Vec::new())
    }

    /// Returns whether a fault has delayed `step`.
    fn inject_lag(&self, process: &Runnable, step: &Step) -> bool {
        let faults: &[Fault] = match step.kind() {
            StepKind::Cache => &[Fault::Lag, Fault::Relist, Fault::BrokenWatch],
            StepKind::Source => &[Fault::Lag],
            _ => return false,
        };
        let site = FaultSite { hash: hash_of(process, step), is_routine: false };
        let Some(injected) =
            faults.iter().find_map(|fault| self.roll_fault(*fault, process.index, site))
        else {
            return false;
        };
        let (name, lag) = (step.name(), injected.duration(MAX_LAG));
        let text = match injected.fault {
            Fault::Lag => format!("hears nothing of {name} for {lag:?}"),
            Fault::Relist => format!("loses its watch of {name}, and lists after {lag:?}"),
            _ => format!("loses its watch of {name}, and resumes after {lag:?}"),
        };
        let _ = self.run_in_frame(Frame::Step(active_step(process, step)), || {
            self.record_fault(&injected, text);
            process.running.with_dependent(|_, stepper| match injected.fault {
                Fault::Relist => stepper.relist(name),
                Fault::BrokenWatch => stepper.break_watch(name),
                _ => {}
            });
        });
        self.expect_stale_caches(lag);
        self.hold_back(process, step, self.now() + lag);
        true
    }

    fn hold_back(&self, process: &Runnable, step: &Step, until: Instant) {
        let mut state = self.state();
        state.processes[process.index].status.lagging.push(step.clone());
        state
            .events
            .add(until, ScheduledEvent::EndLag { process: process.index, step: step.clone() });
    }

    /// Picks the controller with the lowest random number. Each has its own sequence of numbers, so
    /// an extra reconcile in one does not reorder the others.
    fn choose(&self, reconciles: Vec<(Runnable, Step)>) -> Option<(Runnable, Step)> {
        let injector = &mut self.state().injector;
        let (process, step) = reconciles
            .into_iter()
            .min_by_key(|(process, step)| injector.peek(hash_of(process, step)))?;
        injector.visit(hash_of(&process, &step));
        Some((process, step))
    }

    fn reconcile(&self, process: &Runnable, step: &Step) {
        let site = FaultSite { hash: hash_of(process, step), is_routine: false };
        let can_race = self.state().events.has_pending_action();
        if can_race && let Some(injected) = self.roll_fault(Fault::Race, process.index, site) {
            self.record_fault(&injected, format!("acts before {} has caught up", process.name));
            self.run_pending_action();
            return;
        }
        let burst = if self.0.is_standalone { STANDALONE_BURST } else { 1 };
        for _ in 0..burst {
            self.unwind_if_failed();
            if !self.step(process, step) {
                break;
            }
        }
    }

    /// Returns whether a key was reconciled.
    fn step(&self, process: &Runnable, step: &Step) -> bool {
        let mut state = self.state();
        let entry = &state.processes[process.index];
        if entry.incarnation != process.incarnation || entry.status.is_frozen {
            return false;
        }
        let is_runaway = state.hot_loops.count_step(self.0.time.elapsed());
        drop(state);
        if is_runaway {
            let detail = "there is always more to do, and no time passes".to_owned();
            self.fail(FailureKind::HotLoop, &format!("{}/{}", process.name, step.name()), detail);
        }
        let frame = Frame::Step(active_step(process, step));
        let (result, frame) = self.run_in_frame(frame, || {
            process.running.with_dependent(|_, stepper| stepper.step(step))
        });
        match (result, frame) {
            (Ok(Ok(Some(record))), Some(Frame::Step(active))) => {
                self.reconciled(process, step, &active, record);
                return true;
            }
            _ if !self.is_alive(process) => {}
            (Ok(Err(error)), _) => self.exited(process, &error),
            (Err(panic), _) => self.fail(FailureKind::Panic, &process.name, panic.to_string()),
            (Ok(Ok(_)), _) => {}
        }
        false
    }

    fn reconciled(
        &self,
        process: &Runnable,
        step: &Step,
        active: &ActiveStep,
        record: PastReconcile,
    ) {
        let PastReconcile { key, cause, outcome, .. } = record;
        let key_hash = mix(active.hash, hash(&key));
        let _ = active.actor.reconcile.set((step.name().to_owned(), key));
        let mut state = self.state();
        if state.processes[process.index].incarnation != process.incarnation
            || state.problem.is_some()
        {
            return;
        }
        let has_failed = outcome.error().is_some();
        state.processes[process.index].status.may_have_failing_keys |= has_failed;
        let (kind, text) = if has_failed {
            (EntryKind::Note, format!("reconcile {outcome}"))
        } else {
            (EntryKind::Detail, format!("reconciled after {cause}: {outcome}"))
        };
        state.timeline.push(self.0.time.elapsed(), Arc::clone(&active.actor), kind, text);
        if let Some(symptom) = state.hot_loops.count_reconcile(key_hash, active.has_written) {
            let writers = if active.has_written { state.timeline.latest_writers() } else { vec![] };
            drop(state);
            let detail = writers.iter().fold(symptom, |text, line| format!("{text}\n  {line}"));
            self.fail(FailureKind::HotLoop, &active.actor.to_string(), detail);
        } else if active.has_written
            && state.hot_loops.is_spinning(key_hash)
            && self.now() < state.stale_until
        {
            // A stale cache can make a sound controller repeat itself, as when it re-creates the
            // children of a deleted owner. Work takes no time here, so the cache would never catch up.
            let until: Instant = state.stale_until;
            drop(state);
            self.note_for_process(
                process.index,
                "is held until its caches have caught up".to_owned(),
            );
            self.hold_back(process, step, until);
        }
    }

    fn exited(&self, process: &Runnable, error: &RunError) {
        let is_due_to_outage: bool =
            error.kind() == RunErrorKind::NotSynced && self.now() < self.state().stale_until;
        if error.kind() == RunErrorKind::LeadershipLost || is_due_to_outage {
            self.note_for_process(process.index, format!("ends: {error}"));
            self.kill(process.index, Some(RESTART_DELAY));
        } else {
            self.fail(FailureKind::Exit, &process.name, report(error).to_string());
        }
    }
}

/// A process's due steps run in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Receive,
    Dispatch,
    Reconcile,
}

fn stage_of(step: &Step) -> Stage {
    match step.kind() {
        StepKind::Reconcile => Stage::Reconcile,
        StepKind::Route => Stage::Dispatch,
        _ => Stage::Receive,
    }
}

fn hash_of(process: &Runnable, step: &Step) -> u64 {
    mix(hash(&process.name), hash(step.name()))
}

fn active_step(process: &Runnable, step: &Step) -> ActiveStep {
    let is_election: bool = step.kind() == StepKind::Election;
    let hash: u64 = hash_of(process, step);
    ActiveStep::new(process.index, process.incarnation, &process.name, hash, is_election)
}
