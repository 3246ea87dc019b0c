//! The routes, and who may see what.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use steadyloop::ManagerHandle;
use steadyloop::observe::Snapshot;
use steadyloop_http::http::header::{self, HeaderValue};
use steadyloop_http::http::{Method, Request, Response, StatusCode};

use crate::controls::{Command, host_of, is_loopback};
use crate::health::Verdict;
use crate::history::History;
use crate::query::Query;
use crate::search::Search;
use crate::state::View;
use crate::{Observe, health, metrics, page};

const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline' data:; \
                           connect-src 'self'; img-src data:; frame-ancestors 'none'";
const NOT_LOCAL: &str = "open this page as localhost, or by its loopback address";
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
        let site = &self.0;
        let is_local = host_of(request)
            .is_some_and(|host| is_loopback(&host) || site.extras.controls.names(&host));
        let (is_foreign, show_keys) = match site.audience {
            Audience::Loopback => (!is_local, is_local),
            Audience::Anyone { show_keys } => (false, show_keys),
        };
        let (path, query) =
            (request.uri().path(), Query(request.uri().query().unwrap_or_default()));
        let command = Command::at(path).filter(|_| site.extras.controls.are_on);
        let forbidden = |why: &str| reply(StatusCode::FORBIDDEN, TEXT, format!("{why}\n"));
        match (request.method(), command) {
            (&Method::GET | &Method::HEAD, None)
                if is_foreign && matches!(path, "/" | "/state.json") =>
            {
                forbidden(NOT_LOCAL)
            }
            (&Method::GET | &Method::HEAD, None) => site.read(path, &query, show_keys),
            (_, None) => not_allowed("GET, HEAD", "this is read-only\n"),
            (&Method::POST, Some(_)) if is_foreign => forbidden(NOT_LOCAL),
            // The answer would tell which keys exist.
            (&Method::POST, Some(Command::Retry)) if !show_keys => {
                forbidden("Keys are hidden on this address, so none can be retried.")
            }
            (&Method::POST, Some(command)) => site.extras.controls.refusal(request).map_or_else(
                || {
                    let (status, text) = command.run(&site.manager, &query);
                    reply(status, TEXT, text + "\n")
                },
                forbidden,
            ),
            (_, Some(_)) => not_allowed("POST", "use POST\n"),
        }
    }
}

impl Site {
    fn read(&self, path: &str, query: &Query<'_>, show_keys: bool) -> Response<Vec<u8>> {
        match path {
            "/" => reply(StatusCode::OK, "text/html; charset=utf-8", page::html()),
            "/state.json" => {
                let view = View {
                    manager: &self.manager,
                    history: &self.history,
                    // A search among hidden keys would reveal them, a letter at a time.
                    search: Search::of(query).filter(|_| show_keys),
                    controller: query.get("controller"),
                    limit: query.get("limit").and_then(|limit| limit.parse().ok()),
                    show_keys,
                    has_controls: self.extras.controls.are_on,
                };
                reply(
                    StatusCode::OK,
                    "application/json",
                    view.describe(&self.snapshot()).to_string(),
                )
            }
            "/metrics" => {
                let text = metrics::render(&self.snapshot(), &self.history, &self.extras);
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
        self.history.follow(&snapshot);
        snapshot
    }
}

fn verdict(verdict: Verdict<'_>, show_errors: bool) -> Response<Vec<u8>> {
    let status = if verdict.passed() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    reply(status, TEXT, verdict.text(show_errors))
}

fn not_allowed(allowed: &'static str, text: &str) -> Response<Vec<u8>> {
    let mut response = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, text);
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static(allowed));
    response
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
