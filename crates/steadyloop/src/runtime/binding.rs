//! One source, bound to its controller.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::sink::QueueSink;
use super::state::ControllerState;
use super::status::{ProbeTarget, SourceProbe};
use crate::backoff::Backoff;
use crate::clock::after;
use crate::context::Context;
use crate::failure::Panic;
use crate::informer::{AnyInformer, RunningInformer, Subscription};
use crate::key::Key;
use crate::loops::Loop;
use crate::observe::{Activity, ActivityWatch, NoticeKind, Subject};
use crate::queue::ReasonKind;
use crate::run_error::RunError;
use crate::source::{Dynamic, Handle, Mapped, Mapper, NamedSource, Producer, Sink, SourceKind};
use crate::stop::Trigger;
use crate::write_log::WaitGroup;

pub(super) struct SourceBinding<'a, K: Key> {
    /// Set for a source from a [`Dynamic`], which the controller does not wait for.
    pub(super) label: Option<String>,
    pub(super) probe: SourceProbe,
    sink: Arc<QueueSink<K>>,
    source: BoundSource<'a, K>,
    start: Arc<Mutex<Start>>,
    /// After `source`, so that one which hangs while it stops is still reported.
    _watches: Vec<Arc<ActivityWatch>>,
    _held: Vec<Arc<dyn Send + Sync>>,
}

enum BoundSource<'a, K> {
    Informer {
        informer: Arc<dyn AnyInformer>,
        mapper: Option<Box<dyn Mapper<K> + 'a>>,
        subscription: Option<Subscription>,
        running: Option<RunningInformer>,
    },
    Producer(Arc<dyn Producer<K> + 'a>, Option<Trigger>),
    Handle(Handle<K>),
    Dynamic(Dynamic<K>),
    /// A durable source that is not the one that its controller started with.
    Misplaced,
    /// A handle or a dynamic set that has been let go, and may serve another controller by now.
    Detached,
}

/// A dynamic source that cannot start harms only itself: it is reported, and tried again.
#[derive(Default)]
struct Start {
    is_started: bool,
    failures: u32,
    retry_at: Option<Instant>,
}

/// A producer that its driver is to run until it ends.
pub(crate) trait ProducerJob: Send + Sync {
    fn name(&self) -> &Arc<str>;
    fn run(&self);
    /// It got no thread. Returns the error if the controller cannot do without it.
    fn not_started(&self, error: RunError) -> Result<(), RunError>;
    fn is_due(&self) -> bool;
    fn step(&self);
}

struct RunningProducer<'a, K> {
    producer: Arc<dyn Producer<K> + 'a>,
    sink: Arc<QueueSink<K>>,
    cx: Context,
    /// Present for a dynamic source.
    start: Option<Arc<Mutex<Start>>>,
    activity: Arc<Activity>,
}

impl Start {
    fn failed<K: Key>(
        &mut self,
        error: &RunError,
        activity: &Activity,
        sink: &QueueSink<K>,
        cx: &Context,
    ) {
        let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(30));
        self.is_started = false;
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Some(after(cx.now(), backoff.delay(self.failures, cx.random())));
        let problem = format!("{error:?}");
        activity.fail(&problem, self.failures);
        sink.log_failure(&problem, self.failures);
        sink.state.notify.notify();
    }
}

impl<'a, K: Key> SourceBinding<'a, K> {
    /// Binds the source, which does nothing until it is [started](Self::start).
    pub(super) fn new(
        source: NamedSource<'a, K>,
        label: Option<String>,
        state: &Arc<ControllerState<K>>,
    ) -> Self {
        let NamedSource { name, kind, held } = source;
        let (source, target) = match kind {
            SourceKind::Informer(informer, mapper) => {
                let subscription = Some(Subscription::new(Arc::clone(&informer), &state.notify));
                let target = ProbeTarget::Informer(Arc::clone(&informer));
                (BoundSource::Informer { informer, mapper, subscription, running: None }, target)
            }
            SourceKind::Producer(producer) => {
                let target = ProbeTarget::Producer(producer.status());
                (BoundSource::Producer(producer, None), target)
            }
            SourceKind::Durable(_) => (BoundSource::Misplaced, ProbeTarget::Passive),
            SourceKind::Handle(handle) => (BoundSource::Handle(handle), ProbeTarget::Passive),
            SourceKind::Dynamic(dynamic) => (BoundSource::Dynamic(dynamic), ProbeTarget::Passive),
        };
        let number = state.history.source_number(&name, label.is_some());
        let probe =
            SourceProbe { name: Arc::clone(&name), number, target, binding: Arc::default() };
        let subject = Subject {
            reporter: state.reporter.clone(),
            name: Arc::clone(&state.name),
            source: Some(Arc::clone(&name)),
            stuck_after: Some(state.config.stuck_after),
        };
        let watch = |activity: &Arc<Activity>| activity.watch(subject.clone(), &state.clock);
        let _watches = probe.activities().iter().map(watch).collect();
        let sink = Arc::new(QueueSink { state: Arc::clone(state), name, number });
        Self { label, probe, sink, source, start: Arc::default(), _watches, _held: held }
    }

