//! Waits on sockets in a way that a stop signal can end.

use std::io::{self, PipeReader};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use steadyloop::{Stop, StopHook, Stopped};

/// A pipe that closes on a stop. Any number of threads can wait with one.
pub(crate) struct Alarm {
    rung: PipeReader,
    _hook: StopHook,
}

impl Alarm {
    pub(crate) fn on(stop: &Stop) -> io::Result<Self> {
        let (rung, ring) = io::pipe()?;
        Ok(Self { rung, _hook: stop.on_stop(move || drop(ring)) })
    }

    /// Blocks until one of `sockets` is ready or the time is up, and fails on the stop.
    pub(crate) fn wait<'a>(
        &'a self,
        sockets: &mut Vec<PollFd<'a>>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        sockets.push(PollFd::new(&self.rung, PollFlags::IN));
        while let Err(error) = poll(sockets, timeout.as_ref()) {
            if error != Errno::INTR {
                return Err(error.into());
            }
        }
        let has_rung = sockets.pop().is_some_and(|rung| !rung.revents().is_empty());
        if has_rung { Err(Stopped.into()) } else { Ok(()) }
    }

    /// Connects within `timeout`. The stream does not block.
    pub(crate) fn dial(&self, address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        match socket.connect(&address.into()) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INPROGRESS) => {}
            connected => connected?,
        }
        let mut waits = vec![PollFd::new(&socket, PollFlags::OUT)];
        self.wait(&mut waits, Some(timeout))?;
        if waits[0].revents().is_empty() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        socket.take_error()?.map_or_else(|| Ok(socket.into()), Err)
    }
}
