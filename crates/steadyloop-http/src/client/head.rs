//! Writing a request, and reading the head of its response.

use std::io::{self, BufRead, BufWriter, ErrorKind, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, USER_AGENT,
};
use http::{Method, Request, Response, StatusCode, Version};
use httparse::Status;
use percent_encoding::percent_decode_str;

const MAX_HEAD: usize = 64 * 1024;
const MAX_HEADERS: usize = 128;
const MAX_INTERIM_RESPONSES: usize = 16;
const OUTPUT_BUFFER: usize = 32 * 1024;

pub(super) fn write_request(wire: impl Write, request: &Request<&[u8]>) -> io::Result<()> {
    let mut wire = BufWriter::with_capacity(OUTPUT_BUFFER, wire);
    let (uri, body) = (request.uri(), request.body());
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    write!(wire, "{} {}{query} HTTP/1.1\r\n", request.method(), uri.path())?;

    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let basic = (!login.is_empty()).then(|| basic_authorization(login));
    let defaults = [
        (HOST, Some(host)),
        (USER_AGENT, Some(concat!("steadyloop/", env!("CARGO_PKG_VERSION")))),
        (ACCEPT, Some("*/*")),
        (ACCEPT_ENCODING, Some("gzip")),
        (AUTHORIZATION, basic.as_deref()),
    ];
    for (name, value) in defaults {
        if let Some(value) = value.filter(|_| !request.headers().contains_key(&name)) {
            write!(wire, "{name}: {value}\r\n")?;
        }
    }
    // Only the body itself says how long it is.
    let given = request.headers().iter();
    for (name, value) in
        given.filter(|(name, _)| **name != CONTENT_LENGTH && **name != TRANSFER_ENCODING)
    {
        wire.write_all(&[name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat())?;
    }
    if !body.is_empty() || matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH) {
        write!(wire, "{CONTENT_LENGTH}: {}\r\n", body.len())?;
    }
    wire.write_all(b"\r\n")?;
    wire.write_all(body)?;
    wire.flush()
}

fn basic_authorization(login: &str) -> String {
    let mut login: Vec<u8> = percent_decode_str(login).collect();
    if !login.contains(&b':') {
        login.push(b':');
    }
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

/// Takes the final head, past any `1xx`, and nothing after it.
pub(super) fn read_response(wire: &mut impl BufRead) -> io::Result<Response<()>> {
    for _ in 0..=MAX_INTERIM_RESPONSES {
        let head = read_head(wire)?;
        if !head.status().is_informational() || head.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(head);
        }
    }
    Err(not_http("it never gets past 1xx"))
}

fn read_head(wire: &mut impl BufRead) -> io::Result<Response<()>> {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_HEAD {
        let (earlier, fresh) = (bytes.len(), wire.fill_buf()?);
        if fresh.is_empty() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        bytes.extend_from_slice(&fresh[..fresh.len().min(MAX_HEAD - earlier)]);
        let parsed = parse_head(&bytes)?;
        wire.consume(parsed.as_ref().map_or(bytes.len(), |(length, _)| *length) - earlier);
        if let Some((_, head)) = parsed {
            return Ok(head);
        }
    }
    Err(not_http(format!("its head is over {MAX_HEAD} bytes")))
}

fn parse_head(bytes: &[u8]) -> io::Result<Option<(usize, Response<()>)>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut headers);
    let Status::Complete(length) = parsed.parse(bytes).map_err(not_http)? else {
        return Ok(None);
    };
    let version = if parsed.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 };
    let head = Response::builder().status(parsed.code.unwrap_or_default()).version(version);
    let head = parsed.headers.iter().fold(head, |head, it| head.header(it.name, it.value));
    Ok(Some((length, head.body(()).map_err(not_http)?)))
}

pub(super) fn not_http(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the response is not valid HTTP: {why}"))
}
