//! The routes, and who may see what.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use steadyloop::ManagerHandle;
use steadyloop::observe::Snapshot;
use steadyloop_http::http::header::{self, HeaderValue};
use steadyloop_http::http::uri::Authority;
use steadyloop_http::http::{Method, Request, Response, StatusCode};

use crate::health::Verdict;
use crate::history::History;
use crate::{Observe, health, metrics, state};

const PAGE: &str = concat!(
    include_str!("page/index.html"),
    "<style>\n",
    include_str!("page/style.css"),
    "</style>\n<script type=\"module\">\n",
    include_str!("page/script.js"),
    "</script>\n",
);
const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; \
                           connect-src 'self'; img-src data:; frame-ancestors 'none'";
const TEXT: &str = "text/plain; charset=utf-8";

/// Answers requests about one manager, in any HTTP server. Cheap to clone.
///
/// ```
/// use steadyloop::Manager;
/// use steadyloop_observe::{Observe, http::Request};
///
/// let (manager, handlers) = Observe::new().attach(Manager::new());
/// let response = handlers.respond(&Request::get("/readyz").body(())?);
/// assert_eq!(response.status(), 503); // until the manager runs
/// # Ok::<(), steadyloop::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Handlers(pub(crate) Arc<Site>);

pub(crate) struct Site {
    pub(crate) manager: ManagerHandle,
    pub(crate) history: Arc<History>,
    pub(crate) audience: Audience,
    pub(crate) extras: Observe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Audience {
    /// Only this host can connect, but a web page from elsewhere may point its own name at it.
    Loopback,
    Anyone {
        show_keys: bool,
    },
}

impl Audience {
    pub(crate) fn of(bound: Option<IpAddr>, show_keys: bool) -> Self {
        let is_loopback = bound.is_some_and(|ip| ip.to_canonical().is_loopback());
        if is_loopback { Self::Loopback } else { Self::Anyone { show_keys } }
    }
}

impl Handlers {
    /// Answers a request. To mount the handlers under a prefix that ends in `/`, strip it first.
    pub fn respond<B>(&self, request: &Request<B>) -> Response<Vec<u8>> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut response = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "this is read-only\n");
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let host = request.headers().get(header::HOST);
        self.0.route(request.uri().path(), request.uri().query().unwrap_or_default(), host)
    }
}

impl Site {
    fn route(&self, path: &str, query: &str, host: Option<&HeaderValue>) -> Response<Vec<u8>> {
        let (is_foreign, show_keys) = match self.audience {
            Audience::Loopback => (!is_loopback(host), is_loopback(host)),
            Audience::Anyone { show_keys } => (false, show_keys),
        };
        match path {
            "/" | "/state.json" if is_foreign => reply(
                StatusCode::FORBIDDEN,
                TEXT,
                "open this page as localhost, or by its loopback address\n",
            ),
            "/" => reply(StatusCode::OK, "text/html; charset=utf-8", PAGE),
            "/state.json" => {
                let search =
                    form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "key");
                let search = search.map(|(_, text)| text).unwrap_or_default();
                let state = state::describe(&self.snapshot(), &self.history, &search, show_keys);
                reply(StatusCode::OK, "application/json", state.to_string())
            }
            "/metrics" => {
                let text = metrics::render(&self.snapshot(), &self.history, &self.extras.metrics);
                reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text)
            }
            "/healthz" => {
                verdict(health::liveness(&self.snapshot(), &self.extras.health_checks), show_keys)
            }
            "/readyz" => {
                verdict(health::readiness(&self.snapshot(), &self.extras.ready_checks), show_keys)
            }
            _ => reply(
                StatusCode::NOT_FOUND,
                TEXT,
                "try /, /state.json, /metrics, /healthz or /readyz\n",
            ),
        }
    }

    fn snapshot(&self) -> Snapshot {
        let snapshot = self.manager.snapshot();
        self.history.keep_only(&snapshot);
        snapshot
    }
}

fn verdict(verdict: Verdict<'_>, show_errors: bool) -> Response<Vec<u8>> {
    let status = if verdict.passed() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    reply(status, TEXT, verdict.text(show_errors))
}

fn is_loopback(host: Option<&HeaderValue>) -> bool {
    let Some(authority) = host.and_then(|host| Authority::try_from(host.as_bytes()).ok()) else {
        return false;
    };
    let name = authority.host().trim_start_matches('[').trim_end_matches(']');
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn reply(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Vec<u8>>,
) -> Response<Vec<u8>> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, PAGE_POLICY),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl fmt::Debug for Handlers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handlers").field(&self.0.audience).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::Audience;

    #[test]
    fn only_a_loopback_address_shows_keys_unasked() {
        for (address, is_local) in
            [("127.0.0.2", true), ("::1", true), ("0.0.0.0", false), ("::", false)]
        {
            let hidden = Audience::Anyone { show_keys: false };
            let expected = if is_local { Audience::Loopback } else { hidden };
            assert_eq!(Audience::of(address.parse().ok(), false), expected);
        }
    }
}
