//! The driver that runs a manager without threads, one chosen step at a time, on virtual time.
//!
//! It uses the same queues, reflectors and elector as [`Manager::run`]. Given the same seed and the
//! same choices, it does the same things.

use std::fmt;
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;

use super::registry::Phase;
use super::{Manager, ManagerHandle, Message, RunError};
use crate::clock::{Alarm, ManualClock, after};
use crate::context::Context;
use crate::election::Campaign;
use crate::informer::AnyInformer;
use crate::notify::Notify;
use crate::observe::{PastReconcile, Reporter};
use crate::runtime::{Instance, ProducerJob};
use crate::stop::Trigger;

/// A manager that does nothing until it is stepped. Dropping it is a crash: no lock is released.
///
/// A step may begin inside another, from a sleep or from a fake that a reconcile calls. Tasks, and
/// controllers that are started through a handle, are not run.
///
/// ```
/// use std::time::Duration;
/// use steadyloop::{Action, BoxError, Context, Controller, Manager, ManualClock, Sources, source};
///
/// struct Hourly;
///
/// impl Controller for Hourly {
///     type Key = ();
///     type Error = BoxError;
///
///     fn sources(&self) -> Sources<'_, ()> {
///         Sources::new().with(source::every(Duration::from_secs(3600), ()))
///     }
///
///     fn reconcile(&self, _: &(), _: &Context) -> Result<Action, BoxError> {
///         Ok(Action::Done)
///     }
/// }
///
/// let manager = Manager::new().controller(Hourly);
/// let stepper = manager.stepper(1, &ManualClock::new(), 7)?;
/// assert_eq!(stepper.run_for(Duration::from_secs(24 * 3600))?.len(), 25);
/// # Ok::<(), BoxError>(())
/// ```
pub struct Stepper<'m> {
    stop: Trigger,
    drain_limit: Option<Duration>,
    /// When the work must stop, once a stop has been asked for.
    stop_deadline: OnceLock<Instant>,
    drain_start: Once,
    parts: Mutex<Vec<SteppedSource<'m>>>,
    controllers: Vec<Stepped<'m>>,
    election: Option<Electing>,
    handle: ManagerHandle,
    inbox: &'m Receiver<Message>,
    time: ManualClock,
    cx: Context,
}

/// Something that a [`Stepper`] could do now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    kind: StepKind,
    name: Arc<str>,
    position: usize,
}

/// What a [`Step`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StepKind {
    /// An informer reads one page, one event or one write in doubt, or opens its watch. Putting these off makes its
    /// cache lag.
    Cache,
    /// A channel or a poll queues its keys.
    Source,
    /// A controller maps changes to keys, releases parked keys, and follows its timers and the election.
    #[doc(alias = "Dispatch")]
    Route,
    /// A controller reconciles one key.
    Reconcile,
    /// The election tries to acquire or renew its locks.
    Election,
}

struct Stepped<'m> {
    id: u64,
    name: Arc<str>,
    instance: Box<dyn Instance<'m> + 'm>,
}

/// Only ever added to, so that a step stays valid.
#[derive(Clone)]
enum SteppedSource<'m> {
    Cache(Arc<dyn AnyInformer>),
    Source(Arc<dyn ProducerJob + 'm>),
}

struct Electing {
    name: Arc<str>,
    campaign: Mutex<Campaign>,
    due: Notify,
    next_round: Alarm,
}

