//! Taking a response's body out of its framing, with no knowledge of connections.

use std::io::{self, BufReader, ErrorKind, Read};

use crate::message::Framing;

pub(super) struct Decoder {
    /// `None` after a failure.
    next: Option<Framing>,
    /// An error that is held back until the bytes before it have been returned.
    failure: Option<io::Error>,
}

impl Decoder {
    pub(super) fn new(framing: Framing) -> Self {
        Self { next: Some(framing), failure: None }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.next == Some(Framing::End)
    }

    /// Waits for the first byte only, and then takes every chunk that has already come.
    pub(super) fn read(
        &mut self,
        wire: &mut BufReader<impl Read>,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        let mut filled: usize = 0;
        while let Some(next) = &mut self.next {
            let would_wait = filled > 0 && !next.can_step(wire.buffer());
            if *next == Framing::End || filled == buffer.len() || would_wait {
                return Ok(filled);
            }
            match next.step(wire, &mut buffer[filled..]) {
                Ok(amount) => filled += amount,
                Err(error) => {
                    self.next = None;
                    self.failure = Some(error);
                }
            }
        }
        if filled > 0 {
            return Ok(filled);
        }
        Err(self.failure.take().unwrap_or_else(|| ErrorKind::UnexpectedEof.into()))
    }
}
