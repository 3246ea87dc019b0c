//! A connection to a port of a pod.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Read, Write};

use parking_lot::Mutex;

use super::channel::{Link, Received, STDIN as DATA, STDOUT as ERROR};
use crate::error::{ErrorKind, Result};

/// Each channel starts with the number of its port.
const PREFIX: usize = 2;

/// One TCP connection to a pod. Like a `TcpStream`, a shared reference reads and writes too, so one
/// thread can do each. Dropping it closes the connection; one direction cannot be closed alone.
///
/// Its errors hold an [`Error`](crate::Error), which [`io::Error::downcast`] gives back.
#[doc(alias = "Portforwarder")]
pub struct PortStream {
    link: Link,
    incoming: Mutex<Incoming>,
}

struct Incoming {
    unread: VecDeque<u8>,
    /// For each channel, how much of its prefix is yet to come.
    to_skip: [usize; 2],
    /// Kept, so that a later read is not taken for a clean end.
    failure: Option<String>,
}

impl PortStream {
    pub(super) fn new(link: Link) -> Self {
        let incoming = Incoming { unread: VecDeque::new(), to_skip: [PREFIX; 2], failure: None };
        Self { link, incoming: Mutex::new(incoming) }
    }

    /// Makes every read and write fail, including one that another thread waits in.
    pub fn shutdown(&self) {
        self.link.hang_up();
    }

    /// Returns once there is something to read, or the pod has closed the connection.
    fn fill(&self, incoming: &mut Incoming) -> Result<()> {
        while incoming.unread.is_empty() {
            if let Some(why) = &incoming.failure {
                return Err(self.link.error(ErrorKind::Connection, why));
            }
            let Received::Message(message) = self.link.receive(false)? else { break };
            let Some((&channel @ (DATA | ERROR), bytes)) = message.split_first() else { continue };
            let to_skip: &mut usize = &mut incoming.to_skip[usize::from(channel)];
            let (skipped, bytes) = bytes.split_at(bytes.len().min(*to_skip));
            *to_skip -= skipped.len();
            if channel == DATA {
                incoming.unread.extend(bytes);
            } else if !bytes.is_empty() {
                incoming.failure = Some(String::from_utf8_lossy(bytes).into_owned());
            }
        }
        Ok(())
    }
}

impl Read for &PortStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut incoming = self.incoming.lock();
        if !buffer.is_empty() {
            self.fill(&mut incoming).map_err(io::Error::other)?;
        }
        incoming.unread.read(buffer)
    }
}

impl Write for &PortStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.link.send(DATA, bytes).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for PortStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl Write for PortStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for PortStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PortStream").field(&self.link.call).finish()
    }
}
