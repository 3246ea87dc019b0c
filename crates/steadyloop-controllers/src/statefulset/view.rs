//! The view of StatefulSets, and the names of their pods and claims.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use steadyloop_kube::{Kind, Selector};

use crate::matching::Selects;
use crate::pod::Pod;
use crate::view::{Spec, View, Word};
use crate::workload::{Choice, Status, Strategy, Template};

pub(crate) type StatefulSet = View<StatefulSetSpec, StatefulSetStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StatefulSetSpec {
    pub(crate) replicas: i32,
    ordinals: Ordinals,
    pub(super) min_ready_seconds: i32,
    pub(super) revision_history_limit: Option<i32>,
    pub(super) service_name: Box<str>,
    pod_management_policy: Word,
    pub(super) update_strategy: Strategy,
    #[serde(rename = "persistentVolumeClaimRetentionPolicy")]
    pub(super) retention: Retention,
    pub(super) volume_claim_templates: Vec<Template>,
    pub(super) selector: Choice,
    pub(super) template: Template,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: i32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Retention {
    pub(super) when_deleted: Word,
    pub(super) when_scaled: Word,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StatefulSetStatus {
    pub(super) observed_generation: i64,
    pub(super) replicas: i32,
    pub(super) ready_replicas: i32,
    pub(super) available_replicas: i32,
    pub(super) current_replicas: i32,
    pub(super) updated_replicas: i32,
    pub(super) current_revision: String,
    pub(super) update_revision: String,
    pub(super) collision_count: Option<i32>,
}

impl StatefulSetSpec {
    pub(super) fn is_ordered(&self) -> bool {
        self.pod_management_policy != "Parallel"
    }

    /// Those of the pods that it asks for.
    pub(super) fn ordinals(&self) -> Range<i32> {
        self.ordinals.start..self.ordinals.start.saturating_add(self.replicas)
    }

    /// Pods below this ordinal stay at the current revision.
    pub(super) fn first_updated(&self) -> i32 {
        self.ordinals.start.saturating_add(self.update_strategy.rolling_update.partition)
    }
}

impl StatefulSet {
    pub(super) fn pod_name(&self, ordinal: i32) -> String {
        format!("{}-{ordinal}", self.meta.name())
    }

    /// `None` if the pod's name is not one of this set's.
    pub(super) fn ordinal_of(&self, pod: &Pod) -> Option<i32> {
        let ordinal = pod.meta.name().rsplit_once('-')?.1.parse().ok()?;
        (self.pod_name(ordinal) == pod.meta.name()).then_some(ordinal)
    }

    /// The name of the claims from `template`, without the ordinal.
    pub(super) fn claim_stem(&self, template: &Template) -> String {
        format!("{}-{}", template.name(), self.meta.name())
    }
}

impl Spec for StatefulSetSpec {
    fn kind() -> Kind {
        Kind::namespaced("apps/v1", "StatefulSet", "statefulsets")
    }
}

impl Status for StatefulSetStatus {
    const SHOWN_WHEN_EMPTY: &[&str] = &["replicas", "availableReplicas", "collisionCount"];
}

impl Selects for StatefulSet {
    fn selector(&self) -> Option<&Selector> {
        self.spec.selector.selector()
    }
}
