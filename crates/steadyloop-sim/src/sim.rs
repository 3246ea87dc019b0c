//! One run: its state, and the handle that scenarios and fakes hold.
//!
//! A run does one thing at a time. Steps interleave by nesting: a reconcile that sleeps runs other
//! steps from inside its call. The state's lock is never held while a user's code runs.

use std::panic::resume_unwind;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, mem, ops, thread};

use parking_lot::{Mutex, MutexGuard};
use steadyloop::durable::MemoryStore;
use steadyloop::{Context, ManualClock, Panic};

use crate::checks::Checks;
use crate::end_state::Offers;
use crate::events::EventQueue;
use crate::failure::{FailureKind, Problem};
use crate::fault::Fault;
use crate::freeze::Helpers;
use crate::hot_loop::HotLoopDetector;
use crate::injector::{FaultFilter, FaultInjector, FaultSite, InjectedFault, RunSpec, mix};
use crate::process::{ProcessEntry, RunningManager};
use crate::timeline::{Actor, EntryKind, Timeline};

/// Each variant starts this much later than the last, so that the times in its state differ.
const VARIANT_DELAY: Duration = Duration::from_millis(7_013);
/// The longest that an informer waits before it tries again, with its jitter.
const CATCH_UP: Duration = Duration::from_secs(60);

/// One run of a scenario. Clones share it, so a fake can keep one to mark its calls.
///
/// | to | use |
/// |---|---|
/// | start what is tested | [`controller`](Self::controller), [`process`](Self::process), [`election`](Self::election) |
/// | mark a fake's calls | [`write`](Self::write), [`read`](Self::read) |
/// | compare end states | [`offer_state`](Self::offer_state), [`ignore_state`](Self::ignore_state) |
/// | say what else must hold | [`always`](Self::always), [`eventually`](Self::eventually) |
/// | change the world later | [`meanwhile`](Self::meanwhile), [`after`](Self::after), [`fault`](Self::fault) |
/// | let things happen | [`settle`](Self::settle), [`advance`](Self::advance), [`wait_until`](Self::wait_until) |
#[derive(Clone)]
pub struct Sim(pub(crate) Arc<SimInner>);

/// A [`Sim`] with no faults and no [`Simulation`](crate::Simulation) around it, for an ordinary
/// test. A check that fails panics with the timeline. Dropping this ends the run.
///
/// ```
/// use std::time::Duration;
/// use steadyloop::{Action, BoxError, Context, Controller, Sources, source};
/// use steadyloop_sim::{Sim, Standalone};
///
/// struct Backups(Sim);
///
/// impl Controller for Backups {
///     type Key = ();
///     type Error = BoxError;
///
///     fn sources(&self) -> Sources<'_, ()> {
///         Sources::new().with(source::every(Duration::from_hours(6), ()))
///     }
///
///     fn reconcile(&self, _: &(), _: &Context) -> Result<Action, BoxError> {
///         self.0.write("take a backup", || ())?;
///         Ok(Action::Done)
///     }
/// }
///
/// let sim = Standalone::new(0);
/// let fake = sim.clone();
/// sim.controller("backups", move || Backups(fake.clone()));
/// sim.advance(Duration::from_hours(23));
/// assert_eq!(sim.writes().len(), 4);
/// ```
#[derive(Debug)]
pub struct Standalone(Sim);

pub(crate) struct SimInner {
    /// Decides the order of steps and the processes' random numbers. In variant 0 it is the seed.
    pub(crate) seed: u64,
    pub(crate) variant: u64,
    pub(crate) time: ManualClock,
    /// The durable keys, and the locks.
    pub(crate) store: MemoryStore,
    pub(crate) is_standalone: bool,
    cx: Context,
    /// In a variant, what a fake draws for a process differs, and what the scenario draws does not.
    cx_in_steps: Option<Context>,
    test: Arc<Actor>,
    state: Mutex<RunState>,
}

pub(crate) struct RunState {
    pub(crate) injector: FaultInjector,
    pub(crate) timeline: Timeline,
    pub(crate) processes: Vec<ProcessEntry>,
    /// Crashed processes, which cannot be dropped while one of their calls is on the stack.
    pub(crate) crashed: Vec<Arc<RunningManager>>,
    pub(crate) stack: Vec<Frame>,
    pub(crate) events: EventQueue,
    pub(crate) checks: Checks,
    pub(crate) offers: Offers,
    pub(crate) helpers: Helpers,
    /// The first two words of the calls that fail, and until when.
    pub(crate) outages: Vec<(String, Instant)>,
    pub(crate) hot_loops: HotLoopDetector,
    pub(crate) problem: Option<Problem>,
    pub(crate) quiet: Duration,
    pub(crate) faults_until: Instant,
    /// Until when a fault may keep a cache behind.
    pub(crate) stale_until: Instant,
    pub(crate) last_write: Instant,
    /// When a fault or the test last did something.
    pub(crate) last_disturbance: Instant,
    pub(crate) is_settled: bool,
}

