//! One source, attached to its controller.

use std::sync::Arc;

use super::Key;
use super::sink::Sink;
use super::work::Work;
use crate::backoff::Backoff;
use crate::context::Context;
use crate::informer::{AnyInformer, Mapper, RunningInformer, Subscription};
use crate::loops::Loop;
use crate::manager::RunError;
use crate::observe::SourceStatus;
use crate::queue::Wake;
use crate::source::{Dynamic, Feed, FeedStatus, Handle, Kind, Part};
use crate::stop::Trigger;

pub(super) struct Route<'a, K: Key> {
    /// Set for a source from a [`Dynamic`], which the controller does not wait for.
    pub(super) label: Option<String>,
    sink: Sink<K>,
    state: State<'a, K>,
}

enum State<'a, K> {
    Informer {
        mapper: Option<Box<dyn Mapper<K> + 'a>>,
        subscription: Option<Subscription>,
        running: RunningInformer,
    },
    Feed(Arc<dyn Feed<K> + 'a>, Option<Trigger>),
    Handle(Handle<K>),
    Dynamic(Dynamic<K>),
    /// A handle or a dynamic set that has been let go, and may serve another controller by now.
    Detached,
}

/// Where a source's status is read.
pub(super) enum Health {
    Informer(Arc<dyn AnyInformer>),
    Feed(Arc<FeedStatus>),
}

/// A feed that its driver is to run until it ends.
pub(crate) trait FeedJob: Send + Sync {
    fn name(&self) -> &Arc<str>;
    fn run(&self);
    fn is_due(&self) -> bool;
    fn step(&self);
}

struct Feeding<'a, K> {
    feed: Arc<dyn Feed<K> + 'a>,
    sink: Sink<K>,
    cx: Context,
}

impl<'a, K: Key> Route<'a, K> {
    pub(super) fn attach(
        part: Part<'a, K>,
        label: Option<String>,
        work: &Arc<Work<K>>,
        cx: &Context,
    ) -> Result<Self, RunError> {
        let sink = Sink::new(work, part.name);
        let is_taken = |what: &str| {
            let problem =
                format!("its `source::{what}` already serves a controller; give each its own");
            RunError::setup(&work.name, &problem)
        };
        let state = match part.kind {
            Kind::Informer(informer, mapper) => State::Informer {
                mapper,
                subscription: Some(Subscription::new(Arc::clone(&informer), &work.bell)),
                running: RunningInformer::new(informer, cx).map_err(RunError::no_thread)?,
            },
            Kind::Feed(feed) => State::Feed(feed, None),
            Kind::Handle(handle) if handle.attach(&sink) => State::Handle(handle),
            Kind::Handle(_) => return Err(is_taken("Handle")),
            Kind::Dynamic(dynamic) if dynamic.attach(&work.bell) => State::Dynamic(dynamic),
            Kind::Dynamic(_) => return Err(is_taken("Dynamic")),
        };
        Ok(Self { label, sink, state })
    }

    pub(super) fn informer(&self) -> Option<&Arc<dyn AnyInformer>> {
        match &self.state {
            State::Informer { running, .. } => Some(running.informer()),
            _ => None,
        }
    }

    pub(super) fn dynamic(&self) -> Option<&Dynamic<K>> {
        match &self.state {
            State::Dynamic(dynamic) => Some(dynamic),
            _ => None,
        }
    }

    pub(super) fn health(&self) -> Option<(Arc<str>, Health)> {
        let health = match &self.state {
            State::Informer { running, .. } => Health::Informer(Arc::clone(running.informer())),
            State::Feed(feed, _) => Health::Feed(feed.status()),
            State::Handle(_) => Health::Feed(Arc::default()),
            State::Dynamic(_) | State::Detached => return None,
        };
        Some((Arc::clone(self.sink.name()), health))
    }

    pub(super) fn can_list(&self) -> bool {
        match &self.state {
            State::Informer { mapper, .. } => mapper.is_some(),
            State::Feed(feed, _) => feed.can_list(),
            State::Handle(_) | State::Detached => false,
            State::Dynamic(_) => true,
        }
    }

    /// Hands over the feed, if this is one and its time has come.
    pub(super) fn start_feed(
        &mut self,
        caches_are_synced: bool,
        cx: &Context,
    ) -> Option<Arc<dyn FeedJob + 'a>> {
        let State::Feed(feed, end @ None) = &mut self.state else {
            return None;
        };
        if feed.can_list() && !caches_are_synced {
            return None;
        }
        let (trigger, mut cx) = cx.child();
        cx.random = cx.random.fork();
        *end = Some(trigger);
        Some(Arc::new(Feeding { feed: Arc::clone(feed), sink: self.sink.clone(), cx }))
    }

    /// Queues the keys for an informer's changes. Returns how many there were, and whether its
    /// mapper panicked.
    pub(super) fn map_changes(&mut self) -> (usize, bool) {
        match &mut self.state {
            State::Informer { mapper: Some(mapper), subscription: Some(subscription), running }
                if running.informer().is_synced() =>
            {
                let mapped = mapper.map_changes(subscription);
                (if mapped.is_listing { 0 } else { mapped.changes }, self.sink.mapped(mapped, None))
            }
            _ => (0, false),
        }
    }

    pub(super) fn list_again(&mut self, wake: Wake) {
        match &mut self.state {
            State::Informer { mapper: Some(mapper), .. } => {
                self.sink.mapped(mapper.map_all(), Some(wake));
            }
            State::Feed(feed, _) => feed.list_again(wake),
            _ => {}
        }
    }

    /// Queues nothing more. An informer goes on running, since reconciles may still read it.
    pub(super) fn close(&mut self) {
        match &mut self.state {
            State::Informer { subscription, .. } => *subscription = None,
            State::Feed(_, end) => end.iter().for_each(Trigger::stop),
            State::Handle(handle) => handle.detach(),
            State::Dynamic(dynamic) => dynamic.detach(),
            State::Detached => {}
        }
        if matches!(self.state, State::Handle(_) | State::Dynamic(_)) {
            self.state = State::Detached;
        }
    }

    pub(super) fn flush(&self) {
        if let State::Feed(feed, _) = &self.state {
            feed.flush(&self.sink);
        }
    }
}

impl<K: Key> Drop for Route<'_, K> {
    fn drop(&mut self) {
        self.close();
    }
}

impl Health {
    pub(super) fn is_settled(&self) -> bool {
        match self {
            Self::Informer(informer) => informer.is_settled(),
            Self::Feed(_) => true,
        }
    }

    pub(super) fn report(&self, name: &Arc<str>) -> SourceStatus {
        match self {
            Self::Informer(informer) => {
                SourceStatus { name: Arc::clone(name), ..informer.status() }
            }
            Self::Feed(status) => status.report(name),
        }
    }
}

impl<K: Key> FeedJob for Feeding<'_, K> {
    fn name(&self) -> &Arc<str> {
        self.sink.name()
    }

    fn run(&self) {
        let restarting =
            Loop::backoff(Backoff::default()).on_panic(|panic| self.sink.panicked(panic));
        let _ = restarting.until(&self.cx, || {
            self.feed.run(&self.sink, &self.cx);
            Some(())
        });
    }

    fn is_due(&self) -> bool {
        !self.cx.stop().is_stopped() && self.feed.is_due()
    }

    fn step(&self) {
        self.feed.step(&self.sink, &self.cx);
    }
}
