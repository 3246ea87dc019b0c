//! The pool of idle keep-alive connections.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use steadyloop::{Stop, StopHook};

use super::dial::Dialer;
use super::origin::Origin;
use super::pooled::{IDLE_TIMEOUT, PooledConnection};
use super::verifier::ServerVerifier;
use crate::socket::{Timeout, now};
use crate::tls::Identity;

/// Connections in use have no limit: each blocks a thread, and the caller bounds its threads.
const MAX_IDLE_CONNECTIONS: usize = 128;

pub(super) struct Pool(Mutex<PoolState>);

struct PoolState {
    dialer: Arc<Dialer>,
    /// Oldest first. The newest is reused, so that the extra connections of a burst expire.
    idle: VecDeque<(Instant, PooledConnection)>,
}

/// A connection in use by one request, whose stop signal interrupts it. When this is dropped, the
/// connection returns to the pool if it can be reused.
pub(super) struct Checkout {
    pool: Arc<Pool>,
    stop: Stop,
    held: Option<(PooledConnection, StopHook)>,
}

impl Pool {
    pub(super) fn new(dialer: Dialer) -> Arc<Self> {
        Arc::new(Self(Mutex::new(PoolState { dialer: Arc::new(dialer), idle: VecDeque::new() })))
    }

    /// Closes the idle connections. Those in use are closed when they come back.
    pub(super) fn replace_tls(&self, verifier: &Arc<ServerVerifier>, identity: Option<&Identity>) {
        let tls = verifier.config(identity);
        let proxy_tls = verifier.config(None);
        let mut state = self.0.lock();
        state.dialer = Arc::new(Dialer { tls, proxy_tls, ..Dialer::clone(&state.dialer) });
        state.idle.clear();
    }

    /// Closes the idle connections to `origin`, after a request to it has failed. Whatever ended or
    /// silenced one has likely done so to all, and each would cost a later request its time-out.
    /// A stop counts too, since that is how a caller's own deadline arrives.
    pub(super) fn close_idle(&self, origin: &Origin) {
        self.0.lock().idle.retain(|(_, pooled)| pooled.origin != *origin);
    }

    pub(super) fn check_out(
        self: &Arc<Self>,
        origin: &Origin,
        timeout: Timeout,
        stop: &Stop,
    ) -> io::Result<Checkout> {
        stop.check()?;
        let pooled = self.take(origin)?;
        pooled.control.set_timeout(timeout);
        let hook = pooled.control.interrupt.raise_on(stop);
        Ok(Checkout { pool: Arc::clone(self), stop: stop.clone(), held: Some((pooled, hook)) })
    }

    fn take(&self, origin: &Origin) -> io::Result<PooledConnection> {
        let mut state = self.0.lock();
        let now = now();
        while state.idle.pop_front_if(|(since, _)| now - *since > IDLE_TIMEOUT).is_some() {}
        let newest = state.idle.iter().rposition(|(_, pooled)| pooled.origin == *origin);
        if let Some((_, pooled)) = newest.and_then(|index| state.idle.remove(index)) {
            return Ok(pooled);
        }
        let dialer = Arc::clone(&state.dialer);
        drop(state);
        PooledConnection::new(origin.clone(), dialer)
    }

    fn put(&self, pooled: PooledConnection) {
        let mut state = self.0.lock();
        if Arc::ptr_eq(&state.dialer, &pooled.dialer) && state.idle.len() < MAX_IDLE_CONNECTIONS {
            state.idle.push_back((now(), pooled));
        }
    }
}

impl Checkout {
    pub(super) fn pooled(&mut self) -> &mut PooledConnection {
        &mut self.held.as_mut().expect("a checkout holds its connection until it is dropped").0
    }

    /// Closes the origin's idle connections, unless the body is a stream: a healthy stream also
    /// ends by a stop or an idle time-out.
    pub(super) fn report_failed_body(&mut self) {
        let pool = Arc::clone(&self.pool);
        let pooled = self.pooled();
        if !matches!(pooled.control.timeout(), Timeout::Idle(_)) {
            pool.close_idle(&pooled.origin);
        }
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let Some((pooled, hook)) = self.held.take() else { return };
        // An interrupt cannot be reset, so a raised one must not enter the pool. Removing the hook
        // first ensures that a stop after the check below cannot raise it.
        drop(hook);
        if !self.stop.is_stopped() && pooled.reusable.is_some() {
            self.pool.put(pooled);
        }
    }
}