/// Whose code runs now. With an empty stack, it is the scenario's.
#[derive(Clone)]
pub(crate) enum Frame {
    Test,
    Check,
    Step(ActiveStep),
    /// The destructors of a crashed process, which a real crash would not have run.
    Teardown,
}

/// A step of a process that is on the stack.
#[derive(Clone)]
pub(crate) struct ActiveStep {
    pub(crate) process: usize,
    pub(crate) incarnation: u64,
    pub(crate) actor: Arc<Actor>,
    /// Tells this controller, cache or election from the others.
    pub(crate) hash: u64,
    pub(crate) is_election: bool,
    pub(crate) has_written: bool,
}

impl ActiveStep {
    pub(crate) fn new(
        process: usize,
        incarnation: u64,
        name: &Arc<str>,
        hash: u64,
        is_election: bool,
    ) -> Self {
        Self {
            process,
            incarnation,
            actor: Actor::new(name),
            hash,
            is_election,
            has_written: false,
        }
    }
}

impl Sim {
    pub(crate) fn new(
        spec: RunSpec,
        allowed: FaultFilter,
        variant: u64,
        is_standalone: bool,
    ) -> Self {
        let time = ManualClock::new();
        time.set_wall(time.clock().wall() + VARIANT_DELAY * variant as u32);
        let seed: u64 = if variant == 0 { spec.seed } else { mix(spec.seed, variant) };
        let context = |seed: u64| Context::background().with_clock(time.clock()).with_seed(seed);
        let (cx, cx_in_steps) = (context(spec.seed), (variant > 0).then(|| context(seed)));
        let state = RunState {
            injector: FaultInjector::new(spec, seed, allowed),
            timeline: Timeline::default(),
            processes: Vec::new(),
            crashed: Vec::new(),
            stack: Vec::new(),
            events: EventQueue::default(),
            checks: Checks::default(),
            offers: Offers::default(),
            helpers: Helpers::default(),
            outages: Vec::new(),
            hot_loops: HotLoopDetector::default(),
            problem: None,
            quiet: Duration::from_secs(if is_standalone { 1 } else { 60 }),
            faults_until: time.now(),
            stale_until: time.now(),
            last_write: time.now(),
            last_disturbance: time.now(),
            is_settled: false,
        };
        let sim = Self(Arc::new(SimInner {
            seed,
            variant,
            store: MemoryStore::new(),
            is_standalone,
            cx,
            cx_in_steps,
            test: Actor::new(&"test".into()),
            state: Mutex::new(state),
            time,
        }));
        let weak: Weak<SimInner> = Arc::downgrade(&sim.0);
        sim.0.time.drive_sleeps(move |time, deadline, stop| match weak.upgrade() {
            Some(shared) => Self(shared).yield_until(deadline, stop),
            None => time.advance_to(deadline),
        });
        sim
    }

    /// A context on this run's clock and seed, for the test's own calls and for its fakes.
    pub fn context(&self) -> &Context {
        let in_steps: Option<&Context> = self.0.cx_in_steps.as_ref();
        in_steps.filter(|_| self.state().current_step().is_some()).unwrap_or(&self.0.cx)
    }

    /// How much virtual time has passed.
    pub fn elapsed(&self) -> Duration {
        // What a fake stamps for a process varies, and what the scenario does by the time does not.
        let is_shifted: bool = self.0.variant > 0 && self.state().current_step().is_some();
        let shift: Duration = VARIANT_DELAY * self.0.variant as u32;
        self.0.time.elapsed() + if is_shifted { shift } else { Duration::ZERO }
    }

    /// Adds a line to the timeline.
    pub fn note(&self, text: impl fmt::Display) {
        self.record(EntryKind::Note, text.to_string());
    }

    /// The writes that processes have made, oldest first, as the timeline shows them.
    pub fn writes(&self) -> Vec<String> {
        self.state().timeline.writes()
    }

