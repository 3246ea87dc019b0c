//! Reading requests. Whatever two parsers could frame differently is refused.

use std::io::{self, BufRead, ErrorKind, Read};

use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING};
use http::{HeaderName, Request, StatusCode, Version};
use httparse::Status;

const MAX_HEADERS: usize = 128;
const MAX_CHUNK_LINE: u64 = 4096;

/// Why no request came of what the client sent.
#[derive(Debug)]
pub(super) enum Unread {
    /// The client is told, and then the connection is closed.
    Refused(StatusCode, String),
    /// There is nobody to tell.
    Gone(io::Error),
}

/// How the end of a body is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    Length(u64),
    Chunked,
}

impl From<io::Error> for Unread {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::TimedOut => {
                Self::Refused(StatusCode::REQUEST_TIMEOUT, "the request came too slowly".into())
            }
            _ => Self::Gone(error),
        }
    }
}

fn bad(reason: impl ToString) -> Unread {
    Unread::Refused(StatusCode::BAD_REQUEST, reason.to_string())
}

fn over(status: StatusCode, what: &str, limit: usize) -> Unread {
    Unread::Refused(status, format!("the request's {what} is over the limit of {limit} bytes"))
}

fn cut_short() -> Unread {
    Unread::Gone(ErrorKind::UnexpectedEof.into())
}

/// Takes the head and nothing after it.
pub(super) fn read_head(input: &mut impl BufRead, limit: usize) -> Result<Request<()>, Unread> {
    let mut bytes = Vec::new();
    while bytes.len() < limit {
        let earlier = bytes.len();
        let fresh = input.fill_buf()?;
        if fresh.is_empty() {
            return Err(cut_short());
        }
        bytes.extend_from_slice(&fresh[..fresh.len().min(limit - earlier)]);
        // The first bytes show up another protocol. After them, only a line's end can end a head.
        let worth_parsing = earlier == 0 || bytes[earlier..].contains(&b'\n');
        if worth_parsing && let Some((length, head)) = parse_head(&bytes)? {
            input.consume(length - earlier);
            return Ok(head);
        }
        input.consume(bytes.len() - earlier);
    }
    Err(over(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "head", limit))
}

fn parse_head(bytes: &[u8]) -> Result<Option<(usize, Request<()>)>, Unread> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    let length = match parsed.parse(bytes) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => {
            let reason = format!("the request has over {MAX_HEADERS} headers");
            return Err(Unread::Refused(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, reason));
        }
        Err(error) => return Err(bad(format!("the request is not HTTP/1.1: {error}"))),
    };
    let mut head = Request::builder()
        .method(parsed.method.unwrap_or_default())
        .uri(parsed.path.unwrap_or_default())
        .version(if parsed.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 });
    for header in parsed.headers {
        head = head.header(header.name, header.value);
    }
    let head = head.body(()).map_err(bad)?;
    match (values(&head, HOST).len(), head.version()) {
        (1, _) | (0, Version::HTTP_10) => Ok(Some((length, head))),
        _ => Err(bad("the request needs exactly one Host header")),
    }
}

fn values(head: &Request<()>, name: HeaderName) -> Vec<&[u8]> {
    head.headers().get_all(name).iter().map(|value| value.as_bytes()).collect()
}

pub(super) fn framing(head: &Request<()>, limit: usize) -> Result<Framing, Unread> {
    match (&values(head, TRANSFER_ENCODING)[..], &values(head, CONTENT_LENGTH)[..]) {
        ([], []) => Ok(Framing::Length(0)),
        ([], [digits]) if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) => {
            match String::from_utf8_lossy(digits).parse() {
                Ok(length) if length <= limit as u64 => Ok(Framing::Length(length)),
                _ => Err(over(StatusCode::PAYLOAD_TOO_LARGE, "body", limit)),
            }
        }
        ([], _) => Err(bad("Content-Length is not one number")),
        ([coding], []) if head.version() == Version::HTTP_11 => {
            if coding.eq_ignore_ascii_case(b"chunked") {
                return Ok(Framing::Chunked);
            }
            let reason = "the only Transfer-Encoding is chunked";
            Err(Unread::Refused(StatusCode::NOT_IMPLEMENTED, reason.into()))
        }
        _ => Err(bad("the headers leave the length of the body in doubt")),
    }
}

pub(super) fn expects_continue(head: &Request<()>) -> Result<bool, Unread> {
    match &values(head, EXPECT)[..] {
        [] => Ok(false),
        [value] if value.eq_ignore_ascii_case(b"100-continue") => {
            Ok(head.version() == Version::HTTP_11)
        }
        _ => {
            let reason = "the only expectation is 100-continue";
            Err(Unread::Refused(StatusCode::EXPECTATION_FAILED, reason.into()))
        }
    }
}

pub(crate) fn asks_to_close(headers: &http::HeaderMap) -> bool {
    (headers.get_all(CONNECTION).iter())
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .any(|option| option.trim_ascii().eq_ignore_ascii_case(b"close"))
}

pub(super) fn read_body(
    input: &mut impl BufRead,
    framing: Framing,
    limit: usize,
) -> Result<Vec<u8>, Unread> {
    let mut body = Vec::new();
    match framing {
        Framing::Length(length) => append(input, length, &mut body)?,
        Framing::Chunked => {
            while let size @ 1.. = chunk_size(input)? {
                if size > (limit - body.len()) as u64 {
                    return Err(over(StatusCode::PAYLOAD_TOO_LARGE, "body", limit));
                }
                append(input, size, &mut body)?;
                if chunk_line(input)? != b"\r\n" {
                    return Err(bad("a chunk is longer than its size"));
                }
            }
            skip_trailers(input)?;
        }
    }
    Ok(body)
}

/// Memory grows with the bytes that come, and not with those that were announced.
fn append(input: &mut impl BufRead, length: u64, body: &mut Vec<u8>) -> Result<(), Unread> {
    let read = input.take(length).read_to_end(body)?;
    if read as u64 == length { Ok(()) } else { Err(cut_short()) }
}

fn chunk_size(input: &mut impl BufRead) -> Result<u64, Unread> {
    let line = chunk_line(input)?;
    match httparse::parse_chunk_size(&line) {
        Ok(Status::Complete((_, size))) if line[0].is_ascii_hexdigit() => Ok(size),
        _ => Err(bad("a chunk's size is not a hexadecimal number")),
    }
}

fn skip_trailers(input: &mut impl BufRead) -> Result<(), Unread> {
    for _ in 0..=MAX_HEADERS {
        if chunk_line(input)? == b"\r\n" {
            return Ok(());
        }
    }
    Err(bad(format!("the request has over {MAX_HEADERS} trailers")))
}

fn chunk_line(input: &mut impl BufRead) -> Result<Vec<u8>, Unread> {
    let mut line = Vec::new();
    let read = input.take(MAX_CHUNK_LINE).read_until(b'\n', &mut line)?;
    if line.ends_with(b"\r\n") {
        Ok(line)
    } else if line.ends_with(b"\n") || read as u64 == MAX_CHUNK_LINE {
        Err(bad("a line in the chunked body does not end with CRLF"))
    } else {
        Err(cut_short())
    }
}

#[cfg(test)]
mod tests;
