//! The one view of Nodes that every stock controller shares.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use serde::{Deserialize, Serialize};
use steadyloop_kube::Kind;
use steadyloop_types::Amounts;

use crate::placement::NO_EXECUTE;
use crate::view::{Spec, View, Word};

pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
pub(crate) const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub(crate) const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub(crate) const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
const MANAGED_ATTACHMENTS: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

pub(crate) type Node = View<NodeSpec, NodeStatus>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    pub(crate) taints: Vec<Taint>,
    pub(crate) unschedulable: bool,
    #[serde(rename = "providerID")]
    pub(crate) provider_id: Box<str>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeStatus {
    pub(crate) allocatable: Amounts,
    pub(crate) conditions: Vec<NodeCondition>,
    pub(crate) volumes_in_use: Vec<String>,
    pub(crate) volumes_attached: Vec<AttachedVolume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeCondition {
    #[serde(rename = "type")]
    pub(crate) type_: Word,
    pub(crate) status: Word,
    pub(crate) last_heartbeat_time: Option<Timestamp>,
    pub(crate) last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AttachedVolume {
    pub(crate) name: String,
    pub(crate) device_path: String,
}

impl Spec for NodeSpec {
    fn kind() -> Kind {
        Kind::cluster("v1", "Node", "nodes")
    }

    fn keeps_annotation(name: &str) -> bool {
        name == MANAGED_ATTACHMENTS
    }
}

impl Node {
    pub(crate) fn label_map(&self) -> BTreeMap<String, String> {
        self.meta.labels.iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    pub(crate) fn condition(&self, type_: &str) -> Option<&NodeCondition> {
        self.status.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// `True`, `False`, `Unknown`, or empty if the node has no such condition.
    pub(crate) fn status_of(&self, type_: &str) -> &str {
        self.condition(type_).map_or("", |condition| &condition.status)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.status_of("Ready") == "True"
    }

    /// The taints that drive running pods away.
    pub(crate) fn evicting_taints(&self) -> impl Iterator<Item = &Taint> {
        self.spec.taints.iter().filter(|taint| taint.effect == NO_EXECUTE)
    }

    /// Whether an administrator has vouched that the machine is shut down.
    pub(crate) fn is_out_of_service(&self) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE)
    }

    /// Whether its kubelet leaves attaching volumes to the control plane.
    pub(crate) fn has_managed_attachments(&self) -> bool {
        self.meta.annotations.get(MANAGED_ATTACHMENTS).is_some()
    }
}
