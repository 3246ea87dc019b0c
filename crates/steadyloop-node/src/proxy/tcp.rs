//! TCP: a thread for each connection, which copies both ways.

use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use socket2::{Domain, SockRef, Socket, Type};

use super::listener::Shared;

/// For each port. One more is reset at once.
const MAX_CONNECTIONS: usize = 10_000;
const BUFFER_BYTES: usize = 16 * 1024;
const STACK_BYTES: usize = 256 * 1024;
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    // The standard library's backlog of 128 would drop a burst of clients.
    socket.listen(4096)?;
    Ok(socket.into())
}

pub(super) fn serve(listener: &TcpListener, shared: &Shared) -> io::Result<()> {
    // Each connection holds a clone, so its count is theirs.
    let seat = Arc::new(());
    thread::scope(|scope| {
        loop {
            shared.alarm.wait(&mut vec![PollFd::new(listener, PollFlags::IN)], None)?;
            let accepted = listener.accept().and_then(|(client, peer)| {
                if Arc::strong_count(&seat) > MAX_CONNECTIONS {
                    reset_on_close(&client);
                    return Ok(());
                }
                let seat = Arc::clone(&seat);
                let thread = thread::Builder::new().name("proxy-stream".into());
                let connection = move || {
                    forward(&client, peer.ip(), shared);
                    drop(seat);
                };
                thread.stack_size(STACK_BYTES).spawn_scoped(scope, connection).map(drop)
            });
            if let Some(error) = accepted.err().filter(|error| error.kind() != WouldBlock) {
                // Out of descriptors or threads, most likely, which only time can mend.
                log::warn!("the proxy cannot take a connection on {}: {error}", shared.port);
                shared.cx.sleep(Duration::from_millis(100))?;
            }
        }
    })
}

fn forward(client: &TcpStream, peer: IpAddr, shared: &Shared) {
    let Some(server) = dial(peer, shared) else { return reset_on_close(client) };
    if let Err(error) = copy_both_ways(client, &server, shared) {
        log::debug!("a connection from {peer} to {} broke: {error}", shared.port);
        // A plain close would pass a broken stream off as a whole one.
        reset_on_close(client);
        reset_on_close(&server);
    }
}

/// Tries each endpoint once, including those that appear meanwhile.
fn dial(peer: IpAddr, shared: &Shared) -> Option<TcpStream> {
    let mut failed = Vec::new();
    while !shared.cx.stop().is_stopped() {
        let endpoint = shared.balancer.lock().pick(peer, &failed, shared.cx.now())?;
        match shared.alarm.dial(endpoint, DIAL_TIMEOUT) {
            Ok(server) => return Some(server),
            Err(error) => log::debug!("{}: cannot reach {endpoint}: {error}", shared.port),
        }
        failed.push(endpoint);
    }
    None
}

fn copy_both_ways(client: &TcpStream, server: &TcpStream, shared: &Shared) -> io::Result<()> {
    for stream in [client, server] {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        SockRef::from(stream).set_keepalive(true)?;
    }
    let mut directions = [Direction::new(client, server), Direction::new(server, client)];
    loop {
        let mut waits: Vec<_> = directions.iter().filter_map(Direction::awaited).collect();
        if waits.is_empty() {
            return Ok(());
        }
        shared.alarm.wait(&mut waits, None)?;
        for direction in &mut directions {
            match direction.advance() {
                Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {}
                advanced => advanced?,
            }
        }
    }
}

fn reset_on_close(stream: &TcpStream) {
    SockRef::from(stream).set_linger(Some(Duration::ZERO)).ok();
}

/// Half of a connection. It ends by itself, so that the other half can go on.
struct Direction<'a> {
    from: &'a TcpStream,
    to: &'a TcpStream,
    buffer: Vec<u8>,
    unsent: Range<usize>,
    has_ended: bool,
}

impl<'a> Direction<'a> {
    fn new(from: &'a TcpStream, to: &'a TcpStream) -> Self {
        Self { from, to, buffer: vec![0; BUFFER_BYTES], unsent: 0..0, has_ended: false }
    }

    fn awaited(&self) -> Option<PollFd<'a>> {
        if self.has_ended {
            None
        } else if self.unsent.is_empty() {
            Some(PollFd::new(self.from, PollFlags::IN))
        } else {
            Some(PollFd::new(self.to, PollFlags::OUT))
        }
    }

    fn advance(&mut self) -> io::Result<()> {
        if self.has_ended {
            return Ok(());
        }
        if self.unsent.is_empty() {
            self.unsent = 0..self.from.read(&mut self.buffer)?;
        }
        if self.unsent.is_empty() {
            self.has_ended = true;
            // If the peer is gone already, the other half finds out, after what it has yet to send.
            self.to.shutdown(Shutdown::Write).ok();
            return Ok(());
        }
        self.unsent.start += self.to.write(&self.buffer[self.unsent.clone()])?;
        Ok(())
    }
}
