//! Stand-ins for a storage system, for a cluster that has none. No disk is behind their volumes.

mod attacher;
mod binder;

pub use attacher::SimulatedAttacher;
pub use binder::SimulatedBinder;

/// The CSI driver that the volumes made here name.
const DRIVER: &str = "simulated.steadyloop";
