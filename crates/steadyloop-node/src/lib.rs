//! The node side of a cluster.
//!
//! This crate is internal to steadyloop. Use it through `steadyloop-cluster` or the command.

#[cfg(unix)]
mod agent;
#[cfg(unix)]
mod alarm;
mod pod_view;
#[cfg(unix)]
mod proxy;
mod registration;
mod simulated;
mod status;

#[cfg(unix)]
pub use agent::{Agent, LogQuery, LogStream};
#[cfg(unix)]
pub use proxy::Proxy;
pub use simulated::SimulatedNodes;
