//! The faults that end a process between its writes, or in good order.

use std::sync::Arc;
use std::time::Duration;

use crate::events::ScheduledEvent;
use crate::failure::FailureKind;
use crate::fault::Fault;
use crate::injector::{FaultSite, InjectedFault, hash, mix};
use crate::process::{ProcessEntry, ProcessStatus, RunningManager};
use crate::sim::{ActiveStep, Frame, Sim};

const MAX_DOWNTIME: Duration = Duration::from_secs(60);
/// How long a replica and its replacement may run side by side.
const MAX_OVERLAP: Duration = Duration::from_secs(30);
/// How often a stop or a replacement looks whether the process has finished its steps.
const POLL_PERIOD: Duration = Duration::from_millis(100);

/// A moment at which a process may have nothing to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IdleMoment {
    /// So that the change happens while it is down.
    BeforeTestWrite,
    BeforeTimePasses,
}

impl Sim {
    pub(crate) fn inject_restarts(&self, moment: IdleMoment) {
        let mut state = self.state();
        let is_routine: bool = moment == IdleMoment::BeforeTimePasses;
        // The test's writes come between the periods of faults, and only the budget limits them.
        let is_open: bool = !is_routine || self.now() < state.faults_until;
        let faults = [Fault::IdleCrash, Fault::GracefulStop, Fault::RollingRestart];
        if !is_open || !faults.iter().any(|fault| state.injector.may_inject(*fault)) {
            return;
        }
        let mut chosen: Vec<(usize, InjectedFault)> = Vec::new();
        for index in 0..state.processes.len() {
            let entry: &ProcessEntry = &state.processes[index];
            if entry.can_be_restarted() && entry.active_steps == 0 && entry.status.has_started {
                let site = FaultSite { hash: mix(hash(&entry.name), moment as u64), is_routine };
                let faults: &[Fault] = if entry.has_election { &faults } else { &faults[..2] };
                let injected = faults.iter().find_map(|fault| state.injector.roll(*fault, site));
                chosen.extend(injected.map(|injected| (index, injected)));
            }
        }
        drop(state);
        for (index, injected) in chosen {
            let _ = self.run_in_frame(self.frame_of(index), || match injected.fault {
                Fault::IdleCrash => {
                    self.record_fault(&injected, "dies while it is idle".to_owned());
                    self.kill(index, Some(injected.duration(MAX_DOWNTIME)));
                }
                Fault::GracefulStop => self.stop_gracefully(index, &injected),
                _ => self.roll_replicas(&injected),
            });
        }
    }

    pub(crate) fn stop_gracefully(&self, index: usize, injected: &InjectedFault) {
        self.record_fault(injected, "is asked to stop".to_owned());
        self.request_stop(index, injected.duration(MAX_DOWNTIME), Duration::ZERO);
    }

    fn roll_replicas(&self, injected: &InjectedFault) {
        self.record_fault(injected, "every replica is replaced, one after another".to_owned());
        let mut state = self.state();
        let mut start = self.now();
        for process in 0..state.processes.len() {
            if state.processes[process].has_election && state.processes[process].can_be_restarted()
            {
                let overlap: Duration = injected.duration(MAX_OVERLAP);
                state.events.add(start, ScheduledEvent::Replace { process, overlap });
                start += overlap + POLL_PERIOD;
            }
        }
    }

    /// Moves the running manager to an entry of its own, starts a new one, and stops the old later.
    pub(crate) fn replace(&self, process: usize, overlap: Duration) {
        let mut state = self.state();
        let entry: &mut ProcessEntry = &mut state.processes[process];
        if !entry.can_be_restarted() {
            return;
        }
        if entry.active_steps > 0 {
            let again = ScheduledEvent::Replace { process, overlap };
            return state.events.add(self.now() + POLL_PERIOD, again);
        }
        let old: ProcessEntry = entry.retire(process);
        state.processes.push(old);
        let old: usize = state.processes.len() - 1;
        let stop = ScheduledEvent::Stop { process: old, incarnation: 0, downtime: Duration::ZERO };
        state.events.add(self.now() + overlap, stop);
        drop(state);
        self.start(process);
    }

    /// Tells the manager, and looks again after `delay`.
    fn request_stop(&self, process: usize, downtime: Duration, delay: Duration) {
        let mut state = self.state();
        let entry: &mut ProcessEntry = &mut state.processes[process];
        entry.status.is_stopping = true;
        let (running, incarnation) = (entry.running.clone(), entry.incarnation);
        state
            .events
            .add(self.now() + delay, ScheduledEvent::Stop { process, incarnation, downtime });
        drop(state);
        if let Some(running) = running {
            running.with_dependent(|_, stepper| stepper.request_stop());
        }
    }

    /// Ends a stopping process once its steps and its drain are over.
    pub(crate) fn continue_stop(&self, process: usize, incarnation: u64, downtime: Duration) {
        let is_current = || self.state().processes[process].incarnation == incarnation;
        if !is_current() {
            return;
        }
        self.request_stop(process, downtime, POLL_PERIOD);
        let state = self.state();
        let entry: &ProcessEntry = &state.processes[process];
        let running: Option<Arc<RunningManager>> = entry.running.clone();
        let Some(running) = running.filter(|_| entry.active_steps == 0) else { return };
        let name: Arc<str> = Arc::clone(&entry.name);
        drop(state);
        let finish = || running.with_dependent(|_, stepper| stepper.try_finish_stop());
        match self.run_in_frame(self.frame_of(process), finish).0 {
            _ if !is_current() => {}
            Ok(false) => {}
            Ok(true) => {
                self.note_for_process(process, "has stopped".to_owned());
                self.kill(process, Some(downtime));
            }
            Err(panic) => self.fail(FailureKind::Panic, &name, panic.to_string()),
        }
    }

    fn frame_of(&self, process: usize) -> Frame {
        let entry: &ProcessEntry = &self.state().processes[process];
        Frame::Step(ActiveStep::new(
            process,
            entry.incarnation,
            &entry.name,
            hash(&entry.name),
            true,
        ))
    }
}

impl ProcessEntry {
    pub(crate) fn can_be_restarted(&self) -> bool {
        let is_up: bool = self.running.is_some() && !self.status.is_stopping;
        is_up && !self.is_reliable && self.successor.is_none()
    }

    /// Leaves this entry, which is at `index`, as after a crash.
    fn retire(&mut self, index: usize) -> Self {
        let mut old = Self::new(&format!("{} (old)", self.name), Arc::clone(&self.factory));
        old.running = self.running.take();
        // The events that would end its lag are addressed to this entry.
        old.status = ProcessStatus { lagging: Vec::new(), ..std::mem::take(&mut self.status) };
        (old.has_election, old.successor) = (true, Some(index));
        self.incarnation += 1;
        old
    }
}
