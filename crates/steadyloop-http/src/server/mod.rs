//! The server.
//!
//! - Connections, heads, bodies and the time that a client may take all have bounds.
//! - A handler's panic is answered with 500, and its time-out with 504.
//! - A stop ends every wait at once, and every thread is joined. An idle server wakes no thread.

mod budget;
mod connection;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod properties;
mod reply;
mod request;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use rustix::event::PollFlags;
use rustls::ServerConfig;
use socket2::SockRef;
use steadyloop::{Context, Stop};

use crate::socket::{Interrupt, IoControl, Socket};
use crate::tls::{self, Identity};
use budget::Budget;
use connection::Connection;
pub use reply::Reply;

const BACKLOG: i32 = 1024;
/// The pause after `accept` fails, which it does for as long as no descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Handler<'a> = dyn Fn(Request<Vec<u8>>, &Context) -> Response<Reply> + Sync + 'a;

/// An HTTP/1.1 server with a thread for each connection.
///
/// ```
/// use steadyloop::Stop;
/// use steadyloop_http::{Reply, Server, http::Response};
///
/// let (trigger, stop) = Stop::new();
/// # trigger.stop();
/// let server = Server::bind("127.0.0.1:0")?;
/// println!("listening on {}", server.local_addr());
/// server.serve(&stop, |request, _cx| Response::new(Reply::from(request.into_body())))?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    settings: Settings,
}

#[derive(Debug)]
struct Settings {
    tls: Option<Arc<ServerConfig>>,
    max_connections: usize,
    max_head: usize,
    max_body: usize,
    max_body_by_path: BTreeMap<String, usize>,
    bodies: Budget,
    read_timeout: Duration,
    write_timeout: Duration,
    idle_timeout: Duration,
    handler_timeout: Duration,
    error_page: fn(StatusCode, &str) -> Response<Reply>,
}

