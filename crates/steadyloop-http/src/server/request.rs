//! Reading requests. Whatever two parsers could frame differently is refused.

use std::io::{self, BufRead, ErrorKind};

use http::header::{CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING};
use http::{Request, StatusCode, Version};
use httparse::Status;

use crate::message::{self, Framing, MAX_HEADERS, NotHttp, not_http, values};

pub(super) const BODY_STEP: usize = 16 * 1024;

/// Why no request came of what the client sent.
#[derive(Debug)]
pub(super) enum Unread {
    /// The client is told, and then the connection is closed.
    Refused(StatusCode, String),
    /// There is nobody to tell.
    Gone(io::Error),
}

impl From<io::Error> for Unread {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::TimedOut => {
                Self::Refused(StatusCode::REQUEST_TIMEOUT, "the request came too slowly".into())
            }
            _ if NotHttp::is_in(&error) => bad(format!("the request is {error}")),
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

/// Takes the head and nothing after it.
pub(super) fn read_head(input: &mut impl BufRead, limit: usize) -> Result<Request<()>, Unread> {
    let head = message::read_head(input, limit, parse_head)?;
    head.ok_or_else(|| over(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "head", limit))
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
        Err(error) => return Err(not_http(error).into()),
    };
    let mut head = Request::builder()
        .method(parsed.method.unwrap_or_default())
        .uri(parsed.path.unwrap_or_default())
        .version(message::version(parsed.version));
    for header in parsed.headers {
        head = head.header(header.name, header.value);
    }
    let head = head.body(()).map_err(bad)?;
    match (values(head.headers(), HOST).len(), head.version()) {
        (1, _) | (0, Version::HTTP_10) => Ok(Some((length, head))),
        _ => Err(bad("the request needs exactly one Host header")),
    }
}

pub(super) fn framing(head: &Request<()>, limit: usize) -> Result<Framing, Unread> {
    let headers = head.headers();
    match (&values(headers, TRANSFER_ENCODING)[..], &values(headers, CONTENT_LENGTH)[..]) {
        ([], []) => Ok(Framing::End),
        ([], [digits]) => match message::length(digits) {
            Some(length) if length <= limit as u64 => Ok(Framing::of_length(length)),
            Some(_) => Err(over(StatusCode::PAYLOAD_TOO_LARGE, "body", limit)),
            None => Err(bad("Content-Length is not a number")),
        },
        ([coding], []) if head.version() == Version::HTTP_11 => {
            if coding.eq_ignore_ascii_case(b"chunked") {
                return Ok(Framing::ChunkSize);
            }
            let reason = "the only Transfer-Encoding is chunked";
            Err(Unread::Refused(StatusCode::NOT_IMPLEMENTED, reason.into()))
        }
        _ => Err(bad("the headers leave the length of the body in doubt")),
    }
}

pub(super) fn expects_continue(head: &Request<()>) -> Result<bool, Unread> {
    match &values(head.headers(), EXPECT)[..] {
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

/// Memory grows with the bytes that come, and not with those that were announced.
pub(super) fn read_body(
    input: &mut impl BufRead,
    mut next: Framing,
    limit: usize,
) -> Result<Vec<u8>, Unread> {
    let mut body: Vec<u8> = Vec::new();
    while next != Framing::End {
        let filled: usize = body.len();
        if next.announced() > (limit - filled) as u64 {
            return Err(over(StatusCode::PAYLOAD_TOO_LARGE, "body", limit));
        }
        body.resize(filled + BODY_STEP.min(next.announced() as usize), 0);
        let amount: usize = next.step(input, &mut body[filled..])?;
        body.truncate(filled + amount);
    }
    Ok(body)
}

#[cfg(test)]
mod tests;
