//! UDP: one thread for a port, and a socket for each client, so that replies find their way back.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use socket2::{Domain, Socket, Type};

use super::listener::Shared;

/// For each port. One more replaces the session that has been idle longest.
const MAX_SESSIONS: usize = 1024;
const MAX_DATAGRAM_BYTES: usize = 65_535;

struct Session {
    socket: UdpSocket,
    endpoint: SocketAddr,
    used: Instant,
}

struct Relay<'a> {
    socket: &'a UdpSocket,
    shared: &'a Shared,
    idle: Duration,
    sessions: BTreeMap<SocketAddr, Session>,
    buffer: Vec<u8>,
}

pub(super) fn serve(socket: &UdpSocket, shared: &Shared, idle: Duration) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let (sessions, buffer) = (BTreeMap::new(), vec![0; MAX_DATAGRAM_BYTES]);
    let mut relay = Relay { socket, shared, idle, sessions, buffer };
    loop {
        let answered = relay.wait()?;
        let now = shared.cx.now();
        relay.sessions.retain(|_, session| now - session.used < idle);
        answered.into_iter().for_each(|client| relay.pass_reply(client, now));
        // A datagram that cannot be passed on is lost, as UDP allows.
        relay.pass_request();
    }
}

impl Relay<'_> {
    /// Blocks until there is something to do, and returns the clients that have a reply.
    fn wait(&self) -> io::Result<Vec<SocketAddr>> {
        let now = self.shared.cx.now();
        let oldest = self.sessions.values().map(|session| session.used).min();
        let sockets = self.sessions.values().map(|session| &session.socket).chain([self.socket]);
        let mut waits = sockets.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        self.shared.alarm.wait(&mut waits, oldest.map(|it| self.idle.saturating_sub(now - it)))?;
        let answered = self.sessions.keys().zip(waits).filter(|(_, it)| !it.revents().is_empty());
        Ok(answered.map(|(client, _)| *client).collect())
    }

    fn pass_reply(&mut self, client: SocketAddr, now: Instant) {
        let Some(session) = self.sessions.get_mut(&client) else { return };
        match session.socket.recv(&mut self.buffer) {
            Ok(length) => {
                session.used = now;
                self.socket.send_to(&self.buffer[..length], client).ok();
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // Nothing listens at the endpoint, so the client's next datagram tries another.
            Err(_) => drop(self.sessions.remove(&client)),
        }
    }

    fn pass_request(&mut self) -> Option<()> {
        let (length, client) = self.socket.recv_from(&mut self.buffer).ok()?;
        let now = self.shared.cx.now();
        let is_live = |session: &Session| {
            now - session.used < self.idle && self.shared.balancer.lock().has(session.endpoint)
        };
        let session = match self.sessions.remove(&client).filter(is_live) {
            Some(session) => session,
            None => self.open_session(client, now)?,
        };
        session.socket.send(&self.buffer[..length]).ok()?;
        self.sessions.insert(client, Session { used: now, ..session });
        Some(())
    }

    fn open_session(&mut self, client: SocketAddr, now: Instant) -> Option<Session> {
        let endpoint = self.shared.balancer.lock().pick(client.ip(), &[], now)?;
        if self.sessions.len() >= MAX_SESSIONS {
            let (&oldest, _) = self.sessions.iter().min_by_key(|(_, session)| session.used)?;
            self.sessions.remove(&oldest);
        }
        // Connecting binds it to the address that leads to the endpoint, and to no other.
        let socket = Socket::new(Domain::for_address(endpoint), Type::DGRAM, None).ok()?;
        socket.set_nonblocking(true).ok()?;
        socket.connect(&endpoint.into()).ok()?;
        Some(Session { socket: socket.into(), endpoint, used: now })
    }
}
