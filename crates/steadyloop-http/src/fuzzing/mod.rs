//! What holds of the framing for any bytes. The target in `fuzz/` and seeded tests both check it.

#[cfg(test)]
mod tests;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufReader, Read};

use http::HeaderMap;
use steadyloop::Random;

use crate::{client, server};

/// Reads `bytes` as requests and as responses, and sends them as a body. Panics unless:
///
/// - the messages, and the error that ends them, are the same however the bytes are split;
/// - a connection that is cut short yields only messages that the whole one does;
/// - no head, body or line is taken past its limit, and memory follows what was really sent;
/// - what the client writes the server reads, and the other way round.
pub fn check_framing(bytes: &[u8]) {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    let random = Random::seeded(hasher.finish());
    let piece = 2 + random.below(40);
    let cut = &bytes[..random.below(bytes.len() + 1)];

    let readers: [&dyn Fn(Input) -> Transcript; 4] = [
        &|input| server::properties::read_requests(input, 200),
        &|input| server::properties::read_requests(input, usize::MAX),
        &|input| client::properties::read_responses(input, &http::Method::GET),
        &|input| client::properties::read_responses(input, &http::Method::HEAD),
    ];
    for read in readers {
        let whole = read(split(bytes, usize::MAX));
        assert_eq!(read(split(bytes, 1)), whole, "byte by byte");
        assert_eq!(read(split(bytes, piece)), whole, "in pieces of {piece}");
        let before_cut = read(split(cut, piece)).messages;
        assert!(whole.messages.starts_with(&before_cut), "cut at {}", cut.len());
    }
    let lines = |piece| client::properties::read_lines(split(bytes, piece), 20);
    assert_eq!(lines(piece), lines(usize::MAX), "lines in pieces of {piece}");

    check_round_trips(bytes, piece);
}

fn check_round_trips(body: &[u8], piece: usize) {
    let bodies = |transcript: Transcript| -> Vec<Vec<u8>> {
        transcript.messages.into_iter().map(|message| message.body).collect()
    };
    let requests = client::properties::write_request(body).repeat(2);
    let read = server::properties::read_requests(split(&requests, piece), usize::MAX);
    assert_eq!(bodies(read), [body, body]);

    let stream = server::properties::write_stream(body, piece);
    let read = client::properties::read_responses(split(&stream.repeat(2), 7), &http::Method::GET);
    assert_eq!(bodies(read), [body, body]);

    let lines = body.split_inclusive(|byte| *byte == b'\n');
    let lines = lines.map(|line| Ok(line.strip_suffix(b"\n").unwrap_or(line).to_vec()));
    let read = client::properties::read_lines(split(&stream, 7), body.len());
    assert_eq!(read, lines.collect::<Vec<_>>());
}

/// All that was read from one connection.
#[derive(Debug, PartialEq)]
pub(crate) struct Transcript {
    pub(crate) messages: Vec<Message>,
    /// Why there were no more.
    pub(crate) ending: String,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Message {
    pub(crate) start_line: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
    /// The [`position`] after it.
    pub(crate) end: usize,
}

pub(crate) type Input = BufReader<Pieces>;

/// Bytes that arrive a few at a time.
pub(crate) struct Pieces {
    bytes: io::Cursor<Vec<u8>>,
    piece: usize,
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.bytes).take(self.piece as u64).read(buffer)
    }
}

fn split(bytes: &[u8], piece: usize) -> Input {
    let pieces = Pieces { bytes: io::Cursor::new(bytes.to_vec()), piece };
    BufReader::with_capacity(bytes.len().clamp(1, piece), pieces)
}

/// How many bytes have been consumed.
pub(crate) fn position(input: &Input) -> usize {
    input.get_ref().bytes.position() as usize - input.buffer().len()
}
