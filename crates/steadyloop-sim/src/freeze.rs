//! Freezing a replica in the middle of a call, while the scenario's own lines go on.
//!
//! The frozen call needs a stack to wait on. So while a freeze is possible, steps run on a helper
//! thread, and the scenario's thread waits for it. Only one thread of a run is ever awake, and each
//! hands over at a point that the seed decides, so the run stays deterministic.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use parking_lot::Mutex;
use steadyloop::Stop;

use crate::events::ScheduledEvent;
use crate::fault::Fault;
use crate::sim::{Frame, Sim};

/// As much as a program's main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Runs steps, and returns whether the caller should run it again. A freeze counts as true.
type Job = Box<dyn FnOnce(&Sim) -> bool + Send>;

#[derive(Default)]
pub(crate) struct Helpers {
    idle: Vec<Helper>,
    /// Those that are in a job and not frozen. The last is awake, and each other waits for the next.
    busy: Vec<BusyHelper>,
}

pub(crate) struct Helper {
    /// A frozen helper takes any message as the order to go on.
    jobs: Sender<(Sim, Job)>,
    reports: Receiver<HelperReport>,
    own_ends: Arc<OwnEnds>,
    thread: JoinHandle<()>,
}

/// The helper's ends of its channels, which it also needs deep in a call. They are not crossbeam's,
/// whose receivers yield before they park and so lose a time slice on a busy machine.
struct OwnEnds {
    jobs: Mutex<Receiver<(Sim, Job)>>,
    reports: Sender<HelperReport>,
}

struct BusyHelper {
    own_ends: Arc<OwnEnds>,
    /// How many frames of the run's stack belong to the threads that wait for it.
    frames_below: usize,
    is_thawed: bool,
}

enum HelperReport {
    Done(thread::Result<bool>),
    FrozenUntil(Instant),
}

impl Sim {
    /// Runs `job` so that it returns early if a replica freezes in it.
    pub(crate) fn run_freezable(&self, job: impl FnOnce(&Self) -> bool + Send + 'static) -> bool {
        let mut state = self.state();
        let can_freeze: bool = state.stack.is_empty()
            && self.now() < state.faults_until
            && state.processes.iter().any(|entry| entry.has_election && !entry.is_reliable)
            && state.injector.has_budget()
            && state.injector.may_inject(Fault::Freeze);
        if !can_freeze {
            drop(state);
            return job(self);
        }
        let helper: Helper = state.helpers.idle.pop().unwrap_or_else(Helper::start);
        drop(state);
        self.hand_over(helper, Box::new(job), false)
    }

    /// Lets a frozen helper go on, and waits until it ends its step or freezes again.
    pub(crate) fn thaw(&self, helper: Helper) {
        self.hand_over(helper, Box::new(|_| true), true);
    }

    /// Whether the caller is a job that was frozen, and not a wait that is nested in one. The scenario
    /// has moved on, so it must end.
    pub(crate) fn is_in_thawed_job(&self) -> bool {
        let state = self.state();
        let helper: Option<&BusyHelper> = state.helpers.busy.last();
        helper.is_some_and(|helper| helper.is_thawed && helper.frames_below == state.stack.len())
    }

    fn hand_over(&self, helper: Helper, job: Job, is_thawed: bool) -> bool {
        let mut state = self.state();
        let (own_ends, frames_below) = (helper.own_ends.clone(), state.stack.len());
        state.helpers.busy.push(BusyHelper { own_ends, frames_below, is_thawed });
        drop(state);
        let _ = helper.jobs.send((self.clone(), job));
        let report: HelperReport = helper.reports.recv().expect("the helper holds both ends");
        let mut state = self.state();
        state.helpers.busy.pop();
        match report {
            HelperReport::FrozenUntil(end) => {
                state.events.add(end, ScheduledEvent::Thaw(helper));
                true
            }
            HelperReport::Done(outcome) => {
                state.helpers.idle.push(helper);
                drop(state);
                outcome.unwrap_or_else(|panic| resume_unwind(panic))
            }
        }
    }

    /// Holds up the caller, and the steps that it is nested in, until `end`.
    pub(crate) fn freeze_until(&self, end: Instant) {
        let mut state = self.state();
        let Some(BusyHelper { own_ends, frames_below, .. }) = state.helpers.busy.last() else {
            // The scenario's own thread is in a sleep or an action, and cannot go on anyway.
            drop(state);
            return self.yield_until(end, &Stop::never());
        };
        let (own_ends, frames_below) = (own_ends.clone(), *frames_below);
        let frames: Vec<Frame> = state.stack.split_off(frames_below);
        drop(state);
        let _ = own_ends.reports.send(HelperReport::FrozenUntil(end));
        own_ends.next_job();
        self.state().stack.extend(frames);
    }

    /// Only a run that has failed ends with frozen helpers, and they unwind as soon as they go on.
    pub(crate) fn join_helpers(&self) {
        while let Some(helper) = self.take_frozen_helper() {
            let _ = catch_unwind(AssertUnwindSafe(|| self.thaw(helper)));
        }
        let idle: Vec<Helper> = std::mem::take(&mut self.state().helpers.idle);
        for Helper { jobs, thread, .. } in idle {
            drop(jobs);
            let _ = thread.join();
        }
    }

    fn take_frozen_helper(&self) -> Option<Helper> {
        self.state().events.take_thaw()
    }
}

impl Helper {
    fn start() -> Self {
        let (jobs, orders) = channel();
        let (reporter, reports) = channel();
        let own_ends = Arc::new(OwnEnds { jobs: Mutex::new(orders), reports: reporter });
        let ends: Arc<OwnEnds> = Arc::clone(&own_ends);
        let serve = move || {
            while let Some((sim, job)) = ends.next_job() {
                let outcome = catch_unwind(AssertUnwindSafe(move || job(&sim)));
                let _ = ends.reports.send(HelperReport::Done(outcome));
            }
        };
        let builder = thread::Builder::new().name("simulated".to_owned()).stack_size(STACK_BYTES);
        let thread = builder.spawn(serve).expect("the simulator cannot start a thread");
        Self { jobs, reports, own_ends, thread }
    }
}

impl OwnEnds {
    fn next_job(&self) -> Option<(Sim, Job)> {
        self.jobs.lock().recv().ok()
    }
}
