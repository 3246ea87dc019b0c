//! A started controller, with its types erased for the drivers.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;

use super::binding::ProducerJob;
use super::dispatcher::Dispatcher;
use super::leader_gate::LeaderGate;
use super::state::{ControllerState, Monitor};
use super::worker::{Finished, Worker, worker_context};
use crate::clock::Alarm;
use crate::context::Context;
use crate::controller::{Config, Controller};
use crate::election::HeldLeases;
use crate::failure::Panic;
use crate::informer::AnyInformer;
use crate::notify::Notify;
use crate::observe::Observers;
use crate::observe::PastReconcile;
use crate::run_error::RunError;

/// What a manager gives a controller to start with.
pub(crate) struct Launch {
    pub(crate) name: Arc<str>,
    pub(crate) config: Config,
    pub(crate) default_workers: usize,
    pub(crate) observers: Observers,
    pub(crate) leases: Option<Arc<HeldLeases>>,
    pub(crate) cx: Context,
}

pub(crate) trait AnyController: Send + Sync {
    /// Its settings, always with a name.
    fn settings(&self) -> Config;
    fn launch<'a>(&'a self, launch: Launch) -> Result<Box<dyn Instance<'a> + 'a>, RunError>;
}

pub(crate) trait Instance<'a>: Send + Sync {
    fn monitor(&self) -> Arc<dyn Monitor>;
    fn informers(&self) -> Vec<Arc<dyn AnyInformer>>;
    /// Changes whenever a source is added or removed.
    fn source_edits(&self) -> u64;
    fn is_ready(&self) -> bool;
    fn workers(&self) -> usize;

    /// Rung when [`route`](Self::route) has something to do.
    fn notify(&self) -> &Notify;
    /// Moves changes into the queue, and returns the feeds that should now start.
    fn dispatch(&self) -> Result<Vec<Arc<dyn ProducerJob + 'a>>, RunError>;
    fn can_dispatch(&self) -> bool;
    /// How long the next [`route`](Self::route) had better wait, for changes to gather.
    fn pause(&self) -> Duration;

    /// Reconciles keys as worker number `worker`, until the queue ends.
    fn work(&self, worker: usize);
    /// Whether a key waits and a worker is free.
    fn can_reconcile(&self) -> bool;
    /// Reconciles a waiting key as a free worker.
    fn reconcile_one(&self) -> Option<PastReconcile>;

    /// Ends the sources. Without a drain, the queue ends too.
    fn close(&self, drain: bool);
    /// Lets the workers finish what is due. The feeds must have ended.
    fn drain(&self);
}

struct Running<'a, C: Controller> {
    controller: &'a C,
    work: Arc<ControllerState<C::Key>>,
    dispatcher: Mutex<Dispatcher<'a, C::Key>>,
    gate: Option<LeaderGate>,
    /// One for each worker, locked while it works.
    contexts: Vec<Mutex<Context>>,
    stuck_watch: Alarm,
    fatal: Mutex<Option<RunError>>,
}

impl<C: Controller> AnyController for C {
    fn settings(&self) -> Config {
        self.config().or_named_after::<C>()
    }

    fn launch<'a>(&'a self, launch: Launch) -> Result<Box<dyn Instance<'a> + 'a>, RunError> {
        let Launch { name, config, default_workers, observers, leases, cx } = launch;
        let workers = config.workers.unwrap_or(default_workers);
        if workers == 0 {
            return Err(RunError::setup(&name, "it needs at least one worker"));
        }
        let sources = Panic::catch(|| self.sources())
            .map_err(|panic| RunError::panicked(&name, "naming its sources", panic))?;
        let work = Arc::new(ControllerState::new(name, config, workers, observers, &cx));
        let dispatcher = Dispatcher::new(sources.0, Arc::clone(&work), cx.clone())?;
        let leases = leases.filter(|_| !work.config.on_every_replica);
        let gate = leases.map(|leases| LeaderGate::new(leases, &work.notify));
        if gate.as_ref().is_some_and(LeaderGate::is_sharded) && !dispatcher.can_list() {
            let problem = "with shards it needs an informer or a poll, to find a new shard's keys";
            return Err(RunError::setup(&work.name, problem));
        }
        Ok(Box::new(Running {
            controller: self,
            dispatcher: Mutex::new(dispatcher),
            gate,
            contexts: (0..workers).map(|_| Mutex::new(worker_context(&cx))).collect(),
            stuck_watch: work.stuck_watch(),
            fatal: Mutex::new(None),
            work,
        }))
    }
}

