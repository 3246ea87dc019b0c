//! The node side of a cluster.
//!
//! This crate is internal to steadyloop and promises nothing: its API may change in any release.
//! Use it through `steadyloop-cluster` or the command.

mod agent;
mod alarm;
mod pod_view;
mod proxy;
mod registration;
mod simulated;
mod status;

pub use agent::{Agent, LogQuery, LogStream};
pub use proxy::Proxy;
pub use simulated::SimulatedNodes;
