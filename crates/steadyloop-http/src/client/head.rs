//! Writing a request, and reading the head of its response.

use std::io::{self, BufRead, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, HOST, PROXY_AUTHORIZATION,
    TRANSFER_ENCODING, USER_AGENT,
};
use http::{Method, Request, Response, StatusCode};
use httparse::Status;
use percent_encoding::percent_decode_str;

use super::proxy_server::ProxyServer;
use crate::message::{self, Framing, MAX_HEADERS, protocol_error, values};

pub(super) const MAX_HEAD: usize = 64 * 1024;
pub(super) const MAX_INTERIM_RESPONSES: usize = 16;

/// A request to a `forwarding_proxy` names its whole address.
pub(super) fn write_request(
    wire: &mut dyn Write,
    request: &Request<&[u8]>,
    forwarding_proxy: Option<&ProxyServer>,
) -> io::Result<()> {
    let mut head: Vec<u8> = Vec::with_capacity(512);
    let (uri, body) = (request.uri(), request.body());
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let origin = forwarding_proxy.map(|_| format!("http://{host}")).unwrap_or_default();
    write!(head, "{} {origin}{}{query} HTTP/1.1\r\n", request.method(), uri.path())?;

    let proxy_login = forwarding_proxy.and_then(ProxyServer::authorization);
    let basic = (!login.is_empty()).then(|| basic_authorization(login));
    let defaults = [
        (HOST, Some(host)),
        (USER_AGENT, Some(concat!("steadyloop/", env!("CARGO_PKG_VERSION")))),
        (ACCEPT, Some("*/*")),
        (ACCEPT_ENCODING, Some("gzip")),
        (AUTHORIZATION, basic.as_deref()),
        (PROXY_AUTHORIZATION, proxy_login.as_deref()),
    ];
    for (name, value) in defaults {
        if let Some(value) = value.filter(|_| !request.headers().contains_key(&name)) {
            write!(head, "{name}: {value}\r\n")?;
        }
    }
    message::encode_headers(request.headers(), &mut head);
    if !body.is_empty() || matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH) {
        write!(head, "{CONTENT_LENGTH}: {}\r\n", body.len())?;
    }
    message::write(wire, head, body)
}

fn basic_authorization(login: &str) -> String {
    let mut login: Vec<u8> = percent_decode_str(login).collect();
    if !login.contains(&b':') {
        login.push(b':');
    }
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

/// Reads the final head, skipping any `1xx`. It consumes nothing of the body.
pub(super) fn read_response(wire: &mut impl BufRead) -> io::Result<Response<()>> {
    for _ in 0..=MAX_INTERIM_RESPONSES {
        let head = message::read_head(wire, MAX_HEAD, parse_head)?;
        let head =
            head.ok_or_else(|| protocol_error(format!("its head is over {MAX_HEAD} bytes")))?;
        if !head.status().is_informational() || head.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(head);
        }
    }
    Err(protocol_error("it never gets past 1xx"))
}

fn parse_head(bytes: &[u8]) -> io::Result<Option<(usize, Response<()>)>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut headers);
    let Status::Complete(length) = parsed.parse(bytes).map_err(protocol_error)? else {
        return Ok(None);
    };
    let version = message::version(parsed.version);
    let head = Response::builder().status(parsed.code.unwrap_or_default()).version(version);
    let head =
        parsed.headers.iter().fold(head, |head, header| head.header(header.name, header.value));
    Ok(Some((length, head.body(()).map_err(protocol_error)?)))
}

/// How the body after `head` ends, in answer to `method`.
pub(super) fn framing(method: &Method, head: &Response<()>) -> io::Result<Framing> {
    let (status, headers) = (head.status(), head.headers());
    if method == Method::HEAD || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
    {
        return Ok(Framing::End);
    }
    let framing =
        match (&values(headers, TRANSFER_ENCODING)[..], &values(headers, CONTENT_LENGTH)[..]) {
            ([], []) => Some(Framing::BytesUntilClose),
            ([], [digits, others @ ..]) if others.iter().all(|other| other == digits) => {
                message::length(digits).filter(|length| *length < u64::MAX).map(Framing::of_length)
            }
            ([coding], _) if coding.eq_ignore_ascii_case(b"chunked") => Some(Framing::ChunkSize),
            _ => None,
        };
    framing.ok_or_else(|| protocol_error("its headers leave the length of its body in doubt"))
}
