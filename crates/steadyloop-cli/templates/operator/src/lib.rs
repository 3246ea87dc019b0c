//! An operator that runs a Deployment for each `App`.

mod controller;
mod resource;
mod webhooks;

pub use controller::manager;
pub use resource::{App, AppSpec, AppStatus};
pub use webhooks::webhooks;

/// The name of the operator's Deployment, ServiceAccount, roles, Lease and field manager.
pub const NAME: &str = "project-name";
/// Where the operator runs.
pub const NAMESPACE: &str = "project-name-system";
/// Serves `/metrics`, `/healthz` and the live page.
pub const OBSERVE_PORT: u16 = 8080;
