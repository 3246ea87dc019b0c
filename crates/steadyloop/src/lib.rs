//! Control loops on OS threads, with no async.
#![allow(dead_code)]

mod backoff;
mod clock;
mod context;
mod failure;
mod fan_out;
mod informer;
mod loops;
mod random;
mod rate;
mod stop;
mod term;

pub use crossbeam_channel;

pub use backoff::Backoff;
pub use clock::{Clock, ManualClock};
pub use context::Context;
pub use failure::{BoxError, Panic, report};
pub use loops::{GaveUp, Loop};
pub use random::Random;
pub use rate::{Limiter, Rate};
pub use stop::{Stop, StopHook, Stopped, Trigger};
