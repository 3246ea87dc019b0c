//! What a disruption budget's status should say.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Deserializer, Serialize};
use steadyloop_kube::{Kind, Selector};

use crate::matching::Selects;
use crate::pod::Pod;
use crate::time::after;
use crate::view::{Spec, View};
use crate::workload::{Condition, Conditions, Portion, count};

const ALLOWED: &str = "DisruptionAllowed";
/// For how many seconds a pod whose eviction was granted counts as gone, though it is not deleted.
const DELETION_TIMEOUT: i64 = 120;

pub(super) type Budget = View<BudgetSpec, BudgetStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct BudgetSpec {
    min_available: Option<Portion>,
    max_unavailable: Option<Portion>,
    /// Unlike a workload's, an empty one chooses every pod.
    #[serde(deserialize_with = "selector")]
    selector: Option<Selector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct BudgetStatus {
    observed_generation: i64,
    pub(super) disrupted_pods: BTreeMap<String, Timestamp>,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    expected_pods: i32,
    conditions: Conditions,
}

fn selector<'de, D: Deserializer<'de>>(sent: D) -> Result<Option<Selector>, D::Error> {
    Ok(Option::<LabelSelector>::deserialize(sent)?.and_then(|selector| (&selector).try_into().ok()))
}

impl Spec for BudgetSpec {
    fn kind() -> Kind {
        Kind::namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
    }
}

impl Selects for Budget {
    fn selector(&self) -> Option<&Selector> {
        self.spec.selector.as_ref()
    }
}

impl BudgetSpec {
    /// Whether it is relative to the replicas that the pods' controllers want.
    pub(super) fn needs_scale(&self) -> bool {
        self.max_unavailable.is_some()
            || self.min_available.as_ref().is_some_and(Portion::is_percentage)
    }
}

impl BudgetStatus {
    /// When the next of the granted evictions times out.
    pub(super) fn next_timeout(&self) -> Option<Timestamp> {
        self.disrupted_pods.values().min().map(|granted| after(*granted, DELETION_TIMEOUT))
    }

    fn with_condition(mut self, reason: &str, message: &str, now: Timestamp) -> Self {
        let mut condition =
            Condition::new(ALLOWED, self.disruptions_allowed > 0, reason, message, now);
        condition.observed_generation =
            Some(self.observed_generation).filter(|generation| *generation > 0);
        self.conditions.replace(condition);
        self
    }

    /// Allows nothing, since the pods cannot be counted.
    pub(super) fn failed(&self, why: &str, now: Timestamp) -> Self {
        Self { disruptions_allowed: 0, ..self.clone() }.with_condition("SyncFailed", why, now)
    }
}

/// `pods` are those that the budget chooses, and `scale` is what their controllers want in all.
pub(super) fn status(
    budget: &Budget,
    pods: &[Arc<Pod>],
    scale: i32,
    now: Timestamp,
) -> BudgetStatus {
    let Budget { meta, spec, status } = budget;
    let (expected_pods, desired_healthy) = match (&spec.max_unavailable, &spec.min_available) {
        (Some(most), _) => (scale, (scale - most.rounded_up(scale)).max(0)),
        (None, Some(least)) => {
            (if spec.needs_scale() { scale } else { count(pods) }, least.rounded_up(scale))
        }
        (None, None) => (0, 0),
    };
    let staying = pods.iter().filter(|pod| !pod.meta.is_terminating());
    let granted = |pod: &Arc<Pod>| {
        let time: Timestamp = *status.disrupted_pods.get(pod.meta.name())?;
        (after(time, DELETION_TIMEOUT) > now).then(|| (pod.meta.name().to_owned(), time))
    };
    let disrupted_pods: BTreeMap<String, Timestamp> = staying.clone().filter_map(granted).collect();
    let current_healthy = count(
        staying.filter(|pod| pod.is_ready() && !disrupted_pods.contains_key(pod.meta.name())),
    );
    let disruptions_allowed: i32 =
        if expected_pods > 0 { (current_healthy - desired_healthy).max(0) } else { 0 };
    let status = BudgetStatus {
        observed_generation: meta.generation,
        disrupted_pods,
        disruptions_allowed,
        current_healthy,
        desired_healthy,
        expected_pods,
        conditions: status.conditions.clone(),
    };
    status.with_condition(
        if disruptions_allowed > 0 { "SufficientPods" } else { "InsufficientPods" },
        "",
        now,
    )
}
