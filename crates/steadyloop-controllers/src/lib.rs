//! Kubernetes' stock controllers, each an ordinary [`Controller`](steadyloop::Controller).
//!
//! [`StockControllers`] chooses them by kube-controller-manager's names and adds them to a manager:
//!
//! ```no_run
//! use steadyloop::Manager;
//! use steadyloop_controllers::StockControllers;
//! # fn run(client: steadyloop_kube::Client, stop: steadyloop::crossbeam_channel::Receiver<()>)
//! # -> Result<(), steadyloop::BoxError> {
//! let stock = StockControllers::new().select("*,-cronjob")?.workers("replicaset", 10)?;
//! stock.add_to(Manager::new(), &client).run(1, stop)?;
//! # Ok(())
//! # }
//! ```
//!
//! Each can also be made alone, by its constructor. Controllers that are given the same client
//! share their caches. How one divides its work into keys is its own affair: the type of its
//! `Controller::Key` is not part of the API.

// Refused now, so that no program comes to rely on it before there is another release to choose.
#[cfg(not(feature = "k8s-openapi-0-29"))]
compile_error!("choose a release of k8s-openapi: keep the default feature `k8s-openapi-0-29`");

// What the controllers share.
mod catalogue;
mod digest;
mod matching;
mod node;
mod on_demand;
mod placement;
mod pod;
mod requests;
mod service;
mod stock;
mod storage;
mod time;
mod view;
mod workload;

// One module for each controller.
mod attachdetach;
mod cronjob;
mod daemonset;
mod deployment;
mod disruption;
mod endpoints;
mod endpointslice;
mod garbagecollector;
mod job;
mod namespace;
mod nodelifecycle;
mod podgc;
mod protection;
mod provisioning;
mod replication;
mod resourcequota;
mod scheduler;
mod serviceaccount;
mod statefulset;
mod tainteviction;
mod ttl_after_finished;

pub use attachdetach::AttachDetachController;
pub use catalogue::CatalogueEntry;
pub use cronjob::CronJobController;
pub use daemonset::DaemonSetController;
pub use deployment::DeploymentController;
pub use endpoints::EndpointsController;
pub use endpointslice::EndpointSliceController;
pub use garbagecollector::GarbageCollector;
pub use job::JobController;
pub use namespace::NamespaceController;
pub use nodelifecycle::{NodeLifecycleController, NodeMonitoring};
pub use podgc::PodGarbageCollector;
pub use provisioning::{SimulatedAttacher, SimulatedBinder};
pub use replication::ReplicationController;
pub use resourcequota::ResourceQuotaController;
pub use scheduler::Scheduler;
pub use serviceaccount::ServiceAccountController;
pub use statefulset::StatefulSetController;
pub use stock::{SelectError, StockControllers};
pub use tainteviction::TaintEvictionController;
pub use ttl_after_finished::TtlAfterFinishedController;

/// A controller's state is its caches, which are too large to print.
macro_rules! debug_by_name {
    ($($controller:ident),* $(,)?) => {$(
        impl std::fmt::Debug for $controller {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($controller)).finish_non_exhaustive()
            }
        }
    )*};
}

debug_by_name!(
    AttachDetachController,
    CronJobController,
    DaemonSetController,
    DeploymentController,
    EndpointSliceController,
    EndpointsController,
    GarbageCollector,
    JobController,
    NamespaceController,
    NodeLifecycleController,
    PodGarbageCollector,
    ReplicationController,
    ResourceQuotaController,
    Scheduler,
    ServiceAccountController,
    SimulatedAttacher,
    SimulatedBinder,
    StatefulSetController,
    TaintEvictionController,
    TtlAfterFinishedController
);
