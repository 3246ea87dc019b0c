//! Making a connection: DNS, TCP, a proxy's tunnel, then TLS.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use steadyloop::crossbeam_channel::{bounded, select};
use steadyloop::{Stop, Stopped};

use super::origin::Origin;
use super::proxy::Proxy;
use crate::socket::{IoControl, ReadWrite, Socket, Timeout, now};

#[derive(Clone)]
pub(super) struct Dialer {
    pub(super) tls: Arc<ClientConfig>,
    /// The same roots, with no client certificate.
    pub(super) proxy_tls: Arc<ClientConfig>,
    pub(super) server_name: Option<ServerName<'static>>,
    pub(super) proxy: Proxy,
    pub(super) timeout: Duration,
}

impl Dialer {
    /// Returns the bare socket too, which shows whether the server has hung up.
    pub(super) fn dial(
        &self,
        origin: &Origin,
        control: &Arc<IoControl>,
        stop: &Stop,
    ) -> io::Result<(Socket, Box<dyn ReadWrite>)> {
        let request_timeout = control.timeout();
        let deadlines = [request_timeout.deadline(), Timeout::after(self.timeout).deadline()];
        let earliest = deadlines.into_iter().flatten().min();
        control.set_timeout(earliest.map_or(request_timeout, Timeout::Deadline));

        let proxy = self.proxy.server_for(origin).map_err(io::Error::other)?;
        let socket = match proxy {
            None => connect(origin, control, stop)?,
            Some(proxy) => connect(&proxy.address, control, stop).map_err(|error| {
                let why = format!("cannot be reached: {error}");
                if stop.is_stopped() { error } else { proxy.failure(&why) }
            })?,
        };
        let mut wire: Box<dyn ReadWrite> = Box::new(socket.clone());
        if let Some(proxy) = proxy {
            if proxy.address.tls {
                wire = handshake(wire, &self.proxy_tls, name_of(&proxy.address)?)?;
            }
            if !proxy.forwards_to(origin) {
                proxy.open_tunnel(&mut *wire, origin)?;
            }
        }
        if origin.tls {
            let name = self.server_name.clone().map_or_else(|| name_of(origin), Ok)?;
            wire = handshake(wire, &self.tls, name)?;
        }
        control.set_timeout(request_timeout);
        Ok((socket, wire))
    }
}

fn name_of(origin: &Origin) -> io::Result<ServerName<'static>> {
    ServerName::try_from(origin.host.clone()).map_err(io::Error::other)
}

fn handshake(
    mut wire: Box<dyn ReadWrite>,
    config: &Arc<ClientConfig>,
    name: ServerName<'static>,
) -> io::Result<Box<dyn ReadWrite>> {
    let mut session = ClientConnection::new(Arc::clone(config), name).map_err(io::Error::other)?;
    while session.is_handshaking() {
        session.complete_io(&mut wire)?;
    }
    Ok(Box::new(StreamOwned::new(session, wire)))
}

fn connect(origin: &Origin, control: &Arc<IoControl>, stop: &Stop) -> io::Result<Socket> {
    let deadline = control.timeout().deadline();
    let addresses = resolve(origin, deadline, stop)?;
    let mut first_error = None;
    for (tried, address) in addresses.iter().enumerate() {
        // Each address gets a share of the time, so that a silent one leaves some for the rest.
        let shares = (addresses.len() - tried).min(4) as u32;
        let attempt_deadline =
            deadline.map(|end| now() + end.saturating_duration_since(now()) / shares);
        match Socket::connect(*address, attempt_deadline, control) {
            Ok(socket) => return Ok(socket),
            Err(error) => first_error = first_error.or(Some(error)),
        }
        stop.check()?;
    }
    Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address")))
}

fn resolve(origin: &Origin, deadline: Option<Instant>, stop: &Stop) -> io::Result<Vec<SocketAddr>> {
    let port = origin.port;
    if let Some(ip) = origin.ip() {
        return Ok(vec![(ip, port).into()]);
    }
    if origin.host == "localhost" {
        return Ok(vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]);
    }
    let name = (origin.host.clone(), port);
    look_up(move || Ok(name.to_socket_addrs()?.collect()), deadline, stop)
}

/// The system's resolver cannot be interrupted, so it runs on a thread that can be abandoned.
fn look_up(
    resolver: impl FnOnce() -> io::Result<Vec<SocketAddr>> + Send + 'static,
    deadline: Option<Instant>,
    stop: &Stop,
) -> io::Result<Vec<SocketAddr>> {
    let (sender, answer) = bounded(1);
    let thread = thread::Builder::new().name("http-dns".into());
    let thread = thread.spawn(move || drop(sender.send(resolver())))?;
    let left = deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(now()));
    select! {
        recv(answer) -> addresses => {
            let _ = thread.join();
            addresses.map_err(io::Error::other)?
        }
        recv(stop.receiver()) -> _ => Err(Stopped.into()),
        default(left) => Err(ErrorKind::TimedOut.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frozen_resolver_is_left_on_stop_and_on_time_out() {
        let (_thaw, thawed) = Stop::new();
        let (trigger, stop) = Stop::new();
        let frozen = move || {
            trigger.stop();
            thawed.wait();
            Ok(Vec::new())
        };
        let stopped = look_up(frozen.clone(), None, &stop).unwrap_err();
        assert!(stopped.get_ref().unwrap().is::<Stopped>());
        let late = look_up(frozen, Some(now()), &Stop::never()).unwrap_err();
        assert_eq!(late.kind(), ErrorKind::TimedOut);
    }
}
