//! The event queue: restarts, ends of lag, and the scenario's delayed actions and custom faults.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use steadyloop::Random;
use steadyloop::step::Step;

use crate::fault::Fault;
use crate::freeze::Helper;
use crate::injector::FaultSite;
use crate::sim::Sim;

type Action = Box<dyn FnOnce() + Send>;
type Inject = Arc<dyn Fn(&Random) -> Option<String> + Send + Sync>;

pub(crate) enum ScheduledEvent {
    Start { process: usize, incarnation: u64 },
    EndLag { process: usize, step: Step },
    RunAction(Action),
    Thaw(Helper),
    Stop { process: usize, incarnation: u64, downtime: Duration },
    Replace { process: usize, overlap: Duration },
}

#[derive(Default)]
pub(crate) struct EventQueue {
    /// By due time, and then in the order of adding.
    timed: BTreeMap<(Instant, u64), ScheduledEvent>,
    added: u64,
    /// From [`Sim::meanwhile`]. They have no due time.
    pending_actions: VecDeque<Action>,
    /// Set while a pending action runs. If it sleeps, the next one must not start inside it.
    is_running_action: bool,
    custom_faults: Vec<(Fault, Inject)>,
}

impl EventQueue {
    pub(crate) fn add(&mut self, at: Instant, event: ScheduledEvent) {
        self.added += 1;
        self.timed.insert((at, self.added), event);
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.timed.first_key_value().map(|((at, _), _)| *at)
    }

    pub(crate) fn take_thaw(&mut self) -> Option<Helper> {
        let mut thaws =
            self.timed.extract_if(.., |_, event| matches!(event, ScheduledEvent::Thaw(_)));
        match thaws.next() {
            Some((_, ScheduledEvent::Thaw(helper))) => Some(helper),
            _ => None,
        }
    }

    pub(crate) fn has_pending_action(&self) -> bool {
        !self.pending_actions.is_empty() && !self.is_running_action
    }
}

impl Sim {
    /// Has `action` happen while the controllers work, as a user's edit would.
    ///
    /// Actions keep their order. Each runs once the controllers have nothing to do at this moment,
    /// unless a [`Fault::Race`] brings it forward, even to between two calls of one reconcile.
    pub fn meanwhile(&self, action: impl FnOnce() + Send + 'static) {
        let mut state = self.state();
        state.events.pending_actions.push_back(Box::new(action));
        state.is_settled = false;
    }

    /// Has `action` happen after `delay`. [`settle`](Self::settle) waits for it.
    #[doc(alias = "schedule")]
    pub fn after(&self, delay: Duration, action: impl FnOnce() + Send + 'static) {
        let mut state = self.state();
        state.events.add(self.deadline(delay), ScheduledEvent::RunAction(Box::new(action)));
        state.is_settled = false;
    }

    /// Adds a kind of fault, which can be injected after any write and is counted and shrunk like
    /// the others. `inject` causes the fault and describes it, or returns `None` if it does not
    /// apply. It can undo the fault later with [`after`](Self::after).
    #[doc(alias = "inject")]
    pub fn fault(
        &self,
        name: &'static str,
        inject: impl Fn(&Random) -> Option<String> + Send + Sync + 'static,
    ) {
        self.state().events.custom_faults.push((Fault::Custom(name), Arc::new(inject)));
    }

    /// Runs the earliest event if it is due, and returns whether it was.
    pub(crate) fn run_due_event(&self) -> bool {
        let mut state = self.state();
        let due = state.events.timed.first_entry().filter(|entry| entry.key().0 <= self.now());
        let Some(event) = due.map(|entry| entry.remove()) else {
            return false;
        };
        state.last_disturbance = self.now();
        drop(state);
        match event {
            ScheduledEvent::EndLag { process, step } => {
                self.state().processes[process].status.lagging.retain(|lagging| *lagging != step);
            }
            ScheduledEvent::Start { process, incarnation } => {
                let is_current: bool = self.state().processes[process].incarnation == incarnation;
                if is_current {
                    self.start(process);
                }
            }
            ScheduledEvent::RunAction(action) => drop(self.as_test(action)),
            ScheduledEvent::Thaw(helper) => self.thaw(helper),
            ScheduledEvent::Stop { process, incarnation, downtime } => {
                self.continue_stop(process, incarnation, downtime);
            }
            ScheduledEvent::Replace { process, overlap } => self.replace(process, overlap),
        }
        true
    }

    /// Runs the next action of [`meanwhile`](Self::meanwhile), and returns whether there was one.
    pub(crate) fn run_pending_action(&self) -> bool {
        let mut state = self.state();
        let events = &mut state.events;
        let Some(action) =
            events.has_pending_action().then(|| events.pending_actions.pop_front()).flatten()
        else {
            return false;
        };
        events.is_running_action = true;
        drop(state);
        self.as_test(action);
        self.state().events.is_running_action = false;
        true
    }

    /// Custom faults affect the fakes and not a process, so they can follow a reliable process's
    /// writes too.
    pub(crate) fn inject_custom_faults(&self, site: FaultSite) {
        let custom_faults = {
            let state = self.state();
            if self.now() >= state.faults_until {
                return;
            }
            state.events.custom_faults.clone()
        };
        for (fault, inject) in custom_faults {
            let injected = self.state().injector.roll(fault, site);
            let Some(injected) = injected else { continue };
            self.as_test(|| {
                let position = self.state().timeline.position();
                if let Some(description) = inject(&injected.random) {
                    self.record_fault(&injected, description);
                    self.state().timeline.move_last_to(position);
                }
            });
        }
    }
}
