//! Locks on etcd's leases.
//!
//! A lock has two keys, which are always written together. `holder/NAME` holds the identity and is
//! on a lease, so etcd deletes it when renewals end. `term/NAME` stays, so terms never go back.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steadyloop::election::{Lock, Record};
use steadyloop::{BoxError, Context};

use crate::client::Client;
use crate::error::Error;
use crate::fault::NOT_FOUND;
use crate::gateway::{Gateway, Repeat};
use crate::wire::{self, KeyValue, Lease, Streamed, Transaction, encode};

const FORMAT: u32 = 1;
/// etcd refuses a lease that is much longer.
const MAX_TTL: u64 = 100 * 365 * 24 * 3600;

/// A [`Lock`] whose holders etcd itself expires. [`Client::election`] is the short way to use it.
///
/// A lease lasts for the election's lease duration, rounded up to whole seconds and to etcd's
/// minimum, which is 2 seconds by default.
#[derive(Clone)]
pub struct LeaseLock {
    gateway: Arc<Gateway>,
    holders: String,
    terms: String,
}

/// A lock's name and record, unless it is damaged.
type Decoded = Result<(String, Record), BoxError>;

/// The value of `term/NAME`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    format: u32,
    term: u64,
    duration_ms: u64,
}

/// The state of both keys, so that an expiry changes a record's revision as a write does. Each
/// number is 0 where there is no key.
#[derive(Clone, Copy, Default)]
struct Revision {
    term: u64,
    holder: u64,
    lease: i64,
}

impl Revision {
    fn parse(text: &str) -> Option<Self> {
        if text.is_empty() {
            return Some(Self::default());
        }
        let (term, rest) = text.split_once('/')?;
        let (holder, lease) = rest.split_once('/')?;
        Some(Self {
            term: term.parse().ok()?,
            holder: holder.parse().ok()?,
            lease: lease.parse().ok()?,
        })
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.term, self.holder, self.lease)
    }
}

impl LeaseLock {
    /// Locks that keep their keys under `prefix`.
    pub fn new(client: &Client, prefix: &str) -> Self {
        let (holders, terms) = (format!("{prefix}holder/"), format!("{prefix}term/"));
        Self { gateway: Arc::clone(&client.0), holders, terms }
    }

    fn keys(&self, name: &str) -> [String; 2] {
        [&self.terms, &self.holders].map(|folder| format!("{folder}{name}"))
    }

    /// Reads the terms and the holders that `ranges` select, at one revision.
    fn records(&self, ranges: [Value; 2], cx: &Context) -> Result<Vec<Decoded>, BoxError> {
        let request = json!({ "success": ranges.map(|range| json!({ "request_range": range })) });
        let done: Transaction = self.gateway.call("kv/txn", &request, Repeat::Freely, cx)?;
        let mut ranges = done.responses.into_iter().filter_map(|it| it.response_range);
        let (terms, holders) = ranges.next().zip(ranges.next()).ok_or("etcd left out a range")?;
        let name = |kv: &KeyValue, folder: &str| {
            String::from_utf8_lossy(kv.key.get(folder.len()..).unwrap_or_default()).into_owned()
        };
        let holders: BTreeMap<_, _> =
            holders.kvs.iter().map(|kv| (name(kv, &self.holders), kv)).collect();
        let named_record = |term: &KeyValue| {
            let name = name(term, &self.terms);
            let record = decode(term, holders.get(&name).copied())?;
            Ok((name, record))
        };
        Ok(terms.kvs.iter().map(named_record).collect())
    }

    /// A lease that lasts for `duration` from now, which is `current` if that will do.
    fn lease(&self, current: i64, duration: Duration, cx: &Context) -> Result<i64, Error> {
        let ttl = duration.as_millis().div_ceil(1000).clamp(1, MAX_TTL.into()) as i64;
        if current != 0 {
            let request = json!({ "ID": current.to_string() });
            let renewed = self.gateway.run(cx, Repeat::Freely, |attempt| {
                attempt.call::<Streamed<Lease>>("lease/keepalive", &request)?.into_result()
            })?;
            if renewed.ttl >= ttl {
                return Ok(current);
            }
        }
        // A lease that ends up with no key runs out by itself.
        let request = json!({ "TTL": ttl.to_string() });
        Ok(self.gateway.call::<Lease>("lease/grant", &request, Repeat::Freely, cx)?.id)
    }

