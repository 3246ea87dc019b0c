//! What carries a [`Client`](crate::Client)'s requests: HTTPS, or a call within the process.

use std::io;
use std::sync::Arc;

pub use http;
use http::{Request, Response};
use steadyloop::Context;
use steadyloop_types::tree;

/// Carries REST requests to an API server. A request's URI is a path and a query, with no host.
///
/// Every answer of the server is `Ok`, whatever its status. An `Err` means that the request may or
/// may not have been carried out, except for [`io::ErrorKind::ConnectionRefused`], which promises
/// that it was never sent.
#[doc(alias = "RoundTripper")]
pub trait Transport: Send + Sync {
    /// Sends a request and reads the whole answer, giving up on `cx.cutoff()`.
    fn send(&self, cx: &Context, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>>;

    /// Sends a request whose answer comes line by line, such as a watch, giving up on `cx.stop()`.
    /// The body of an error response comes as lines too.
    fn stream(
        &self,
        cx: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>>;
}

/// The body of a streamed answer. Dropping it ends the request.
pub trait Lines: Send {
    /// Waits for the next line, which may keep its line end, or gives `None` at the end of the
    /// body. Fails on `cx.stop()`.
    fn next(&mut self, cx: &Context) -> io::Result<Option<&[u8]>>;

    /// Whether [`next`](Self::next) would return without waiting. A simulator relies on the
    /// answer; on threads, `false` is always safe.
    fn is_ready(&mut self, _cx: &Context) -> bool {
        false
    }

    /// For the embedded store, and no part of the API. If the next line is an event that adds or
    /// modifies an object, takes it and gives that object. It may wait as `next` does.
    #[doc(hidden)]
    fn next_tree(&mut self, _cx: &Context) -> Option<tree::Value> {
        None
    }
}

impl<T: Transport + ?Sized> Transport for Arc<T> {
    fn send(&self, cx: &Context, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        (**self).send(cx, request)
    }

    fn stream(
        &self,
        cx: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        (**self).stream(cx, request)
    }
}

/// A body that is already whole, such as an error's, as a stream of its lines.
pub fn lines_of(body: Vec<u8>) -> Box<dyn Lines> {
    Box::new(WholeBody { body, read: 0 })
}

struct WholeBody {
    body: Vec<u8>,
    read: usize,
}

impl Lines for WholeBody {
    fn next(&mut self, _: &Context) -> io::Result<Option<&[u8]>> {
        let line = self.body[self.read..].split_inclusive(|byte| *byte == b'\n').next();
        self.read += line.map_or(0, <[u8]>::len);
        Ok(line)
    }

    fn is_ready(&mut self, _: &Context) -> bool {
        true
    }
}
