//! How a store reaches webhooks. It opens no connection itself.

use std::time::Duration;

/// Carries reviews to webhooks. It is called with no lock held, so it may use the store.
pub trait WebhookCaller: Send + Sync {
    /// Posts the review, and returns the body of a successful answer or why there is none.
    fn call(&self, call: &WebhookCall) -> Result<Vec<u8>, String>;

    /// Whether the webhook at `url` is called at all. Others are treated as if webhooks were off.
    fn calls(&self, _url: &str) -> bool {
        true
    }
}

/// One review, and where it goes. No `Debug`, because the review may hold a Secret.
#[non_exhaustive]
pub struct WebhookCall {
    /// A Service is named as `https://NAME.NAMESPACE.svc:PORT/PATH`.
    pub url: String,
    /// For a Service, the `HOST:PORT` of each of its ready endpoints.
    pub endpoints: Option<Vec<String>>,
    /// The authorities to trust, in PEM. If there are none, the system's.
    pub ca_bundle: Vec<u8>,
    /// How long the answer may take.
    pub timeout: Duration,
    /// Whether it is a `ConversionReview`, rather than an `AdmissionReview`.
    pub is_conversion: bool,
    /// The review, in JSON.
    pub body: Vec<u8>,
}
