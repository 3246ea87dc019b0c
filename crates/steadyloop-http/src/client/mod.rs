//! The client.
//!
//! - A lookup, connect, handshake, request or stream ends as soon as its stop signal fires.
//! - Only `GET` and `HEAD` are ever sent twice, and redirects are never followed.
//! - A request that fails, times out or is stopped on a connection closes that origin's idle ones.
//! - An error says whether the request may have reached the server.
//! - Nothing of a request or a response is logged, at any level. That is why the framing is not left
//!   to an HTTP library: at `trace`, ureq prints every byte, credentials included.

mod body;
mod content;
mod decoder;
mod dial;
mod error;
mod head;
mod origin;
mod pool;
mod pooled;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod properties;
mod proxy;
mod proxy_server;
mod raw_body;
mod verifier;
#[cfg(feature = "websocket")]
mod websocket;

use std::fmt;
use std::io::{self, BufRead};
use std::sync::Arc;
use std::time::Duration;

use http::header::UPGRADE;
use http::{Method, Request, Response};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use steadyloop::Stop;

use crate::socket::Timeout;
use crate::tls::{ConfigError, Identity};
pub use body::Body;
use dial::Dialer;
pub use error::{Error, ErrorKind};
use origin::Origin;
use pool::{Checkout, Pool};
use pooled::Connection;
pub use proxy::Proxy;
use raw_body::RawBody;
use verifier::ServerVerifier;
#[cfg(feature = "websocket")]
pub use websocket::{Received, WebSocket};

/// A blocking HTTP/1.1 client. Its clones share their connections.
///
/// ```no_run
/// use std::time::Duration;
/// use steadyloop::Stop;
/// use steadyloop_http::{Client, http::Request};
///
/// let client = Client::builder().build()?;
/// let request = Request::get("http://127.0.0.1:8080/healthz").body("")?;
/// let response = client.send(request, Duration::from_secs(5), &Stop::never())?;
/// let text = response.into_body().bytes(1024)?;
/// # Ok::<(), steadyloop::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Client {
    pool: Arc<Pool>,
    tls: Arc<Mutex<TlsSettings>>,
}

struct TlsSettings {
    verifier: Arc<ServerVerifier>,
    identity: Option<Identity>,
}

/// The settings of a [`Client`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientBuilder {
    roots: Option<Vec<u8>>,
    insecure: bool,
    identity: Option<Identity>,
    server_name: Option<String>,
    proxy: Option<Proxy>,
    connect_timeout: Option<Duration>,
}

impl Client {
    /// Starts from the system's root certificates and the environment's proxies.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Sends `request`, and returns once the head of the response has come.
    ///
    /// `timeout` covers everything from the lookup to the end of the body, unless
    /// [`Body::set_idle_timeout`] lifts it. `Duration::MAX` means none.
    pub fn send(
        &self,
        request: Request<impl AsRef<[u8]>>,
        timeout: Duration,
        stop: &Stop,
    ) -> Result<Response<Body>, Error> {
        let (head, body) = request.into_parts();
        self.send_bytes(Request::from_parts(head, body.as_ref()), Timeout::after(timeout), stop)
    }

    /// Changes the client certificate. If it differs, later requests use new connections.
    pub fn set_identity(&self, identity: Option<Identity>) {
        let mut tls = self.tls.lock();
        if tls.identity != identity {
            tls.identity = identity;
            self.pool.replace_tls(&tls.verifier, tls.identity.as_ref());
        }
    }

    /// Trusts only the authorities in this PEM text from here on, so later requests use new
    /// connections. After an error, nothing has changed.
    pub fn set_roots(&self, pem: &[u8]) -> Result<(), ConfigError> {
        let verifier = ServerVerifier::roots(pem)?;
        let mut tls = self.tls.lock();
        tls.verifier = verifier;
        self.pool.replace_tls(&tls.verifier, tls.identity.as_ref());
        Ok(())
    }

    fn send_bytes(
        &self,
        request: Request<&[u8]>,
        timeout: Timeout,
        stop: &Stop,
    ) -> Result<Response<Body>, Error> {
        let origin = Origin::of(request.uri()).ok_or_else(|| {
            let cause = "the address must be http://HOST[:PORT] or https://HOST[:PORT]";
            let host = request.uri().host().unwrap_or("an unnamed server");
            Error::new(ErrorKind::Invalid, false, host, Some(cause.into()))
        })?;
        let name = origin.to_string();
        let mut sent = false;
        let mut may_repeat = is_read(&request);
        loop {
            let mut checkout = (self.pool.check_out(&origin, timeout, stop))
                .map_err(|error| Error::from_io(error, sent, &name))?;
            let control = Arc::clone(&checkout.pooled().control);
            let mut progress = Progress::default();
            let failure = match exchange(checkout, &request, stop, &mut progress) {
                Ok(response) => {
                    let is_empty = response.body().has_ended();
                    return Ok(Body::decode(response, is_empty, control, stop.clone(), name));
                }
                Err(failure) => failure,
            };
            sent |= progress.sent;
            let error = Error::from_io(failure, sent, &name);
            self.pool.close_idle(&origin);
            let was_stale = progress.reused && !progress.answered;
            if !(may_repeat && was_stale && error.kind() == ErrorKind::Broken) {
                return Err(error);
            }
            may_repeat = false;
        }
    }
}

