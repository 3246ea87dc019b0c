//! One unbroken hold on a lock.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::stop::{Stop, Trigger};

/// Clones share one hold. Once it is over it stays over.
#[derive(Clone, Debug)]
pub(crate) struct Term(Arc<TermInner>);

/// Counts as work under a term until it is dropped.
pub(crate) struct TermWork(Term);

#[derive(Debug)]
struct TermInner {
    token: u64,
    state: Mutex<TermState>,
    /// Tells the work to wind down, while the lock is still held.
    retire: (Trigger, Stop),
    /// Says that the lock may no longer be held.
    end: (Trigger, Stop),
}

#[derive(Debug)]
struct TermState {
    valid_until: Instant,
    in_flight: usize,
}

impl Term {
    pub(crate) fn new(token: u64, valid_until: Instant) -> Self {
        let end = Stop::new();
        let state = Mutex::new(TermState { valid_until, in_flight: 0 });
        Self(Arc::new(TermInner { token, state, retire: end.1.child(), end }))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn token(&self) -> u64 {
        self.0.token
    }

    pub(crate) fn valid_until(&self) -> Instant {
        self.0.state.lock().valid_until
    }

    pub(crate) fn is_over(&self, now: Instant) -> bool {
        self.0.end.1.is_stopped() || now >= self.valid_until()
    }

    /// Returns whether the term still stood at `now`, and so was extended.
    pub(crate) fn extend(&self, now: Instant, until: Instant) -> bool {
        let stands = !self.is_over(now);
        if stands {
            self.0.state.lock().valid_until = until;
        }
        stands
    }

    /// Stops when the work should wind down.
    pub(crate) fn retiring(&self) -> &Stop {
        &self.0.retire.1
    }

    /// Stops when the lock may no longer be held.
    pub(crate) fn ended(&self) -> &Stop {
        &self.0.end.1
    }

    pub(crate) fn enter(&self, now: Instant) -> Option<TermWork> {
        let mut state = self.0.state.lock();
        let is_open = !self.is_retiring() && now < state.valid_until;
        is_open.then(|| {
            state.in_flight += 1;
            TermWork(self.clone())
        })
    }

    pub(crate) fn retire(&self) {
        self.0.retire.0.stop();
    }

    pub(crate) fn is_retiring(&self) -> bool {
        self.0.retire.1.is_stopped()
    }

    /// Whether the work has wound down, so that the lock can be given up.
    pub(crate) fn has_retired(&self) -> bool {
        self.is_retiring() && self.0.state.lock().in_flight == 0
    }

    pub(crate) fn end(&self) {
        self.0.end.0.stop();
    }
}

impl Drop for TermWork {
    fn drop(&mut self) {
        self.0.0.state.lock().in_flight -= 1;
    }
}