impl Server {
    /// Listens on `address`. Connections wait until [`serve`](Self::serve) is called.
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        SockRef::from(&listener).listen(BACKLOG)?;
        let settings = Settings {
            tls: None,
            max_connections: 512,
            max_head: 32 * 1024,
            max_body: 4 * 1024 * 1024,
            max_body_by_path: BTreeMap::new(),
            bodies: Budget::new(usize::MAX),
            read_timeout: Duration::from_secs(30),
            write_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(120),
            handler_timeout: Duration::from_secs(60),
            error_page: plain_error_page,
        };
        Ok(Self { address: listener.local_addr()?, listener, settings })
    }

    /// The address that was bound, with the port that the system chose for port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves TLS only, as `identity`.
    pub fn tls(self, identity: Identity) -> Self {
        self.tls_with(move || Some(identity.clone()))
    }

    /// Serves TLS only, as whatever `identity` returns at each handshake. With `None`, it fails.
    pub fn tls_with(
        mut self,
        identity: impl Fn() -> Option<Identity> + Send + Sync + 'static,
    ) -> Self {
        let mut config = tls::with_versions(ServerConfig::builder_with_provider(tls::provider()))
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(tls::CurrentIdentity(Box::new(identity))));
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        self.settings.tls = Some(Arc::new(config));
        self
    }

    /// Connections past this many (512) are closed, after a 503 if there is no TLS.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.settings.max_connections = count;
        self
    }

    /// A request line and headers past this many bytes (32 KiB), or past 128 headers, get 431.
    pub fn max_head(mut self, bytes: usize) -> Self {
        self.settings.max_head = bytes;
        self
    }

    /// A body past this many bytes (4 MiB) gets 413.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.settings.max_body = bytes;
        self
    }

    /// Takes the place of [`max_body`](Self::max_body) for requests to exactly this path.
    pub fn max_body_at(mut self, path: &str, bytes: usize) -> Self {
        self.settings.max_body_by_path.insert(path.to_owned(), bytes);
        self
    }

    /// A request gets 503 if the bodies that are being read or answered would pass this many bytes
    /// together (no limit). The first 64 KiB of each are not counted.
    pub fn max_total_bodies(mut self, bytes: usize) -> Self {
        self.settings.bodies = Budget::new(bytes);
        self
    }

    /// How long a client has to send one whole request (30 s), however it spaces the bytes.
    pub fn read_timeout(mut self, timeout: Duration) -> Self {
        self.settings.read_timeout = timeout;
        self
    }

    /// How long a client may take none of its response (30 s) before it is cut off.
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.settings.write_timeout = timeout;
        self
    }

    /// How long a connection is kept between two requests (120 s).
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.settings.idle_timeout = timeout;
        self
    }

    /// How long a handler has (60 s) before the client gets 504 and the handler's context stops.
    /// The writing of a [stream](Reply::stream) is not counted.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handler_timeout = timeout;
        self
    }

    /// Makes the server's own error responses from a status and a reason, in place of plain text.
    pub fn error_page(mut self, page: fn(StatusCode, &str) -> Response<Reply>) -> Self {
        self.settings.error_page = page;
        self
    }

    /// Answers requests until `stop`, and returns when every handler has.
    ///
    /// A request's extensions hold the client's [`SocketAddr`]. A handler's context stops with the
    /// server, and at the handler's time-out.
    pub fn serve(
        &self,
        stop: &Stop,
        handler: impl Fn(Request<Vec<u8>>, &Context) -> Response<Reply> + Sync,
    ) -> io::Result<()> {
        self.serve_dyn(stop, &handler)
    }

    fn serve_dyn(&self, stop: &Stop, handler: &Handler<'_>) -> io::Result<()> {
        let cx = &Context::new(stop);
        let interrupt = Interrupt::new()?;
        let _hook = interrupt.raise_on(stop);
        let settings = &self.settings;
        thread::scope(|scope| {
            let mut threads: Vec<ScopedJoinHandle<'_, ()>> = Vec::new();
            while let Some((stream, peer)) = self.accept(&interrupt, cx) {
                threads.extract_if(.., |thread| thread.is_finished()).for_each(join);
                if threads.len() >= settings.max_connections {
                    self.reject(stream, peer);
                    continue;
                }
                let control = IoControl::new(Arc::clone(&interrupt));
                let started = Socket::new(stream, control).and_then(|socket| {
                    let connection = Connection { socket, peer, settings, handler, cx };
                    let thread = thread::Builder::new().name("http-connection".into());
                    thread.spawn_scoped(scope, move || connection.run())
                });
                match started {
                    Ok(thread) => threads.push(thread),
                    Err(error) => log::warn!("cannot serve {peer} on {}: {error}", self.address),
                }
            }
            threads.into_iter().for_each(join);
        });
        Ok(())
    }

    /// The next connection, or `None` on stop.
    fn accept(&self, interrupt: &Interrupt, cx: &Context) -> Option<(TcpStream, SocketAddr)> {
        let mut warned = false;
        loop {
            let ready = interrupt.wait(&self.listener, PollFlags::IN, None);
            cx.stop().check().ok()?;
            let error = match ready.and_then(|()| self.listener.accept()) {
                Ok(accepted) => return Some(accepted),
                Err(error) => error,
            };
            if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) {
                if !std::mem::replace(&mut warned, true) {
                    log::warn!("cannot accept a connection on {}: {error}", self.address);
                }
                cx.sleep(ACCEPT_PAUSE).ok()?;
            }
        }
    }

    /// The 503 is best effort, because the accepting thread must not block.
    fn reject(&self, mut stream: TcpStream, peer: SocketAddr) {
        log::debug!("turned {peer} away from {}: too many connections", self.address);
        if self.settings.tls.is_none() && stream.set_nonblocking(true).is_ok() {
            let _ = stream.write(
                b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\n\
                  content-length: 0\r\nconnection: close\r\n\r\n",
            );
        }
    }
}

fn join(thread: ScopedJoinHandle<'_, ()>) {
    if thread.join().is_err() {
        log::error!("a connection's thread panicked");
    }
}

fn plain_error_page(status: StatusCode, reason: &str) -> Response<Reply> {
    let mut response = Response::new(Reply::from(format!("{reason}\n")));
    *response.status_mut() = status;
    let text = HeaderValue::from_static("text/plain; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, text);
    response
}
