//! Calls to etcd's JSON gateway, with fail-over and login.
//!
//! - A request goes to the endpoint that last worked, and then to each of the others.
//! - A write moves on only when it certainly had no effect, so it is never applied twice.
//! - A token that etcd no longer accepts is replaced, and the request is repeated.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use steadyloop::{Backoff, Context, Stop};
use steadyloop_http::Body;
use steadyloop_http::http::header::{AUTHORIZATION, CONTENT_TYPE};
use steadyloop_http::http::{HeaderValue, Request};

use crate::error::{Error, ErrorKind};
use crate::fault::Fault;
use crate::wire::Session;

/// The most that one response, or one message of a watch, may hold.
pub(crate) const MAX_MESSAGE: usize = 256 << 20;
const MAX_REFUSAL: usize = 64 << 10;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

pub(crate) struct Gateway {
    pub(crate) http: steadyloop_http::Client,
    pub(crate) endpoints: Vec<String>,
    pub(crate) login: Option<Login>,
    pub(crate) timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) page_size: usize,
    pub(crate) preferred: AtomicUsize,
}

pub(crate) struct Login {
    credentials: Value,
    token: Mutex<Option<HeaderValue>>,
}

/// Whether a request may be sent again when its outcome is unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Repeat {
    Freely,
    Never,
}

/// One try at one endpoint.
pub(crate) struct Attempt<'a> {
    gateway: &'a Gateway,
    pub(crate) endpoint: usize,
    token: Option<HeaderValue>,
    stop: &'a Stop,
}

impl Login {
    pub(crate) fn new(user: &str, password: &str) -> Self {
        Self { credentials: json!({ "name": user, "password": password }), token: Mutex::default() }
    }
}

impl Gateway {
    /// Runs `request` until an endpoint gives a final answer. Each gets the time-out, and an
    /// election or an overload is waited out until that much has passed in all.
    pub(crate) fn run<T>(
        &self,
        cx: &Context,
        repeat: Repeat,
        mut request: impl FnMut(&Attempt<'_>) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        let count = self.endpoints.len();
        let first = self.preferred.load(Ordering::Relaxed);
        let deadline = cx.clock().deadline(self.timeout);
        let backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE).jitter(0.5);
        let pause_after =
            |tried: usize| cx.sleep(backoff.delay((tried / count) as u32, cx.random()));
        let mut may_pass = false;
        let mut tried = 0;
        loop {
            if repeat == Repeat::Never && cx.is_deposed() {
                return Err(Error::new(ErrorKind::Deposed, "this replica's term is over"));
            }
            let endpoint = (first + tried) % count;
            let attempt = Attempt { gateway: self, endpoint, token: None, stop: cx.cutoff() };
            let fault = match attempt.with_login(&mut request) {
                Ok(answer) => return Ok(answer),
                Err(fault) => fault,
            };
            if fault.blames_endpoint() {
                self.avoid(endpoint);
            }
            tried += 1;
            may_pass |= fault.is_passing();
            let unknown = repeat == Repeat::Never && fault.may_have_applied();
            let goes_on = fault.blames_endpoint()
                && !unknown
                && !cx.cutoff().is_stopped()
                && (tried % count != 0
                    || may_pass && cx.now() < deadline && pause_after(tried).is_ok());
            let error = fault.into_error(&self.endpoints[endpoint]).with_unknown_outcome(unknown);
            if !goes_on {
                return Err(error);
            }
            log::debug!("trying etcd again: {}", steadyloop::report(&error));
        }
    }

    pub(crate) fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &Value,
        repeat: Repeat,
        cx: &Context,
    ) -> Result<T, Error> {
        self.run(cx, repeat, |attempt| attempt.call(path, body))
    }

    /// Makes later requests start elsewhere, unless another thread has already seen to that.
    pub(crate) fn avoid(&self, endpoint: usize) {
        let next = (endpoint + 1) % self.endpoints.len();
        let _ =
            self.preferred.compare_exchange(endpoint, next, Ordering::Relaxed, Ordering::Relaxed);
    }
}

impl Attempt<'_> {
    pub(crate) fn call<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, Fault> {
        Ok(serde_json::from_slice(&self.open(path, body)?.bytes(MAX_MESSAGE)?)?)
    }

    pub(crate) fn open(&self, path: &str, body: &Value) -> Result<Body, Fault> {
        let mut request =
            Request::post(format!("{}/v3/{path}", self.gateway.endpoints[self.endpoint]))
                .header(CONTENT_TYPE, "application/json")
                // A member that is cut off from its cluster then refuses, and ends its watches.
                .header("grpc-metadata-hasleader", "true");
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, token);
        }
        let request = request.body(body.to_string()).expect("endpoints are checked when given");
        let (head, body) =
            self.gateway.http.send(request, self.gateway.timeout, self.stop)?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(Fault::from_response(
            head.status.as_u16(),
            &body.bytes(MAX_REFUSAL).unwrap_or_default(),
        ))
    }

    fn with_login<T>(
        mut self,
        request: &mut impl FnMut(&Attempt<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let Some(login) = &self.gateway.login else { return request(&self) };
        self.token = login.token.lock().clone();
        match request(&self) {
            Err(fault) if fault.wants_login() => {}
            outcome => return outcome,
        }
        let refused = self.token.take();
        let newer = login.token.lock().clone().filter(|token| Some(token) != refused.as_ref());
        if newer.is_none() {
            let token = self.log_in(login).map_err(|fault| Fault::Login(fault.into()))?;
            *login.token.lock() = token;
        }
        self.token = login.token.lock().clone();
        request(&self)
    }

    fn log_in(&self, login: &Login) -> Result<Option<HeaderValue>, Fault> {
        let session: Session = match self.call("auth/authenticate", &login.credentials) {
            Err(fault) if fault.says("authentication is not enabled") => return Ok(None),
            outcome => outcome?,
        };
        let mut token = HeaderValue::try_from(session.token)
            .map_err(|_| Fault::Garbled("a token that is not text".into()))?;
        token.set_sensitive(true);
        Ok(Some(token))
    }
}
