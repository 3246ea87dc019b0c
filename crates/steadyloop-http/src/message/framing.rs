//! Finding the end of a body.

use std::io::{self, BufRead, ErrorKind, Read};

use httparse::Status;

use super::{MAX_HEADERS, protocol_error};

const MAX_LINE: usize = 4096;

/// The state of a body's decoder: what it expects next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    /// The bytes left of a `Content-Length`. Never 0.
    Bytes(u64),
    BytesUntilClose,
    ChunkSize,
    ChunkBytes(u64),
    ChunkEnd,
    /// A trailer or the final empty line. Holds the number of trailers read.
    Trailer(usize),
    End,
}

impl Framing {
    pub(crate) fn of_length(length: u64) -> Self {
        if length == 0 { Self::End } else { Self::Bytes(length) }
    }

    /// The bytes left of the announced length, or of the present chunk.
    pub(crate) fn announced(self) -> u64 {
        if let Self::Bytes(left) | Self::ChunkBytes(left) = self { left } else { 0 }
    }

    /// Whether [`step`](Self::step) can work from `buffered` alone, without blocking.
    pub(crate) fn can_step(self, buffered: &[u8]) -> bool {
        match self {
            Self::ChunkSize | Self::ChunkEnd | Self::Trailer(_) => buffered.contains(&b'\n'),
            _ => !buffered.is_empty(),
        }
    }

    /// Reads one line of framing, or some of the body into `buffer`, which must not be empty then.
    pub(crate) fn step(&mut self, wire: &mut impl BufRead, buffer: &mut [u8]) -> io::Result<usize> {
        let mut amount: usize = 0;
        *self = match *self {
            Self::Bytes(left) | Self::ChunkBytes(left) => {
                amount = wire.take(left).read(buffer)?;
                match (*self, left - amount as u64) {
                    _ if amount == 0 => return Err(ErrorKind::UnexpectedEof.into()),
                    (Self::Bytes(_), left) => Self::of_length(left),
                    (_, 0) => Self::ChunkEnd,
                    (_, left) => Self::ChunkBytes(left),
                }
            }
            Self::BytesUntilClose => {
                amount = wire.read(buffer)?;
                if amount == 0 { Self::End } else { Self::BytesUntilClose }
            }
            Self::ChunkSize => match chunk_size(&line(wire)?)? {
                0 => Self::Trailer(0),
                size => Self::ChunkBytes(size),
            },
            Self::ChunkEnd if line(wire)? == b"\r\n" => Self::ChunkSize,
            Self::ChunkEnd => return Err(protocol_error("a chunk is longer than its size")),
            Self::Trailer(_) if line(wire)? == b"\r\n" => Self::End,
            Self::Trailer(MAX_HEADERS) => {
                return Err(protocol_error(format!("it has over {MAX_HEADERS} trailers")));
            }
            Self::Trailer(count) => Self::Trailer(count + 1),
            Self::End => Self::End,
        };
        Ok(amount)
    }
}

fn chunk_size(line: &[u8]) -> io::Result<u64> {
    match httparse::parse_chunk_size(line) {
        Ok(Status::Complete((_, size))) if line[0].is_ascii_hexdigit() => Ok(size),
        _ => Err(protocol_error("a chunk's size is not a hexadecimal number")),
    }
}

fn line(wire: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line: Vec<u8> = Vec::new();
    wire.take(MAX_LINE as u64).read_until(b'\n', &mut line)?;
    match &line[..] {
        [.., b'\r', b'\n'] => Ok(line),
        [.., b'\n'] => Err(protocol_error("a line between its chunks does not end with CRLF")),
        _ if line.len() == MAX_LINE => {
            Err(protocol_error(format!("a line between its chunks is over {MAX_LINE} bytes")))
        }
        _ => Err(ErrorKind::UnexpectedEof.into()),
    }
}