impl Manager<'_> {
    /// Starts the manager on `time` and `seed`, to be driven by hand and not by threads.
    ///
    /// Sleeps move `time` by themselves, unless it has its own
    /// [driver](ManualClock::drive_sleeps).
    pub fn stepper(
        &self,
        workers: usize,
        time: &ManualClock,
        seed: u64,
    ) -> Result<Stepper<'_>, RunError> {
        if !time.clock().is_driven() {
            time.skip_sleeps();
        }
        let cx = Context::background().with_meters_of(&self.settings.cx);
        let (stop, cx) = cx.with_clock(time.clock()).with_seed(seed).child();
        let reporter = Reporter::new(&self.settings.observers, cx.clock(), true);
        let campaign = self.settings.prepare(workers, &reporter, &cx)?;
        let registry = &self.settings.handle.registry;
        let mut controllers: Vec<Stepped<'_>> = Vec::new();
        for registered in &self.controllers {
            let (leases, random) = (campaign.as_ref().map(Campaign::leases), cx.random.fork());
            let instance =
                registered.launch(workers, &reporter, leases, Context { random, ..cx.clone() })?;
            registry.attach(registered.id, instance.monitor());
            controllers.push(Stepped {
                id: registered.id,
                name: Arc::clone(&registered.name),
                instance,
            });
        }
        registry.update(|state| state.phase = Phase::Running);
        let election = campaign.map(|campaign| {
            let due = Notify::default();
            due.notify();
            let (name, next_round) =
                (campaign.leases().status(cx.now()).name, due.alarm(cx.clock()));
            Electing { name, campaign: Mutex::new(campaign), due, next_round }
        });
        let (parts, time) = (Mutex::default(), time.clone());
        let stepper = Stepper {
            stop,
            drain_limit: self.settings.drain,
            stop_deadline: OnceLock::new(),
            drain_start: Once::new(),
            parts,
            controllers,
            election,
            handle: self.handle(),
            inbox: &self.inbox,
            time,
            cx,
        };
        stepper.controllers.iter().for_each(|controller| stepper.find_caches(controller));
        Ok(stepper)
    }
}

impl<'m> Stepper<'m> {
    /// What could be done now, in a fixed order. If it is empty, only time or the world can help.
    pub fn due(&self) -> Vec<Step> {
        let mut due: Vec<Step> = Vec::new();
        if self.cx.stop().is_stopped() {
            return due;
        }
        let mut offer = |is_due: bool, kind: StepKind, name: &Arc<str>, position: usize| {
            if is_due {
                due.push(Step { kind, name: Arc::clone(name), position });
            }
        };
        if let Some(Electing { name, campaign, due, .. }) = &self.election {
            offer(due.is_notified() && !campaign.is_locked(), StepKind::Election, name, 0);
        }
        for (position, part) in self.parts.lock().iter().enumerate() {
            match part {
                SteppedSource::Cache(cache) => {
                    offer(cache.is_due(), StepKind::Cache, cache.name(), position)
                }
                SteppedSource::Source(source) => {
                    offer(source.is_due(), StepKind::Source, source.name(), position)
                }
            }
        }
        for (position, Stepped { name, instance, .. }) in self.controllers.iter().enumerate() {
            offer(instance.can_dispatch(), StepKind::Route, name, position);
            offer(instance.can_reconcile(), StepKind::Reconcile, name, position);
        }
        due
    }

    /// Takes a step from [`due`](Self::due), if it still is. Returns the reconcile, if it was one,
    /// or the error with which [`Manager::run`] would have ended.
    pub fn step(&self, step: &Step) -> Result<Option<PastReconcile>, RunError> {
        let mut record: Option<PastReconcile> = None;
        match step.kind {
            StepKind::Election => self.run_round(),
            StepKind::Cache | StepKind::Source => {
                let part = self.parts.lock().get(step.position).cloned();
                match part {
                    Some(SteppedSource::Cache(informer)) => informer.step(),
                    Some(SteppedSource::Source(producer)) if producer.is_due() => producer.step(),
                    _ => {}
                }
            }
            StepKind::Route => self
                .controllers
                .get(step.position)
                .map_or(Ok(()), |controller| self.dispatch(controller))?,
            StepKind::Reconcile => {
                record = self
                    .controllers
                    .get(step.position)
                    .and_then(|controller| controller.instance.reconcile_one());
            }
        }
        // The reconcile that a deposed leader finished is told first, and its end with the next step.
        if record.is_some() { Ok(record) } else { self.check().map(|()| None) }
    }

    /// Takes due steps in the seed's order, moving the time whenever there is none, until `duration`
    /// has passed and nothing is due. Returns the reconciles, in order.
    ///
    /// A controller that never comes to rest keeps it from returning.
    pub fn run_for(&self, duration: Duration) -> Result<Vec<PastReconcile>, RunError> {
        let end = after(self.time.now(), duration);
        let mut records: Vec<PastReconcile> = Vec::new();
        loop {
            let due = self.due();
            if let Some(step) = due.get(self.cx.random.below(due.len())) {
                records.extend(self.step(step)?);
            } else if let Some(next) = self.time.next_timer().filter(|next| *next <= end) {
                self.time.advance_to(next);
                self.check()?;
            } else {
                self.time.advance_to(end);
                return Ok(records);
            }
        }
    }

