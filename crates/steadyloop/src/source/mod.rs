//! Where a controller's keys come from.
//!
//! | the world tells you by | source |
//! |---|---|
//! | sending on a channel | [`channel`] |
//! | nothing, so you ask it | [`poll`], [`every`] |
//! | calling you, and perhaps waiting | [`Handle`] |
//! | a list and a watch | [`Informer::keys`](crate::Informer::keys) and its neighbours |
//! | sources that come and go | [`Dynamic`] |

mod channel;
mod dynamic;
mod handle;
mod poll;

use std::fmt;
use std::sync::Arc;

use crate::context::Context;
use crate::informer::{AnyInformer, Mapper};
use crate::observe::SourceStatus;
use crate::queue::EnqueueReason;
use crate::runtime::Sink;
pub use channel::channel;
pub use dynamic::Dynamic;
pub(crate) use dynamic::Edit;
pub use handle::Handle;
pub use poll::{every, poll};

/// All the sources of one controller. They may borrow from it.
#[must_use]
pub struct Sources<'a, K>(pub(crate) Source<'a, K>);

/// Something that queues keys of type `K`.
#[must_use = "a source does nothing until a controller returns it from `sources`"]
pub struct Source<'a, K> {
    pub(crate) parts: Vec<NamedSource<'a, K>>,
}

pub(crate) struct NamedSource<'a, K> {
    pub(crate) name: Arc<str>,
    pub(crate) kind: SourceKind<'a, K>,
}

pub(crate) enum SourceKind<'a, K> {
    Informer(Arc<dyn AnyInformer>, Option<Box<dyn Mapper<K> + 'a>>),
    Producer(Arc<dyn Producer<K> + 'a>),
    Handle(Handle<K>),
    Dynamic(Dynamic<K>),
}

/// A source that may block, and so has a thread of its own unless a stepper drives it.
pub(crate) trait Producer<K>: Send + Sync {
    /// Queues keys until `cx` stops or the source ends.
    fn run(&self, sink: &Sink<K>, cx: &Context);

    /// Whether [`step`](Self::step) has something to do.
    fn is_due(&self) -> bool;

    /// Queues what there is now, without waiting for more.
    fn step(&self, sink: &Sink<K>, cx: &Context);

    /// Queues what was sent before a drain.
    fn flush(&self, _sink: &Sink<K>) {}

    /// Whether it can say again which keys exist. One that can starts once the caches are synced.
    fn can_list(&self) -> bool {
        false
    }

    fn list_again(&self, _wake: EnqueueReason) {}

    fn status(&self) -> Arc<ProducerStatus>;
}

/// The part of a feed that reports can hold on to, since it borrows nothing.
#[derive(Default)]
pub(crate) struct ProducerStatus(parking_lot::Mutex<ProducerHealth>);

#[derive(Default)]
struct ProducerHealth {
    awaits_first_list: bool,
    last_error: Option<String>,
    keys: Option<usize>,
}

impl ProducerStatus {
    pub(crate) fn report(&self, name: &Arc<str>) -> SourceStatus {
        let health = self.0.lock();
        SourceStatus {
            name: Arc::clone(name),
            synced: !health.awaits_first_list,
            last_error: health.last_error.clone(),
            objects: health.keys,
        }
    }
}

impl<'a, K> Sources<'a, K> {
    /// No sources yet.
    pub fn new() -> Self {
        Self(Source::none())
    }

    /// Adds a source: a function of [this module](self), or a method such as [`Handle::source`] or
    /// [`Informer::keys`](crate::Informer::keys), makes one.
    pub fn with(self, source: Source<'a, K>) -> Self {
        Self(Source::from_iter([self.0, source]))
    }
}

impl<'a, K> Source<'a, K> {
    /// Sets what reports call this source.
    pub fn named(mut self, name: &str) -> Self {
        self.parts.iter_mut().for_each(|part| part.name = name.into());
        self
    }

    pub(crate) fn informer(
        informer: Arc<dyn AnyInformer>,
        mapper: Option<Box<dyn Mapper<K> + 'a>>,
    ) -> Self {
        Self::one(Arc::clone(informer.name()), SourceKind::Informer(informer, mapper))
    }

    fn none() -> Self {
        Self { parts: Vec::new() }
    }

    fn one(name: impl Into<Arc<str>>, kind: SourceKind<'a, K>) -> Self {
        Self { parts: vec![NamedSource { name: name.into(), kind }] }
    }
}

/// Several sources as one.
impl<K> FromIterator<Self> for Source<'_, K> {
    fn from_iter<I: IntoIterator<Item = Self>>(sources: I) -> Self {
        Self { parts: sources.into_iter().flat_map(|source| source.parts).collect() }
    }
}

impl<K> Default for Sources<'_, K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> fmt::Debug for Source<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.parts.iter().map(|part| &part.name)).finish()
    }
}

impl<K> fmt::Debug for Sources<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
