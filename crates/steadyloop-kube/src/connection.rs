//! The rules that every request follows: the rate limit, fencing and `Retry-After`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderName, HeaderValue, Response};
use steadyloop::{Context, Limiter, Stop, Stopped};

use crate::call::{Call, Verb};
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::Prelude;
use crate::transport::{Lines, Transport};

/// How often one call is sent again after a `Retry-After`, or after a reset.
pub(crate) const MAX_RETRIES: u32 = 10;
/// A longer `Retry-After` is returned to the caller, who should not hold a worker through it.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
/// How much of an error response's body is read.
pub(crate) const MAX_ERROR_BODY: usize = 1 << 20;

/// How the messages of admission's 5xx answers start. No code or reason sets them apart from the
/// failures of etcd or of a conversion webhook, which can come after the object was stored.
const ADMISSION_FAILURES: [&str; 3] = [
    "Internal error occurred: failed calling webhook \"",
    "admission webhook \"",
    "Internal error occurred: resource quota evaluation timed out",
];

#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) limiter: Option<Limiter>,
}

/// A call that did not succeed.
pub(crate) struct Failure {
    pub(crate) error: Error,
    /// Whether the server may have carried it out all the same.
    pub(crate) is_in_doubt: bool,
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { error: error.into(), is_in_doubt: false }
    }
}

impl Connection {
    pub(crate) fn read(&self, cx: &Context, call: &Call<'_>) -> Result<Vec<u8>> {
        self.send(cx, call).map_err(|failure| failure.error)
    }

    pub(crate) fn send(&self, cx: &Context, call: &Call<'_>) -> Result<Vec<u8>, Failure> {
        self.exchange(cx, call, &[]).map(Response::into_body)
    }

    /// Sends `call` with more headers, and returns all of a successful response.
    pub(crate) fn exchange(
        &self,
        cx: &Context,
        call: &Call<'_>,
        headers: &[(HeaderName, HeaderValue)],
    ) -> Result<Response<Vec<u8>>, Failure> {
        with_retry_after(cx, call, |mut prelude| {
            let mut request = call.request()?;
            request.headers_mut().extend(headers.iter().cloned());
            if let Some(limiter) = &self.limiter {
                let began = cx.now();
                limiter.acquire(cx)?;
                prelude.rate_limited_for = Some(cx.now().saturating_duration_since(began));
            }
            prelude.attach(cx, &mut request);
            // Checked after the rate limiter, because leadership can end during its wait.
            if call.verb.writes() && cx.is_deposed() {
                return Err(Error::new(ErrorKind::Deposed, "leadership was lost").into());
            }
            cx.cutoff().check()?;
            let response = self.transport.send(cx, request).map_err(|error| Failure {
                is_in_doubt: error.kind() != io::ErrorKind::ConnectionRefused,
                error: broken(error, cx.cutoff()),
            })?;
            if response.status().is_success() {
                return Ok(response);
            }
            let error = status_error(&response, response.body());
            Err(Failure { is_in_doubt: may_have_been_stored(call.verb, &error), error })
        })
    }

    /// Streams are few and long, so they are not rate limited.
    pub(crate) fn stream(&self, cx: &Context, call: &Call<'_>) -> Result<Box<dyn Lines>> {
        let opened = with_retry_after(cx, call, |prelude| {
            cx.stop().check()?;
            let mut request = call.request()?;
            prelude.attach(cx, &mut request);
            let sent = self.transport.stream(cx, request);
            let mut response = sent.map_err(|error| broken(error, cx.stop()))?;
            if response.status().is_success() {
                return Ok(response.into_body());
            }
            let mut body = Vec::new();
            while body.len() < MAX_ERROR_BODY
                && let Ok(Some(line)) = response.body_mut().next(cx)
            {
                body.extend_from_slice(line);
                body.push(b'\n');
            }
            Err(status_error(&response, &body).into())
        });
        opened.map_err(|failure| failure.error)
    }
}

fn with_retry_after<T>(
    cx: &Context,
    call: &Call<'_>,
    mut attempt: impl FnMut(Prelude) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut retries = 0;
    // A later attempt's error says nothing of an earlier one, which may even have caused it.
    let mut is_in_doubt = false;
    loop {
        let failure = match attempt(Prelude { is_retry: retries > 0, ..Prelude::default() }) {
            Ok(answer) => return Ok(answer),
            Err(failure) => failure,
        };
        is_in_doubt |= failure.is_in_doubt;
        let error = match retry_delay(call, &failure) {
            Some(pause) if retries < MAX_RETRIES => match cx.sleep(pause) {
                Ok(()) => {
                    retries += 1;
                    continue;
                }
                Err(stopped) => stopped.into(),
            },
            _ => failure.error,
        };
        return Err(Failure { error: error.during(call), is_in_doubt });
    }
}

/// Whether a write that the server answered with `error` may have changed the object.
fn may_have_been_stored(verb: Verb, error: &Error) -> bool {
    let is_from_admission =
        ADMISSION_FAILURES.iter().any(|start| error.message().starts_with(start));
    // A delete can pass admission, store its deletion timestamp, and then fail a second admission.
    let was_stopped_before_storage = is_from_admission && verb != Verb::Delete;
    error.status().is_some_and(|status| status.code >= 500) && !was_stopped_before_storage
}

fn retry_delay(call: &Call<'_>, failure: &Failure) -> Option<Duration> {
    let may_resend = match failure.error.kind() {
        ErrorKind::TooManyRequests => true,
        ErrorKind::Server => call.is_idempotent() || !failure.is_in_doubt,
        _ => false,
    };
    failure.error.retry_after().filter(|pause| may_resend && *pause <= MAX_RETRY_AFTER)
}

fn status_error<B>(response: &Response<B>, body: &[u8]) -> Error {
    let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let retry_after = header.and_then(|text| text.trim().parse().ok()).map(Duration::from_secs);
    Error::from_response(response.status().as_u16(), body, retry_after)
}

/// The error for a transport's failure, which `stop` may have caused.
pub(crate) fn broken(error: io::Error, stop: &Stop) -> Error {
    if stop.is_stopped() {
        return Stopped.into();
    }
    error.downcast().unwrap_or_else(|error| Error::caused_by(ErrorKind::Connection, error))
}

#[cfg(test)]
mod tests;
