//! A response's body as it comes off a connection, which can be used again after it.

use std::io::{self, ErrorKind, Read};

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Request, Response, Version};

use super::head;
use super::lane::Connection;
use super::pool::Loan;
use crate::message::{Framing, asks_to_close};

/// The bytes of one body, without its chunks' frames.
pub(super) struct Framed {
    /// `None` after the end, or after a failure.
    connection: Option<Connection>,
    next: Framing,
    is_reusable: bool,
    /// What ended a read that had bytes to give first.
    failure: Option<io::Error>,
    loan: Loan,
}

impl Framed {
    pub(super) fn new(
        request: &Request<&[u8]>,
        head: &Response<()>,
        connection: Connection,
        loan: Loan,
    ) -> io::Result<Self> {
        let next: Framing = head::framing(request.method(), head)?;
        let has = |name| head.headers().contains_key(name);
        // With both, something on the way may have seen the body end elsewhere.
        let is_end_certain = !(has(TRANSFER_ENCODING) && has(CONTENT_LENGTH));
        let is_reusable = head.version() == Version::HTTP_11
            && next != Framing::BytesUntilClose
            && is_end_certain
            && !asks_to_close(request.headers())
            && !asks_to_close(head.headers());
        let connection = Some(connection);
        let mut framed = Self { connection, next, is_reusable, failure: None, loan };
        framed.release_if_ended();
        Ok(framed)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.next == Framing::End
    }

    fn release_if_ended(&mut self) {
        if self.has_ended() {
            self.loan.lane().resting = self.connection.take().filter(|_| self.is_reusable);
        }
    }
}

impl Read for Framed {
    /// Waits for the first byte only, and then takes every chunk that has already come.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled: usize = 0;
        while let Some(Connection { wire, .. }) = &mut self.connection {
            if filled == buffer.len() || filled > 0 && !self.next.can_step(wire.buffer()) {
                return Ok(filled);
            }
            match self.next.step(wire, &mut buffer[filled..]) {
                Ok(amount) => filled += amount,
                Err(error) => {
                    self.connection = None;
                    self.failure = Some(error);
                    self.loan.report_failed_body();
                }
            }
            self.release_if_ended();
        }
        if filled > 0 || self.has_ended() {
            return Ok(filled);
        }
        Err(self.failure.take().unwrap_or_else(|| ErrorKind::UnexpectedEof.into()))
    }
}
