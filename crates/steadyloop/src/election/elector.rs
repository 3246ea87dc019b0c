//! One replica's view of one lock, as a plain state machine: it is handed the time and what was
//! read, and says what to write.

use std::time::{Duration, Instant};

use super::lock::Record;
use crate::clock::after;

#[derive(Default)]
pub(super) struct Elector {
    seen: Record,
    /// When `seen` was first seen, on the local monotonic clock.
    seen_since: Option<Instant>,
}

impl Elector {
    pub(super) fn record(&self) -> &Record {
        &self.seen
    }

    /// `now` must be from after the read, so that a claim is never thought older than it is.
    pub(super) fn observe(&mut self, record: Option<Record>, now: Instant) {
        // If the record was deleted, its holder does not know yet and goes on for its duration.
        let record = record.unwrap_or_else(|| {
            let holder = self.seen.holder.clone().filter(|_| !self.seen.expires_by_itself);
            Record { revision: String::new(), holder, ..self.seen.clone() }
        });
        if self.seen_since.is_none() || record.revision != self.seen.revision {
            self.seen_since = Some(now);
        }
        self.seen = record;
    }

    /// Who holds the lock, unless their claim has run out.
    pub(super) fn holder(&self, now: Instant) -> Option<&str> {
        let has_expired = !self.seen.expires_by_itself
            && self.seen_since.is_some_and(|since| after(since, self.seen.duration) <= now);
        self.seen.holder.as_deref().filter(|_| !has_expired)
    }

    /// What to write to begin a new term, of at least `min_term`.
    pub(super) fn claim(&self, identity: &str, duration: Duration, min_term: u64) -> Record {
        let term = self.seen.term.saturating_add(1).max(min_term);
        Record { holder: Some(identity.to_owned()), duration, term, ..self.seen.clone() }
    }

    pub(super) fn renewal(&self, duration: Duration) -> Record {
        Record { duration, ..self.seen.clone() }
    }

    pub(super) fn release(&self) -> Record {
        Record { holder: None, ..self.seen.clone() }
    }

    pub(super) fn names(&self, identity: &str, term: u64) -> bool {
        self.seen.holder.as_deref() == Some(identity) && self.seen.term == term
    }
}
