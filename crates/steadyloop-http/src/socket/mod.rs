//! TCP sockets whose waits end at a deadline, or when another thread interrupts them.

#[cfg(feature = "websocket")]
mod duplex;

use std::collections::VecDeque;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use socket2::{Domain, SockRef, TcpKeepalive, Type};
use steadyloop::{Stop, StopHook, Stopped};

#[cfg(feature = "websocket")]
pub(crate) use duplex::Duplex;

/// Some systems refuse a longer `poll`.
const MAX_POLL_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const KEEPALIVE: Duration = Duration::from_secs(30);

#[allow(clippy::disallowed_methods, reason = "the kernel's sockets run on the system's time")]
pub(crate) fn now() -> Instant {
    Instant::now()
}

/// A byte stream: a [`Socket`], or TLS over one.
pub(crate) trait ReadWrite: Read + Write + Send + Sync {}

impl<T: Read + Write + Send + Sync> ReadWrite for T {}

/// A stop signal that `poll` can wait for. Once raised, it stays raised.
pub(crate) struct Interrupt {
    raised: AtomicBool,
    reader: PipeReader,
    writer: PipeWriter,
}

impl Interrupt {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        let (reader, writer) = io::pipe()?;
        Ok(Arc::new(Self { raised: AtomicBool::new(false), reader, writer }))
    }

    pub(crate) fn raise_on(self: &Arc<Self>, stop: &Stop) -> StopHook {
        let interrupt = Arc::clone(self);
        stop.on_stop(move || {
            if !interrupt.raised.swap(true, Ordering::AcqRel) {
                // One byte always fits in an empty pipe whose reader is open.
                let _ = (&interrupt.writer).write(&[0]);
            }
        })
    }

    fn check(&self) -> Result<(), Stopped> {
        if self.raised.load(Ordering::Acquire) { Err(Stopped) } else { Ok(()) }
    }

    /// Waits until `source` has one of `events`, or has failed.
    pub(crate) fn wait(
        &self,
        source: &impl AsFd,
        events: PollFlags,
        deadline: Option<Instant>,
    ) -> io::Result<()> {
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(now()));
            let timeout = left.and_then(|left| Timespec::try_from(left.min(MAX_POLL_TIMEOUT)).ok());
            let mut waits = [PollFd::new(source, events), PollFd::new(&self.reader, PollFlags::IN)];
            match poll(&mut waits, timeout.as_ref()) {
                Ok(_) | Err(Errno::INTR) => self.check()?,
                Err(error) => return Err(error.into()),
            }
            if !waits[0].revents().is_empty() {
                return Ok(());
            }
            if deadline.is_some_and(|deadline| now() >= deadline) {
                return Err(ErrorKind::TimedOut.into());
            }
        }
    }
}

/// How long reads and writes may take.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Timeout {
    Never,
    /// All of them together end by this moment.
    Deadline(Instant),
    /// Each of them may wait this long.
    Idle(Duration),
}

impl Timeout {
    pub(crate) fn after(timeout: Duration) -> Self {
        now().checked_add(timeout).map_or(Self::Never, Self::Deadline)
    }

    /// When a wait that begins now ends.
    pub(crate) fn deadline(self) -> Option<Instant> {
        match self {
            Self::Never => None,
            Self::Deadline(deadline) => Some(deadline),
            Self::Idle(timeout) => now().checked_add(timeout),
        }
    }
}

/// A socket's time-out and interrupt. It is shared, so that the time-out can be changed once the
/// socket is wrapped in TLS.
pub(crate) struct IoControl {
    pub(crate) interrupt: Arc<Interrupt>,
    timeout: Mutex<Timeout>,
    /// Only the socket of a WebSocket has one, and then it never waits.
    outbox: OnceLock<Mutex<Outbox>>,
}

#[derive(Default)]
struct Outbox {
    unsent: VecDeque<u8>,
    #[cfg(feature = "websocket")]
    failure: Option<ErrorKind>,
}

impl IoControl {
    pub(crate) fn new(interrupt: Arc<Interrupt>) -> Arc<Self> {
        Arc::new(Self { interrupt, timeout: Mutex::new(Timeout::Never), outbox: OnceLock::new() })
    }

    pub(crate) fn timeout(&self) -> Timeout {
        *self.timeout.lock()
    }

    pub(crate) fn set_timeout(&self, timeout: Timeout) {
        *self.timeout.lock() = timeout;
    }

    /// Called before every read and write, so that a peer that never blocks us can be cut off too.
    fn check(&self) -> io::Result<()> {
        self.interrupt.check()?;
        match self.timeout() {
            Timeout::Deadline(deadline) if now() >= deadline => Err(ErrorKind::TimedOut.into()),
            _ => Ok(()),
        }
    }
}

/// A TCP connection that blocks only as long as its [`IoControl`] allows. Clones share it.
#[derive(Clone)]
pub(crate) struct Socket {
    stream: Arc<TcpStream>,
    control: Arc<IoControl>,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream, control: Arc<IoControl>) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
        SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
        Ok(Self { stream: Arc::new(stream), control })
    }

    pub(crate) fn connect(
        address: SocketAddr,
        deadline: Option<Instant>,
        control: &Arc<IoControl>,
    ) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        match socket.connect(&address.into()) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INPROGRESS) => {
                control.interrupt.wait(&socket, PollFlags::OUT, deadline)?;
                socket.take_error()?.map_or(Ok(()), Err)?;
            }
            connected => connected?,
        }
        Self::new(socket.into(), Arc::clone(control))
    }

    /// Whether the peer has neither sent anything nor hung up.
    pub(crate) fn has_no_input(&self) -> bool {
        self.stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// A handle on the same connection with no time-out. It shares the interrupt.
    pub(crate) fn with_own_timeout(&self) -> Self {
        let control = IoControl::new(Arc::clone(&self.control.interrupt));
        Self { stream: Arc::clone(&self.stream), control }
    }

    pub(crate) fn set_timeout(&self, timeout: Timeout) {
        self.control.set_timeout(timeout);
    }

    pub(crate) fn shut(&self, direction: Shutdown) {
        // It fails only on a connection that is gone already.
        let _ = self.stream.shutdown(direction);
    }

    fn when_ready(
        &self,
        events: PollFlags,
        mut attempt: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            self.control.check()?;
            match attempt(&self.stream) {
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock
                        && self.control.outbox.get().is_none() =>
                {
                    let deadline = self.control.timeout().deadline();
                    self.control.interrupt.wait(&self.stream, events, deadline)?;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                done => return done,
            }
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::IN, |mut stream| stream.read(buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(outbox) = self.control.outbox.get() {
            return outbox.lock().unsent.write(bytes);
        }
        let written = self.when_ready(PollFlags::OUT, |mut stream| stream.write(bytes));
        if written.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
            // TLS drops a write's error and writes again, which must not begin a second wait.
            self.set_timeout(Timeout::Deadline(now()));
        }
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_write_that_timed_out_is_the_last_even_if_the_peer_then_reads() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut socket = Socket::new(stream, IoControl::new(Interrupt::new().unwrap())).unwrap();
        socket.set_timeout(Timeout::Idle(Duration::from_millis(30)));
        let mut sent = 0;
        while let Ok(count) = socket.write(&[0; 1 << 16]) {
            sent += count;
        }
        listener.accept().unwrap().0.read_exact(&mut vec![0; sent]).unwrap();
        assert_eq!(socket.write(b"more").unwrap_err().kind(), ErrorKind::TimedOut);
    }
}
