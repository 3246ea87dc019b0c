//! The body of a response, and how a response is written.

use std::fmt;
use std::io::{self, Write};

use http::header::CONNECTION;
use http::response::Parts;
use steadyloop::Context;

use crate::message;

pub(super) type Producer = Box<dyn FnOnce(&mut dyn Write, &Context) -> io::Result<()> + Send>;

/// The body of a server's response: bytes, or a stream that is written as it is made.
#[doc(alias = "ResponseBody")]
pub struct Reply(pub(super) Content);

pub(super) enum Content {
    Whole(Vec<u8>),
    Stream(Producer),
}

impl Reply {
    /// A body that `produce` writes once the head has been sent. Each write is sent at once.
    ///
    /// The context stops when the client leaves or the server stops. An error or a panic breaks
    /// the connection, so that the client cannot take a part for the whole.
    pub fn stream(
        produce: impl FnOnce(&mut dyn Write, &Context) -> io::Result<()> + Send + 'static,
    ) -> Self {
        Self(Content::Stream(Box::new(produce)))
    }
}

impl Default for Reply {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<u8>> for Reply {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Content::Whole(bytes))
    }
}

impl From<String> for Reply {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<&str> for Reply {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}

/// The head's lines, with the server's own `framing` lines in place of any that the handler set.
pub(super) fn encode_head(mut head: Parts, framing: &str) -> Vec<u8> {
    let reason = head.status.canonical_reason().unwrap_or_default();
    let mut bytes = format!("HTTP/1.1 {} {reason}\r\n{framing}", head.status.as_str()).into_bytes();
    head.headers.remove(CONNECTION);
    message::encode_headers(&head.headers, &mut bytes);
    bytes
}

/// Sends each write at once, as a chunk unless the client speaks HTTP/1.0.
pub(super) struct StreamWriter<'a> {
    pub(super) wire: &'a mut dyn Write,
    pub(super) chunked: bool,
}

impl StreamWriter<'_> {
    const MAX_CHUNK: usize = 64 * 1024;

    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.chunked {
            let size = format!("{:x}\r\n", bytes.len());
            self.wire.write_all(&[size.as_bytes(), bytes, b"\r\n"].concat())?;
        } else {
            self.wire.write_all(bytes)?;
        }
        self.wire.flush()
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.send(&[])
    }
}

impl Write for StreamWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(Self::MAX_CHUNK)];
        // An empty chunk would end the body.
        if !chunk.is_empty() {
            self.send(chunk)?;
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
