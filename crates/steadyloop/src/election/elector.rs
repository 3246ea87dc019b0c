//! One replica's view of one lock, as a plain state machine: it is handed the time and what was
//! read, and says what to write.

use std::time::{Duration, Instant};

use super::lock::Record;
use crate::clock::after;

#[derive(Default)]
pub(super) struct Elector {
    observed: Record,
    /// When this revision was first observed, on the local monotonic clock.
    observed_at: Option<Instant>,
}

impl Elector {
    pub(super) fn record(&self) -> &Record {
        &self.observed
    }

    /// `now` must be from after the read, so that a claim is never thought older than it is.
    pub(super) fn observe(&mut self, record: Option<Record>, now: Instant) {
        // The holder of a deleted record may not know, so its lease must still be waited out.
        let record = record.unwrap_or_else(|| {
            let holder = self.observed.holder.clone().filter(|_| !self.observed.expires_by_itself);
            Record { revision: String::new(), holder, ..self.observed.clone() }
        });
        if self.observed_at.is_none() || record.revision != self.observed.revision {
            self.observed_at = Some(now);
        }
        self.observed = record;
    }

    /// Who holds the lock, unless the lease has expired.
    pub(super) fn holder(&self, now: Instant) -> Option<&str> {
        let has_expired = !self.observed.expires_by_itself
            && self.observed_at.is_some_and(|since| after(since, self.observed.duration) <= now);
        self.observed.holder.as_deref().filter(|_| !has_expired)
    }

    /// What to write to begin a new term, of at least `min_term`.
    pub(super) fn claim(&self, identity: &str, duration: Duration, min_term: u64) -> Record {
        let term = self.observed.term.saturating_add(1).max(min_term);
        Record { holder: Some(identity.to_owned()), duration, term, ..self.observed.clone() }
    }

    pub(super) fn renewal(&self, duration: Duration) -> Record {
        Record { duration, ..self.observed.clone() }
    }

    pub(super) fn release(&self) -> Record {
        Record { holder: None, ..self.observed.clone() }
    }

    pub(super) fn is_held_by(&self, identity: &str, term: u64) -> bool {
        self.observed.holder.as_deref() == Some(identity) && self.observed.term == term
    }
}
