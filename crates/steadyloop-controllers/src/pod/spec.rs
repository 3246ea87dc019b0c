//! What is kept of a pod's spec.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use steadyloop_kube::{Amount, Kind, ObjectKey};
use steadyloop_types::Amounts;

use crate::view::{Spec, Word};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodSpec {
    pub(crate) node_name: Box<str>,
    pub(crate) affinity: Option<Box<v1::Affinity>>,
    pub(crate) node_selector: Option<BTreeMap<String, String>>,
    pub(crate) tolerations: Box<[v1::Toleration]>,
    pub(crate) topology_spread_constraints: Box<[v1::TopologySpreadConstraint]>,
    pub(crate) scheduler_name: Word,
    pub(crate) scheduling_gates: Box<[IgnoredAny]>,
    pub(crate) resource_claims: Box<[IgnoredAny]>,
    pub(crate) hostname: Box<str>,
    pub(crate) subdomain: Box<str>,
    pub(crate) containers: Box<[Container]>,
    pub(crate) init_containers: Box<[Container]>,
    pub(crate) resources: Resources,
    pub(crate) overhead: Quantities,
    #[serde(deserialize_with = "volumes_that_constrain")]
    pub(crate) volumes: Box<[Volume]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub(crate) ports: Box<[ContainerPort]>,
    pub(crate) resources: Resources,
    restart_policy: Word,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ContainerPort {
    pub(crate) name: Box<str>,
    pub(crate) container_port: i32,
    pub(crate) host_port: i32,
    #[serde(rename = "hostIP")]
    pub(crate) host_ip: Box<str>,
    pub(crate) protocol: Protocol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Resources {
    pub(crate) requests: Quantities,
}

/// Amounts by resource, without the spare room of a map.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<Word, Amount>")]
pub(crate) struct Quantities(Box<[(Word, Amount)]>);

/// A volume that bears on where the pod can run.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Volume {
    name: Box<str>,
    persistent_volume_claim: Option<ClaimSource>,
    pub(super) ephemeral: Option<IgnoredAny>,
    #[serde(alias = "gcePersistentDisk", alias = "awsElasticBlockStore", alias = "azureDisk")]
    #[serde(alias = "rbd", alias = "iscsi", alias = "cinder", alias = "vsphereVolume")]
    pub(crate) inline_disk: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Box<str>,
}

fn volumes_that_constrain<'de, D: Deserializer<'de>>(all: D) -> Result<Box<[Volume]>, D::Error> {
    let constrains = |it: &Volume| {
        it.persistent_volume_claim.is_some() || it.ephemeral.is_some() || it.inline_disk.is_some()
    };
    Ok(Vec::deserialize(all)?.into_iter().filter(constrains).collect())
}

impl PodSpec {
    /// The ports of the containers that run for as long as the pod does.
    pub(crate) fn ports(&self) -> impl Iterator<Item = &ContainerPort> {
        let sidecars = self.init_containers.iter().filter(|container| container.is_sidecar());
        self.containers.iter().chain(sidecars).flat_map(|container| &container.ports)
    }
}

impl Container {
    /// Whether this init container goes on running beside the others.
    pub(crate) fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl Quantities {
    pub(crate) fn to_map(&self) -> Amounts {
        self.0.iter().map(|(name, amount)| (name.to_string(), *amount)).collect()
    }
}

impl From<BTreeMap<Word, Amount>> for Quantities {
    fn from(amounts: BTreeMap<Word, Amount>) -> Self {
        Self(amounts.into_iter().collect())
    }
}

impl Volume {
    /// The claim that it mounts, in the pod called `pod`.
    pub(super) fn claim(&self, pod: &ObjectKey) -> Option<ObjectKey> {
        let named = self.persistent_volume_claim.as_ref().map(|it| pod.sibling(&it.claim_name));
        named.or_else(|| {
            self.ephemeral.map(|_| pod.sibling(&format!("{}-{}", pod.name(), self.name)))
        })
    }
}

impl Spec for PodSpec {
    fn kind() -> Kind {
        Kind::namespaced("v1", "Pod", "pods")
    }

    fn keeps_annotation(name: &str) -> bool {
        super::ANNOTATIONS.contains(&name)
    }
}
