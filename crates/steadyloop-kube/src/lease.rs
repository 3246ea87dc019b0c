//! Leases as the lock of an election, in the form that client-go reads and writes.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use parking_lot::Mutex;
use steadyloop::election::{Lock, Record};
use steadyloop::{BoxError, Context, Election, Rate};

use crate::api::{Api, Delete};
use crate::client::Client;
use crate::error::{ErrorKind, Result};
use crate::key::ObjectKey;

impl Client {
    /// An election on the Lease called `name` in this client's [namespace](Self::namespace), for
    /// `Manager::election`. Go programs can take part in the same one.
    pub fn election(&self, name: &str) -> Election {
        Election::new(LeaseLock::new(self), name)
    }
}

/// The Leases of one namespace as a [`Lock`]. [`Client::election`] is the short way to use it.
///
/// It needs `get`, `create` and `update` on `leases.coordination.k8s.io`, and for sharding also
/// `list` and `delete`. A Lease's `leaseTransitions` is the term.
#[derive(Debug)]
pub struct LeaseLock {
    leases: Api<Lease>,
    /// Each Lease as last seen, so that a renewal is one request and keeps the other fields.
    seen: Mutex<BTreeMap<String, Lease>>,
}

impl LeaseLock {
    /// A lock in `client`'s namespace, exempt from the client's rate limit.
    pub fn new(client: &Client) -> Self {
        let leases = client.with_rate(Rate::UNLIMITED).api().within(client.namespace());
        Self { leases, seen: Mutex::default() }
    }

    fn fetch(&self, name: &str, cx: &Context) -> Result<Option<Lease>> {
        self.leases.get(cx, &ObjectKey::cluster(name))
    }

    fn remember(&self, name: &str, lease: Lease) -> Record {
        let record = record_of(&lease);
        self.seen.lock().insert(name.to_owned(), lease);
        record
    }

    /// The Lease at `revision`, or `None` if it has changed since.
    fn at_revision(&self, name: &str, revision: &str, cx: &Context) -> Result<Option<Lease>> {
        let is_at = |lease: &Lease| lease.metadata.resource_version.as_deref() == Some(revision);
        let seen = self.seen.lock().get(name).cloned().filter(is_at);
        if seen.is_some() { Ok(seen) } else { Ok(self.fetch(name, cx)?.filter(is_at)) }
    }
}

impl Lock for LeaseLock {
    fn read(&self, name: &str, cx: &Context) -> Result<Option<Record>, BoxError> {
        Ok(self.fetch(name, cx)?.map(|lease| self.remember(name, lease)))
    }

    fn write(&self, name: &str, record: &Record, cx: &Context) -> Result<Option<Record>, BoxError> {
        let is_new = record.revision.is_empty();
        let old = if is_new {
            Some(Lease::default())
        } else {
            self.at_revision(name, &record.revision, cx)?
        };
        let Some(mut lease) = old else { return Ok(None) };
        lease.metadata.name = Some(name.to_owned());
        lease.metadata.managed_fields = None;
        fill_in(lease.spec.get_or_insert_default(), record, cx)?;
        let sent =
            if is_new { self.leases.create(cx, &lease) } else { self.leases.update(cx, &lease) };
        match sent {
            Ok(stored) => Ok(Some(self.remember(name, stored.object()?))),
            Err(error) => match error.kind() {
                ErrorKind::AlreadyExists | ErrorKind::Conflict => Ok(None),
                ErrorKind::NotFound if !is_new => Ok(None),
                _ => Err(error.into()),
            },
        }
    }

    fn list(&self, prefix: &str, cx: &Context) -> Result<Vec<(String, Record)>, BoxError> {
        let leases = self.leases.list(cx)?.into_iter();
        let named = leases.filter_map(|lease| Some((lease.metadata.name.clone()?, lease)));
        let wanted = named.filter(|(name, _)| name.starts_with(prefix));
        Ok(wanted.map(|(name, lease)| (name, record_of(&lease))).collect())
    }

    fn remove(&self, name: &str, revision: &str, cx: &Context) -> Result<(), BoxError> {
        self.seen.lock().remove(name);
        let unchanged = Delete::new().if_version(revision);
        match self.leases.delete_with(cx, &ObjectKey::cluster(name), &unchanged) {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn record_of(lease: &Lease) -> Record {
    let spec = lease.spec.clone().unwrap_or_default();
    let unsigned = |number: Option<i32>| u64::try_from(number.unwrap_or(0)).unwrap_or(0);
    let mut record = Record::default();
    record.holder = spec.holder_identity.filter(|holder| !holder.is_empty());
    record.duration = Duration::from_secs(unsigned(spec.lease_duration_seconds));
    record.term = unsigned(spec.lease_transitions);
    record.revision = lease.metadata.resource_version.clone().unwrap_or_default();
    record
}

fn fill_in(spec: &mut LeaseSpec, record: &Record, cx: &Context) -> Result<(), BoxError> {
    let mut now = Timestamp::from_microsecond(Timestamp::try_from(cx.wall())?.as_microsecond())?;
    // A write that changes nothing gets no new version, and others would not see the renewal.
    if let Some(MicroTime(last)) = spec.renew_time
        && (0..1000).contains(&last.duration_since(now).as_micros())
    {
        now = last.checked_add(SignedDuration::from_micros(1))?;
    }
    let holder = Some(record.holder.clone().unwrap_or_default());
    if spec.holder_identity != holder {
        (spec.holder_identity, spec.acquire_time) = (holder, Some(MicroTime(now)));
    }
    // Rounded up, so that no candidate takes over while the holder still believes that it leads.
    let seconds = record.duration.as_nanos().div_ceil(1_000_000_000).max(1);
    spec.lease_duration_seconds = Some(i32::try_from(seconds).unwrap_or(i32::MAX));
    spec.lease_transitions = Some(i32::try_from(record.term)?);
    spec.renew_time = Some(MicroTime(now));
    Ok(())
}