    /// All that has happened, one line each. It keeps the last 100,000 lines.
    #[doc(alias = "trace")]
    pub fn timeline(&self) -> String {
        self.state().timeline.full()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, RunState> {
        self.0.state.lock()
    }

    pub(crate) fn now(&self) -> Instant {
        self.0.time.now()
    }

    pub(crate) fn deadline(&self, delay: Duration) -> Instant {
        self.0.cx.clock().deadline(delay)
    }

    pub(crate) fn record(&self, kind: EntryKind, text: String) {
        let mut state = self.state();
        let actor = Arc::clone(state.current_step().map_or(&self.0.test, |active| &active.actor));
        state.timeline.push(self.0.time.elapsed(), actor, kind, text);
    }

    /// Decides whether to inject `fault` into `process` here. It is counted only when
    /// [recorded](Self::record_fault).
    pub(crate) fn roll_fault(
        &self,
        fault: Fault,
        process: usize,
        site: FaultSite,
    ) -> Option<InjectedFault> {
        let mut state = self.state();
        let is_open = self.now() < state.faults_until && !state.processes[process].is_reliable;
        is_open.then(|| state.injector.roll(fault, site)).flatten()
    }

    pub(crate) fn record_fault(&self, injected: &InjectedFault, text: String) {
        self.record(EntryKind::Fault(injected.fault), text);
        let mut state = self.state();
        state.injector.confirm(injected);
        state.last_disturbance = self.now();
    }

    /// Notes a fault that lasts for `duration`, and whose reads are then retried with backoff.
    pub(crate) fn expect_stale_caches(&self, duration: Duration) {
        let until: Instant = self.deadline(duration + CATCH_UP);
        let mut state = self.state();
        state.stale_until = state.stale_until.max(until);
    }

    /// Runs `work` as `frame`, which is handed back with the result or the panic.
    pub(crate) fn run_in_frame<T>(
        &self,
        frame: Frame,
        work: impl FnOnce() -> T,
    ) -> (Result<T, Panic>, Option<Frame>) {
        let mut state = self.state();
        let process: Option<usize> =
            if let Frame::Step(step) = &frame { Some(step.process) } else { None };
        if let Some(process) = process {
            state.processes[process].active_steps += 1;
        }
        state.stack.push(frame);
        drop(state);
        let result = Panic::catch(work);
        let mut state = self.state();
        if let Some(entry) = process.and_then(|process| state.processes.get_mut(process)) {
            entry.active_steps -= 1;
        }
        (result, state.stack.pop())
    }

    /// Runs some of the test's own code, wherever the run is. A panic in it fails the run.
    pub(crate) fn as_test<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let (result, _) = self.run_in_frame(Frame::Test, work);
        result.map_err(|panic| self.fail(FailureKind::Panic, "the test", panic.to_string())).ok()
    }

    /// Records why the run fails, unless it has failed already. The run unwinds at its next check.
    pub(crate) fn fail(&self, kind: FailureKind, subject: &str, detail: String) {
        self.state().problem.get_or_insert(Problem::new(kind, subject, detail));
    }

    /// Unwinds out of the caller if the run has failed.
    pub(crate) fn unwind_if_failed(&self) {
        let state = self.state();
        let Some(problem) = state.problem.as_ref().filter(|_| !thread::panicking()) else {
            return;
        };
        if self.0.is_standalone && state.stack.is_empty() {
            let report = format!("{problem}\n\n{}", state.timeline.short(&problem.to_string()));
            drop(state);
            panic!("{report}");
        }
        drop(state);
        unwind();
    }

    /// Unwinds out of the caller if the run has failed, or if its process has crashed.
    pub(crate) fn unwind_if_failed_or_crashed(&self) {
        self.unwind_if_failed();
        if self.state().is_in_crashed_process() && !thread::panicking() {
            unwind();
        }
    }

    /// Drops the scenario's closures and processes. They hold clones of this handle, which would leak.
    pub(crate) fn end(&self) {
        self.join_helpers();
        let mut state = self.state();
        let processes = mem::take(&mut state.processes);
        let rest = (mem::take(&mut state.crashed), mem::take(&mut state.events));
        let checks = (mem::take(&mut state.checks), mem::take(&mut state.offers));
        drop(state);
        let _ = self.run_in_frame(Frame::Teardown, || drop((processes, rest, checks)));
    }
}

/// Unwinds without calling the panic hook, so nothing is printed.
fn unwind() -> ! {
    resume_unwind(Box::new("the simulator ended this process"))
}

impl RunState {
    pub(crate) fn current_step(&self) -> Option<&ActiveStep> {
        match self.stack.last() {
            Some(Frame::Step(active)) => Some(active),
            _ => None,
        }
    }

    pub(crate) fn is_in_crashed_process(&self) -> bool {
        self.current_step()
            .is_some_and(|active| self.processes[active.process].incarnation != active.incarnation)
    }
}

impl Standalone {
    /// A run in which `seed` decides only the random numbers and the order of the controllers.
    pub fn new(seed: u64) -> Self {
        let spec = RunSpec { seed, only: Some(Vec::new()), skipped: Vec::new() };
        Self(Sim::new(spec, FaultFilter::default(), 0, true))
    }
}

impl ops::Deref for Standalone {
    type Target = Sim;

    fn deref(&self) -> &Sim {
        &self.0
    }
}

impl Drop for Standalone {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sim")
            .field("seed", &self.0.seed)
            .field("elapsed", &self.0.time.elapsed())
            .finish()
    }
}
