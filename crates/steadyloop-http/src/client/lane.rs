//! One reusable connection.
//!
//! ureq cannot tell a pooled connection which request is using it, and so whose stop signal and
//! deadline apply. Each lane is therefore an agent of its own, which serves one request at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use steadyloop::Stop;
use ureq::Agent;
use ureq::config::Config;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};

use super::dial::Dialer;
use super::origin::Origin;
use crate::socket::{Interrupt, Leash, Socket, Wire};

/// How long an unused connection is kept: less than the 90 s after which servers often close one.
pub(super) const MAX_IDLE: Duration = Duration::from_secs(60);
const INPUT_BUFFER: usize = 64 * 1024;
const OUTPUT_BUFFER: usize = 32 * 1024;

pub(super) struct Lane {
    pub(super) agent: Agent,
    pub(super) route: Arc<Route>,
}

/// What a lane shares with the connector and the connection inside its agent.
pub(super) struct Route {
    pub(super) origin: Origin,
    pub(super) dialer: Arc<Dialer>,
    pub(super) leash: Arc<Leash>,
    pub(super) exchange: Mutex<Exchange>,
    connected: AtomicBool,
}

/// How far the present request has got.
#[derive(Default)]
pub(super) struct Exchange {
    pub(super) stop: Option<Stop>,
    pub(super) dialed: bool,
    pub(super) sent: bool,
    pub(super) answered: bool,
}

impl Lane {
    pub(super) fn new(origin: Origin, dialer: Arc<Dialer>) -> io::Result<Self> {
        let leash = Leash::new(Interrupt::new()?);
        let (exchange, connected) = Default::default();
        let route = Arc::new(Route { origin, dialer, leash, exchange, connected });
        let config = Config::builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .max_redirects_will_error(false)
            .proxy(None)
            .user_agent(concat!("steadyloop/", env!("CARGO_PKG_VERSION")))
            .max_idle_connections(1)
            .max_idle_age(MAX_IDLE)
            .build();
        let agent = Agent::with_parts(config, LaneConnector(Arc::clone(&route)), ResolveLater);
        Ok(Self { agent, route })
    }

    pub(super) fn is_connected(&self) -> bool {
        self.route.connected.load(Ordering::Relaxed)
    }
}

/// ureq resolves before it looks in its pool. The dialer does it only for a new connection.
#[derive(Debug)]
struct ResolveLater;

impl Resolver for ResolveLater {
    fn resolve(
        &self,
        _: &http::Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        Ok(self.empty())
    }
}

#[derive(Debug)]
struct LaneConnector(Arc<Route>);

impl Connector for LaneConnector {
    type Out = Connection;

    fn connect(
        &self,
        _: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<Connection>, ureq::Error> {
        let route = Arc::clone(&self.0);
        let stop = {
            let mut exchange = route.exchange.lock();
            exchange.dialed = true;
            exchange.stop.clone().unwrap_or_else(Stop::never)
        };
        let (socket, wire) = route.dialer.dial(&route.origin, &route.leash, &stop)?;
        let buffers = LazyBuffers::new(INPUT_BUFFER, OUTPUT_BUFFER);
        route.connected.store(true, Ordering::Relaxed);
        Ok(Some(Connection { route, socket, wire, buffers }))
    }
}

struct Connection {
    route: Arc<Route>,
    socket: Socket,
    wire: Box<dyn Wire>,
    buffers: LazyBuffers,
}

impl Transport for Connection {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        self.route.exchange.lock().sent = true;
        self.wire.write_all(&self.buffers.output()[..amount])?;
        Ok(self.wire.flush()?)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, ureq::Error> {
        let amount = self.wire.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        self.route.exchange.lock().answered |= amount > 0;
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        self.buffers.input().is_empty() && self.socket.is_quiet()
    }

    fn is_tls(&self) -> bool {
        self.route.origin.tls
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.route.connected.store(false, Ordering::Relaxed);
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.origin.fmt(f)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.route.fmt(f)
    }
}
