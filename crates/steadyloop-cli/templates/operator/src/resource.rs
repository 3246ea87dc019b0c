//! The custom resource.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use steadyloop_kube::{Conditions, CustomResource};

/// A program to keep running.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(crates(kube_core = "steadyloop_kube::kube_core"))]
#[kube(group = "example.com", version = "v1", kind = "App", namespaced)]
#[kube(status = "AppStatus", doc = "A program to keep running.")]
#[serde(rename_all = "camelCase")]
pub struct AppSpec {
    /// The container image, with a tag or a digest.
    pub image: String,
    /// How many pods to run. By default 1.
    pub replicas: Option<u16>,
    /// A ConfigMap whose entries become environment variables. A change restarts the pods.
    pub config_map: Option<String>,
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AppStatus {
    /// The only one is `Ready`.
    pub conditions: Conditions,
}
