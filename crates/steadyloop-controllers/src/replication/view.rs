//! The one view of ReplicaSets and ReplicationControllers.

use serde::{Deserialize, Serialize};
use steadyloop_kube::{Kind, Selector};

use crate::matching::Selects;
use crate::view::{Spec, View};
use crate::workload::{Choice, Conditions, Status, Template};

pub(crate) const REPLICA_FAILURE: &str = "ReplicaFailure";

pub(crate) type ReplicaSet = View<ReplicaSetSpec, ReplicaSetStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ReplicaSetSpec {
    pub(crate) replicas: i32,
    pub(crate) min_ready_seconds: i32,
    pub(crate) selector: Choice,
    pub(crate) template: Template,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ReplicaSetStatus {
    pub(crate) observed_generation: i64,
    pub(crate) replicas: i32,
    pub(crate) fully_labeled_replicas: i32,
    pub(crate) ready_replicas: i32,
    pub(crate) available_replicas: i32,
    pub(crate) conditions: Conditions,
}

impl Spec for ReplicaSetSpec {
    fn kind() -> Kind {
        Kind::namespaced("apps/v1", "ReplicaSet", "replicasets")
    }
}

impl Status for ReplicaSetStatus {
    const SHOWN_WHEN_EMPTY: &[&str] = &["replicas"];
    const IS_CUMULATIVE: bool = false;
}

impl Selects for ReplicaSet {
    fn selector(&self) -> Option<&Selector> {
        self.spec.selector.selector()
    }
}
