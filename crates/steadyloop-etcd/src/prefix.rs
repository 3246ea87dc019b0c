//! The keys under one prefix: their cache, and the writes that it is made to show.

use std::fmt;
use std::sync::Arc;

use serde_json::{Value, json};
use steadyloop::informer::Wrote;
use steadyloop::{Context, Informer};

use crate::error::{Error, ErrorKind};
use crate::gateway::{Gateway, Repeat};
use crate::source::{Decode, Source};
use crate::wire::{self, Range, Transaction, encode};

/// The keys under one prefix, cached as `T`. Clones share one cache and one watch.
///
/// Keys are always relative to the prefix. After a reconcile writes through it, that reconcile's
/// key does not run again until the cache shows the write. Writes fail with [`ErrorKind::Deposed`]
/// once the replica has lost its leadership or the key's shard.
pub struct Prefix<T = Entry> {
    gateway: Arc<Gateway>,
    prefix: Arc<str>,
    informer: Informer<String, T>,
}

/// A key with its value.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The key, without the prefix.
    pub key: String,
    /// The value, which `Debug` leaves out.
    pub value: Vec<u8>,
    /// The revision of the last change, for [`Prefix::put_if`] and [`Prefix::delete_if`].
    pub revision: u64,
}

impl<T: Send + Sync + 'static> Prefix<T> {
    pub(crate) fn new(gateway: &Arc<Gateway>, prefix: &str, decode: Arc<Decode<T>>) -> Self {
        let (gateway, prefix) = (Arc::clone(gateway), Arc::from(prefix));
        let source = Source::new(&gateway, &prefix, decode);
        Self { gateway, prefix, informer: Informer::new(source) }
    }

    /// The cache, to read and to name among a controller's sources. Writes work without it.
    pub fn informer(&self) -> &Informer<String, T> {
        &self.informer
    }

    /// Reads `key` from etcd and not from the cache, so that it shows every finished write.
    pub fn get(&self, cx: &Context, key: &str) -> Result<Option<Entry>, Error> {
        let path = self.path(key);
        let range: Range = (self.gateway)
            .call("kv/range", &json!({ "key": encode(&path) }), Repeat::Freely, cx)
            .map_err(|error| error.during(format_args!("read {path:?}")))?;
        let found = range.kvs.into_iter().next();
        Ok(found.map(|kv| Entry {
            key: key.to_owned(),
            value: kv.value,
            revision: kv.mod_revision,
        }))
    }

    /// Sets `key`, and returns its new revision.
    pub fn put(&self, cx: &Context, key: &str, value: impl AsRef<[u8]>) -> Result<u64, Error> {
        self.store(key, None, value.as_ref(), cx)
    }

    /// Sets `key` if it is still at `revision`, where 0 means that it must not exist. Otherwise it
    /// fails with [`ErrorKind::Conflict`].
    pub fn put_if(
        &self,
        cx: &Context,
        key: &str,
        revision: u64,
        value: impl AsRef<[u8]>,
    ) -> Result<u64, Error> {
        self.store(key, Some(revision), value.as_ref(), cx)
    }

    /// Deletes `key`, and returns whether it existed.
    pub fn delete(&self, cx: &Context, key: &str) -> Result<bool, Error> {
        self.remove(key, None, cx)
    }

    /// Deletes `key` if it is still at `revision`. Otherwise it fails with [`ErrorKind::Conflict`].
    pub fn delete_if(&self, cx: &Context, key: &str, revision: u64) -> Result<(), Error> {
        self.remove(key, Some(revision), cx).map(drop)
    }

    fn path(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn store(&self, key: &str, at: Option<u64>, value: &[u8], cx: &Context) -> Result<u64, Error> {
        let path = self.path(key);
        let done = (self.change(key, at, wire::put(&path, value, 0), cx))
            .map_err(|error| error.during(format_args!("put {path:?}")))?;
        self.informer.wrote(cx, Wrote::version(done.header.revision));
        Ok(done.header.revision)
    }

    fn remove(&self, key: &str, at: Option<u64>, cx: &Context) -> Result<bool, Error> {
        let path = self.path(key);
        let done = (self.change(key, at, wire::delete(&path), cx))
            .map_err(|error| error.during(format_args!("delete {path:?}")))?;
        let deletion = done.responses.first().and_then(|it| it.response_delete_range.as_ref());
        let existed = deletion.is_some_and(|deletion| deletion.deleted > 0);
        // A delete of nothing makes no revision, and the watch may never show the one that it reports.
        let revision = done.header.revision;
        let wrote = if existed { Wrote::version(revision) } else { Wrote::deleted(key.to_owned()) };
        self.informer.wrote(cx, wrote);
        Ok(existed)
    }

    fn change(
        &self,
        key: &str,
        at: Option<u64>,
        operation: Value,
        cx: &Context,
    ) -> Result<Transaction, Error> {
        let conditions = Vec::from_iter(at.map(|revision| wire::is_at(&self.path(key), revision)));
        let request = json!({ "compare": conditions, "success": [operation] });
        match self.gateway.call::<Transaction>("kv/txn", &request, Repeat::Never, cx) {
            Ok(done) if done.succeeded => Ok(done),
            Ok(_) if at == Some(0) => Err(Error::new(ErrorKind::Conflict, "it already exists")),
            Ok(_) => Err(Error::new(ErrorKind::Conflict, "it has changed since it was read")),
            Err(error) => {
                if error.is_outcome_unknown() {
                    self.informer.wrote(cx, Wrote::in_doubt(key.to_owned()));
                }
                Err(error)
            }
        }
    }
}

impl<T> Clone for Prefix<T> {
    fn clone(&self) -> Self {
        let Self { gateway, prefix, informer } = self;
        Self {
            gateway: Arc::clone(gateway),
            prefix: Arc::clone(prefix),
            informer: informer.clone(),
        }
    }
}

impl<T> fmt::Debug for Prefix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prefix").field(&self.prefix).finish()
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, revision, .. } = self;
        f.debug_struct("Entry")
            .field("key", key)
            .field("revision", revision)
            .finish_non_exhaustive()
    }
}
