//! The server's half of [`check_framing`](crate::fuzzing::check_framing).

use std::io::Write;

use http::Response;

use super::reply::{StreamWriter, encode_head};
use super::request::{self, BODY_STEP, RequestError};
use crate::fuzzing::{Input, Message, Transcript, position};
use crate::message;

/// `limit` is that of each head, and of each body.
pub(crate) fn read_requests(mut input: Input, limit: usize) -> Transcript {
    let mut messages = Vec::new();
    let ending = loop {
        match read_request(&mut input, limit) {
            Ok(message) => messages.push(message),
            Err(RequestError::Rejected(status, reason)) => break format!("{status}: {reason}"),
            Err(RequestError::Disconnected(error)) => break error.to_string(),
        }
    };
    Transcript { messages, ending }
}

fn read_request(input: &mut Input, limit: usize) -> Result<Message, RequestError> {
    let start = position(input);
    let head = request::read_head(input, limit);
    assert!(position(input) - start <= limit, "a head was read past its limit");
    let head = head?;
    let framing = request::framing(&head, limit)?;
    request::expects_continue(&head)?;
    let body = request::read_body(input, framing, limit, |_| true)?;
    assert!(body.len() <= limit, "a body was read past its limit");
    assert!(body.capacity() <= 2 * (body.len() + BODY_STEP), "a body holds too much memory");
    let start_line = format!("{} {} {:?}", head.method(), head.uri(), head.version());
    Ok(Message { start_line, headers: head.into_parts().0.headers, body, end: position(input) })
}

/// A response that streams `body` in writes of `piece` bytes.
pub(crate) fn write_stream(body: &[u8], piece: usize) -> Vec<u8> {
    let mut wire = Vec::new();
    let head = encode_head(Response::new(()).into_parts().0, "transfer-encoding: chunked\r\n");
    message::write(&mut wire, head, &[]).expect("a write to memory");
    let mut writer = StreamWriter { wire: &mut wire, chunked: true };
    for chunk in body.chunks(piece) {
        writer.write_all(chunk).expect("a write to memory");
        assert_eq!(writer.write(&[]).ok(), Some(0));
    }
    writer.finish().expect("a write to memory");
    wire
}
