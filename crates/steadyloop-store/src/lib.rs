//! An embedded Kubernetes API store: REST requests in, objects and watches out.
//!
//! - It starts no thread, and takes all time and randomness from its [`Options`], so that the same
//!   requests give the same bytes.
//! - Every write gets the next version, and every watcher sees writes in that order.
//! - A write's cost does not grow with the number of objects, beyond one tree look-up.
//!
//! This crate is internal to steadyloop and promises nothing: its API may change in any release.
//! Use it through `steadyloop-cluster`.

mod admission;
mod defaults;
mod discovery;
mod durability;
mod field;
mod filter;
mod json;
mod object;
mod ownership;
mod patch;
mod refusal;
mod request;
mod resources;
mod schema;
mod state;
mod store;
mod table;
mod validation;
mod verbs;
mod view;
mod watch;

pub use http;

pub use durability::DiskError;
pub use object::{Change, Object};
pub use resources::Resource;
pub use store::{Body, MAX_BODY_BYTES, Options, Store};
pub use watch::Watch;
