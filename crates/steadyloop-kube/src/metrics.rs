//! client-go's `rest_client_` metrics, with its names, labels and buckets.

use std::time::Duration;

use http::{Request, StatusCode};
use steadyloop::Context;
use steadyloop::observe::meter::{Family, Kind, Label};

const HOST: Label = Label { name: "host", most_values: 64 };
const CODE: Label = Label { name: "code", most_values: 128 };
const METHOD: Label = Label { name: "method", most_values: 16 };
const VERB: Label = Label { name: "verb", ..METHOD };

const SECONDS: Kind =
    Kind::Histogram(&[0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0]);
const BYTES: Kind = Kind::Histogram(&[
    64.0, 256.0, 512.0, 1024.0, 4096.0, 16384.0, 65536.0, 262144.0, 1048576.0, 4194304.0,
    16777216.0,
]);

static REQUESTS: Family = Family {
    name: "rest_client_requests",
    help: "Requests to API servers, retries included.",
    kind: Kind::Counter,
    labels: &[CODE, METHOD, HOST],
};
static RETRIES: Family = Family {
    name: "rest_client_request_retries",
    help: "Requests that were sent again, by how the new attempt ended.",
    kind: Kind::Counter,
    labels: &[CODE, VERB, HOST],
};
static DURATION: Family = Family {
    name: "rest_client_request_duration_seconds",
    help: "How long requests took, with their wait for the rate limit.",
    kind: SECONDS,
    labels: &[VERB, HOST],
};
static RATE_LIMITED: Family = Family {
    name: "rest_client_rate_limiter_duration_seconds",
    help: "How long requests waited for the client's rate limit.",
    kind: SECONDS,
    labels: &[VERB, HOST],
};
static REQUEST_SIZE: Family = Family {
    name: "rest_client_request_size_bytes",
    help: "The sizes of requests' bodies.",
    kind: BYTES,
    labels: &[VERB, HOST],
};
static RESPONSE_SIZE: Family = Family {
    name: "rest_client_response_size_bytes",
    help: "The sizes of responses' bodies.",
    kind: BYTES,
    labels: &[VERB, HOST],
};

/// What happened to a request before it reached the transport, which alone knows the host. It
/// travels among the request's extensions, so it passes through a transport that wraps another.
#[derive(Clone, Copy, Default)]
pub(crate) struct Prelude {
    pub(crate) is_retry: bool,
    pub(crate) rate_limited_for: Option<Duration>,
}

impl Prelude {
    pub(crate) fn attach(self, cx: &Context, request: &mut Request<Vec<u8>>) {
        if cx.is_metered() {
            request.extensions_mut().insert(self);
        }
    }

    fn of(request: &Request<Vec<u8>>) -> Self {
        request.extensions().get().copied().unwrap_or_default()
    }
}

/// Records the requests to one server.
pub(crate) struct RequestMetrics {
    /// With the port, if the server's address has one.
    pub(crate) host: String,
}

impl RequestMetrics {
    /// The head of a response has come, or with no `status`, never will.
    pub(crate) fn attempted(
        &self,
        cx: &Context,
        request: &Request<Vec<u8>>,
        status: Option<StatusCode>,
        is_resent: bool,
    ) {
        let code = code_label(status);
        let labels: [&str; 3] = [&code, request.method().as_str(), &self.host];
        cx.record(&REQUESTS, &labels, 1.0);
        if is_resent || Prelude::of(request).is_retry {
            cx.record(&RETRIES, &labels, 1.0);
        }
    }

    /// A request that is no stream has ended.
    pub(crate) fn finished(
        &self,
        cx: &Context,
        request: &Request<Vec<u8>>,
        took: Duration,
        response_size: Option<usize>,
    ) {
        let labels: [&str; 2] = [request.method().as_str(), &self.host];
        let waited = Prelude::of(request).rate_limited_for;
        cx.record(&DURATION, &labels, (took + waited.unwrap_or_default()).as_secs_f64());
        cx.record(&REQUEST_SIZE, &labels, request.body().len() as f64);
        if let Some(waited) = waited {
            cx.record(&RATE_LIMITED, &labels, waited.as_secs_f64());
        }
        if let Some(size) = response_size {
            cx.record(&RESPONSE_SIZE, &labels, size as f64);
        }
    }
}

/// Codes that HTTP does not define share their class, or a server could crowd out the real ones.
fn code_label(status: Option<StatusCode>) -> String {
    match status {
        None => "<error>".to_owned(),
        Some(status) if status.canonical_reason().is_some() => status.as_str().to_owned(),
        Some(status) => format!("{}xx", status.as_u16() / 100),
    }
}
