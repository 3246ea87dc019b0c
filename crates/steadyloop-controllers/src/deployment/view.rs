//! The view of Deployments, and the annotations that they put on their ReplicaSets.

use serde::{Deserialize, Serialize};
use steadyloop_kube::{Kind, Selector};

use crate::matching::Selects;
use crate::view::{Meta, Spec, View};
use crate::workload::{Choice, Conditions, Status, Strategy, Template};

pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";
pub(super) const REVISION_HISTORY: &str = "deployment.kubernetes.io/revision-history";
/// The Deployment's replicas when the set was last scaled.
pub(super) const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
/// Those and the surge.
pub(super) const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";

pub(crate) type Deployment = View<DeploymentSpec, DeploymentStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeploymentSpec {
    pub(crate) replicas: i32,
    pub(super) min_ready_seconds: i32,
    pub(super) paused: bool,
    pub(super) revision_history_limit: Option<i32>,
    progress_deadline_seconds: Option<i32>,
    pub(super) strategy: Strategy,
    pub(super) selector: Choice,
    pub(super) template: Template,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeploymentStatus {
    pub(super) observed_generation: i64,
    pub(super) replicas: i32,
    pub(super) updated_replicas: i32,
    pub(super) ready_replicas: i32,
    pub(super) available_replicas: i32,
    pub(super) unavailable_replicas: i32,
    pub(super) collision_count: Option<i32>,
    pub(super) conditions: Conditions,
}

impl DeploymentSpec {
    /// The most pods that it may have.
    pub(super) fn most(&self) -> i32 {
        self.replicas.saturating_add(self.surge())
    }

    /// The fewest pods that must stay available.
    pub(super) fn fewest(&self) -> i32 {
        if !self.strategy.is_rolling() {
            return self.replicas;
        }
        let unavailable = self.strategy.rolling_update.max_unavailable.rounded_down(self.replicas);
        // Percentages can round both bounds to zero, and then nothing could move.
        self.replicas.saturating_sub(unavailable.max(i32::from(self.surge() == 0))).max(0)
    }

    pub(super) fn progress_deadline(&self) -> Option<i32> {
        self.progress_deadline_seconds.filter(|seconds| *seconds != i32::MAX)
    }

    fn surge(&self) -> i32 {
        let surge = self.strategy.rolling_update.max_surge.rounded_up(self.replicas);
        if self.strategy.is_rolling() { surge } else { 0 }
    }
}

/// An annotation that holds a number.
pub(super) fn number(meta: &Meta, annotation: &str) -> Option<i64> {
    meta.annotations.get(annotation)?.parse().ok()
}

impl Spec for DeploymentSpec {
    fn kind() -> Kind {
        Kind::namespaced("apps/v1", "Deployment", "deployments")
    }
}

impl Status for DeploymentStatus {}

impl Selects for Deployment {
    fn selector(&self) -> Option<&Selector> {
        self.spec.selector.selector()
    }
}
