//! One controller at run time, in parts that neither start threads nor choose what runs next.
//!
//! The manager's threads and the stepper both drive these through [`Instance`].

mod binding;
mod dispatcher;
mod failures;
mod hot_loops;
mod instance;
mod leader_gate;
mod sink;
mod state;
mod waiters;
mod worker;

pub(crate) use binding::ProducerJob;
pub(crate) use instance::{AnyController, Instance, Launch};
pub(crate) use sink::Sink;
pub(crate) use state::Monitor;
pub(crate) use waiters::Waiter;
