//! Reading requests. Whatever two parsers could frame differently is refused.

use std::io::{self, BufRead, ErrorKind};

use http::header::{CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING};
use http::{Request, StatusCode, Version};
use httparse::Status;

use crate::message::{self, Framing, MAX_HEADERS, ProtocolError, protocol_error, values};

pub(super) const BODY_STEP: usize = 16 * 1024;

/// Why a request could not be read.
#[derive(Debug)]
pub(super) enum RequestError {
    /// The client gets this status and reason, and then the connection is closed.
    Rejected(StatusCode, String),
    /// The connection is gone, so no response can be sent.
    Disconnected(io::Error),
}

impl From<io::Error> for RequestError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::TimedOut => {
                Self::Rejected(StatusCode::REQUEST_TIMEOUT, "the request came too slowly".into())
            }
            _ if ProtocolError::is_in(&error) => bad_request(format!("the request is {error}")),
            _ => Self::Disconnected(error),
        }
    }
}

fn bad_request(reason: impl ToString) -> RequestError {
    RequestError::Rejected(StatusCode::BAD_REQUEST, reason.to_string())
}

fn too_large(status: StatusCode, what: &str, limit: usize) -> RequestError {
    RequestError::Rejected(
        status,
        format!("the request's {what} is over the limit of {limit} bytes"),
    )
}

/// Consumes nothing of the body.
pub(super) fn read_head(
    input: &mut impl BufRead,
    limit: usize,
) -> Result<Request<()>, RequestError> {
    let head = message::read_head(input, limit, parse_head)?;
    head.ok_or_else(|| too_large(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "head", limit))
}

fn parse_head(bytes: &[u8]) -> Result<Option<(usize, Request<()>)>, RequestError> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    let length = match parsed.parse(bytes) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => {
            let reason = format!("the request has over {MAX_HEADERS} headers");
            return Err(RequestError::Rejected(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                reason,
            ));
        }
        Err(error) => return Err(protocol_error(error).into()),
    };
    let mut head = Request::builder()
        .method(parsed.method.unwrap_or_default())
        .uri(parsed.path.unwrap_or_default())
        .version(message::version(parsed.version));
    for header in parsed.headers {
        head = head.header(header.name, header.value);
    }
    let head = head.body(()).map_err(bad_request)?;
    match (values(head.headers(), HOST).len(), head.version()) {
        (1, _) | (0, Version::HTTP_10) => Ok(Some((length, head))),
        _ => Err(bad_request("the request needs exactly one Host header")),
    }
}

pub(super) fn framing(head: &Request<()>, limit: usize) -> Result<Framing, RequestError> {
    let headers = head.headers();
    match (&values(headers, TRANSFER_ENCODING)[..], &values(headers, CONTENT_LENGTH)[..]) {
        ([], []) => Ok(Framing::End),
        ([], [digits]) => match message::length(digits) {
            Some(length) if length <= limit as u64 => Ok(Framing::of_length(length)),
            Some(_) => Err(too_large(StatusCode::PAYLOAD_TOO_LARGE, "body", limit)),
            None => Err(bad_request("Content-Length is not a number")),
        },
        ([coding], []) if head.version() == Version::HTTP_11 => {
            if coding.eq_ignore_ascii_case(b"chunked") {
                return Ok(Framing::ChunkSize);
            }
            let reason = "the only Transfer-Encoding is chunked";
            Err(RequestError::Rejected(StatusCode::NOT_IMPLEMENTED, reason.into()))
        }
        _ => Err(bad_request("the headers leave the length of the body in doubt")),
    }
}

pub(super) fn expects_continue(head: &Request<()>) -> Result<bool, RequestError> {
    match &values(head.headers(), EXPECT)[..] {
        [] => Ok(false),
        [value] if value.eq_ignore_ascii_case(b"100-continue") => {
            Ok(head.version() == Version::HTTP_11)
        }
        _ => {
            let reason = "the only expectation is 100-continue";
            Err(RequestError::Rejected(StatusCode::EXPECTATION_FAILED, reason.into()))
        }
    }
}

/// Memory grows with the bytes that come, and not with those that were announced.
pub(super) fn read_body(
    input: &mut impl BufRead,
    mut next: Framing,
    limit: usize,
    mut has_room_for: impl FnMut(usize) -> bool,
) -> Result<Vec<u8>, RequestError> {
    let mut body: Vec<u8> = Vec::new();
    while next != Framing::End {
        let filled: usize = body.len();
        if next.announced() > (limit - filled) as u64 {
            return Err(too_large(StatusCode::PAYLOAD_TOO_LARGE, "body", limit));
        }
        let length: usize = filled + BODY_STEP.min(next.announced() as usize);
        if !has_room_for(length) {
            let reason = "the server holds too many large requests; try again";
            return Err(RequestError::Rejected(StatusCode::SERVICE_UNAVAILABLE, reason.into()));
        }
        body.resize(length, 0);
        let amount: usize = next.step(input, &mut body[filled..])?;
        body.truncate(filled + amount);
    }
    Ok(body)
}

#[cfg(test)]
mod tests;
