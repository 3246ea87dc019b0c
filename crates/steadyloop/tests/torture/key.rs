//! A key whose own code may panic once.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

use crate::panic_quietly;

/// The one way in which the controller hears of a key, so that no source covers for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Route {
    Poll,
    PollVersions,
    Informer,
    Channel,
    Handle,
    /// `Handle::add_after`.
    Delayed,
    /// Sent by the handle, and finished by a background operation.
    Operation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id(pub(crate) Route, pub(crate) usize);

pub(crate) struct Key {
    pub(crate) id: Id,
    /// How many calls of `Clone`, `Hash`, `Eq` or `Debug` succeed before the one that panics.
    calls_left: Option<Arc<AtomicIsize>>,
}

impl Route {
    pub(crate) const ALL: [Self; 7] = [
        Self::Poll,
        Self::PollVersions,
        Self::Informer,
        Self::Channel,
        Self::Handle,
        Self::Delayed,
        Self::Operation,
    ];

    pub(crate) fn is_listed(self) -> bool {
        matches!(self, Self::Poll | Self::PollVersions | Self::Informer)
    }
}

impl Id {
    pub(crate) fn shard_bytes(self) -> Vec<u8> {
        self.1.to_string().into()
    }

    pub(crate) fn panic_message(self) -> String {
        format!("the code of {self:?} is broken")
    }
}

impl Key {
    pub(crate) fn new(id: Id, panics_after: Option<usize>) -> Self {
        Self { id, calls_left: panics_after.map(|calls| Arc::new((calls as isize).into())) }
    }

    /// A clone for the test's own use, which never panics.
    pub(crate) fn copy(&self) -> Self {
        Self { id: self.id, calls_left: self.calls_left.clone() }
    }

    fn call(&self) {
        if self.calls_left.as_ref().is_some_and(|left| left.fetch_sub(1, Ordering::SeqCst) == 0) {
            panic_quietly(self.id.panic_message());
        }
    }
}

impl Clone for Key {
    fn clone(&self) -> Self {
        self.call();
        self.copy()
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.call();
        self.id.hash(hasher);
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        if self.id == other.id {
            self.call();
        }
        self.id == other.id
    }
}

impl Eq for Key {}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.call();
        self.id.fmt(f)
    }
}
