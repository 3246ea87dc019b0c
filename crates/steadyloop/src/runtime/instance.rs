//! A started controller, with its types erased for the drivers.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;

use super::dispatcher::{Dispatcher, Producers};
use super::leader_gate::LeaderGate;
use super::state::ControllerState;
use super::status::Monitor;
use super::stuck::StuckWatch;
use super::worker::{Finished, Worker, shard_of, worker_context};
use crate::context::Context;
use crate::controller::{Config, Controller};
use crate::election::HeldLeases;
use crate::failure::Panic;
use crate::informer::AnyInformer;
use crate::key::key_text;
use crate::notify::Notify;
use crate::observe::{NoticeKind, PastReconcile, Reporter};
use crate::run_error::RunError;
use crate::source::{Host, SourceKind};

/// Far more threads than a process can use, and few enough to set up at once.
const MOST_WORKERS: usize = 100_000;

/// What a manager gives a controller to start with.
pub(crate) struct Launch {
    pub(crate) name: Arc<str>,
    pub(crate) config: Config,
    pub(crate) default_workers: usize,
    pub(crate) reporter: Reporter,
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

    /// Notified when [`dispatch`](Self::dispatch) has something to do.
    fn notify(&self) -> &Notify;
    /// Moves changes into the queue, and returns the producers that should now start.
    fn dispatch(&self) -> Result<Producers<'a>, RunError>;
    fn can_dispatch(&self) -> bool;
    /// How long the next [`dispatch`](Self::dispatch) had better wait, for changes to gather.
    fn pause(&self) -> Duration;

    /// Reconciles keys as worker number `worker`, until the queue ends.
    fn work(&self, worker: usize);
    /// Whether a key waits and a worker is free.
    fn can_reconcile(&self) -> bool;
    /// Reconciles a waiting key as a free worker.
    fn reconcile_one(&self) -> Option<PastReconcile>;

    /// Ends the sources. Without a drain, the queue ends too.
    fn close(&self, drain: bool);
    /// Has the queue end once the workers have run all that is due. The producers must have ended.
    fn start_drain(&self);
    fn has_queue_ended(&self) -> bool;
    /// Starts a drain, and dispatches until the queue has ended.
    fn drain(&self) -> Result<(), RunError>;
    /// Reports the keys that a drain should have run, or under an election those that vanished and
    /// are unfinished. The controller must be closed, and its workers must have ended.
    fn report_left_keys(&self, was_drained: bool);
    /// Stores the last outcomes, if it has a durable source. The workers must have ended.
    fn flush(&self, cx: &Context);
}

struct Running<'a, C: Controller> {
    controller: &'a C,
    state: Arc<ControllerState<C::Key>>,
    dispatcher: Mutex<Dispatcher<'a, C::Key>>,
    /// One for each worker, locked while it works.
    contexts: Vec<Mutex<Context>>,
    stuck_watch: Arc<StuckWatch<C::Key>>,
    fatal: Mutex<Option<RunError>>,
}

impl<C: Controller> AnyController for C {
    fn settings(&self) -> Config {
        self.config().or_named_after::<C>()
    }

    fn launch<'a>(&'a self, launch: Launch) -> Result<Box<dyn Instance<'a> + 'a>, RunError> {
        let Launch { name, config, default_workers, reporter, leases, cx } = launch;
        let workers = config.workers.unwrap_or(default_workers);
        if workers == 0 {
            return Err(RunError::setup(&name, "it needs at least one worker"));
        }
        if workers > MOST_WORKERS {
            let problem = format!("it may have up to {MOST_WORKERS} workers, not {workers}");
            return Err(RunError::setup(&name, &problem));
        }
        let mut sources = Panic::catch(|| self.sources())
            .map_err(|panic| RunError::panicked(&name, "naming its sources", panic))?;
        let leases = leases.filter(|_| !config.on_every_replica);
        let is_sharded = leases.as_ref().is_some_and(|leases| leases.is_sharded());
        let durable = sources.0.parts.iter_mut().find_map(|part| match &part.kind {
            SourceKind::Durable(ledger) => Some((Arc::clone(ledger), part)),
            _ => None,
        });
        let ledger = durable.as_ref().map(|(ledger, _)| Arc::clone(ledger));
        let state = ControllerState::new(name, config, workers, reporter, leases, ledger, &cx);
        let state = Arc::new(state);
        if let Some((ledger, part)) = durable {
            part.kind = SourceKind::Producer(ledger.producer(host(self, &state, workers), &cx));
        }
        let dispatcher = Dispatcher::new(sources.0, Arc::clone(&state), cx.clone())?;
        if is_sharded && !dispatcher.can_list() {
            let problem = "with shards it needs an informer or a poll, to find a new shard's keys";
            return Err(RunError::setup(&state.name, problem));
        }
        Ok(Box::new(Running {
            controller: self,
            dispatcher: Mutex::new(dispatcher),
            contexts: (state.history.in_progress.iter())
                .map(|running| Mutex::new(worker_context(&cx, &running.log)))
                .collect(),
            stuck_watch: StuckWatch::new(&state),
            fatal: Mutex::new(None),
            state,
        }))
    }
}

fn host<'a, C: Controller>(
    controller: &'a C,
    state: &Arc<ControllerState<C::Key>>,
    workers: usize,
) -> Host<'a, C::Key> {
    let (for_terms, for_shards) = (Arc::clone(state), Arc::clone(state));
    Host {
        workers,
        terms: Box::new(move || for_terms.gate.as_ref().map(LeaderGate::terms).unwrap_or_default()),
        shard_of: Box::new(move |key| shard_of(controller, key, &for_shards)),
    }
}

