//! One reusable connection, which serves one request at a time.

use std::io::{self, BufReader};
use std::sync::Arc;
use std::time::Duration;

use steadyloop::Stop;

use super::dial::Dialer;
use super::origin::Origin;
use super::tunnel::Tunnel;
use crate::socket::{Interrupt, Leash, Socket, Wire};

/// How long an unused connection is kept: less than the 90 s after which servers often close one.
pub(super) const MAX_IDLE: Duration = Duration::from_secs(60);
const INPUT_BUFFER: usize = 64 * 1024;

pub(super) struct Lane {
    pub(super) origin: Origin,
    pub(super) dialer: Arc<Dialer>,
    pub(super) leash: Arc<Leash>,
    /// Present only between requests, so that one which fails half-way leaves nothing to reuse.
    pub(super) resting: Option<Connection>,
}

pub(super) struct Connection {
    socket: Socket,
    pub(super) wire: BufReader<Box<dyn Wire>>,
}

impl Lane {
    pub(super) fn new(origin: Origin, dialer: Arc<Dialer>) -> io::Result<Self> {
        Ok(Self { origin, dialer, leash: Leash::new(Interrupt::new()?), resting: None })
    }

    /// The last request's connection, unless the server has since hung up or spoken out of turn.
    pub(super) fn reuse(&mut self) -> Option<Connection> {
        self.resting.take().filter(|it| it.wire.buffer().is_empty() && it.socket.is_quiet())
    }

    /// The proxy that reads this connection's requests and forwards them, if there is one.
    pub(super) fn forwarding_proxy(&self) -> Option<&Tunnel> {
        let proxy = self.dialer.proxy.tunnel_to(&self.origin).ok().flatten();
        proxy.filter(|proxy| proxy.forwards_to(&self.origin))
    }

    pub(super) fn dial(&self, stop: &Stop) -> io::Result<Connection> {
        let (socket, wire) = self.dialer.dial(&self.origin, &self.leash, stop)?;
        Ok(Connection { socket, wire: BufReader::with_capacity(INPUT_BUFFER, wire) })
    }
}
