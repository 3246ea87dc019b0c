//! What is to happen later, other than the processes' own work.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use steadyloop::Random;
use steadyloop::step::Step;

use crate::fault::Fault;
use crate::plan::Place;
use crate::sim::Sim;

type Action = Box<dyn FnOnce() + Send>;
type Inject = Arc<dyn Fn(&Random) -> Option<String> + Send + Sync>;

pub(crate) enum Errand {
    Start { process: usize, life: u64 },
    EndLag { process: usize, step: Step },
    Act(Action),
}

#[derive(Default)]
pub(crate) struct Agenda {
    timed: BTreeMap<(Instant, u64), Errand>,
    added: u64,
    untimed: VecDeque<Action>,
    /// Keeps untimed actions in order, even if one of them waits.
    is_acting: bool,
    custom_faults: Vec<(Fault, Inject)>,
}

impl Agenda {
    pub(crate) fn add(&mut self, at: Instant, errand: Errand) {
        self.added += 1;
        self.timed.insert((at, self.added), errand);
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.timed.first_key_value().map(|((at, _), _)| *at)
    }

    pub(crate) fn has_untimed(&self) -> bool {
        !self.untimed.is_empty() && !self.is_acting
    }
}

impl Sim {
    /// Has `action` happen while the controllers work, as a user's edit would.
    ///
    /// Actions keep their order. Each runs once the controllers have nothing to do at this moment,
    /// unless a [`Fault::Race`] brings it forward, even to between two calls of one reconcile.
    pub fn meanwhile(&self, action: impl FnOnce() + Send + 'static) {
        let mut state = self.state();
        state.agenda.untimed.push_back(Box::new(action));
        state.is_settled = false;
    }

    /// Has `action` happen after `delay`. [`settle`](Self::settle) waits for it.
    pub fn after(&self, delay: Duration, action: impl FnOnce() + Send + 'static) {
        let mut state = self.state();
        state.agenda.add(self.context().clock().deadline(delay), Errand::Act(Box::new(action)));
        state.is_settled = false;
    }

    /// Adds a kind of fault, which can strike after any write and is counted and shrunk like the
    /// others. `inject` does the harm and says what it did, or returns `None` if there is none to
    /// do. It can undo the harm later with [`after`](Self::after).
    pub fn fault(
        &self,
        name: &'static str,
        inject: impl Fn(&Random) -> Option<String> + Send + Sync + 'static,
    ) {
        self.state().agenda.custom_faults.push((Fault::Custom(name), Arc::new(inject)));
    }

    /// Returns whether one was due.
    pub(crate) fn run_errand(&self) -> bool {
        let mut state = self.state();
        let due = state.agenda.timed.first_entry().filter(|entry| entry.key().0 <= self.now());
        let Some(errand) = due.map(|entry| entry.remove()) else {
            return false;
        };
        state.last_disturbance = self.now();
        match errand {
            Errand::EndLag { process, step } => {
                state.processes[process].condition.lagging.retain(|lagging| *lagging != step);
            }
            Errand::Start { process, life } if state.processes[process].life == life => {
                drop(state);
                self.start(process);
            }
            Errand::Start { .. } => {}
            Errand::Act(action) => {
                drop(state);
                self.as_test(action);
            }
        }
        true
    }

    /// Runs the next action of [`meanwhile`](Self::meanwhile), and returns whether there was one.
    pub(crate) fn act(&self) -> bool {
        let mut state = self.state();
        let agenda = &mut state.agenda;
        let Some(action) = agenda.has_untimed().then(|| agenda.untimed.pop_front()).flatten()
        else {
            return false;
        };
        agenda.is_acting = true;
        drop(state);
        self.as_test(action);
        self.state().agenda.is_acting = false;
        true
    }

    /// These harm the world and not a process, so the writes of reliable ones are chances too.
    pub(crate) fn offer_custom_faults(&self, place: Place) {
        let custom_faults = {
            let state = self.state();
            if self.now() >= state.faults_until {
                return;
            }
            state.agenda.custom_faults.clone()
        };
        for (fault, inject) in custom_faults {
            let strike = self.state().plan.draw(fault, place);
            let Some(strike) = strike else { continue };
            self.as_test(|| {
                let position = self.state().timeline.position();
                if let Some(harm) = inject(&strike.random) {
                    self.announce(&strike, harm);
                    self.state().timeline.move_last_to(position);
                }
            });
        }
    }
}