impl<C: Controller> Running<'_, C> {
    fn worker(&self, number: usize) -> Worker<'_, C> {
        let Self { controller, state, stuck_watch, .. } = self;
        Worker { controller, state, stuck_watch, number }
    }

    fn end_if_fatal(&self, key: &C::Key, finished: &mut Finished) {
        if let Some(panic) = finished.panic.take().filter(|_| self.state.config.fatal_panics) {
            let doing = format!("reconciling {}", key_text(key));
            self.fatal.lock().get_or_insert(RunError::panicked(&self.state.name, &doing, panic));
            self.state.end_queue();
        }
    }
}

impl<'a, C: Controller> Instance<'a> for Running<'a, C> {
    fn monitor(&self) -> Arc<dyn Monitor> {
        Arc::<ControllerState<C::Key>>::clone(&self.state)
    }

    fn informers(&self) -> Vec<Arc<dyn AnyInformer>> {
        self.dispatcher.lock().informers().cloned().collect()
    }

    fn source_edits(&self) -> u64 {
        self.dispatcher.lock().edits()
    }

    fn is_ready(&self) -> bool {
        self.state.ready.load(Ordering::Acquire)
    }

    fn workers(&self) -> usize {
        self.contexts.len()
    }

    fn notify(&self) -> &Notify {
        &self.state.notify
    }

    fn dispatch(&self) -> Result<Producers<'a>, RunError> {
        self.state.notify.handle(|| {
            if let Some(error) = self.fatal.lock().take() {
                return Err(error);
            }
            let shard_of = |key: &C::Key| shard_of(self.controller, key, &self.state);
            Panic::catch(|| self.dispatcher.lock().dispatch(shard_of))
                .map_err(|panic| RunError::panicked(&self.state.name, "queueing keys", panic))?
        })
    }

    fn can_dispatch(&self) -> bool {
        self.state.notify.is_notified() && !self.dispatcher.is_locked()
    }

    fn pause(&self) -> Duration {
        self.dispatcher.lock().pause()
    }

    fn work(&self, worker: usize) {
        let mut cx = self.contexts[worker].lock();
        let worker = self.worker(worker);
        let mut until_the_end = || {
            let mut next = self.state.queue.take();
            while let Some(checkout) = next {
                let mut finished = worker.process(&checkout, &mut cx);
                self.end_if_fatal(&checkout.key, &mut finished);
                // A reconcile can see the stop before the hook that ends the queue has run.
                if cx.stop().is_stopped() {
                    self.state.queue.end();
                }
                next = worker.release_and_take(checkout, finished);
            }
        };
        while self.state.guarding_keys(&mut until_the_end).is_none() {}
        self.state.notify.notify();
    }

    fn can_reconcile(&self) -> bool {
        self.state.queue.has_work() && self.contexts.iter().any(|cx| !cx.is_locked())
    }

    fn reconcile_one(&self) -> Option<PastReconcile> {
        let mut free = self.contexts.iter().enumerate();
        let (number, mut cx) = free.find_map(|(number, cx)| Some((number, cx.try_lock()?)))?;
        let checkout = self.state.guarding_keys(|| self.state.queue.try_take())??;
        let worker = self.worker(number);
        let mut finished = worker.process(&checkout, &mut cx);
        self.end_if_fatal(&checkout.key, &mut finished);
        let was_reconciled = finished.was_reconciled;
        self.state.guarding_keys(|| worker.release(checkout, finished));
        was_reconciled.then(|| self.state.history.latest_of(number, cx.now()))?
    }

    fn close(&self, drain: bool) {
        if !drain {
            self.state.queue.end();
        }
        self.dispatcher.lock().close(drain);
    }

    fn start_drain(&self) {
        self.dispatcher.lock().flush();
        self.state.queue.start_drain();
    }

    fn has_queue_ended(&self) -> bool {
        self.state.queue.has_ended()
    }

    fn drain(&self) -> Result<(), RunError> {
        self.start_drain();
        loop {
            self.dispatch()?;
            if self.has_queue_ended() {
                return Ok(());
            }
            self.state.notify.wait();
        }
    }

    fn report_left_keys(&self, was_drained: bool) {
        let ControllerState { queue, debouncer, gate, left_at_stop, .. } = &*self.state;
        let waiting = if was_drained { queue.due() + debouncer.len() } else { 0 };
        let left_by_drain = left_at_stop.load(Ordering::Relaxed) + waiting as u64;
        let vanished = gate.as_ref().map_or(0, |gate| gate.owed.vanished());
        // Not the sum, since a key may be in both.
        let left = left_by_drain.max(vanished as u64);
        left_at_stop.store(left, Ordering::Relaxed);
        if left > 0 {
            self.state.announce(NoticeKind::KeysDropped(left), Vec::new());
        }
    }

    fn flush(&self, cx: &Context) {
        if let Some(ledger) = &self.state.ledger {
            self.state.guarding_keys(|| ledger.flush(cx));
        }
    }
}

impl<C: Controller> Drop for Running<'_, C> {
    fn drop(&mut self) {
        self.close(false);
        self.state.waiters.dismiss_all();
        if let Some(gate) = &self.state.gate {
            gate.close();
        }
        if let Some(ledger) = &self.state.ledger {
            ledger.close();
        }
    }
}
