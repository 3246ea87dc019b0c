//! The client's side of a WebSocket.
//!
//! - It starts no thread. One thread can send and receive at once, or two can each do one.
//! - Every wait ends with the stop signal of the request that opened it.
//! - Nothing is logged. That is why the framing is not tungstenite's, which prints every message at
//!   `trace`: what goes to a command's input is often a password.

mod frame;

use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::time::Duration;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use steadyloop::{Stop, StopHook};

use super::pooled::Connection;
use crate::message::protocol_error;
use crate::socket::{Duplex, ReadWrite, now};
use frame::{BINARY, CLOSE, Decoder, Incoming, PING, PONG};

/// Load balancers often close a connection that has been silent for a minute.
const PING_PERIOD: Duration = Duration::from_secs(20);
/// RFC 6455 has a server hash this with the client's key.
const ACCEPT_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// An open WebSocket. The response to a [handshake](Self::ask_for) has it in its extensions, as an
/// `Arc<WebSocket>`. Dropping it closes the connection.
#[doc(hidden)]
pub struct WebSocket {
    /// Never held during a wait.
    wire: Mutex<BufReader<Box<dyn ReadWrite>>>,
    socket: Duplex,
    /// `None` once the server has closed.
    decoder: Mutex<Option<Decoder>>,
    _interrupts: StopHook,
}

/// What a wait for a message ended with.
#[derive(PartialEq, Eq)]
#[doc(hidden)]
pub enum Received {
    /// A whole message.
    Message(Vec<u8>),
    /// No message has come, and all that was queued has been sent.
    Drained,
    /// The server has closed the WebSocket in good order.
    Closed,
}

impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Not the bytes, which may be a secret.
            Self::Message(message) => write!(f, "Message({} bytes)", message.len()),
            Self::Drained => f.write_str("Drained"),
            Self::Closed => f.write_str("Closed"),
        }
    }
}

impl WebSocket {
    /// Makes a `GET` with these headers a handshake. It is never sent twice.
    pub fn ask_for(headers: &mut HeaderMap) -> io::Result<()> {
        let key = HeaderValue::try_from(BASE64_STANDARD.encode(random::<16>()?));
        headers.insert(SEC_WEBSOCKET_KEY, key.map_err(io::Error::other)?);
        for (name, value) in
            [(CONNECTION, "Upgrade"), (UPGRADE, "websocket"), (SEC_WEBSOCKET_VERSION, "13")]
        {
            headers.insert(name, HeaderValue::from_static(value));
        }
        Ok(())
    }

    /// Takes over a connection whose server has answered 101 with `headers`.
    pub(super) fn open(
        key: &HeaderValue,
        headers: &HeaderMap,
        connection: Connection,
        stop: &Stop,
    ) -> io::Result<Self> {
        let proof = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[key.as_bytes(), ACCEPT_SUFFIX].concat());
        if headers
            .get(SEC_WEBSOCKET_ACCEPT)
            .is_none_or(|given| *given != BASE64_STANDARD.encode(proof))
        {
            return Err(protocol_error("it switched to something other than a WebSocket"));
        }
        let socket = Duplex::of(connection.socket);
        Ok(Self {
            wire: Mutex::new(connection.wire),
            _interrupts: socket.interrupt_on(stop),
            socket,
            decoder: Mutex::new(Some(Decoder::default())),
        })
    }

    /// Queues a binary message without waiting. The queue has no bound: call
    /// [`flush`](Self::flush), or [`receive`](Self::receive) until it has drained.
    pub fn queue(&self, message: &[u8]) -> io::Result<()> {
        self.queue_frame(BINARY, message)
    }

    /// Whether all that was queued has been sent, or never can be.
    pub fn is_drained(&self) -> bool {
        self.socket.is_drained()
    }

    /// Waits until all that was queued has been sent.
    pub fn flush(&self) -> io::Result<()> {
        self.socket.flush()
    }

    /// Waits for a message or, if `until_drained`, for the queue to empty. It sends meanwhile.
    pub fn receive(&self, until_drained: bool) -> io::Result<Received> {
        let mut open = self.decoder.lock();
        let mut ping_at = now() + PING_PERIOD;
        while let Some(decoder) = &mut *open {
            // A failure to send is left to the sender: the reason may be among what is still to read.
            let _ = self.socket.send_some();
            match decoder.next()? {
                Some(Incoming::Message(message)) => return Ok(Received::Message(message)),
                Some(Incoming::Ping(payload)) => self.queue_control(PONG, &payload),
                Some(Incoming::Close) => *open = None,
                None if self.read_into(decoder)? => {}
                None if until_drained && self.is_drained() => return Ok(Received::Drained),
                None if now() >= ping_at => {
                    self.queue_control(PING, &[]);
                    ping_at = now() + PING_PERIOD;
                }
                None => self.socket.wait_for_either(ping_at)?,
            }
        }
        Ok(Received::Closed)
    }

    /// Returns whether any bytes had come.
    fn read_into(&self, decoder: &mut Decoder) -> io::Result<bool> {
        let mut wire = self.wire.lock();
        let length: usize = match wire.fill_buf() {
            Ok([]) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(bytes) => {
                decoder.push(bytes);
                bytes.len()
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(error),
        };
        wire.consume(length);
        Ok(true)
    }

    /// Skipped behind unsent data, so that a server that reads nothing cannot grow the queue.
    fn queue_control(&self, opcode: u8, payload: &[u8]) {
        if self.is_drained() {
            let _ = self.queue_frame(opcode, payload);
        }
    }

    fn queue_frame(&self, opcode: u8, payload: &[u8]) -> io::Result<()> {
        let frame: Vec<u8> = frame::encode(opcode, payload, random()?);
        let mut wire = self.wire.lock();
        wire.get_mut().write_all(&frame)?;
        wire.get_mut().flush()?;
        self.socket.send_some()
    }
}

impl Drop for WebSocket {
    fn drop(&mut self) {
        const NORMAL_CLOSURE: u16 = 1000;
        self.queue_control(CLOSE, &NORMAL_CLOSURE.to_be_bytes());
    }
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| io::Error::other("the system gave no random bytes"))?;
    Ok(bytes)
}
