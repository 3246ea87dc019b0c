//! An embedded Kubernetes cluster in which controllers really run.
//!
//! A [`Cluster`] is an API store, the stock controllers and simulated nodes in one process. Give it
//! [`Manifests`], add controllers of your own, and watch its [`Progress`].

mod builder;
mod cluster;
mod error;
mod in_process;
mod manifests;
mod progress;
mod rest;

pub use steadyloop_controllers::StockControllers;

pub use builder::ClusterBuilder;
pub use cluster::Cluster;
pub use error::{Error, ErrorKind};
#[doc(hidden)]
pub use in_process::InProcess;
pub use manifests::Manifests;
pub use progress::{Progress, Standing};
