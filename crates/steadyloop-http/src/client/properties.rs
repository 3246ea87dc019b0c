//! The client's half of [`check_framing`](crate::fuzzing::check_framing).

use std::io::{self, Read};

use http::header::CONTENT_ENCODING;
use http::{Method, Request, Response};
use steadyloop::Stop;

use super::decoder::Decoder;
use super::head::{self, MAX_HEAD, MAX_INTERIM_RESPONSES};
use super::{Body, ErrorKind};
use crate::fuzzing::{Input, Message, Transcript, position};
use crate::message::Framing;
use crate::socket::{Interrupt, IoControl};

/// A response's body, on a connection that is only bytes in memory.
struct InMemory {
    input: Input,
    decoder: Decoder,
}

impl Read for InMemory {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(&mut self.input, buffer)
    }
}

fn read_head(input: &mut Input, method: &Method) -> io::Result<(Response<()>, Framing)> {
    let start = position(input);
    let head = head::read_response(input);
    let limit = MAX_HEAD * (MAX_INTERIM_RESPONSES + 1);
    assert!(position(input) - start <= limit, "a head was read past its limit");
    let head = head?;
    let framing = head::framing(method, &head)?;
    Ok((head, framing))
}

pub(crate) fn read_responses(mut input: Input, method: &Method) -> Transcript {
    let mut messages = Vec::new();
    let ending = loop {
        let (head, framing) = match read_head(&mut input, method) {
            Ok(read) => read,
            Err(error) => break error.to_string(),
        };
        let mut reader = InMemory { input, decoder: Decoder::new(framing) };
        let mut body = Vec::new();
        if let Err(error) = reader.read_to_end(&mut body) {
            assert!(reader.read(&mut [0]).is_err(), "a broken body went on, or ended well");
            break format!("{error} after {body:?}");
        }
        // A cut cannot be told from the end of such a body, so it is not compared as a message.
        if framing == Framing::BytesUntilClose {
            break format!("closed after {body:?}");
        }
        input = reader.input;
        let start_line = format!("{:?} {}", head.version(), head.status());
        let headers = head.into_parts().0.headers;
        messages.push(Message { start_line, headers, body, end: position(&input) });
    };
    Transcript { messages, ending }
}

/// The lines of the first response, up to the first error.
pub(crate) fn read_lines(mut input: Input, limit: usize) -> Vec<Result<Vec<u8>, ErrorKind>> {
    let Ok((mut head, framing)) = read_head(&mut input, &Method::GET) else { return Vec::new() };
    // How much of a damaged gzip stream comes before its error is the decompressor's choice.
    head.headers_mut().remove(CONTENT_ENCODING);
    let response = head.map(|()| InMemory { input, decoder: Decoder::new(framing) });
    let control = IoControl::new(Interrupt::new().expect("a free descriptor"));
    let is_empty = framing == Framing::End;
    let mut body =
        Body::decode(response, is_empty, control, Stop::never(), String::new()).into_body();
    let mut lines = Vec::new();
    loop {
        let mut line = Vec::new();
        let read = body.next_line(&mut line, limit);
        assert!(line.len() <= limit + usize::from(read.is_err()), "a line was read past its limit");
        match read {
            Ok(true) => lines.push(Ok(line)),
            Ok(false) => return lines,
            Err(error) => {
                lines.push(Err(error.kind()));
                return lines;
            }
        }
    }
}

pub(crate) fn write_request(body: &[u8]) -> Vec<u8> {
    // The client must frame the body as it is, whatever the caller's headers claim.
    let request = Request::post("http://127.0.0.1/a?b=c").header("transfer-encoding", "chunked");
    let request = request.header("content-length", 1).body(body).expect("a valid request");
    let mut wire = Vec::new();
    head::write_request(&mut wire, &request, None).expect("a write to memory");
    wire
}