    /// Starts the source if its time has come. A producer is returned, for the driver to run.
    pub(super) fn start(
        &mut self,
        caches_are_synced: bool,
        cx: &Context,
    ) -> Result<Option<Arc<dyn ProducerJob + 'a>>, RunError> {
        let mut start = self.start.lock();
        let waits_for_caches = matches!(&self.source, BoundSource::Producer(producer, _) if producer.can_list() && !caches_are_synced);
        if start.is_started || waits_for_caches || start.retry_at.is_some_and(|at| at > cx.now()) {
            return Ok(None);
        }
        start.is_started = true;
        start.retry_at = None;
        drop(start);
        self.probe.binding.clear_error();
        match self.try_start(cx) {
            Err(error) if self.label.is_some() => {
                self.start.lock().failed(&error, &self.probe.binding, &self.sink, cx);
                Ok(None)
            }
            Err(error) => {
                self.start.lock().is_started = false;
                Err(error)
            }
            started => started,
        }
    }

    /// When to try again to start it, if that has failed.
    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.start.lock().retry_at
    }

    fn try_start(&mut self, cx: &Context) -> Result<Option<Arc<dyn ProducerJob + 'a>>, RunError> {
        let state = &self.sink.state;
        let is_taken = |what: &str| {
            let problem =
                format!("its `source::{what}` already serves a controller; give each its own");
            Err(RunError::setup(&state.name, &problem))
        };
        match &mut self.source {
            BoundSource::Informer { informer, running, .. } => {
                let started = RunningInformer::new(Arc::clone(informer), cx);
                *running = Some(started.map_err(RunError::no_thread)?);
            }
            BoundSource::Producer(producer, end) => {
                let (trigger, mut cx) = cx.child();
                cx.random = cx.random.fork();
                *end = Some(trigger);
                return Ok(Some(Arc::new(RunningProducer {
                    producer: Arc::clone(producer),
                    sink: Arc::clone(&self.sink),
                    cx,
                    start: self.label.as_ref().map(|_| Arc::clone(&self.start)),
                    activity: Arc::clone(&self.probe.binding),
                })));
            }
            BoundSource::Handle(handle)
                if !handle.attach(Arc::<QueueSink<K>>::clone(&self.sink)) =>
            {
                return is_taken("Handle");
            }
            BoundSource::Dynamic(dynamic) if !dynamic.attach(&state.notify) => {
                return is_taken("Dynamic");
            }
            BoundSource::Misplaced => {
                let problem = "it may have one `durable::source`, and none in a `source::Dynamic`";
                return Err(RunError::setup(&state.name, problem));
            }
            _ => {}
        }
        Ok(None)
    }

    pub(super) fn is_producer(&self) -> bool {
        matches!(self.source, BoundSource::Producer(..))
    }

    pub(super) fn informer(&self) -> Option<&Arc<dyn AnyInformer>> {
        match &self.source {
            BoundSource::Informer { informer, .. } => Some(informer),
            _ => None,
        }
    }

    /// Whether it is a source in its own right, and not a set of them.
    pub(super) fn is_reported(&self) -> bool {
        !matches!(self.source, BoundSource::Dynamic(_) | BoundSource::Detached)
    }

    pub(super) fn dynamic(&self) -> Option<&Dynamic<K>> {
        match &self.source {
            BoundSource::Dynamic(dynamic) if self.start.lock().is_started => Some(dynamic),
            _ => None,
        }
    }

    pub(super) fn can_list(&self) -> bool {
        match &self.source {
            BoundSource::Informer { mapper, .. } => mapper.is_some(),
            BoundSource::Producer(producer, _) => producer.can_list(),
            BoundSource::Handle(_) | BoundSource::Misplaced | BoundSource::Detached => false,
            BoundSource::Dynamic(_) => true,
        }
    }

    /// Queues the keys for an informer's changes. Returns how many keys those changes gave, and
    /// whether a panic may have lost some.
    pub(super) fn map_changes(&mut self) -> (usize, bool) {
        let BoundSource::Informer {
            informer,
            mapper: Some(mapper),
            subscription: Some(subscription),
            ..
        } = &mut self.source
        else {
            return (0, false);
        };
        if !informer.is_synced() {
            return (0, false);
        }
        let mut busy = None;
        let mut on_start = || busy = Some(self.probe.binding.busy(self.sink.state.clock.now()));
        let mapped = Panic::catch(|| mapper.map_changes(subscription, &mut on_start));
        queue_mapped(mapped, &self.sink)
    }

    /// Has the source name every key that it knows. A poll does so with its next call.
    pub(super) fn list_again(&mut self, why: ReasonKind) {
        match &mut self.source {
            BoundSource::Informer { mapper: Some(mapper), .. } => {
                let _busy = self.probe.binding.busy(self.sink.state.clock.now());
                queue_mapped(Panic::catch(|| mapper.map_all(why)), &self.sink);
            }
            BoundSource::Producer(producer, _) if why != ReasonKind::Handover => {
                producer.list_again(why, None)
            }
            _ => {}
        }
    }

    /// Adds to `group` until the source has asked the world afresh. A dynamic source that fails is
    /// not waited for. Polls keep no cache, and are asked only for a handover.
    pub(super) fn refresh(&self, group: &WaitGroup, is_handover: bool) {
        let is_dynamic = self.label.is_some();
        match &self.source {
            BoundSource::Informer { informer, mapper, .. }
                if informer.is_synced() && (mapper.is_some() || !is_handover) =>
            {
                informer.refresh(group.add(), is_dynamic);
            }
            BoundSource::Producer(producer, _) if is_handover && self.probe.is_synced() => {
                producer.list_again(ReasonKind::Handover, Some(group.add()));
            }
            _ => {}
        }
    }

    /// Queues nothing more. An informer goes on running, since reconciles may still read it.
    pub(super) fn close(&mut self) {
        let was_started =
            mem::replace(&mut *self.start.lock(), Start { is_started: true, ..Start::default() })
                .is_started;
        match &mut self.source {
            BoundSource::Informer { subscription, .. } => *subscription = None,
            BoundSource::Producer(_, Some(end)) => end.stop(),
            BoundSource::Handle(handle) if was_started => handle.detach(),
            BoundSource::Dynamic(dynamic) if was_started => dynamic.detach(),
            _ => {}
        }
        if matches!(self.source, BoundSource::Handle(_) | BoundSource::Dynamic(_)) {
            self.source = BoundSource::Detached;
        }
    }

    pub(super) fn flush(&self) {
        if let BoundSource::Producer(producer, _) = &self.source {
            producer.flush(&*self.sink);
        }
    }
}

