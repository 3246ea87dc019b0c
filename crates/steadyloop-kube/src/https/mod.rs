//! The transport to a real API server, and how it is configured.

mod config;
mod credentials;
mod exec;
mod kubeconfig;
mod plugin_run;
mod redirect;
mod roots;
#[cfg(feature = "streams")]
mod upgrade;

use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use steadyloop::{Context, Rate, Stop};
use steadyloop_http::Body;

pub use config::ClientConfig;
pub use kubeconfig::Kubeconfig;

use crate::client::Client;
use crate::connection::{MAX_ERROR_BODY, MAX_RETRIES};
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::RequestMetrics;
use crate::transport::{Lines, Transport};
use credentials::{Authenticator, Credential};
use roots::RootsFile;

/// A page of 500 objects of the largest size that etcd stores.
const MAX_BODY: usize = 1 << 30;
const MAX_LINE: usize = 64 << 20;
const MAX_REDIRECTS: u32 = 10;
const PAUSE_AFTER_RESET: Duration = Duration::from_secs(1);

impl Client {
    /// A client of the cluster that kubectl would use or, in a pod, of the pod's own.
    /// See [`ClientConfig::infer`].
    pub fn infer() -> Result<Self> {
        Self::from_config(ClientConfig::infer()?)
    }

    /// A client of the current context of the kubeconfig at `path`.
    pub fn from_kubeconfig(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_config(Kubeconfig::read([path])?.current()?)
    }

    /// A client limited to 50 requests a second after a burst of 100, which
    /// [`with_rate`](Self::with_rate) changes. It checks `config`, but does not connect yet.
    pub fn from_config(config: ClientConfig) -> Result<Self> {
        let namespace = config.namespace.clone();
        let client = Self::new(config.into_transport()?).with_namespace(&namespace);
        Ok(client.with_rate(Rate::per_second(50.0).burst(100)))
    }
}

struct HttpsTransport {
    http: steadyloop_http::Client,
    /// For the other hosts that redirects lead to. It has no client certificate or TLS server name.
    anonymous_http: steadyloop_http::Client,
    /// With any path prefix, and no slash at the end.
    server: String,
    headers: HeaderMap,
    authenticator: Authenticator,
    roots_file: Option<RootsFile>,
    timeout: Duration,
    idle_timeout: Duration,
    metrics: RequestMetrics,
}

impl HttpsTransport {
    /// Sends a read again after a reset, which is how a server or a load balancer restarts.
    fn exchange(
        &self,
        cx: &Context,
        stop: &Stop,
        request: &Request<Vec<u8>>,
    ) -> io::Result<Response<Body>> {
        let most_retries = if request.method() == Method::GET { MAX_RETRIES } else { 0 };
        let mut retries = 0;
        loop {
            match self.attempt(cx, stop, request, retries > 0) {
                Err(error) if retries < most_retries && is_reset(&error) => {
                    cx.sleep(PAUSE_AFTER_RESET).map_err(|_| error)?;
                    retries += 1;
                }
                outcome => return outcome,
            }
        }
    }

    fn attempt(
        &self,
        cx: &Context,
        stop: &Stop,
        request: &Request<Vec<u8>>,
        is_resent: bool,
    ) -> io::Result<Response<Body>> {
        let outcome = self.send_following_redirects(cx, stop, request);
        self.metrics.attempted(cx, request, outcome.as_ref().ok().map(Response::status), is_resent);
        outcome
    }

    fn send_following_redirects(
        &self,
        cx: &Context,
        stop: &Stop,
        request: &Request<Vec<u8>>,
    ) -> io::Result<Response<Body>> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let mut outgoing = Request::new(request.body().as_slice());
        *outgoing.method_mut() = request.method().clone();
        *outgoing.uri_mut() = (format!("{}{path}", self.server).parse())
            .map_err(|error| unsent(Error::caused_by(ErrorKind::Invalid, error)))?;
        outgoing.headers_mut().clone_from(&self.headers);
        outgoing.headers_mut().extend(request.headers().clone());

