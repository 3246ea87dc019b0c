//! Simulated processes: managers that are built by a factory, crash, and are built again.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use steadyloop::observe::{Notice, NoticeKind, Snapshot};
use steadyloop::step::{Step, Stepper};
use steadyloop::{Controller, Manager, RunErrorKind, report};

use crate::agenda::Errand;
use crate::failure::FailureKind;
use crate::plan::{hash, mix};
use crate::sim::{Frame, Sim};
use crate::timeline::{Actor, Mark};

/// Two, so that one key can be reconciled in the middle of another.
const WORKERS: usize = 2;
const START_RETRY: Duration = Duration::from_secs(1);

self_cell::self_cell!(
    pub(crate) struct Running {
        owner: Manager<'static>,
        #[not_covariant]
        dependent: Stepper,
    }
);

/// A process in a [`Sim`], for a test that wants to crash it itself or look into it.
#[derive(Clone)]
pub struct Process {
    sim: Sim,
    index: usize,
}

pub(crate) struct Slot {
    pub(crate) name: Arc<str>,
    pub(crate) running: Option<Arc<Running>>,
    /// Goes up with each crash.
    pub(crate) life: u64,
    pub(crate) is_reliable: bool,
    pub(crate) condition: Condition,
    factory: Arc<dyn Fn() -> Manager<'static> + Send + Sync>,
}

/// What is known of a process's present life.
#[derive(Default)]
pub(crate) struct Condition {
    pub(crate) lagging: Vec<Step>,
    pub(crate) is_frozen: bool,
    pub(crate) cut_off_until: Option<Instant>,
    /// Whether it has read its first lists. Faults there would only delay its start.
    pub(crate) has_started: bool,
    pub(crate) elects: bool,
    /// Spares a snapshot when it is false.
    pub(crate) may_have_failing_keys: bool,
}

impl Sim {
    /// Starts a process that runs one controller. After a crash, `factory` builds it anew: what it
    /// creates is lost, and what it captures survives.
    pub fn controller<C: Controller + 'static>(
        &self,
        name: &str,
        factory: impl Fn() -> C + Send + Sync + 'static,
    ) -> Process {
        self.process(name, move || Manager::new().controller(factory()))
    }

    /// Like [`controller`](Self::controller), for a whole manager: several controllers, or one
    /// replica in an [election](Self::election). Its tasks are not run.
    pub fn process(
        &self,
        name: &str,
        factory: impl Fn() -> Manager<'static> + Send + Sync + 'static,
    ) -> Process {
        let mut state = self.state();
        state.processes.push(Slot {
            name: name.into(),
            running: None,
            life: 0,
            is_reliable: false,
            condition: Condition::default(),
            factory: Arc::new(factory),
        });
        let index = state.processes.len() - 1;
        drop(state);
        self.start(index);
        self.end_if_failed();
        Process { sim: self.clone(), index }
    }

    pub(crate) fn start(&self, index: usize) {
        self.bury_the_dead();
        let state = self.state();
        let Slot { name, running: None, life, factory, .. } = &state.processes[index] else {
            return;
        };
        let (name, life, factory) = (Arc::clone(name), *life, Arc::clone(factory));
        drop(state);
        let seed = mix(mix(self.0.seed, hash(&name)), life);
        let sim = self.clone();
        let started = self.as_test(|| {
            let manager = factory().on_notice(move |notice| sim.hear(notice));
            Running::try_new(manager, |manager| manager.stepper(WORKERS, &self.0.time, seed))
        });
        let mut state = self.state();
        // A life that is still to be unwound has not let go of the handles that the factory captured.
        if matches!(&started, Some(Err(error)) if error.kind() == RunErrorKind::Setup)
            && state.stack.iter().any(|it| matches!(it, Frame::Step(turn) if turn.process == index))
        {
            let again = Errand::Start { process: index, life };
            return state.agenda.add(self.context().clock().deadline(START_RETRY), again);
        }
        drop(state);
        if life > 0 {
            self.note_of(index, "starts again".to_owned());
        }
        match started {
            Some(Ok(running)) => {
                let mut state = self.state();
                state.processes[index].running = Some(Arc::new(running));
                state.is_settled = false;
            }
            Some(Err(error)) => self.fail(FailureKind::Exit, &name, report(&error).to_string()),
            None => {}
        }
    }

    /// Ends a process without warning. Its calls that are on the stack unwind when they go on.
    pub(crate) fn take_down(&self, index: usize, restart_after: Option<Duration>) {
        let mut state = self.state();
        let slot = &mut state.processes[index];
        let running = slot.running.take();
        (slot.life, slot.condition) = (slot.life + 1, Condition::default());
        let restart = Errand::Start { process: index, life: slot.life };
        state.dead.extend(running);
        if let Some(delay) = restart_after {
            state.agenda.add(self.context().clock().deadline(delay), restart);
        }
    }

    pub(crate) fn bury_the_dead(&self) {
        let is_unused = |running: &mut Arc<Running>| Arc::strong_count(running) == 1;
        let unused: Vec<Arc<Running>> = self.state().dead.extract_if(.., is_unused).collect();
        if !unused.is_empty() {
            let _ = self.within(Frame::Burial, || drop(unused));
        }
    }

    pub(crate) fn note_of(&self, index: usize, text: String) {
        let mut state = self.state();
        let actor = Actor::new(&state.processes[index].name);
        state.timeline.push(self.elapsed(), actor, Mark::Note, text);
    }

    fn hear(&self, notice: &Notice) {
        let state = self.state();
        let is_bug = !state.checks.allows_panics && !state.is_in_crashed_process();
        drop(state);
        if let NoticeKind::Panic(panic) = &notice.kind
            && is_bug
        {
            let detail = format!("{panic} ({})", notice.keys.join(", "));
            self.fail(FailureKind::Panic, &notice.name, detail);
        }
    }
}

impl Process {
    /// Spares it all faults, for a process that only stands in for the world around the one tested.
    pub fn reliable(self) -> Self {
        self.sim.state().processes[self.index].is_reliable = true;
        self
    }

    /// Ends it as `kill -9` would. It stays down until it is [restarted](Self::restart).
    pub fn crash(&self) {
        self.sim.note_of(self.index, "is killed by the test".to_owned());
        self.sim.take_down(self.index, None);
        self.sim.state().is_settled = false;
        self.sim.bury_the_dead();
    }

    /// Builds it anew from its factory, crashing it first if it runs.
    pub fn restart(&self) {
        self.sim.take_down(self.index, None);
        self.sim.start(self.index);
        self.sim.end_if_failed();
    }

    /// What its controllers are doing, unless it is down.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let running = self.sim.state().processes.get(self.index)?.running.clone()?;
        Some(running.borrow_owner().handle().snapshot())
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.sim.state().processes.get(self.index).map(|slot| Arc::clone(&slot.name));
        f.debug_tuple("Process").field(&name.unwrap_or_default()).finish()
    }
}
