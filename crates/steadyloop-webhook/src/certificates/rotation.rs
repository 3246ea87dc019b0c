//! The steps of a rotation, as a state machine that is handed the time.
//!
//! 1. At half its life, or when it lacks a host, the current certificate gets a successor, whose
//!    authority joins the bundle.
//! 2. Once every `caBundle` has held that bundle for the overlap, the successor is served.
//! 3. The old authority stays in the bundle until it expires, for replicas that are cut off.

use serde::{Deserialize, Serialize};

use super::issue::{Certificate, Keys};

pub(super) const FORMAT: u64 = 1;
/// Seconds for every API server to hear of a new `caBundle`.
const LONGEST_OVERLAP: u64 = 600;
/// The same while calls to a new host fail, until the successor is served.
const URGENT_OVERLAP: u64 = 10;
/// Bounds a certificate, should a program have another host each time it starts.
const MAX_HOSTS: usize = 32;
/// Bounds the bundle, should replicas with different settings replace each other's certificates.
const MAX_RETIRED: usize = 4;

/// What the Secret holds. Times are in seconds from 1970.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rotation {
    format: u64,
    pub(super) current: Certificate,
    next: Option<Certificate>,
    /// Since when every `caBundle` has had the authority of `next`.
    trusted_since: Option<u64>,
    retired: Vec<Retired>,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
struct Retired {
    authority: String,
    expires: u64,
}

/// What one replica wants of its certificate.
pub(super) struct Policy {
    pub(super) hosts: Vec<String>,
    /// In seconds.
    pub(super) lifetime: u64,
    pub(super) keys: Keys,
}

impl Policy {
    pub(super) fn is_met_by(&self, certificate: &Certificate) -> bool {
        self.hosts.iter().all(|host| certificate.hosts.contains(host))
    }

    fn issue(&self, hosts: &[String], now: u64) -> Result<Certificate, rcgen::Error> {
        Certificate::issue(hosts, now, self.lifetime, self.keys)
    }
}

impl Rotation {
    pub(super) fn begin(policy: &Policy, now: u64) -> Result<Self, rcgen::Error> {
        let current = policy.issue(&policy.hosts, now)?;
        Ok(Self { format: FORMAT, current, next: None, trusted_since: None, retired: Vec::new() })
    }

    /// The authorities that API servers must trust, in PEM.
    pub(super) fn bundle(&self) -> String {
        let live =
            [&self.current].into_iter().chain(&self.next).map(|each| each.authority.as_str());
        self.retired.iter().map(|each| each.authority.as_str()).chain(live).collect()
    }

    pub(super) fn is_usable(&self) -> bool {
        [&self.current].into_iter().chain(&self.next).all(|each| each.identity().is_ok())
    }

    /// The state after one step. `is_trusted` says whether every `caBundle` is this one's bundle.
    pub(super) fn step(
        &self,
        policy: &Policy,
        now: u64,
        is_trusted: bool,
    ) -> Result<Self, rcgen::Error> {
        let mut state: Self = self.clone();
        let is_due: bool = now >= self.due(policy);
        let newest: &Certificate = self.next.as_ref().unwrap_or(&self.current);
        // The other hosts stay, since other replicas may be called by them.
        let successor = || {
            let others = newest.hosts.iter().filter(|host| !policy.hosts.contains(host));
            let hosts = policy.hosts.iter().chain(others).take(MAX_HOSTS);
            policy.issue(&Vec::from_iter(hosts.cloned()), now)
        };
        match &self.next {
            _ if !policy.is_met_by(newest) => {
                (state.next, state.trusted_since) = (Some(successor()?), None);
            }
            // There is nothing left to overlap with.
            Some(next) if now >= self.current.expires => state.serve(next.clone()),
            None if now >= self.current.expires => state.serve(successor()?),
            Some(_) if !is_trusted => state.trusted_since = None,
            Some(_) if self.trusted_since.is_none() => state.trusted_since = Some(now),
            Some(next) if is_due => state.serve(next.clone()),
            None if is_due => state.next = Some(successor()?),
            _ => return Ok(state),
        }
        state.retired.retain(|retired| retired.expires > now);
        state.retired.drain(..state.retired.len().saturating_sub(MAX_RETIRED));
        Ok(state)
    }

    /// When the next step is due, if every `caBundle` stays as it should be.
    pub(super) fn due(&self, policy: &Policy) -> u64 {
        let longest =
            if policy.is_met_by(&self.current) { LONGEST_OVERLAP } else { URGENT_OVERLAP };
        let overlap: u64 = (policy.lifetime / 5).min(longest);
        match self.trusted_since {
            Some(since) => since.saturating_add(overlap).min(self.current.expires),
            None => self.current.expires.saturating_sub(policy.lifetime / 2),
        }
    }

    fn serve(&mut self, certificate: Certificate) {
        let Certificate { authority, expires, .. } =
            std::mem::replace(&mut self.current, certificate);
        self.retired.push(Retired { authority, expires });
        (self.next, self.trusted_since) = (None, None);
    }
}