    /// Takes `steps` if the lock is still at `expected`, and returns the revision that they made.
    fn swap(
        &self,
        name: &str,
        expected: Revision,
        steps: [Value; 2],
        cx: &Context,
    ) -> Result<Option<u64>, Error> {
        let [term, holder] = self.keys(name);
        let conditions = [wire::is_at(&term, expected.term), wire::is_at(&holder, expected.holder)];
        let request = json!({ "compare": conditions, "success": steps });
        self.gateway.run(cx, Repeat::Never, |attempt| {
            match attempt.call::<Transaction>("kv/txn", &request) {
                Ok(done) => Ok(done.succeeded.then_some(done.header.revision)),
                // The lease ran out between its renewal and this write.
                Err(fault) if fault.has_code(NOT_FOUND) && fault.says("lease") => Ok(None),
                Err(fault) => Err(fault),
            }
        })
    }
}

fn decode(term: &KeyValue, holder: Option<&KeyValue>) -> Result<Record, BoxError> {
    let stored = serde_json::from_slice::<Stored>(&term.value).ok();
    let stored = stored.filter(|stored| stored.format == FORMAT).ok_or_else(|| {
        let key = term.key.escape_ascii();
        format!("the etcd key \"{key}\" is not a lock in format {FORMAT}, so it is left alone")
    })?;
    let revision = Revision {
        term: term.mod_revision,
        holder: holder.map_or(0, |holder| holder.mod_revision),
        lease: holder.map_or(0, |holder| holder.lease),
    };
    let mut record = Record::default();
    record.holder = holder.map(|holder| String::from_utf8_lossy(&holder.value).into_owned());
    record.duration = Duration::from_millis(stored.duration_ms);
    record.term = stored.term;
    record.revision = revision.to_string();
    record.expires_by_itself = revision.lease != 0;
    Ok(record)
}

impl Lock for LeaseLock {
    fn read(&self, name: &str, cx: &Context) -> Result<Option<Record>, BoxError> {
        let ranges = self.keys(name).map(|key| json!({ "key": encode(key) }));
        Ok(self.records(ranges, cx)?.pop().transpose()?.map(|(_, record)| record))
    }

    fn write(&self, name: &str, record: &Record, cx: &Context) -> Result<Option<Record>, BoxError> {
        let Some(expected) = Revision::parse(&record.revision) else { return Ok(None) };
        let [term_key, holder_key] = self.keys(name);
        let (lease, set_holder) = match &record.holder {
            Some(holder) => {
                let lease = self.lease(expected.lease, record.duration, cx)?;
                (lease, wire::put(&holder_key, holder.as_bytes(), lease))
            }
            None => (0, wire::delete(&holder_key)),
        };
        let duration_ms = record.duration.as_millis().try_into().unwrap_or(u64::MAX);
        let stored =
            serde_json::to_vec(&Stored { format: FORMAT, term: record.term, duration_ms })?;
        let written =
            self.swap(name, expected, [wire::put(&term_key, &stored, 0), set_holder], cx)?;
        Ok(written.map(|term| {
            let is_held = record.holder.is_some();
            let mut record = record.clone();
            let holder = if is_held { term } else { 0 };
            record.revision = Revision { term, holder, lease }.to_string();
            record.duration = Duration::from_millis(duration_ms);
            record.expires_by_itself = is_held;
            record
        }))
    }

    fn list(&self, prefix: &str, cx: &Context) -> Result<Vec<(String, Record)>, BoxError> {
        let ranges = self.keys(prefix).map(|start| wire::span(&start, start.as_bytes()));
        Ok(self.records(ranges, cx)?.into_iter().flatten().collect())
    }

    fn remove(&self, name: &str, revision: &str, cx: &Context) -> Result<(), BoxError> {
        if let Some(expected) = Revision::parse(revision) {
            self.swap(name, expected, self.keys(name).map(|key| wire::delete(&key)), cx)?;
        }
        Ok(())
    }
}

impl fmt::Debug for LeaseLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaseLock").field("holders", &self.holders).finish_non_exhaustive()
    }
}
