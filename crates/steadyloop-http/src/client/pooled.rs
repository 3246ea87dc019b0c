//! One reusable connection, which serves one request at a time.

use std::io::{self, BufReader};
use std::sync::Arc;
use std::time::Duration;

use steadyloop::Stop;

use super::dial::Dialer;
use super::origin::Origin;
use super::proxy_server::ProxyServer;
use crate::socket::{Interrupt, IoControl, ReadWrite, Socket};

/// How long an unused connection is kept: less than the 90 s after which servers often close one.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const INPUT_BUFFER: usize = 64 * 1024;

pub(super) struct PooledConnection {
    pub(super) origin: Origin,
    pub(super) dialer: Arc<Dialer>,
    pub(super) control: Arc<IoControl>,
    /// `None` during a request. It is put back only after a whole response has been read.
    pub(super) reusable: Option<Connection>,
}

pub(super) struct Connection {
    pub(super) socket: Socket,
    pub(super) wire: BufReader<Box<dyn ReadWrite>>,
}

impl PooledConnection {
    pub(super) fn new(origin: Origin, dialer: Arc<Dialer>) -> io::Result<Self> {
        Ok(Self { origin, dialer, control: IoControl::new(Interrupt::new()?), reusable: None })
    }

    /// The last request's connection, unless the server has since closed it or sent more.
    pub(super) fn reuse(&mut self) -> Option<Connection> {
        self.reusable
            .take()
            .filter(|reusable| reusable.wire.buffer().is_empty() && reusable.socket.has_no_input())
    }

    /// The proxy that reads this connection's requests and forwards them, if there is one.
    pub(super) fn forwarding_proxy(&self) -> Option<&ProxyServer> {
        let proxy = self.dialer.proxy.server_for(&self.origin).ok().flatten();
        proxy.filter(|proxy| proxy.forwards_to(&self.origin))
    }

    pub(super) fn dial(&self, stop: &Stop) -> io::Result<Connection> {
        let (socket, wire) = self.dialer.dial(&self.origin, &self.control, stop)?;
        Ok(Connection { socket, wire: BufReader::with_capacity(INPUT_BUFFER, wire) })
    }
}
