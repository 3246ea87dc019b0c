//! Finding the end of a response's body, after which its connection can be used again.

use std::io::{self, BufRead, ErrorKind, Read};

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Method, Request, Response, StatusCode, Version};
use httparse::Status;

use super::head::not_http;
use super::lane::Connection;
use super::pool::Loan;
use crate::server::asks_to_close;

const MAX_LINE: u64 = 4096;

/// The bytes of one body, without its chunks' frames.
pub(super) struct Framed {
    /// `None` after the end, or after a failure.
    connection: Option<Connection>,
    next: Next,
    is_reusable: bool,
    loan: Loan,
}

#[derive(Clone, Copy, PartialEq)]
enum Next {
    Bytes(u64),
    BytesUntilClose,
    ChunkSize,
    ChunkBytes(u64),
    ChunkEnd,
    Trailer,
    End,
}

impl Framed {
    pub(super) fn new(
        request: &Request<&[u8]>,
        head: &Response<()>,
        connection: Connection,
        loan: Loan,
    ) -> io::Result<Self> {
        let has_no_body = request.method() == Method::HEAD
            || matches!(head.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let next = if has_no_body { Next::End } else { first_part(head)? };
        let is_reusable = head.version() == Version::HTTP_11
            && next != Next::BytesUntilClose
            && !asks_to_close(request.headers())
            && !asks_to_close(head.headers());
        let mut framed = Self { connection: Some(connection), next, is_reusable, loan };
        framed.move_to(next);
        Ok(framed)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.next == Next::End
    }

    fn move_to(&mut self, next: Next) {
        self.next = match next {
            Next::Bytes(0) => Next::End,
            Next::ChunkBytes(0) => Next::ChunkEnd,
            other => other,
        };
        if self.has_ended() {
            self.loan.lane().resting = self.connection.take().filter(|_| self.is_reusable);
        }
    }

    /// Whether a step would not have to wait.
    fn is_ready(&self) -> bool {
        let buffered = self.connection.as_ref().map_or(&[][..], |it| it.wire.buffer());
        match self.next {
            Next::ChunkSize | Next::ChunkEnd | Next::Trailer => buffered.contains(&b'\n'),
            _ => !buffered.is_empty(),
        }
    }

    /// Reads one line of framing, or some of the body into `buffer`.
    fn step(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wire =
            &mut self.connection.as_mut().ok_or_else(|| not_http("its body broke off"))?.wire;
        let (amount, next) = match self.next {
            Next::Bytes(left) | Next::ChunkBytes(left) => {
                let amount = wire.take(left).read(buffer)?;
                let left = left - amount as u64;
                match self.next {
                    _ if amount == 0 => return Err(ErrorKind::UnexpectedEof.into()),
                    Next::Bytes(_) => (amount, Next::Bytes(left)),
                    _ => (amount, Next::ChunkBytes(left)),
                }
            }
            Next::BytesUntilClose => match wire.read(buffer)? {
                0 => (0, Next::End),
                amount => (amount, Next::BytesUntilClose),
            },
            Next::ChunkSize => match chunk_size(&line(wire)?)? {
                0 => (0, Next::Trailer),
                size => (0, Next::ChunkBytes(size)),
            },
            Next::ChunkEnd if line(wire)? == b"\r\n" => (0, Next::ChunkSize),
            Next::ChunkEnd => return Err(not_http("a chunk is longer than its size")),
            Next::Trailer if line(wire)? != b"\r\n" => (0, Next::Trailer),
            Next::Trailer | Next::End => (0, Next::End),
        };
        self.move_to(next);
        Ok(amount)
    }
}

impl Read for Framed {
    /// Waits for the first byte only, and then takes every chunk that has already come.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while !self.has_ended() && filled < buffer.len() && (filled == 0 || self.is_ready()) {
            match self.step(&mut buffer[filled..]) {
                Ok(amount) => filled += amount,
                Err(error) => {
                    self.connection = None;
                    return if filled == 0 { Err(error) } else { Ok(filled) };
                }
            }
        }
        Ok(filled)
    }
}

fn first_part(head: &Response<()>) -> io::Result<Next> {
    let values = |name| Vec::from_iter(head.headers().get_all(name).iter().map(|it| it.as_bytes()));
    match (&values(TRANSFER_ENCODING)[..], &values(CONTENT_LENGTH)[..]) {
        ([], []) => Ok(Next::BytesUntilClose),
        ([], [digits, others @ ..])
            if digits.iter().all(u8::is_ascii_digit) && others.iter().all(|it| it == digits) =>
        {
            String::from_utf8_lossy(digits).parse().map(Next::Bytes).map_err(not_http)
        }
        ([coding], _) if coding.eq_ignore_ascii_case(b"chunked") => Ok(Next::ChunkSize),
        _ => Err(not_http("its headers leave the length of its body in doubt")),
    }
}

fn chunk_size(line: &[u8]) -> io::Result<u64> {
    match httparse::parse_chunk_size(line) {
        Ok(Status::Complete((_, size))) if line[0].is_ascii_hexdigit() => Ok(size),
        _ => Err(not_http("a chunk's size is not a hexadecimal number")),
    }
}

fn line(wire: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    wire.take(MAX_LINE).read_until(b'\n', &mut line)?;
    if line.ends_with(b"\n") { Ok(line) } else { Err(not_http("its body broke off")) }
}
