//! One unbroken hold on a lock.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::stop::{Stop, Trigger};

/// Clones share one hold. Once it is over it stays over.
#[derive(Clone, Debug)]
pub(crate) struct Term(Arc<Hold>);

#[derive(Debug)]
struct Hold {
    token: u64,
    valid_until: Mutex<Instant>,
    end: Trigger,
    ended: Stop,
}

impl Term {
    pub(crate) fn new(token: u64, valid_until: Instant) -> Self {
        let (end, ended) = Stop::new();
        Self(Arc::new(Hold { token, valid_until: Mutex::new(valid_until), end, ended }))
    }

    pub(crate) fn token(&self) -> u64 {
        self.0.token
    }

    pub(crate) fn valid_until(&self) -> Instant {
        *self.0.valid_until.lock()
    }

    pub(crate) fn is_over(&self, now: Instant) -> bool {
        self.0.ended.is_stopped() || now >= self.valid_until()
    }

    /// Returns whether the term still stood at `now`, and so was extended.
    pub(crate) fn extend(&self, now: Instant, until: Instant) -> bool {
        let stands = !self.is_over(now);
        if stands {
            *self.0.valid_until.lock() = until;
        }
        stands
    }

    pub(crate) fn end(&self) {
        self.0.end.stop();
    }

    pub(crate) fn ended(&self) -> &Stop {
        &self.0.ended
    }
}
