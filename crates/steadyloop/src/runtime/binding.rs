//! One source, attached to its controller.

use std::sync::Arc;

use super::sink::Sink;
use super::state::ControllerState;
use crate::backoff::Backoff;
use crate::context::Context;
use crate::informer::{AnyInformer, Mapper, RunningInformer, Subscription};
use crate::key::Key;
use crate::loops::Loop;
use crate::observe::SourceStatus;
use crate::queue::EnqueueReason;
use crate::run_error::RunError;
use crate::source::{Dynamic, Handle, NamedSource, Producer, ProducerStatus, SourceKind};
use crate::stop::Trigger;

pub(super) struct SourceBinding<'a, K: Key> {
    /// Set for a source from a [`Dynamic`], which the controller does not wait for.
    pub(super) label: Option<String>,
    sink: Sink<K>,
    state: BoundSource<'a, K>,
}

enum BoundSource<'a, K> {
    Informer {
        mapper: Option<Box<dyn Mapper<K> + 'a>>,
        subscription: Option<Subscription>,
        running: RunningInformer,
    },
    Producer(Arc<dyn Producer<K> + 'a>, Option<Trigger>),
    Handle(Handle<K>),
    Dynamic(Dynamic<K>),
    /// A handle or a dynamic set that has been let go, and may serve another controller by now.
    Detached,
}

/// Where a source's status is read.
pub(super) enum Health {
    Informer(Arc<dyn AnyInformer>),
    Producer(Arc<ProducerStatus>),
}

/// A feed that its driver is to run until it ends.
pub(crate) trait ProducerJob: Send + Sync {
    fn name(&self) -> &Arc<str>;
    fn run(&self);
    fn is_due(&self) -> bool;
    fn step(&self);
}

struct RunningProducer<'a, K> {
    producer: Arc<dyn Producer<K> + 'a>,
    sink: Sink<K>,
    cx: Context,
}

impl<'a, K: Key> SourceBinding<'a, K> {
    pub(super) fn attach(
        part: NamedSource<'a, K>,
        label: Option<String>,
        work: &Arc<ControllerState<K>>,
        cx: &Context,
    ) -> Result<Self, RunError> {
        let sink = Sink::new(work, part.name);
        let is_taken = |what: &str| {
            let problem =
                format!("its `source::{what}` already serves a controller; give each its own");
            RunError::setup(&work.name, &problem)
        };
        let state = match part.kind {
            SourceKind::Informer(informer, mapper) => BoundSource::Informer {
                mapper,
                subscription: Some(Subscription::new(Arc::clone(&informer), &work.notify)),
                running: RunningInformer::new(informer, cx).map_err(RunError::no_thread)?,
            },
            SourceKind::Producer(producer) => BoundSource::Producer(producer, None),
            SourceKind::Handle(handle) if handle.attach(&sink) => BoundSource::Handle(handle),
            SourceKind::Handle(_) => return Err(is_taken("Handle")),
            SourceKind::Dynamic(dynamic) if dynamic.attach(&work.notify) => {
                BoundSource::Dynamic(dynamic)
            }
            SourceKind::Dynamic(_) => return Err(is_taken("Dynamic")),
        };
        Ok(Self { label, sink, state })
    }

    pub(super) fn informer(&self) -> Option<&Arc<dyn AnyInformer>> {
        match &self.state {
            BoundSource::Informer { running, .. } => Some(running.informer()),
            _ => None,
        }
    }

    pub(super) fn dynamic(&self) -> Option<&Dynamic<K>> {
        match &self.state {
            BoundSource::Dynamic(dynamic) => Some(dynamic),
            _ => None,
        }
    }

    pub(super) fn health(&self) -> Option<(Arc<str>, Health)> {
        let health = match &self.state {
            BoundSource::Informer { running, .. } => {
                Health::Informer(Arc::clone(running.informer()))
            }
            BoundSource::Producer(producer, _) => Health::Producer(producer.status()),
            BoundSource::Handle(_) => Health::Producer(Arc::default()),
            BoundSource::Dynamic(_) | BoundSource::Detached => return None,
        };
        Some((Arc::clone(self.sink.name()), health))
    }

