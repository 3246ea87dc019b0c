//! A socket that is read and written at once, under a TLS session that only one may use at a time.

use std::io::{self, ErrorKind, Write};
use std::time::Instant;

use rustix::event::PollFlags;
use steadyloop::{Stop, StopHook};

use super::{Socket, Timeout};

/// Stops a [`Socket`] and its clones from waiting: a read fails with `WouldBlock`, and a write goes
/// to a queue. The waits are here instead, where they hold up nobody who needs the TLS session.
pub(crate) struct Duplex(Socket);

impl Duplex {
    pub(crate) fn of(socket: Socket) -> Self {
        socket.set_timeout(Timeout::Never);
        socket.control.outbox.get_or_init(Default::default);
        Self(socket)
    }

    pub(crate) fn interrupt_on(&self, stop: &Stop) -> StopHook {
        self.0.control.interrupt.raise_on(stop)
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.0.control.outbox.get().is_none_or(|outbox| outbox.lock().unsent.is_empty())
    }

    /// Sends what the system takes now. After a failure the queue stays empty, and every call fails.
    pub(crate) fn send_some(&self) -> io::Result<()> {
        let Some(outbox) = self.0.control.outbox.get() else { return Ok(()) };
        let mut outbox = outbox.lock();
        while outbox.failure.is_none() && !outbox.unsent.is_empty() {
            match (&*self.0.stream).write(outbox.unsent.as_slices().0) {
                Ok(count) => drop(outbox.unsent.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => outbox.failure = Some(error.kind()),
            }
        }
        outbox.unsent.clear();
        outbox.failure.map_or(Ok(()), |kind| Err(kind.into()))
    }

    pub(crate) fn flush(&self) -> io::Result<()> {
        loop {
            self.send_some()?;
            if self.is_drained() {
                return Ok(());
            }
            self.0.control.interrupt.wait(&self.0.stream, PollFlags::OUT, None)?;
        }
    }

    /// Waits until there is something to read, or room to send what is queued, or until `deadline`.
    pub(crate) fn wait_for_either(&self, deadline: Instant) -> io::Result<()> {
        let events = if self.is_drained() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
        match self.0.control.interrupt.wait(&self.0.stream, events, Some(deadline)) {
            Err(error) if error.kind() == ErrorKind::TimedOut => Ok(()),
            outcome => outcome,
        }
    }
}
