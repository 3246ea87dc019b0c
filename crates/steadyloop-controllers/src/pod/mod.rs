//! The one view of pods that every stock controller shares, through one informer.
//!
//! Pods outnumber everything else, so a field belongs here only if some controller reads it.

#[cfg(test)]
pub(crate) mod sample;
mod spec;
mod status;

use jiff::Timestamp;
use steadyloop::informer::Change;
use steadyloop_kube::{Index, Informer, ObjectKey};

pub(crate) use spec::{PodSpec, Protocol, Resources};
pub(crate) use status::{Phase, PodCondition, PodStatus};

use crate::time::after;
use crate::view::View;

pub(crate) const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
pub(crate) const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
pub(crate) const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
pub(crate) const INDEX_IGNORED_FAILURES: &str =
    "batch.kubernetes.io/job-index-ignored-failure-count";

/// The only annotations that the view keeps.
const ANNOTATIONS: &[&str] =
    &[DELETION_COST, COMPLETION_INDEX, INDEX_FAILURES, INDEX_IGNORED_FAILURES];

/// Get its informer with `client.informer::<Pod>()`.
pub(crate) type Pod = View<PodSpec, PodStatus>;

/// Finds pods by the name of the node that they are bound to.
pub(crate) fn by_node(pods: &Informer<Pod>) -> Index<Box<str>, Pod> {
    pods.index(|pod: &Pod| pod.node().map(Box::from))
}

/// Finds pods by the claims that they mount.
pub(crate) fn by_claim(pods: &Informer<Pod>) -> Index<ObjectKey, Pod> {
    pods.index(|pod: &Pod| pod.claims().collect::<Vec<_>>())
}

/// Whether the pod has just come to a node, or is ending or gone.
pub(crate) fn arrives_or_leaves(change: &Change<ObjectKey, Pod>) -> bool {
    let Some(pod) = change.after().filter(|pod| pod.is_active()) else { return true };
    let was_there = |before: &Pod| before.meta.uid == pod.meta.uid && before.node() == pod.node();
    pod.node().is_some() && !change.before().is_some_and(was_there)
}

impl Pod {
    /// The PersistentVolumeClaims that it mounts.
    pub(crate) fn claims(&self) -> impl Iterator<Item = ObjectKey> {
        self.spec.volumes.iter().filter_map(|volume| volume.claim(&self.meta.key))
    }

    /// The claims that it keeps from going. Once it has shut down, those of its ephemeral volumes are
    /// free: a deletion in the foreground keeps the pod until they are gone.
    pub(crate) fn held_claims(&self) -> impl Iterator<Item = ObjectKey> {
        let volumes = self.spec.volumes.iter();
        let held = volumes.filter(|volume| volume.ephemeral.is_none() || !self.has_shut_down());
        held.filter_map(|volume| volume.claim(&self.meta.key))
    }

    /// Whether it is deleted, and only finalizers keep it.
    pub(crate) fn has_shut_down(&self) -> bool {
        self.meta.is_terminating() && self.meta.grace_seconds == Some(0)
    }

    /// The node that it is bound to.
    pub(crate) fn node(&self) -> Option<&str> {
        Some(&*self.spec.node_name).filter(|name| !name.is_empty())
    }

    /// Whether it has succeeded or failed.
    pub(crate) fn is_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Whether it is neither finished nor on its way out.
    pub(crate) fn is_active(&self) -> bool {
        !self.is_finished() && !self.meta.is_terminating()
    }

    /// Whether it has been asked to go, and still runs.
    pub(crate) fn is_stopping(&self) -> bool {
        !self.is_finished() && self.meta.is_terminating()
    }

    pub(crate) fn condition(&self, type_: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|condition| condition.type_ == type_)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(PodCondition::is_true)
    }

    /// Since when it has been ready, if it is and that is known.
    pub(crate) fn ready_since(&self) -> Option<Timestamp> {
        self.condition("Ready").filter(|ready| ready.is_true())?.last_transition_time
    }

    /// Whether it has been ready for `min_ready_seconds`.
    pub(crate) fn is_available(&self, min_ready_seconds: i32, now: Timestamp) -> bool {
        match min_ready_seconds {
            ..=0 => self.is_ready(),
            seconds => self.ready_since().is_some_and(|since| after(since, seconds) <= now),
        }
    }

    /// When it will become available, if only time stands in the way.
    pub(crate) fn available_at(&self, min_ready_seconds: i32, now: Timestamp) -> Option<Timestamp> {
        let time = after(self.ready_since()?, min_ready_seconds);
        (min_ready_seconds > 0 && time > now).then_some(time)
    }
}
