//! The fields of a pod that a node reads when it runs nothing for real.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use steadyloop_kube::{Kind, Object, ObjectKey, Owner, Typed};
use steadyloop_types::tree;

use crate::status::{Conditions, Held, Phase, Progress, RestartPolicy};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodView {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Spec,
    pub(crate) status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    namespace: Box<str>,
    name: Box<str>,
    uid: Box<str>,
    pub(crate) resource_version: Box<str>,
    pub(crate) deletion_timestamp: Option<Timestamp>,
    pub(crate) deletion_grace_period_seconds: Option<i64>,
    pub(crate) finalizers: Vec<IgnoredAny>,
    pub(crate) annotations: Annotations,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Annotations {
    #[serde(rename = "steadyloop/run-for")]
    pub(crate) run_for: Option<Box<str>>,
    #[serde(rename = "steadyloop/exit-code")]
    pub(crate) exit_code: Option<Box<str>>,
    #[serde(rename = "steadyloop/ready-after")]
    pub(crate) ready_after: Option<Box<str>>,
    #[serde(rename = "steadyloop/stop-after")]
    pub(crate) stop_after: Option<Box<str>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) node_name: Box<str>,
    pub(crate) restart_policy: RestartPolicy,
    pub(crate) host_network: bool,
    pub(crate) active_deadline_seconds: Option<u64>,
    pub(crate) init_containers: Box<[Container]>,
    pub(crate) containers: Box<[Container]>,
    pub(crate) scheduling_gates: Vec<IgnoredAny>,
    /// The node that a DaemonSet made the pod for.
    #[serde(rename = "affinity", deserialize_with = "pinned_node")]
    pub(crate) pinned_node: Option<Box<str>>,
    readiness_gates: Box<[Gate]>,
    volumes: Box<[Volume]>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub(crate) name: Box<str>,
    pub(crate) image: Box<str>,
    /// `Always` makes an init container a sidecar.
    pub(crate) restart_policy: Option<RestartPolicy>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gate {
    condition_type: Box<str>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: Box<str>,
    persistent_volume_claim: Option<Claim>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claim {
    claim_name: Box<str>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub(crate) phase: Phase,
    #[serde(rename = "podIP")]
    pub(crate) address: Option<IpAddr>,
    pub(crate) start_time: Option<Timestamp>,
    pub(crate) conditions: StoredConditions,
    /// The first container's, which stands for all: simulated containers move together.
    #[serde(rename = "containerStatuses", deserialize_with = "first_container")]
    pub(crate) progress: Progress,
}

#[derive(Debug, Default, Deserialize)]
#[serde(from = "Vec<Condition>")]
pub(crate) struct StoredConditions {
    pub(crate) own: Conditions,
    /// Whether a scheduler has found no place for the pod.
    pub(crate) is_unschedulable: bool,
    true_others: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    status: String,
    reason: Option<String>,
    last_transition_time: Option<Timestamp>,
}

impl PodView {
    pub(crate) fn are_gates_open(&self) -> bool {
        let open = &self.status.conditions.true_others;
        let mut gates = self.spec.readiness_gates.iter();
        gates.all(|gate| open.iter().any(|kind| **kind == *gate.condition_type))
    }

    /// The claims that the pod keeps mounted, which are none once it has ended.
    pub(crate) fn mounted_claims(&self) -> Vec<ObjectKey> {
        if self.status.phase.is_final() {
            return Vec::new();
        }
        let Metadata { namespace, name: pod, .. } = &self.metadata;
        let claim_of = |volume: &Volume| match &volume.persistent_volume_claim {
            Some(claim) => Some(ObjectKey::new(namespace, &claim.claim_name)),
            None => (volume.ephemeral)
                .map(|_| ObjectKey::new(namespace, &format!("{pod}-{}", volume.name))),
        };
        self.spec.volumes.iter().filter_map(claim_of).collect()
    }
}

impl From<Vec<Condition>> for StoredConditions {
    fn from(conditions: Vec<Condition>) -> Self {
        let mut stored = Self::default();
        for Condition { kind, status, reason, last_transition_time } in conditions {
            let is_true = status == "True";
            if kind == "PodScheduled" {
                stored.is_unschedulable = reason.as_deref() == Some("Unschedulable");
            } else if !stored.own.observe(&kind, Held { is_true, since: last_transition_time })
                && is_true
            {
                stored.true_others.push(kind);
            }
        }
        stored
    }
}

fn first_container<'de, D: Deserializer<'de>>(statuses: D) -> Result<Progress, D::Error> {
    Ok(Vec::deserialize(statuses)?.into_iter().next().unwrap_or_default())
}

fn pinned_node<'de, D: Deserializer<'de>>(affinity: D) -> Result<Option<Box<str>>, D::Error> {
    let affinity = Value::deserialize(affinity)?;
    let required = &affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let field = &required["nodeSelectorTerms"][0]["matchFields"][0];
    Ok(field["values"][0].as_str().filter(|_| field["operator"] == "In").map(Box::from))
}

impl Object for PodView {
    const TREE_DECODER: Option<tree::Decoder<Self>> = Some(tree::Value::decode);

    fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.metadata.namespace, &self.metadata.name)
    }

    fn uid(&self) -> &str {
        &self.metadata.uid
    }

    fn controller(&self) -> Option<Owner<'_>> {
        None
    }
}

impl Typed for PodView {
    fn served_as() -> Kind {
        Kind::of::<Pod>()
    }
}

/// Whether deleting a pod that has ended, and is marked for deletion, would bring it nearer to going.
///
/// A server first sets the grace period to zero and then removes the pod. If its client hangs up in
/// between, the pod stays until it is deleted again.
pub(crate) fn needs_deleting<F>(grace_seconds: Option<i64>, finalizers: &[F]) -> bool {
    grace_seconds != Some(0) || finalizers.is_empty()
}
