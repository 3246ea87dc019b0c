//! An embedded Kubernetes API store: REST requests in, objects and watches out.
//!
//! - It starts no thread, and takes all time and randomness from its [`Options`], so that the same
//!   requests give the same bytes.
//! - Every write gets the next version, and every watcher sees writes in that order.
//! - A write's cost does not grow with the number of objects, beyond one tree look-up.
//!
//! Its layers are `model`, `rules`, `storage`, `admission`, `registry`, `rest` and `store`, and each
//! uses only those before it.
//!
//! This crate is internal to steadyloop and promises nothing: its API may change in any release.
//! Use it through `steadyloop-cluster`.

mod admission;
mod model;
mod registry;
mod rest;
mod rules;
mod storage;
mod store;

pub use http;

pub use model::{Change, LenientApply, MAX_BODY_BYTES, Object, Options, Resource, User};
pub use model::{WebhookCall, WebhookCaller};
pub use rest::{Body, List, StreamingBody, Watch};
pub use storage::DiskError;
pub use store::Store;