    pub(super) fn can_list(&self) -> bool {
        match &self.state {
            BoundSource::Informer { mapper, .. } => mapper.is_some(),
            BoundSource::Producer(producer, _) => producer.can_list(),
            BoundSource::Handle(_) | BoundSource::Detached => false,
            BoundSource::Dynamic(_) => true,
        }
    }

    /// Hands over the feed, if this is one and its time has come.
    pub(super) fn start_producer(
        &mut self,
        caches_are_synced: bool,
        cx: &Context,
    ) -> Option<Arc<dyn ProducerJob + 'a>> {
        let BoundSource::Producer(producer, end @ None) = &mut self.state else {
            return None;
        };
        if producer.can_list() && !caches_are_synced {
            return None;
        }
        let (trigger, mut cx) = cx.child();
        cx.random = cx.random.fork();
        *end = Some(trigger);
        Some(Arc::new(RunningProducer {
            producer: Arc::clone(producer),
            sink: self.sink.clone(),
            cx,
        }))
    }

    /// Queues the keys for an informer's changes. Returns how many there were, and whether its
    /// mapper panicked.
    pub(super) fn map_changes(&mut self) -> (usize, bool) {
        match &mut self.state {
            BoundSource::Informer {
                mapper: Some(mapper),
                subscription: Some(subscription),
                running,
            } if running.informer().is_synced() => {
                let mapped = mapper.map_changes(subscription);
                (if mapped.is_listing { 0 } else { mapped.changes }, self.sink.mapped(mapped, None))
            }
            _ => (0, false),
        }
    }

    pub(super) fn list_again(&mut self, reason: EnqueueReason) {
        match &mut self.state {
            BoundSource::Informer { mapper: Some(mapper), .. } => {
                self.sink.mapped(mapper.map_all(), Some(reason));
            }
            BoundSource::Producer(producer, _) => producer.list_again(reason),
            _ => {}
        }
    }

    /// Queues nothing more. An informer goes on running, since reconciles may still read it.
    pub(super) fn close(&mut self) {
        match &mut self.state {
            BoundSource::Informer { subscription, .. } => *subscription = None,
            BoundSource::Producer(_, end) => end.iter().for_each(Trigger::stop),
            BoundSource::Handle(handle) => handle.detach(),
            BoundSource::Dynamic(dynamic) => dynamic.detach(),
            BoundSource::Detached => {}
        }
        if matches!(self.state, BoundSource::Handle(_) | BoundSource::Dynamic(_)) {
            self.state = BoundSource::Detached;
        }
    }

    pub(super) fn flush(&self) {
        if let BoundSource::Producer(producer, _) = &self.state {
            producer.flush(&self.sink);
        }
    }
}

impl<K: Key> Drop for SourceBinding<'_, K> {
    fn drop(&mut self) {
        self.close();
    }
}

impl Health {
    pub(super) fn is_settled(&self) -> bool {
        match self {
            Self::Informer(informer) => informer.is_settled(),
            Self::Producer(_) => true,
        }
    }

    pub(super) fn report(&self, name: &Arc<str>) -> SourceStatus {
        match self {
            Self::Informer(informer) => {
                SourceStatus { name: Arc::clone(name), ..informer.status() }
            }
            Self::Producer(status) => status.report(name),
        }
    }
}

impl<K: Key> ProducerJob for RunningProducer<'_, K> {
    fn name(&self) -> &Arc<str> {
        self.sink.name()
    }

    fn run(&self) {
        let restarting =
            Loop::backoff(Backoff::default()).on_panic(|panic| self.sink.panicked(panic));
        let _ = restarting.until(&self.cx, || {
            self.producer.run(&self.sink, &self.cx);
            Some(())
        });
    }

    fn is_due(&self) -> bool {
        !self.cx.stop().is_stopped() && self.producer.is_due()
    }

    fn step(&self) {
        self.producer.step(&self.sink, &self.cx);
    }
}
