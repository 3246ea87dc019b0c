//! What requests and responses have in common on the wire.
//!
//! - Nothing is taken from the wire past the end of a head or a body.
//! - What is read does not depend on how the bytes were split.

mod framing;

use std::io::{self, BufRead, ErrorKind, Write};

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, Version};

pub(crate) use framing::Framing;

pub(crate) const MAX_HEADERS: usize = 128;
/// A body up to this size is copied behind its head, so that both leave in one packet.
const SMALL_BODY: usize = 16 * 1024;

/// The peer's bytes break the protocol. It travels inside an [`io::Error`].
#[derive(Debug, thiserror::Error)]
#[error("not valid HTTP/1.1: {0}")]
pub(crate) struct ProtocolError(String);

impl ProtocolError {
    pub(crate) fn is_in(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|inner| inner.is::<Self>())
    }
}

pub(crate) fn protocol_error(why: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, ProtocolError(why.to_string()))
}

/// Reads until `parse` finds a head and gives its length. It is `None` after `limit` bytes.
pub(crate) fn read_head<T, E: From<io::Error>>(
    wire: &mut impl BufRead,
    limit: usize,
    parse: impl Fn(&[u8]) -> Result<Option<(usize, T)>, E>,
) -> Result<Option<T>, E> {
    let mut bytes: Vec<u8> = Vec::new();
    while bytes.len() < limit {
        let earlier = bytes.len();
        let fresh = wire.fill_buf()?;
        if fresh.is_empty() {
            // Here and at the limit, a fault in the unfinished line is reported first, as it would
            // be if the bytes had come at once.
            parse(&bytes)?;
            return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
        }
        bytes.extend_from_slice(&fresh[..fresh.len().min(limit - earlier)]);
        // The first bytes are parsed at once, to reject another protocol such as TLS. After that,
        // a head can only become complete at a line's end.
        let worth_parsing = earlier == 0 || bytes[earlier..].contains(&b'\n');
        if worth_parsing && let Some((length, head)) = parse(&bytes)? {
            wire.consume(length - earlier);
            return Ok(Some(head));
        }
        wire.consume(bytes.len() - earlier);
    }
    parse(&bytes)?;
    Ok(None)
}

/// From the minor version that httparse gives.
pub(crate) fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 }
}

pub(crate) fn values(headers: &HeaderMap, name: HeaderName) -> Vec<&[u8]> {
    headers.get_all(name).iter().map(|value| value.as_bytes()).collect()
}

/// The value of a `Content-Length`, which is `u64::MAX` if it is larger still.
pub(crate) fn length(digits: &[u8]) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| String::from_utf8_lossy(digits).parse().unwrap_or(u64::MAX))
}

pub(crate) fn asks_to_close(headers: &HeaderMap) -> bool {
    (headers.get_all(CONNECTION).iter())
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .any(|option| option.trim_ascii().eq_ignore_ascii_case(b"close"))
}

/// Adds a line for each header, except the framing headers, which the caller derives from the body.
pub(crate) fn encode_headers(headers: &HeaderMap, head: &mut Vec<u8>) {
    for (name, value) in headers {
        if name != CONTENT_LENGTH && name != TRANSFER_ENCODING {
            for part in [name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"] {
                head.extend_from_slice(part);
            }
        }
    }
}

/// Ends `head` with its empty line, and sends it with `body`.
pub(crate) fn write(wire: &mut dyn Write, mut head: Vec<u8>, body: &[u8]) -> io::Result<()> {
    let (start, rest) = body.split_at(body.len().min(SMALL_BODY));
    head.extend_from_slice(b"\r\n");
    head.extend_from_slice(start);
    wire.write_all(&head)?;
    wire.write_all(rest)?;
    wire.flush()
}
