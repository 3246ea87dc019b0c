//! Chooses who goes next.
//!
//! With no fault, every cache has caught up before a reconcile begins. So whenever a controller
//! reads something stale, a fault in the timeline says why.

use std::sync::Arc;
use std::time::{Duration, Instant};

use steadyloop::observe::PastReconcile;
use steadyloop::step::{Step, StepKind};
use steadyloop::{RunError, RunErrorKind, Stop, report};

use crate::agenda::Errand;
use crate::failure::FailureKind;
use crate::fault::Fault;
use crate::plan::{Place, hash, mix};
use crate::process::Running;
use crate::sim::{Frame, Sim, Turn};
use crate::timeline::{Actor, Mark};

const LONGEST_LAG: Duration = Duration::from_secs(5);
/// How long a supervisor takes to start a process that lost its leadership and ended.
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// Past this many actors that wait inside one another, a wait only moves the time.
const DEEPEST: usize = 8;
/// Outside a simulation a controller runs this many keys in a row, as it would with a thread of
/// its own. One at a time, the owner of 1,000 pods would be reconciled for each of them.
const STANDALONE_BURST: usize = 256;

/// A process in one of its lives.
#[derive(Clone)]
struct Awake {
    index: usize,
    life: u64,
    name: Arc<str>,
    running: Arc<Running>,
}

impl Sim {
    /// Lets something happen at this moment, and returns whether there was anything.
    pub(crate) fn take_turn(&self) -> bool {
        self.end_if_failed();
        self.bury_the_dead();
        if self.run_errand() {
            return true;
        }
        let mut has_moved = false;
        let mut reconciles: Vec<(Awake, Step)> = Vec::new();
        let count = self.state().processes.len();
        for process in (0..count).filter_map(|index| self.awake(index)) {
            let (moved, due) = self.catch_up(&process);
            has_moved |= moved;
            reconciles.extend(due.into_iter().map(|step| (process.clone(), step)));
        }
        match self.choose(reconciles) {
            Some((process, step)) => self.reconcile(&process, &step),
            None => return has_moved || self.act(),
        }
        true
    }

    /// When something will next happen by itself.
    pub(crate) fn next_moment(&self) -> Option<Instant> {
        let errand = self.state().agenda.next();
        errand.into_iter().chain(self.0.time.next_timer()).min()
    }

    /// Runs the others, from inside the caller, until `deadline` or `stop`.
    pub(crate) fn yield_until(&self, deadline: Instant, stop: &Stop) {
        let can_nest = self.state().stack.len() < DEEPEST;
        while !stop.is_stopped() && self.now() < deadline && !self.state().is_in_crashed_process() {
            if !can_nest {
                let next = self.0.time.next_timer();
                self.0.time.advance_to(next.map_or(deadline, |next| next.min(deadline)));
            } else if !self.take_turn() {
                self.move_towards(deadline);
            }
        }
        self.end_if_over();
    }

    pub(crate) fn move_towards(&self, limit: Instant) {
        self.0.time.advance_to(self.next_moment().map_or(limit, |next| next.min(limit)));
    }

    fn awake(&self, index: usize) -> Option<Awake> {
        let state = self.state();
        let slot = state.processes.get(index).filter(|slot| !slot.condition.is_frozen)?;
        let running = slot.running.clone()?;
        Some(Awake { index, life: slot.life, name: Arc::clone(&slot.name), running })
    }

    fn is_alive(&self, process: &Awake) -> bool {
        self.state().processes[process.index].life == process.life
    }

    /// Takes every step but reconciles. Returns whether there was one, and the reconciles.
    fn catch_up(&self, process: &Awake) -> (bool, Vec<Step>) {
        let mut has_moved = false;
        while self.is_alive(process) {
            self.end_if_failed();
            let mut due = process.running.with_dependent(|_, stepper| stepper.due());
            let mut state = self.state();
            let condition = &mut state.processes[process.index].condition;
            due.retain(|step| !condition.lagging.contains(step));
            let Some(stage) = due.iter().map(stage_of).min().filter(|it| *it != Stage::Reconcile)
            else {
                condition.has_started = true;
                return (has_moved, due);
            };
            let has_started = condition.has_started;
            drop(state);
            for step in due.iter().filter(|step| stage_of(step) == stage) {
                if !(has_started && self.offer_lag(process, step)) {
                    self.step(process, step);
                }
            }
            has_moved = true;
        }
        (has_moved, Vec::new())
    }

    /// Returns whether a fault has put `step` off.
    fn offer_lag(&self, process: &Awake, step: &Step) -> bool {
        let faults: &[Fault] = match step.kind() {
            StepKind::Cache => &[Fault::Lag, Fault::Relist, Fault::BrokenWatch],
            StepKind::Source => &[Fault::Lag],
            _ => return false,
        };
        let place = Place { hash: hash_of(process, step), is_routine: false };
        let Some(strike) = faults.iter().find_map(|it| self.draw(*it, process.index, place)) else {
            return false;
        };
        let (name, lag) = (step.name(), strike.duration(LONGEST_LAG));
        let text = match strike.fault {
            Fault::Lag => format!("hears nothing of {name} for {lag:?}"),
            Fault::Relist => format!("loses its watch of {name}, and lists after {lag:?}"),
            _ => format!("loses its watch of {name}, and resumes after {lag:?}"),
        };
        let _ = self.within(Frame::Step(turn_of(process, step)), || {
            self.announce(&strike, text);
            process.running.with_dependent(|_, stepper| match strike.fault {
                Fault::Relist => stepper.relist(name),
                Fault::BrokenWatch => stepper.break_watch(name),
                _ => {}
            });
        });
        let mut state = self.state();
        state.processes[process.index].condition.lagging.push(step.clone());
        let end = Errand::EndLag { process: process.index, step: step.clone() };
        state.agenda.add(self.now() + lag, end);
        true
    }

