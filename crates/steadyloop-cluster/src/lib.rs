//! An embedded Kubernetes cluster in which controllers really run.

mod in_process;

#[doc(hidden)]
pub use in_process::InProcess;
