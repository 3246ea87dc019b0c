//! A response's body before gzip is undone. Reading it to its end makes its connection reusable.

use std::io::{self, Read};

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Request, Response, Version};

use super::decoder::Decoder;
use super::head;
use super::pool::Checkout;
use super::pooled::Connection;
use crate::message::{Framing, asks_to_close};

/// The bytes of one body, with chunked encoding removed.
pub(super) struct RawBody {
    /// `None` after the end.
    connection: Option<Connection>,
    decoder: Decoder,
    is_reusable: bool,
    checkout: Checkout,
}

impl RawBody {
    pub(super) fn new(
        request: &Request<&[u8]>,
        head: &Response<()>,
        connection: Connection,
        checkout: Checkout,
    ) -> io::Result<Self> {
        let next: Framing = head::framing(request.method(), head)?;
        let has = |name| head.headers().contains_key(name);
        // With both headers, a proxy may disagree with us on where the next response starts.
        let is_end_certain = !(has(TRANSFER_ENCODING) && has(CONTENT_LENGTH));
        let is_reusable = head.version() == Version::HTTP_11
            && next != Framing::BytesUntilClose
            && is_end_certain
            && !asks_to_close(request.headers())
            && !asks_to_close(head.headers());
        let connection = Some(connection);
        let mut raw = Self { connection, decoder: Decoder::new(next), is_reusable, checkout };
        raw.release_if_ended();
        Ok(raw)
    }

    /// For a response whose connection has been put to another use.
    #[cfg(feature = "websocket")]
    pub(super) fn empty(checkout: Checkout) -> Self {
        Self { connection: None, decoder: Decoder::new(Framing::End), is_reusable: false, checkout }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.decoder.has_ended()
    }

    fn release_if_ended(&mut self) {
        if self.has_ended() {
            self.checkout.pooled().reusable = self.connection.take().filter(|_| self.is_reusable);
        }
    }
}

impl Read for RawBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(connection) = &mut self.connection else { return Ok(0) };
        let read = self.decoder.read(&mut connection.wire, buffer);
        self.release_if_ended();
        read.inspect_err(|_| self.checkout.report_failed_body())
    }
}
