//! The HTTPS API server, in front of the store.
//!
//! - There is always TLS, and every request but the health checks and `/version` needs a token:
//!   the administrator's, or a service account's.
//! - Every failure is a `Status`, the HTTP server's own too.

mod body;
mod credentials;
mod kubeconfig;
mod logs;
mod openapi;
mod protobuf;

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::task::Poll;

use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_http::http::header::{AUTHORIZATION, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use steadyloop_http::http::{HeaderValue, Method, Request, Response, StatusCode};
use steadyloop_http::{Reply, Server};
use steadyloop_node::Agent;
use steadyloop_store::{Body, MAX_BODY_BYTES, Store, StreamingBody, Watch};

use crate::error::Error;
use credentials::Credentials;

/// Over HTTP/1.1 each watch takes one.
const MOST_CONNECTIONS: usize = 1024;
/// Events that are waiting go out together, up to about this many bytes.
const WATCH_BATCH: usize = 64 << 10;

pub(crate) struct ApiServer {
    http: Server,
    store: Store,
    credentials: Credentials,
}

impl ApiServer {
    /// Listens at once. Connections wait until [`serve`](Self::serve) is called.
    pub(crate) fn bind(store: &Store, address: SocketAddr) -> Result<Self, Error> {
        let mut credentials = Credentials::of(store)?;
        // A kubeconfig from an earlier run names that run's port.
        let as_before = (credentials.port.filter(|_| address.port() == 0))
            .and_then(|port| Server::bind((address.ip(), port)).ok());
        let http = (as_before.map_or_else(|| Server::bind(address), Ok))
            .map_err(|error| Error::setup(format_args!("cannot listen on {address}: {error}")))?;
        credentials.port = Some(http.local_addr().port());
        credentials.keep_in(store)?;
        store.set_secrets(credentials.token_key().as_bytes(), &credentials.token);
        store.add_startup_objects(http.local_addr().port(), &credentials.authority);
        let http = (http.tls(credentials.identity(address.ip())?))
            .max_connections(MOST_CONNECTIONS)
            .max_body(MAX_BODY_BYTES)
            .error_page(refusal);
        Ok(Self { http, store: store.clone(), credentials })
    }

    /// Where a client on this machine connects.
    pub(crate) fn address(&self) -> SocketAddr {
        let mut address = self.http.local_addr();
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        address
    }

    pub(crate) fn write_kubeconfig(&self, path: &Path) -> Result<(), Error> {
        kubeconfig::write(path, self.address(), &self.credentials).map_err(|error| {
            Error::setup(format_args!("cannot write the kubeconfig {}: {error}", path.display()))
        })
    }

    /// `agents` have the pods' logs.
    pub(crate) fn serve(&self, cx: &Context, agents: &[Agent]) -> io::Result<()> {
        self.http.serve(cx.stop(), |request, _| {
            let mut response = self.answer(request, agents);
            let nosniff = HeaderValue::from_static("nosniff");
            response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, nosniff);
            response
        })
    }

    /// Whether the request has a valid token. If it is an account's, the store is told whose.
    fn authenticate(&self, request: &mut Request<Vec<u8>>) -> bool {
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let bearer = header.and_then(|header| header.split_once(' '));
        let Some((_, token)) = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
        else {
            return false;
        };
        if self.credentials.admits(token) {
            return true;
        }
        let Some(user) = self.store.authenticate(token) else { return false };
        request.extensions_mut().insert(user);
        true
    }

    fn answer(&self, mut request: Request<Vec<u8>>, agents: &[Agent]) -> Response<Reply> {
        let is_authenticated: bool = self.authenticate(&mut request);
        let segments: Vec<_> =
            request.uri().path().split('/').filter(|it| !it.is_empty()).collect();
        let is_read = request.method() == Method::GET;
        match segments[..] {
            ["healthz" | "livez" | "readyz"] if is_read => reply(TEXT, "ok"),
            ["version"] if is_read => self.pass_on(request),
            _ if !is_authenticated => refusal(StatusCode::UNAUTHORIZED, "Unauthorized"),
            ["openapi", ref rest @ ..] if is_read => openapi::answer(&self.store, rest),
            ["api", "v1", "namespaces", namespace, "pods", name, "log"] if is_read => {
                if let Some(refusal) =
                    self.store.refusal_of_pod(&request, ("get", "log"), namespace, name)
                {
                    return refusal.map(to_reply);
                }
                let query = request.uri().query().unwrap_or_default();
                logs::answer(&self.store, agents, namespace, name, query)
            }
            _ => self.pass_on(request),
        }
    }

    fn pass_on(&self, mut request: Request<Vec<u8>>) -> Response<Reply> {
        if let Err((status, problem)) = body::make_json(&mut request) {
            return refusal(status, &problem);
        }
        self.store.handle_streaming(&request).map(to_reply)
    }
}

fn to_reply(body: StreamingBody) -> Reply {
    match body {
        StreamingBody::Plain(Body::Bytes(bytes)) => bytes.into(),
        StreamingBody::Plain(Body::Watch(watch)) => Reply::stream(|out, cx| relay(watch, out, cx)),
        StreamingBody::List(list) => Reply::stream(|out, _| list.write_to(out)),
    }
}

fn relay(mut watch: Watch, out: &mut dyn Write, cx: &Context) -> io::Result<()> {
    // A stop ends the stream cleanly, and the client resumes it from where it was.
    while let Ok(Some(mut lines)) = watch.next(cx.stop()) {
        while lines.len() < WATCH_BATCH
            && let Poll::Ready(Some(line)) = watch.try_next()
        {
            lines.extend(line);
        }
        out.write_all(&lines)?;
    }
    Ok(())
}

const TEXT: &str = "text/plain; charset=utf-8";

fn reply(content_type: &'static str, body: impl Into<Reply>) -> Response<Reply> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn json_reply(value: &Value) -> Response<Reply> {
    reply("application/json", value.to_string())
}

fn refusal(code: StatusCode, message: &str) -> Response<Reply> {
    let reason = match code.as_u16() {
        401 => "Unauthorized",
        404 => "NotFound",
        408 | 504 => "Timeout",
        413 | 431 => "RequestEntityTooLarge",
        415 => "UnsupportedMediaType",
        503 => "ServiceUnavailable",
        500.. => "InternalError",
        _ => "BadRequest",
    };
    let mut response = json_reply(&json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code.as_u16(), "reason": reason, "message": message,
    }));
    *response.status_mut() = code;
    response
}
