//! Kubernetes' channel protocol, in which a message's first byte says which stream it is of.
//!
//! It is public for the test cluster, and is no part of the API.

use std::io;
use std::sync::Arc;

use http::HeaderValue;
use http::header::SEC_WEBSOCKET_PROTOCOL;
use steadyloop::{Context, Stop, Trigger};
pub use steadyloop_http::Received;
use steadyloop_http::WebSocket;

use crate::call::Call;
use crate::connection::{Connection, broken};
use crate::error::{Error, ErrorKind, Result};

/// The protocol that reports exit codes.
pub const V4: &str = "v4.channel.k8s.io";
/// The same, and it can [`CLOSE`] a stream.
pub const V5: &str = "v5.channel.k8s.io";

/// A command's input, or both directions of a forwarded port.
pub const STDIN: u8 = 0;
/// A command's output, or why a port is not forwarded.
pub const STDOUT: u8 = 1;
/// A command's error output.
pub const STDERR: u8 = 2;
/// The `Status` with which a command ends.
pub const STATUS: u8 = 3;
/// A terminal's size.
pub const RESIZE: u8 = 4;
/// Ends the stream that its second byte names.
pub const CLOSE: u8 = 255;

/// How much is sent in one message.
pub(super) const CHUNK: usize = 32 * 1024;

/// Messages in both directions, as a [`WebSocket`] carries them.
///
/// A request for one is a `POST` with a `Sec-WebSocket-Protocol` header. The transport answers 200,
/// with an `Arc<dyn Messages>` among the extensions. So a transport that wraps another needs to know
/// nothing of streams.
pub trait Messages: Send + Sync {
    /// See [`WebSocket::queue`].
    fn queue(&self, message: &[u8]) -> io::Result<()>;
    /// See [`WebSocket::is_drained`].
    fn is_drained(&self) -> bool;
    /// See [`WebSocket::flush`].
    fn flush(&self) -> io::Result<()>;
    /// See [`WebSocket::receive`].
    fn receive(&self, until_drained: bool) -> io::Result<Received>;
}

impl Messages for WebSocket {
    fn queue(&self, message: &[u8]) -> io::Result<()> {
        self.queue(message)
    }

    fn is_drained(&self) -> bool {
        self.is_drained()
    }

    fn flush(&self) -> io::Result<()> {
        self.flush()
    }

    fn receive(&self, until_drained: bool) -> io::Result<Received> {
        self.receive(until_drained)
    }
}

/// One open stream, whose errors name the call that opened it.
pub(super) struct Link {
    pub(super) messages: Arc<dyn Messages>,
    pub(super) can_close_streams: bool,
    pub(super) call: String,
    stop: Stop,
    hang_up: Trigger,
}

impl Link {
    pub(super) fn open(
        connection: &Connection,
        cx: &Context,
        call: &Call<'_>,
        protocols: &[&str],
    ) -> Result<Self> {
        let (hang_up, cx) = cx.child();
        let offer = HeaderValue::try_from(protocols.join(", ")).map_err(Error::other)?;
        let sent = connection.exchange(&cx, call, &[(SEC_WEBSOCKET_PROTOCOL, offer)]);
        let mut response = sent.map_err(|failure| failure.error)?;
        let messages: Option<Arc<dyn Messages>> = response.extensions_mut().remove();
        let chosen = response.headers().get(SEC_WEBSOCKET_PROTOCOL);
        let chosen =
            protocols.iter().find(|offered| chosen.is_some_and(|chosen| chosen == *offered));
        let (Some(messages), Some(chosen)) = (messages, chosen) else {
            let why =
                format!("the server did not switch to a WebSocket with {}", protocols.join(" or "));
            return Err(Error::new(ErrorKind::Connection, why).during(call));
        };
        let (call, stop) = (call.to_string(), cx.stop().clone());
        Ok(Self { messages, can_close_streams: *chosen == V5, call, stop, hang_up })
    }

    pub(super) fn queue(&self, channel: u8, bytes: &[u8]) -> Result<()> {
        self.attempt(|| self.messages.queue(&[&[channel], bytes].concat()))
    }

    /// Sends the start of `bytes`, and returns how much that was.
    pub(super) fn send(&self, channel: u8, bytes: &[u8]) -> Result<usize> {
        let chunk: &[u8] = &bytes[..bytes.len().min(CHUNK)];
        self.queue(channel, chunk)?;
        self.attempt(|| self.messages.flush()).map(|()| chunk.len())
    }

    pub(super) fn receive(&self, until_drained: bool) -> Result<Received> {
        self.attempt(|| self.messages.receive(until_drained))
    }

    /// Ends every wait, on whichever thread.
    pub(super) fn hang_up(&self) {
        self.hang_up.stop();
    }

    pub(super) fn error(&self, kind: ErrorKind, why: impl Into<String>) -> Error {
        Error::new(kind, why).during(&self.call)
    }

    fn attempt<T>(&self, operation: impl FnOnce() -> io::Result<T>) -> Result<T> {
        let outcome = self.stop.check().map_err(io::Error::other).and_then(|()| operation());
        outcome.map_err(|error| broken(error, &self.stop).during(&self.call))
    }
}