    /// Each controller has its own sequence of tickets, so that what one does leaves the order of
    /// the others as it was.
    fn choose(&self, reconciles: Vec<(Awake, Step)>) -> Option<(Awake, Step)> {
        let plan = &mut self.state().plan;
        let (process, step) =
            reconciles.into_iter().min_by_key(|(process, it)| plan.peek(hash_of(process, it)))?;
        plan.visit(hash_of(&process, &step));
        Some((process, step))
    }

    fn reconcile(&self, process: &Awake, step: &Step) {
        let place = Place { hash: hash_of(process, step), is_routine: false };
        let can_race = self.state().agenda.has_untimed();
        if can_race && let Some(strike) = self.draw(Fault::Race, process.index, place) {
            self.announce(&strike, format!("acts before {} has caught up", process.name));
            self.act();
            return;
        }
        let burst = if self.0.is_standalone { STANDALONE_BURST } else { 1 };
        for _ in 0..burst {
            self.end_if_failed();
            if !self.step(process, step) {
                break;
            }
        }
    }

    /// Returns whether a key was reconciled.
    fn step(&self, process: &Awake, step: &Step) -> bool {
        let mut state = self.state();
        let slot = &mut state.processes[process.index];
        if slot.life != process.life {
            return false;
        }
        slot.condition.elects |= step.kind() == StepKind::Election;
        let is_runaway = state.heat.count_step(self.elapsed());
        drop(state);
        if is_runaway {
            let detail = "there is always more to do, and no time passes".to_owned();
            self.fail(FailureKind::HotLoop, &format!("{}/{}", process.name, step.name()), detail);
        }
        let frame = Frame::Step(turn_of(process, step));
        let (result, frame) =
            self.within(frame, || process.running.with_dependent(|_, stepper| stepper.step(step)));
        match (result, frame) {
            (Ok(Ok(Some(record))), Some(Frame::Step(turn))) => {
                self.reconciled(process, step, &turn, record);
                return true;
            }
            _ if !self.is_alive(process) => {}
            (Ok(Err(error)), _) => self.exited(process, &error),
            (Err(panic), _) => self.fail(FailureKind::Panic, &process.name, panic.to_string()),
            (Ok(Ok(_)), _) => {}
        }
        false
    }

    fn reconciled(&self, process: &Awake, step: &Step, turn: &Turn, record: PastReconcile) {
        let PastReconcile { key, cause, outcome, .. } = record;
        let key_hash = mix(turn.hash, hash(&key));
        let _ = turn.actor.reconcile.set((step.name().to_owned(), key));
        let mut state = self.state();
        if state.processes[process.index].life != process.life || state.problem.is_some() {
            return;
        }
        let has_failed = outcome.error().is_some();
        state.processes[process.index].condition.may_have_failing_keys |= has_failed;
        let (mark, text) = if has_failed {
            (Mark::Note, format!("reconcile {outcome}"))
        } else {
            (Mark::Detail, format!("reconciled after {cause}: {outcome}"))
        };
        state.timeline.push(self.elapsed(), Arc::clone(&turn.actor), mark, text);
        if let Some(symptom) = state.heat.count_reconcile(key_hash, turn.has_written) {
            let writers = if turn.has_written { state.timeline.latest_writers() } else { vec![] };
            drop(state);
            let detail = writers.iter().fold(symptom, |text, line| format!("{text}\n  {line}"));
            self.fail(FailureKind::HotLoop, &turn.actor.to_string(), detail);
        }
    }

    fn exited(&self, process: &Awake, error: &RunError) {
        if error.kind() == RunErrorKind::LeadershipLost {
            self.note_of(process.index, format!("ends: {error}"));
            self.take_down(process.index, Some(RESTART_DELAY));
        } else {
            self.fail(FailureKind::Exit, &process.name, report(error).to_string());
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Listen,
    Route,
    Reconcile,
}

fn stage_of(step: &Step) -> Stage {
    match step.kind() {
        StepKind::Reconcile => Stage::Reconcile,
        StepKind::Route => Stage::Route,
        _ => Stage::Listen,
    }
}

fn hash_of(process: &Awake, step: &Step) -> u64 {
    mix(hash(&process.name), hash(step.name()))
}

fn turn_of(process: &Awake, step: &Step) -> Turn {
    Turn {
        process: process.index,
        life: process.life,
        actor: Actor::new(&process.name),
        hash: hash_of(process, step),
        is_election: step.kind() == StepKind::Election,
        has_written: false,
    }
}