fn queue_mapped<K: Key>(mapped: Result<Mapped<K>, Panic>, sink: &QueueSink<K>) -> (usize, bool) {
    let Mapped { keys, panic } = mapped
        .unwrap_or_else(|panic| Mapped { keys: Vec::new(), panic: Some((String::new(), panic)) });
    let changed = keys.iter().filter(|(_, reason)| !reason.kind.is_listing()).count();
    let lost_none = keys.is_empty() || sink.add_all(&mut keys.into_iter());
    let Some((object, panic)) = panic else {
        return (changed, !lost_none);
    };
    let place = format!("{} {object}", sink.name).trim_end().to_owned();
    sink.state.announce(NoticeKind::Panic(panic), vec![place]);
    (changed, true)
}

impl<K: Key> Drop for SourceBinding<'_, K> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<K: Key> ProducerJob for RunningProducer<'_, K> {
    fn name(&self) -> &Arc<str> {
        &self.sink.name
    }

    fn run(&self) {
        let restarting =
            Loop::backoff(Backoff::default()).on_panic(|panic| self.sink.panicked(panic));
        let _ = restarting.until(&self.cx, || {
            self.producer.run(&*self.sink, &self.cx);
            Some(())
        });
    }

    fn not_started(&self, error: RunError) -> Result<(), RunError> {
        let Some(start) = &self.start else {
            return Err(error);
        };
        start.lock().failed(&error, &self.activity, &self.sink, &self.cx);
        Ok(())
    }

    fn is_due(&self) -> bool {
        !self.cx.stop().is_stopped() && self.producer.is_due(&*self.sink)
    }

    fn step(&self) {
        self.producer.step(&*self.sink, &self.cx);
    }
}
