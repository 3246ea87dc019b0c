//! Kubernetes for steadyloop: a blocking client, shared informers, leases and events.
//!
//! ```no_run
//! use steadyloop::Context;
//! use steadyloop_kube::k8s_openapi::api::apps::v1::Deployment;
//! use steadyloop_kube::{Client, ObjectKey, Patch, json};
//!
//! let (client, cx) = (Client::infer()?, Context::background());
//! let deployments = client.api::<Deployment>();
//! for deployment in deployments.clone().within("staging").list(&cx)? {
//!     let none = Patch::Merge(json!({ "spec": { "replicas": 0 } }));
//!     deployments.patch(&cx, &ObjectKey::of(&deployment), none)?;
//! }
//! # Ok::<(), steadyloop_kube::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | write the usual controller | [`Reconciler`], [`ObjectContext`] |
//! | reach a cluster | [`Client`], [`ClientConfig`], [`Kubeconfig`] |
//! | read and write on the server | [`Api`], [`Patch`], [`ErrorKind`] |
//! | read from a cache, and wake a controller | [`Informer`] |
//! | cache only the fields that are read | [`Object`], [`Metadata`] |
//! | define a custom resource | [`CustomResource`], [`KubeSchema`], [`Client::install_crd`] |
//! | own children, and report on them | [`child_of`], [`Conditions`], [`Recorder`] |
//! | run one replica at a time | [`Client::election`] |
//!
//! The derive for a custom resource is kube-rs's. It must be told where `kube_core` is, and the crate
//! that uses it must depend on `k8s-openapi`, `schemars`, `serde` and `serde_json`:
//!
//! ```
//! use schemars::JsonSchema;
//! use serde::{Deserialize, Serialize};
//! use steadyloop_kube::{CustomResource, Kind};
//!
//! #[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
//! #[kube(crates(kube_core = "steadyloop_kube::kube_core"))]
//! #[kube(group = "example.com", version = "v1", kind = "Backup", namespaced)]
//! struct BackupSpec {
//!     volume: String,
//! }
//!
//! assert_eq!(Kind::of::<Backup>().to_string(), "backups.example.com");
//! ```
//!
//! The built-in types are those of `k8s-openapi` 0.29. The final program chooses their Kubernetes
//! version, by depending on that crate with one of its features `v1_33` to `v1_37`:
//!
//! ```toml
//! k8s-openapi = { version = "0.29", features = ["v1_34"] }
//! ```
//!
//! The default feature `k8s-openapi-0-29` names that release. A later one will be a feature of its
//! own, so no update of this crate changes the types that a program uses.

// A build without the feature fails already, so that adding a second release breaks no program.
#[cfg(not(feature = "k8s-openapi-0-29"))]
compile_error!("choose a release of k8s-openapi: keep the default feature `k8s-openapi-0-29`");

mod api;
mod call;
mod client;
mod conditions;
mod connection;
mod discovery;
#[doc(hidden)]
pub mod documents;
mod error;
mod events;
mod https;
mod informer;
mod key;
mod kind;
mod lease;
mod metrics;
mod object;
mod reconciler;
#[cfg(feature = "streams")]
pub mod streams;
pub mod transport;
mod warnings;
mod wire;

pub use kube_core::{CustomResourceExt, DynamicObject, Resource, Status};
pub use kube_derive::{CustomResource, KubeSchema};
pub use serde_json::json;
pub use steadyloop_types::{Amount, Selector, SyntaxError};
pub use {k8s_openapi, kube_core, schemars, serde, serde_json};

pub use api::{
    Api, Delete, Logs, Page, Patch, Propagation, Watch, WatchEvent, Written, retry_on_conflict,
};
pub use client::Client;
pub use conditions::{Conditions, condition, now, set_condition};
pub use discovery::Discovery;
pub use error::{Error, ErrorKind, Result};
pub use events::{Recorder, Subject};
pub use https::{ClientConfig, Kubeconfig};
pub use informer::{Index, Informer, RunningInformer};
pub use key::ObjectKey;
pub use kind::Kind;
pub use lease::LeaseLock;
pub use object::{Object, Owner, Typed, child_of, controller_reference};
pub use reconciler::{ObjectContext, Reconciler};

/// The metadata alone of objects of `K`'s kind, or of any kind with [`Client::dynamic`]. The server
/// sends nothing else.
pub type Metadata<K = DynamicObject> = kube_core::PartialObjectMeta<K>;