        let mut response = self.send_with_credentials(cx, stop, &outgoing)?;
        // After a redirect to another host, no later hop gets credentials, even back on the API
        // server. That host could otherwise choose which authenticated request is made.
        let mut has_left_server = false;
        for _ in 0..MAX_REDIRECTS {
            let Some(target) = redirect::target(&outgoing, &response) else { break };
            drop(response);
            has_left_server |= !redirect::is_same_origin(outgoing.uri(), &target);
            *outgoing.uri_mut() = target;
            response = if has_left_server {
                *outgoing.headers_mut() = redirect::public_headers(outgoing.headers());
                self.send_on(&self.anonymous_http, cx, stop, outgoing.clone())?
            } else {
                self.send_with_credentials(cx, stop, &outgoing)?
            };
        }
        Ok(response)
    }

    /// A request that got a 401 had no effect, so even a create is retried with new credentials.
    fn send_with_credentials(
        &self,
        cx: &Context,
        stop: &Stop,
        request: &Request<&[u8]>,
    ) -> io::Result<Response<Body>> {
        let send = |credential: &Credential| {
            let mut request = request.clone();
            let authorization =
                credential.authorization.clone().map(|value| (AUTHORIZATION, value));
            request.headers_mut().extend(authorization);
            self.http.set_identity(credential.identity.clone());
            self.send_on(&self.http, cx, stop, request)
        };
        let credential = self.authenticator.current(cx, stop, None).map_err(unsent)?;
        let response = send(&credential)?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let renewed = self.authenticator.current(cx, stop, Some(&credential)).map_err(unsent)?;
        if renewed.has_same_identity(&credential) {
            return Ok(response);
        }
        drop(response);
        send(&renewed)
    }

    /// Tries again after a failed handshake, if the certificate authority has rotated.
    fn send_on(
        &self,
        http: &steadyloop_http::Client,
        cx: &Context,
        stop: &Stop,
        request: Request<&[u8]>,
    ) -> io::Result<Response<Body>> {
        let send = |request| http.send(request, self.timeout, stop);
        let outcome = match &self.roots_file {
            None => send(request),
            Some(file) => {
                let generation = file.reload_if_due(cx);
                match send(request.clone()) {
                    Err(error) if is_failed_handshake(&error) && file.reload() != generation => {
                        send(request)
                    }
                    outcome => outcome,
                }
            }
        };
        outcome
            .map_err(|error| if error.may_have_been_sent() { error.into() } else { unsent(error) })
    }
}

fn is_failed_handshake(error: &steadyloop_http::Error) -> bool {
    error.kind() == steadyloop_http::ErrorKind::Tls && !error.may_have_been_sent()
}

/// Whether the peer accepted the connection, and then closed it without an answer.
fn is_reset(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let http_error = error.get_ref().filter(|inner| inner.is::<steadyloop_http::Error>());
    let cause = http_error.and_then(|error| error.source()?.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof))
}

impl Transport for HttpsTransport {
    fn send(&self, cx: &Context, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        #[cfg(feature = "streams")]
        if request.headers().contains_key(http::header::SEC_WEBSOCKET_PROTOCOL) {
            return self.upgrade(cx, request);
        }
        let began = cx.now();
        let outcome = self.exchange(cx, cx.cutoff(), &request).and_then(whole);
        let size = outcome.as_ref().ok().map(|response| response.body().len());
        self.metrics.finished(cx, &request, cx.now().saturating_duration_since(began), size);
        outcome
    }

    fn stream(
        &self,
        cx: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        let mut query = request.uri().query().unwrap_or_default().split('&');
        let is_watch = query.any(|parameter| parameter == "watch=true");
        let mut response = self.exchange(cx, cx.stop(), &request)?;
        if response.status().is_success() {
            // A container may well log nothing for hours.
            let silence = if is_watch { self.idle_timeout } else { Duration::MAX };
            response.body_mut().set_idle_timeout(silence);
        }
        Ok(response.map(|body| Box::new(BodyLines { body, line: Vec::new() }) as _))
    }
}

fn whole(response: Response<Body>) -> io::Result<Response<Vec<u8>>> {
    let (head, body) = response.into_parts();
    if head.status.is_success() {
        return Ok(Response::from_parts(head, body.bytes(MAX_BODY)?));
    }
    // A long error page is truncated and not refused, so that its status is still returned.
    let mut start: Vec<u8> = Vec::new();
    body.take(MAX_ERROR_BODY as u64).read_to_end(&mut start)?;
    Ok(Response::from_parts(head, start))
}

struct BodyLines {
    body: Body,
    line: Vec<u8>,
}

impl Lines for BodyLines {
    fn next(&mut self, cx: &Context) -> io::Result<Option<&[u8]>> {
        cx.stop().check()?;
        match self.body.next_line(&mut self.line, MAX_LINE) {
            Ok(more) => Ok(more.then_some(&self.line)),
            // An idle watch looks like a dead connection, so the idle timeout ends it without an error.
            Err(error) if error.kind() == steadyloop_http::ErrorKind::TimedOut => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn is_ready(&mut self, _: &Context) -> bool {
        self.body.has_line()
    }
}

/// Wraps `error` as `ConnectionRefused`, by which a [`Transport`] says that nothing was sent.
fn unsent(error: impl Into<steadyloop::BoxError>) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionRefused, error)
}

fn misconfigured(message: impl ToString) -> Error {
    Error::new(ErrorKind::Config, message.to_string())
}
