//! What an election needs from the system that holds its locks.

use std::sync::Arc;
use std::time::Duration;

use crate::context::Context;
use crate::failure::BoxError;

/// A store of named records that can be replaced only if they have not changed.
///
/// Every call must end when [`cx.cutoff()`](Context::cutoff) fires. Replicas never compare their
/// clocks: a record has expired once it has been seen unchanged for its own `duration`.
///
/// Test an implementation with [`check_lock`](super::check_lock).
pub trait Lock: Send + Sync {
    /// The record under `name`, if there is one.
    fn read(&self, name: &str, cx: &Context) -> Result<Option<Record>, BoxError>;

    /// Stores `record` under `name`, if the revision there is still `record.revision`; an empty one
    /// means that there must be no record yet. Returns `None` if it was not.
    ///
    /// The stored record is returned with a revision that it never had before, even when nothing
    /// else changed. A back end may raise the `term` of a new holder, but never lowers it. With
    /// shards, several replicas write one record under one holder's name, and raise its term.
    fn write(&self, name: &str, record: &Record, cx: &Context) -> Result<Option<Record>, BoxError>;

    /// The records whose names start with `prefix`. Sharding needs it.
    ///
    /// A damaged record should be left out, so that it harms no other. Reading or writing it must
    /// then be an error.
    fn list(&self, prefix: &str, cx: &Context) -> Result<Vec<(String, Record)>, BoxError> {
        let _ = (prefix, cx);
        Err("this lock cannot list its records, so it cannot be used for sharding".into())
    }

    /// Deletes the record under `name`, if its revision is still `revision`. Sharding uses it to
    /// tidy up after replicas that are gone; by default their records stay.
    fn remove(&self, name: &str, revision: &str, cx: &Context) -> Result<(), BoxError> {
        let _ = (name, revision, cx);
        Ok(())
    }
}

/// Who holds one lock. Start from [`Record::default`] and set the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The holder's identity, or `None` if the lock is free.
    pub holder: Option<String>,
    /// How long the holder's lease lasts without a renewal.
    pub duration: Duration,
    /// Grows with each new holder, and is kept while the lock is free.
    pub term: u64,
    /// Changes with every write. Only the back end knows what it means.
    pub revision: String,
    /// Set by a back end that frees the lock by itself when its holder is gone. Nobody else then
    /// takes it from a holder, however long the record stays unchanged.
    pub expires_by_itself: bool,
}

macro_rules! forward_lock {
    ($($pointer:ty),*) => {$(
        impl<L: Lock + ?Sized> Lock for $pointer {
            fn read(&self, name: &str, cx: &Context) -> Result<Option<Record>, BoxError> {
                L::read(self, name, cx)
            }

            fn write(
                &self,
                name: &str,
                record: &Record,
                cx: &Context,
            ) -> Result<Option<Record>, BoxError> {
                L::write(self, name, record, cx)
            }

            fn list(&self, prefix: &str, cx: &Context) -> Result<Vec<(String, Record)>, BoxError> {
                L::list(self, prefix, cx)
            }

            fn remove(&self, name: &str, revision: &str, cx: &Context) -> Result<(), BoxError> {
                L::remove(self, name, revision, cx)
            }
        }
    )*};
}

forward_lock!(&L, Arc<L>, Box<L>);
