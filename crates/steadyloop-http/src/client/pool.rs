//! The lanes that no request is using.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use steadyloop::{Stop, StopHook};

use super::dial::Dialer;
use super::lane::{Lane, MAX_IDLE};
use super::origin::Origin;
use super::trust::Trust;
use crate::socket::{Patience, now};
use crate::tls::Identity;

/// There is no limit on lanes in use: each has a thread, and threads are the caller's to bound.
const MAX_IDLE_LANES: usize = 128;

pub(super) struct Pool(Mutex<State>);

struct State {
    dialer: Arc<Dialer>,
    /// Oldest first. The newest is reused, so that those which a burst left behind expire.
    idle: VecDeque<(Instant, Lane)>,
}

/// A lane that follows one request's stop signal, and returns to its pool when dropped.
pub(super) struct Loan {
    pool: Arc<Pool>,
    stop: Stop,
    held: Option<(Lane, StopHook)>,
}

impl Pool {
    pub(super) fn new(dialer: Dialer) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { dialer: Arc::new(dialer), idle: VecDeque::new() })))
    }

    /// No later request uses a connection that was made before this.
    pub(super) fn replace_tls(&self, trust: &Arc<Trust>, identity: Option<&Identity>) {
        let tls = trust.config(identity);
        let proxy_tls = trust.config(None);
        let mut state = self.0.lock();
        state.dialer = Arc::new(Dialer { tls, proxy_tls, ..Dialer::clone(&state.dialer) });
        state.idle.clear();
    }

    /// Closes the idle connections to `origin`, after a request to it has failed. Whatever ended or
    /// silenced one has likely done so to all, and each would cost a later request its time-out.
    /// A stop counts too, since that is how a caller's own deadline arrives.
    pub(super) fn forget(&self, origin: &Origin) {
        self.0.lock().idle.retain(|(_, lane)| lane.origin != *origin);
    }

    pub(super) fn lend(
        self: &Arc<Self>,
        origin: &Origin,
        patience: Patience,
        stop: &Stop,
    ) -> io::Result<Loan> {
        stop.check()?;
        let lane = self.take(origin)?;
        lane.leash.set(patience);
        let hook = lane.leash.interrupt.follow(stop);
        Ok(Loan { pool: Arc::clone(self), stop: stop.clone(), held: Some((lane, hook)) })
    }

    fn take(&self, origin: &Origin) -> io::Result<Lane> {
        let mut state = self.0.lock();
        let now = now();
        while state.idle.pop_front_if(|(since, _)| now - *since > MAX_IDLE).is_some() {}
        let newest = state.idle.iter().rposition(|(_, lane)| lane.origin == *origin);
        if let Some((_, lane)) = newest.and_then(|index| state.idle.remove(index)) {
            return Ok(lane);
        }
        let dialer = Arc::clone(&state.dialer);
        drop(state);
        Lane::new(origin.clone(), dialer)
    }

    fn put(&self, lane: Lane) {
        let mut state = self.0.lock();
        if Arc::ptr_eq(&state.dialer, &lane.dialer) && state.idle.len() < MAX_IDLE_LANES {
            state.idle.push_back((now(), lane));
        }
    }
}

impl Loan {
    pub(super) fn lane(&mut self) -> &mut Lane {
        &mut self.held.as_mut().expect("a loan holds its lane until it is dropped").0
    }

    /// Streams are exempt: a stop or a silence is how a healthy one ends.
    pub(super) fn report_failed_body(&mut self) {
        let pool = Arc::clone(&self.pool);
        let lane = self.lane();
        if !matches!(lane.leash.patience(), Patience::Idle(_)) {
            pool.forget(&lane.origin);
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some((lane, hook)) = self.held.take() else { return };
        // In this order: if the signal has not stopped once the hook is gone, the hook never runs.
        drop(hook);
        if !self.stop.is_stopped() && lane.resting.is_some() {
            self.pool.put(lane);
        }
    }
}
