//! The node side of a cluster.
//!
//! This crate is internal to steadyloop. Use it through `steadyloop-cluster` or the command.

mod pod_view;
mod registration;
mod simulated;
mod status;

pub use simulated::SimulatedNodes;
