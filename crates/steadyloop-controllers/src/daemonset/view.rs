//! The view of DaemonSets.

use serde::{Deserialize, Serialize};
use steadyloop_kube::{Kind, Selector};

use crate::matching::Selects;
use crate::view::{Spec, View};
use crate::workload::{Choice, Status, Strategy, Template};

/// The label by which a pod names the template that it was made from, as a count.
pub(super) const TEMPLATE_GENERATION: &str = "pod-template-generation";

pub(super) type DaemonSet = View<DaemonSetSpec, DaemonSetStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DaemonSetSpec {
    pub(super) min_ready_seconds: i32,
    pub(super) revision_history_limit: Option<i32>,
    pub(super) update_strategy: Strategy,
    selector: Choice,
    pub(super) template: Template,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DaemonSetStatus {
    pub(super) observed_generation: i64,
    pub(super) desired_number_scheduled: i32,
    pub(super) current_number_scheduled: i32,
    pub(super) updated_number_scheduled: i32,
    pub(super) number_misscheduled: i32,
    pub(super) number_ready: i32,
    pub(super) number_available: i32,
    pub(super) number_unavailable: i32,
    pub(super) collision_count: Option<i32>,
}

impl DaemonSet {
    /// The server counts the changes of the template here.
    pub(super) fn template_generation(&self) -> Option<&str> {
        self.meta.annotations.get("deprecated.daemonset.template.generation")
    }
}

impl Spec for DaemonSetSpec {
    fn kind() -> Kind {
        Kind::namespaced("apps/v1", "DaemonSet", "daemonsets")
    }
}

impl Status for DaemonSetStatus {
    const SHOWN_WHEN_EMPTY: &[&str] =
        &["desiredNumberScheduled", "currentNumberScheduled", "numberMisscheduled", "numberReady"];
    const IS_CUMULATIVE: bool = false;
}

impl Selects for DaemonSet {
    fn selector(&self) -> Option<&Selector> {
        self.spec.selector.selector()
    }
}
