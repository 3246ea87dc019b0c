//! Where a controller's keys come from.
//!
//! | you learn of changes by | source |
//! |---|---|
//! | receiving from a channel | [`channel`] |
//! | polling | [`poll_versions`], [`poll`], [`every`] |
//! | polling, when a notification or a schedule says so | [`poll_with`] |
//! | a call from your own code, which may wait for the result | [`Handle`] |
//! | a list and a watch | [`Informer::keys`](crate::Informer::keys) and its neighbours |
//! | writes to your database | [`durable::source`](crate::durable::source) |
//! | sources that are added and removed at run time | [`Dynamic`] |

mod channel;
mod dynamic;
mod handle;
mod informer;
mod ledger;
mod poll;
mod poll_call;
mod producer;
mod sink;
mod waiter;

use std::fmt;
use std::sync::Arc;

use crate::informer::AnyInformer;
pub use channel::channel;
pub use dynamic::Dynamic;
pub(crate) use dynamic::Edit;
pub use handle::Handle;
pub(crate) use informer::{Mapped, Mapper};
pub(crate) use ledger::{Host, Ledger, Turn};
pub use poll::{every, poll, poll_versions, poll_with};
pub use poll_call::{PollCall, PollWaker};
pub(crate) use producer::{Producer, ProducerStatus};
pub(crate) use sink::Sink;
pub(crate) use waiter::Waiter;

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
    pub(crate) held: Vec<Arc<dyn Send + Sync>>,
}

pub(crate) enum SourceKind<'a, K> {
    Informer(Arc<dyn AnyInformer>, Option<Box<dyn Mapper<K> + 'a>>),
    Producer(Arc<dyn Producer<K> + 'a>),
    /// The controller turns it into a producer when it starts.
    Durable(Arc<dyn Ledger<K>>),
    Handle(Handle<K>),
    Dynamic(Dynamic<K>),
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

    /// Keeps `value` alive until this source is dropped or, once a controller has it, has stopped.
    #[doc(hidden)]
    pub fn holding(mut self, value: Arc<impl Send + Sync + 'static>) -> Self {
        for part in &mut self.parts {
            part.held.push(value.clone());
        }
        self
    }

    fn none() -> Self {
        Self { parts: Vec::new() }
    }

    pub(crate) fn one(name: impl Into<Arc<str>>, kind: SourceKind<'a, K>) -> Self {
        Self { parts: vec![NamedSource { name: name.into(), kind, held: Vec::new() }] }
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