    /// Breaks the watch of the informers with this [name](Step::name). They resume it where it was.
    pub fn break_watch(&self, cache: &str) {
        self.informers_named(cache).for_each(|informer| informer.break_watch(false));
    }

    /// Has the informers with this name list again, and so miss the steps in between.
    pub fn relist(&self, cache: &str) {
        self.informers_named(cache).for_each(|informer| informer.break_watch(true));
    }

    /// Stops as a manager does when it is asked to, releasing its lock.
    pub fn stop(self) {
        self.stop.stop();
        self.try_finish_stop();
    }

    /// Asks for a stop, which steps that are under way see through their contexts. With
    /// [`Manager::drain_on_stop`] they see it only when this is called after the time for the drain.
    #[doc(hidden)]
    pub fn request_stop(&self) {
        let limit: Duration = self.drain_limit.unwrap_or_default();
        if *self.stop_deadline.get_or_init(|| self.cx.clock.deadline(limit)) <= self.time.now() {
            self.stop.stop();
        }
    }

    /// Completes a requested stop, unless a drain still has steps to take. No step may be under way.
    #[doc(hidden)]
    pub fn try_finish_stop(&self) -> bool {
        let instances = || self.controllers.iter().map(|controller| &controller.instance);
        if !self.cx.stop().is_stopped() {
            self.drain_start.call_once(|| {
                for instance in instances() {
                    instance.close(true);
                    instance.start_drain();
                }
            });
            if !instances().all(|instance| instance.has_queue_ended()) {
                return false;
            }
            self.stop.stop();
        }
        for instance in instances() {
            instance.close(false);
            instance.report_left_keys(self.drain_start.is_completed());
            instance.flush(&self.cx);
        }
        if let Some(election) = &self.election {
            election.campaign.lock().resign(&self.cx);
        }
        true
    }

    fn check(&self) -> Result<(), RunError> {
        match self.inbox.try_recv() {
            Ok(Message::Fatal(error)) => Err(error),
            _ => Ok(()),
        }
    }

    fn run_round(&self) {
        if let Some(Electing { campaign, due, next_round, .. }) = &self.election
            && due.is_notified()
            && let Some(mut campaign) = campaign.try_lock()
        {
            let pause = due.handle(|| campaign.round(self.handle.registry.is_ready(), &self.cx));
            next_round.fire_by(self.cx.clock.deadline(pause));
        }
    }

    fn dispatch(&self, controller: &Stepped<'m>) -> Result<(), RunError> {
        let Stepped { id, instance, .. } = controller;
        if instance.can_dispatch() {
            let (was_ready, edits) = (instance.is_ready(), instance.source_edits());
            let producers = instance.dispatch()?;
            self.parts.lock().extend(producers.into_iter().map(SteppedSource::Source));
            if instance.source_edits() != edits {
                self.find_caches(controller);
            }
            if instance.is_ready() && !was_ready {
                self.handle.registry.update_member(*id, |member| member.ready = true);
            }
        }
        Ok(())
    }

    fn find_caches(&self, controller: &Stepped<'m>) {
        let mut parts = self.parts.lock();
        for informer in controller.instance.informers() {
            let is_same = |part: &SteppedSource<'m>| match part {
                SteppedSource::Cache(known) => Arc::ptr_eq(known, &informer),
                SteppedSource::Source(_) => false,
            };
            if !parts.iter().any(is_same) {
                parts.push(SteppedSource::Cache(informer));
            }
        }
    }

    fn informers_named(&self, name: &str) -> impl Iterator<Item = Arc<dyn AnyInformer>> {
        self.informers().into_iter().filter(move |informer| &**informer.name() == name)
    }

    fn informers(&self) -> Vec<Arc<dyn AnyInformer>> {
        let caches = |part: &SteppedSource<'m>| match part {
            SteppedSource::Cache(informer) => Some(Arc::clone(informer)),
            SteppedSource::Source(_) => None,
        };
        self.parts.lock().iter().filter_map(caches).collect()
    }
}

impl Step {
    /// What the step does.
    pub fn kind(&self) -> StepKind {
        self.kind
    }

    /// The informer, source, controller or election that takes it.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Debug for Stepper<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stepper").field("time", &self.time).finish_non_exhaustive()
    }
}
