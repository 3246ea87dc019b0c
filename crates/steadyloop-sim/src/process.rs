//! Simulated processes: managers that are built by a factory, crash, and are built again.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use steadyloop::observe::{Notice, NoticeKind, Snapshot};
use steadyloop::step::{Step, StepKind, Stepper};
use steadyloop::{Controller, Manager, RunErrorKind, report};

use crate::budget::CallCounts;
use crate::events::ScheduledEvent;
use crate::failure::FailureKind;
use crate::injector::{hash, mix};
use crate::sim::{Frame, Sim};
use crate::timeline::{Actor, EntryKind};

/// Two, so that one key can be reconciled in the middle of another.
const WORKERS: usize = 2;
const START_RETRY: Duration = Duration::from_secs(1);

self_cell::self_cell!(
    pub(crate) struct RunningManager {
        owner: Manager<'static>,
        #[not_covariant]
        dependent: Stepper,
    }
);

/// A process in a [`Sim`], for a test that wants to crash it itself or look into it.
#[derive(Clone)]
pub struct Process {
    pub(crate) sim: Sim,
    pub(crate) index: usize,
}

type Factory = Arc<dyn Fn() -> Manager<'static> + Send + Sync>;

pub(crate) struct ProcessEntry {
    pub(crate) name: Arc<str>,
    pub(crate) running: Option<Arc<RunningManager>>,
    /// Goes up with each crash.
    pub(crate) incarnation: u64,
    pub(crate) is_reliable: bool,
    pub(crate) has_election: bool,
    /// In a rolling restart, the entry that replaces this one.
    pub(crate) successor: Option<usize>,
    /// The steps of any incarnation that have begun and not ended.
    pub(crate) active_steps: usize,
    pub(crate) calls: CallCounts,
    pub(crate) status: ProcessStatus,
    pub(crate) factory: Factory,
}

impl ProcessEntry {
    pub(crate) fn new(name: &str, factory: Factory) -> Self {
        Self {
            name: name.into(),
            running: None,
            incarnation: 0,
            is_reliable: false,
            has_election: false,
            successor: None,
            active_steps: 0,
            calls: CallCounts::default(),
            status: ProcessStatus::default(),
            factory,
        }
    }
}

/// The state of a process's current incarnation. A crash resets it.
#[derive(Default)]
pub(crate) struct ProcessStatus {
    pub(crate) lagging: Vec<Step>,
    pub(crate) is_frozen: bool,
    pub(crate) lock_outage_until: Option<Instant>,
    /// Whether it has read its first lists. Faults there would only delay its start.
    pub(crate) has_started: bool,
    pub(crate) is_stopping: bool,
    /// While this is false, `settle` need not take a snapshot to look for failing keys.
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
        state.processes.push(ProcessEntry::new(name, Arc::new(factory)));
        let index = state.processes.len() - 1;
        drop(state);
        self.start(index);
        self.unwind_if_failed();
        Process { sim: self.clone(), index }
    }

    pub(crate) fn start(&self, index: usize) {
        self.drop_crashed();
        let state = self.state();
        let ProcessEntry { name, running: None, successor: None, incarnation, factory, .. } =
            &state.processes[index]
        else {
            return;
        };
        let (name, incarnation, factory) = (Arc::clone(name), *incarnation, Arc::clone(factory));
        drop(state);
        let seed = mix(mix(self.0.seed, hash(&name)), incarnation);
        let sim = self.clone();
        let started = self.as_test(|| {
            let manager = factory().on_notice(move |notice| sim.on_notice(notice));
            RunningManager::try_new(manager, |manager| manager.stepper(WORKERS, &self.0.time, seed))
        });
        let mut state = self.state();
        // An earlier incarnation that is still on the stack, or still runs, holds the handles that
        // the factory captured, so the new one cannot bind them. Retry after it has gone.
        let is_predecessor = |entry: &ProcessEntry| {
            entry.successor == Some(index) && (entry.running.is_some() || entry.active_steps > 0)
        };
        if matches!(&started, Some(Err(error)) if error.kind() == RunErrorKind::Setup)
            && (state.processes[index].active_steps > 0
                || state.processes.iter().any(is_predecessor))
        {
            let again = ScheduledEvent::Start { process: index, incarnation };
            return state.events.add(self.deadline(START_RETRY), again);
        }
        drop(state);
        if incarnation > 0 {
            self.note_for_process(index, "starts again".to_owned());
        }
        match started {
            Some(Ok(running)) => {
                let due: Vec<Step> = running.with_dependent(|_, stepper| stepper.due());
                let mut state = self.state();
                state.processes[index].has_election =
                    due.iter().any(|step| step.kind() == StepKind::Election);
                state.processes[index].running = Some(Arc::new(running));
                state.is_settled = false;
            }
            Some(Err(error)) => self.fail(FailureKind::Exit, &name, report(&error).to_string()),
            None => {}
        }
    }

    /// Ends a process without warning. Its calls that are on the stack unwind when they resume.
    pub(crate) fn kill(&self, index: usize, restart_after: Option<Duration>) {
        let mut state = self.state();
        let entry = &mut state.processes[index];
        let running = entry.running.take();
        (entry.incarnation, entry.status) = (entry.incarnation + 1, ProcessStatus::default());
        let restart = ScheduledEvent::Start { process: index, incarnation: entry.incarnation };
        state.crashed.extend(running);
        if let Some(delay) = restart_after {
            state.events.add(self.deadline(delay), restart);
        }
    }

    /// Drops the managers of crashed processes that have no call left on the stack.
    pub(crate) fn drop_crashed(&self) {
        let is_unused = |running: &mut Arc<RunningManager>| Arc::strong_count(running) == 1;
        let unused: Vec<Arc<RunningManager>> =
            self.state().crashed.extract_if(.., is_unused).collect();
        if !unused.is_empty() {
            let _ = self.run_in_frame(Frame::Teardown, || drop(unused));
        }
    }

    pub(crate) fn note_for_process(&self, index: usize, text: String) {
        let mut state = self.state();
        let actor = Actor::new(&state.processes[index].name);
        state.timeline.push(self.0.time.elapsed(), actor, EntryKind::Note, text);
    }

    fn on_notice(&self, notice: &Notice) {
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
    /// Injects no fault into it. This suits a process that is part of the test's environment, so a
    /// report shows only those of its writes that concern the failure or the other processes.
    pub fn reliable(self) -> Self {
        let mut state = self.sim.state();
        state.processes[self.index].is_reliable = true;
        let name: Arc<str> = Arc::clone(&state.processes[self.index].name);
        state.timeline.background.push(name);
        drop(state);
        self
    }

    /// Ends it as `kill -9` would. It stays down until it is [restarted](Self::restart).
    pub fn crash(&self) {
        self.sim.note_for_process(self.index, "is killed by the test".to_owned());
        self.sim.kill(self.index, None);
        self.sim.state().is_settled = false;
        self.sim.drop_crashed();
    }

    /// Builds it anew from its factory, crashing it first if it runs.
    pub fn restart(&self) {
        self.sim.kill(self.index, None);
        self.sim.start(self.index);
        self.sim.unwind_if_failed();
    }

    /// What its controllers are doing, unless it is down.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let running = self.sim.state().processes.get(self.index)?.running.clone()?;
        Some(running.borrow_owner().handle().snapshot())
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.sim.state().processes.get(self.index).map(|entry| Arc::clone(&entry.name));
        f.debug_tuple("Process").field(&name.unwrap_or_default()).finish()
    }
}
