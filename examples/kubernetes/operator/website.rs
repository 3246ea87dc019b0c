//! The custom resource.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use steadyloop_kube::{Conditions, CustomResource};

/// One page, served by its own web servers.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(crates(kube_core = "steadyloop_kube::kube_core"))]
#[kube(group = "example.com", version = "v1", kind = "Website", namespaced)]
#[kube(status = "WebsiteStatus")]
pub(crate) struct WebsiteSpec {
    /// The page.
    pub(crate) html: String,
    /// How many servers to run.
    pub(crate) replicas: u16,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WebsiteStatus {
    /// How many servers are ready.
    pub(crate) ready_replicas: i32,
    pub(crate) conditions: Conditions,
}
