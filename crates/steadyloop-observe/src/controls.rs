//! Retry, pause and resume over HTTP, and who may ask for them.
//!
//! A browser lets any site send a form here, and a site can point its own name at this address to
//! pass for the page. So a request must have a header that no form can send, must come from the
//! page's own origin, and must use a name that no other site can own.

use std::net::IpAddr;

use steadyloop::{ControlError, ManagerHandle};
use steadyloop_http::http::uri::Authority;
use steadyloop_http::http::{Request, StatusCode, Uri, header};

use crate::query::Query;

const CONTROL_HEADER: &str = "steadyloop-control";

#[derive(Default)]
pub(crate) struct Controls {
    pub(crate) are_on: bool,
    /// Besides `localhost` and IP addresses.
    pub(crate) hosts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Command {
    Retry,
    Pause,
    Resume,
}

impl Command {
    pub(crate) fn at(path: &str) -> Option<Self> {
        match path {
            "/retry" => Some(Self::Retry),
            "/pause" => Some(Self::Pause),
            "/resume" => Some(Self::Resume),
            _ => None,
        }
    }

    /// The status, and a sentence for whoever asked.
    pub(crate) fn run(self, manager: &ManagerHandle, query: &Query<'_>) -> (StatusCode, String) {
        let (result, done) = match (self, query.get("controller"), query.get("key")) {
            (Self::Pause, Some(controller), _) => (manager.pause(&controller), "Paused."),
            (Self::Resume, Some(controller), _) => (manager.resume(&controller), "Resumed."),
            (Self::Retry, Some(controller), Some(key)) => {
                (manager.retry(&controller, &key), "The retry is queued.")
            }
            (_, None, _) => return (StatusCode::BAD_REQUEST, "Add ?controller=NAME.".to_owned()),
            (_, _, None) => return (StatusCode::BAD_REQUEST, "Add &key=KEY.".to_owned()),
        };
        let status = match &result {
            Ok(()) => StatusCode::OK,
            Err(ControlError::UnknownController | ControlError::UnknownKey) => {
                StatusCode::NOT_FOUND
            }
            Err(_) => StatusCode::CONFLICT,
        };
        (status, result.map_or_else(|error| format!("Not done: {error}."), |()| done.to_owned()))
    }
}

impl Controls {
    /// Why the request may not run a command, if it may not.
    pub(crate) fn refusal<B>(&self, request: &Request<B>) -> Option<&'static str> {
        let headers = request.headers();
        let Some(host) =
            host_of(request).filter(|host| is_address_or_localhost(host) || self.names(host))
        else {
            return Some(
                "Controls need localhost, an IP address or a name given to `Observe::control_host`.",
            );
        };
        // A proxy may have replaced the host that the browser asked for.
        let is_ours = |origin: &Authority| *origin == host || self.names(origin);
        let is_foreign = headers.get(header::ORIGIN).is_some_and(|origin| {
            !Uri::try_from(origin.as_bytes()).is_ok_and(|origin| {
                origin.scheme().is_some() && origin.authority().is_some_and(is_ours)
            })
        });
        let is_cross_site = headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin");
        if is_foreign || is_cross_site {
            return Some("Controls do not take requests from another origin.");
        }
        (!headers.contains_key(CONTROL_HEADER)).then_some("Add the header `Steadyloop-Control: 1`.")
    }

    pub(crate) fn names(&self, host: &Authority) -> bool {
        self.hosts.iter().any(|name| {
            name.eq_ignore_ascii_case(host.host()) || name.eq_ignore_ascii_case(host.as_str())
        })
    }
}

/// HTTP/2 has it in the URI, not in a header.
pub(crate) fn host_of<B>(request: &Request<B>) -> Option<Authority> {
    match request.headers().get(header::HOST) {
        Some(host) => Authority::try_from(host.as_bytes()).ok(),
        None => request.uri().authority().cloned(),
    }
}

pub(crate) fn is_loopback(host: &Authority) -> bool {
    host.host().eq_ignore_ascii_case("localhost")
        || address_of(host).is_some_and(|ip| ip.is_loopback())
}

fn is_address_or_localhost(host: &Authority) -> bool {
    is_loopback(host) || address_of(host).is_some()
}

fn address_of(host: &Authority) -> Option<IpAddr> {
    host.host().trim_start_matches('[').trim_end_matches(']').parse().ok()
}
