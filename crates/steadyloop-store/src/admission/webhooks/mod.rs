//! Admission and conversion webhooks, for a store that has been given a [`WebhookCaller`].
//!
//! - No call is made under a lock, so a webhook may be slow, and may read and write the store.
//! - A write whose objects changed during a call starts again, and calls again.
//! - A store with no caller does no work here.
//!
//! [`WebhookCaller`]: crate::model::WebhookCaller

mod conversion;
mod endpoint;
mod matching;
mod review;

pub(crate) use conversion::{Converter, relabelling_warning};
pub(crate) use review::{Attempt, Reviewer};
