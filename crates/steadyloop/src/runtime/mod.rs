//! One controller at run time, in parts that neither start threads nor choose what runs next.
//!
//! The manager's threads and the stepper both drive these through [`Instance`]. A key goes from a
//! source's [`binding`] through its [`sink`] into the queue. A [`worker`] reconciles it, and
//! [`requeue`] decides what comes next. If it wrote, the [`dispatcher`] releases it once the caches
//! show that.

mod binding;
mod debounce;
mod dispatcher;
mod failures;
mod hashed;
mod history;
mod hot_loops;
mod instance;
mod key_lookup;
mod leader_gate;
mod owed_keys;
mod recent_keys;
mod requeue;
mod sink;
mod state;
mod status;
mod stuck;
mod time_limit;
mod timelines;
mod waiters;
mod worker;

pub(crate) use binding::ProducerJob;
pub(crate) use instance::{AnyController, Instance, Launch};
pub(crate) use status::Monitor;
