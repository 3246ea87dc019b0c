//! controller-runtime's webhook metrics, with its names, labels and buckets.

use steadyloop::Context;
use steadyloop::observe::meter::{Family, Kind, Label};
use steadyloop_http::http::Response;

const WEBHOOK: Label = Label { name: "webhook", most_values: 1024 };

static REQUESTS: Family = Family {
    name: "controller_runtime_webhook_requests",
    help: "Requests to webhooks, by HTTP status. A denial has status 200.",
    kind: Kind::Counter,
    labels: &[WEBHOOK, Label { name: "code", most_values: 128 }],
};
static IN_FLIGHT: Family = Family {
    name: "controller_runtime_webhook_requests_in_flight",
    help: "Requests that webhooks are answering.",
    kind: Kind::Gauge,
    labels: &[WEBHOOK],
};
static LATENCY: Family = Family {
    name: "controller_runtime_webhook_latency_seconds",
    help: "How long webhooks took to answer.",
    kind: Kind::Histogram(&[1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0, 1e3]),
    labels: &[WEBHOOK],
};
pub(crate) static ADMISSION_PANICS: Family = Family {
    name: "controller_runtime_webhook_panics",
    help: "Panics of admission handlers.",
    kind: Kind::Counter,
    labels: &[],
};
pub(crate) static CONVERSION_PANICS: Family = Family {
    name: "controller_runtime_conversion_webhook_panics",
    help: "Panics of conversion handlers.",
    kind: Kind::Counter,
    labels: &[],
};

/// Starts the usual series at zero, because `rate` does not see the first value of a new one.
pub(crate) fn start_at_zero(cx: &Context, paths: &[String]) {
    cx.record(&ADMISSION_PANICS, &[], 0.0);
    cx.record(&CONVERSION_PANICS, &[], 0.0);
    for path in paths {
        cx.record(&IN_FLIGHT, &[path], 0.0);
        cx.record(&REQUESTS, &[path, "200"], 0.0);
        cx.record(&REQUESTS, &[path, "500"], 0.0);
    }
}

/// Measures one request to the webhook at `path`.
pub(crate) fn measure<B>(
    cx: &Context,
    path: &str,
    answer: impl FnOnce() -> Response<B>,
) -> Response<B> {
    let began = cx.now();
    cx.record(&IN_FLIGHT, &[path], 1.0);
    let _even_on_panic = InFlight { cx, path };
    let response = answer();
    cx.record(&LATENCY, &[path], cx.now().saturating_duration_since(began).as_secs_f64());
    cx.record(&REQUESTS, &[path, response.status().as_str()], 1.0);
    response
}

struct InFlight<'a> {
    cx: &'a Context,
    path: &'a str,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.cx.record(&IN_FLIGHT, &[self.path], -1.0);
    }
}