impl<C: Controller> Running<'_, C> {
    fn worker(&self, number: usize) -> Worker<'_, C> {
        let Self { controller, work, gate, stuck_watch, .. } = self;
        Worker { controller, work, gate: gate.as_ref(), stuck_watch, number }
    }

    fn end_if_fatal(&self, key: &C::Key, finished: &mut Finished) {
        if let Some(panic) = finished.panic.take().filter(|_| self.work.config.fatal_panics) {
            self.end_with(&format!("reconciling {key:?}"), panic);
        }
    }

    fn end_with(&self, doing: &str, panic: Panic) {
        self.fatal.lock().get_or_insert(RunError::panicked(&self.work.name, doing, panic));
        self.work.queue.end();
        self.work.notify.notify();
    }
}

impl<'a, C: Controller> Instance<'a> for Running<'a, C> {
    fn monitor(&self) -> Arc<dyn Monitor> {
        Arc::<ControllerState<C::Key>>::clone(&self.work)
    }

    fn informers(&self) -> Vec<Arc<dyn AnyInformer>> {
        self.dispatcher.lock().informers().cloned().collect()
    }

    fn source_edits(&self) -> u64 {
        self.dispatcher.lock().edits()
    }

    fn is_ready(&self) -> bool {
        self.work.ready.load(Ordering::Acquire)
    }

    fn workers(&self) -> usize {
        self.contexts.len()
    }

    fn notify(&self) -> &Notify {
        &self.work.notify
    }

    fn dispatch(&self) -> Result<Vec<Arc<dyn ProducerJob + 'a>>, RunError> {
        self.work.notify.handle(|| {
            if let Some(error) = self.fatal.lock().take() {
                return Err(error);
            }
            let dispatched = Panic::catch(|| self.dispatcher.lock().dispatch(self.gate.as_ref()));
            dispatched
                .map_err(|panic| RunError::panicked(&self.work.name, "queueing keys", panic))?
        })
    }

    fn can_dispatch(&self) -> bool {
        self.work.notify.is_notified() && !self.dispatcher.is_locked()
    }

    fn pause(&self) -> Duration {
        self.dispatcher.lock().pause()
    }

    fn work(&self, worker: usize) {
        let mut cx = self.contexts[worker].lock();
        let worker = self.worker(worker);
        // Only a key's own `Clone`, `Eq`, `Hash` or `Debug` can panic outside the reconcile.
        let worked = Panic::catch(|| {
            let mut next = self.work.queue.take();
            while let Some(checkout) = next {
                let mut finished = worker.process(&checkout, &mut cx);
                self.end_if_fatal(&checkout.key, &mut finished);
                next = worker.release_and_take(checkout, finished);
            }
        });
        if let Err(panic) = worked {
            self.end_with("handling a key", panic);
        }
    }

    fn can_reconcile(&self) -> bool {
        self.work.queue.has_work() && self.contexts.iter().any(|cx| !cx.is_locked())
    }

    fn reconcile_one(&self) -> Option<PastReconcile> {
        let mut free = self.contexts.iter().enumerate();
        let (number, mut cx) = free.find_map(|(number, cx)| Some((number, cx.try_lock()?)))?;
        let checkout = self.work.queue.try_take()?;
        let worker = self.worker(number);
        let mut finished = worker.process(&checkout, &mut cx);
        self.end_if_fatal(&checkout.key, &mut finished);
        let was_reconciled = finished.was_reconciled;
        worker.release(checkout, finished);
        self.work.last_record(number).filter(|_| was_reconciled)
    }

    fn close(&self, drain: bool) {
        if !drain {
            self.work.queue.end();
        }
        self.dispatcher.lock().close(drain);
    }

    fn drain(&self) {
        self.dispatcher.lock().flush();
        self.work.queue.start_drain();
    }
}

impl<C: Controller> Drop for Running<'_, C> {
    fn drop(&mut self) {
        self.close(false);
        self.work.waiters.dismiss_all();
    }
}
