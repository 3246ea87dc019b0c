//! Admission and conversion webhooks, served by a steadyloop [`Manager`](steadyloop::Manager).
//!
//! One [`Webhooks`] value [serves](Webhooks::serve) its handlers, gives the
//! [objects](Webhooks::manifests) that point a cluster at them, and runs in a `TestCluster`.
//!
//! ```no_run
//! use steadyloop::{Manager, Stop};
//! use steadyloop_kube::Client;
//! use steadyloop_kube::k8s_openapi::api::core::v1::Pod;
//! use steadyloop_webhook::{Denial, Webhooks};
//!
//! let webhooks = Webhooks::new("pod-policy", "policy-system").validating(|pod: &Pod, _| {
//!     match pod.spec.as_ref().and_then(|spec| spec.host_network) {
//!         Some(true) => Err(Denial::invalid("spec.hostNetwork", "is not allowed here")),
//!         _ => Ok(()),
//!     }
//! });
//! let manager = webhooks.serve(Manager::new(), &Client::infer()?, ("0.0.0.0", Webhooks::PORT))?;
//! manager.run_until(2, &Stop::never())?;
//! # Ok::<(), steadyloop::BoxError>(())
//! ```
//!
//! - A patch changes only what the handler changed, and keeps fields that its type does not know.
//! - A panic, an overrun or a request that cannot be read gets a refusal that says so.
//! - Every replica serves, and none waits for a cache or for leadership to do so.
//! - A new authority is trusted before any replica uses it, and the old one until it expires.

// Refused now, so that no program comes to rely on it before there is another release to choose.
#[cfg(not(feature = "k8s-openapi-0-29"))]
compile_error!("choose a release of k8s-openapi: keep the default feature `k8s-openapi-0-29`");

mod admission;
mod certificates;
mod conversion;
mod denial;
mod hook;
mod manifests;
mod merge;
mod metrics;
mod partial;
mod review;
mod server;
mod webhooks;

pub use admission::Admission;
pub use denial::Denial;
pub use hook::AdmissionHook;
pub use webhooks::Webhooks;
