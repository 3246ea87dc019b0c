//! A blocking HTTP/1.1 client and a small server, whose every wait ends with a
//! [`Stop`](steadyloop::Stop).
//!
//! This crate is internal to steadyloop, and its API may change in any release.

mod client;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod message;
mod server;
mod socket;
mod tls;

pub use http;

pub use client::{Body, Client, ClientBuilder, Error, ErrorKind, Proxy};
#[cfg(feature = "websocket")]
#[doc(hidden)]
pub use client::{Received, WebSocket};
pub use server::{Reply, Server};
pub use tls::{ConfigError, Identity};
