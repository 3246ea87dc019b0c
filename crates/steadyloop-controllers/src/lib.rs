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
//! share their caches.

// What the controllers share.
mod catalogue;
mod digest;
mod matching;
mod node;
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
mod endpoints;
mod endpointslice;
mod garbagecollector;
mod job;
mod namespace;
mod nodelifecycle;
mod podgc;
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
pub use garbagecollector::{GarbageCollector, GarbageKey, KindListener};
pub use job::{JobController, JobKey};
pub use namespace::NamespaceController;
pub use nodelifecycle::{NodeLifecycleController, NodeMonitoring};
pub use podgc::{PodGarbageCollector, PodGarbageKey};
pub use provisioning::{VolumeAttacher, VolumeBinder};
pub use replication::ReplicationController;
pub use resourcequota::ResourceQuotaController;
pub use scheduler::Scheduler;
pub use serviceaccount::ServiceAccountController;
pub use statefulset::StatefulSetController;
pub use stock::{ChoiceError, StockControllers};
pub use tainteviction::TaintEvictionController;
pub use ttl_after_finished::TtlAfterFinishedController;
