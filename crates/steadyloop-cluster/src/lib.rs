//! An embedded Kubernetes cluster in which controllers really run.
//!
//! A [`Cluster`] is an API store, the stock controllers and simulated nodes in one process. Give it
//! [`Manifests`], add controllers of your own, and watch its [`Progress`].
//!
//! A [`TestCluster`] is the same on virtual time, for tests and for the simulator. The Cargo
//! features `webhooks` and `streams` add webhook handlers to it, and scripts for commands in pods.

// Refused now, so that no program comes to rely on it before there is another release to choose.
#[cfg(not(feature = "k8s-openapi-0-29"))]
compile_error!("choose a release of k8s-openapi: keep the default feature `k8s-openapi-0-29`");

mod builder;
mod cluster;
mod error;
mod in_process;
mod manifests;
mod processes;
mod progress;
mod rest;
mod server;
mod testing;
mod webhook_caller;

pub use steadyloop_controllers::{NodeMonitoring, SelectError, StockControllers};
pub use steadyloop_sim as sim;

pub use builder::ClusterBuilder;
pub use cluster::Cluster;
pub use error::{Error, ErrorKind};
#[doc(hidden)]
pub use in_process::InProcess;
pub use manifests::Manifests;
pub use progress::{Progress, Standing};
pub use testing::{Edits, Permissions, TestCluster, TestClusterBuilder, assert_manifest};
#[cfg(feature = "streams")]
pub use testing::{PodAnswer, PodCall};
