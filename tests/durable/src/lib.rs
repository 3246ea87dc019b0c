//! Real databases for the tests, the kill rounds and the benchmark of durable keys.

mod postgres;
mod session;

use std::time::Duration;

pub use postgres::{Pooler, Postgres, program};
pub use session::Session;
use steadyloop::{Context, Loop};

/// Asks `probe` until it gives a value, and panics after two minutes. It is for states of outside
/// programs, which have no channel to wait on.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let cx = Context::background().with_timeout(Duration::from_mins(2));
    let found = Loop::every(Duration::from_millis(10)).until(&cx, probe);
    found.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/durable.md")]
struct DurableGuide;