/// How far one attempt got, which decides whether it is safe to repeat.
#[derive(Default)]
struct Progress {
    reused: bool,
    sent: bool,
    answered: bool,
}

fn is_read<B>(request: &Request<B>) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
        && !request.headers().contains_key(UPGRADE)
}

fn exchange(
    mut checkout: Checkout,
    request: &Request<&[u8]>,
    stop: &Stop,
    progress: &mut Progress,
) -> io::Result<Response<RawBody>> {
    let reused = checkout.pooled().reuse();
    progress.reused = reused.is_some();
    let mut connection = reused.map_or_else(|| checkout.pooled().dial(stop), Ok)?;
    progress.sent = true;
    let proxy = checkout.pooled().forwarding_proxy();
    if let Err(error) = head::write_request(connection.wire.get_mut(), request, proxy) {
        return early_response(error, connection, checkout, request);
    }
    progress.answered = !connection.wire.fill_buf()?.is_empty();
    let head = head::read_response(&mut connection.wire)?;
    #[cfg(feature = "websocket")]
    if head.status() == http::StatusCode::SWITCHING_PROTOCOLS
        && let Some(key) = request.headers().get(http::header::SEC_WEBSOCKET_KEY)
    {
        let socket = WebSocket::open(key, head.headers(), connection, stop)?;
        let mut response = head.map(|()| RawBody::empty(checkout));
        response.extensions_mut().insert(Arc::new(socket));
        return Ok(response);
    }
    let body = RawBody::new(request, &head, connection, checkout)?;
    Ok(head.map(|()| body))
}

/// After a failed write, reads the 4xx that a server may have sent before it closed the connection,
/// as it does for a body that is too large.
fn early_response(
    error: io::Error,
    mut connection: Connection,
    checkout: Checkout,
    request: &Request<&[u8]>,
) -> io::Result<Response<RawBody>> {
    let hung_up =
        matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset);
    match hung_up.then(|| head::read_response(&mut connection.wire)) {
        Some(Ok(head)) if head.status().is_client_error() => {
            let body = RawBody::new(request, &head, connection, checkout)?;
            Ok(head.map(|()| body))
        }
        _ => Err(error),
    }
}

impl ClientBuilder {
    /// Trusts only the authorities in this PEM text, in place of the system's.
    pub fn roots(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { roots: Some(pem.into()), ..self }
    }

    /// Accepts any server certificate, so that anyone on the path can read and change requests.
    pub fn insecure_skip_verify(self, insecure: bool) -> Self {
        Self { insecure, ..self }
    }

    /// Presents this client certificate.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Asks for and verifies this name or IP address, in place of the request's host.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    /// Uses these proxies, in place of [`Proxy::from_env`].
    pub fn proxy(self, proxy: Proxy) -> Self {
        Self { proxy: Some(proxy), ..self }
    }

    /// Bounds the lookup, connect and handshake together. The default is 30 seconds.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { connect_timeout: Some(timeout), ..self }
    }

    /// Checks the settings. It opens no connection and starts no thread.
    pub fn build(self) -> Result<Client, ConfigError> {
        let verifier = match &self.roots {
            _ if self.insecure => ServerVerifier::insecure(),
            Some(pem) => ServerVerifier::roots(pem)?,
            None => ServerVerifier::system(),
        };
        let server_name = self.server_name.map(|name| {
            ServerName::try_from(name.clone()).map_err(|_| {
                ConfigError(format!("the TLS server name {name:?} is not a host name or address"))
            })
        });
        let pool = Pool::new(Dialer {
            tls: verifier.config(self.identity.as_ref()),
            proxy_tls: verifier.config(None),
            server_name: server_name.transpose()?,
            proxy: self.proxy.unwrap_or_else(Proxy::from_env),
            timeout: self.connect_timeout.unwrap_or(Duration::from_secs(30)),
        });
        Ok(Client {
            pool,
            tls: Arc::new(Mutex::new(TlsSettings { verifier, identity: self.identity })),
        })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
