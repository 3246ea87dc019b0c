//! Registers Nodes, keeps their status true and renews their Leases.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use parking_lot::Mutex;
use serde_json::{Value, from_value, json};
use steadyloop::{Action, Backoff, Config, Context, Controller, Sources, source};
use steadyloop_kube::{Api, Client, Error, Index, Informer, Object, ObjectKey, Patch, Result, now};

use crate::pod_view::PodView;
use crate::status::wall;

const LEASE_NAMESPACE: &str = "kube-node-lease";
const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";

/// The usual time between two renewals of a node's Lease.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(10);

/// What a Node says of the machine behind it.
pub(crate) struct Machine {
    pub(crate) address: Ipv4Addr,
    pub(crate) runtime: &'static str,
    pub(crate) architecture: &'static str,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) capacity: BTreeMap<String, String>,
}

/// The machines that a [`Registration`] speaks for.
pub(crate) trait Machines: Send + Sync {
    /// The machine behind a Node, or `None` if it is another's or is silent now.
    fn speaking(&self, name: &str) -> Option<Machine>;

    /// Someone deleted a Node that was registered. Unless the machine falls silent, it registers
    /// again.
    fn deleted(&self, _name: &str) {}
}

pub(crate) struct Registration {
    name: String,
    machines: Arc<dyn Machines>,
    heartbeat: Duration,
    lifts_taint: bool,
    wake: source::Handle<ObjectKey>,
    node_api: Api<Node>,
    lease_api: Api<Lease>,
    nodes: Informer<Node>,
    pods: Informer<PodView>,
    mounting_on: Index<Box<str>, PodView>,
    mounting_claim: Index<ObjectKey, PodView>,
    claims: Informer<PersistentVolumeClaim>,
    volumes: Informer<PersistentVolume>,
    /// When each registered node's Lease is next due.
    renewals: Mutex<BTreeMap<ObjectKey, Instant>>,
}

impl Registration {
    /// `wake` should hold the key of each machine's Node already.
    pub(crate) fn new(
        client: &Client,
        machines: Arc<dyn Machines>,
        pods: Informer<PodView>,
        wake: source::Handle<ObjectKey>,
        heartbeat: Duration,
    ) -> Self {
        Self {
            name: "node-registration".to_owned(),
            machines,
            heartbeat,
            lifts_taint: true,
            wake,
            node_api: client.api(),
            // Behind a backlog of pod statuses, a late heartbeat would get those pods evicted.
            lease_api: client.with_rate(steadyloop::Rate::UNLIMITED).api(),
            nodes: client.informer(),
            mounting_on: pods.index(|pod| mounts_on(pod).map(Box::from)),
            mounting_claim: pods.index(PodView::mounted_claims),
            pods,
            claims: client.informer(),
            volumes: client.informer(),
            renewals: Mutex::default(),
        }
    }

    pub(crate) fn named(self, name: String) -> Self {
        Self { name, ..self }
    }

    pub(crate) fn lifting_taint(self, lifts_taint: bool) -> Self {
        Self { lifts_taint, ..self }
    }

    fn register(&self, cx: &Context, key: &ObjectKey, machine: &Machine) -> Result<()> {
        let node = json!({
            "metadata": { "name": key.name(), "labels": machine.all_labels(key.name()),
                "annotations": { "volumes.kubernetes.io/controller-managed-attach-detach": "true" },
            },
            "status": machine.status(cx, key.name()),
        });
        self.node_api.create(cx, &from_value(node)?).map(drop)
    }

    /// A server taints each new Node, and the cluster may have no controller to lift that.
    fn lift_taint(&self, cx: &Context, node: &Node) -> Result<()> {
        let mut taints: Vec<Taint> =
            node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default();
        let is_for_new_nodes =
            |it: &mut Taint| it.key == NOT_READY_TAINT && it.effect == "NoSchedule";
        if taints.extract_if(.., is_for_new_nodes).count() == 0 {
            return Ok(());
        }
        let patch: Value = json!({
            "metadata": { "resourceVersion": node.metadata.resource_version },
            "spec": { "taints": taints },
        });
        match self.node_api.patch(cx, &node.key(), Patch::Merge(patch)) {
            // It has one after all, or the Node changed otherwise. That change queues it again.
            Err(error) if error.is_conflict() => Ok(()),
            lifted => lifted.map(drop),
        }
    }

    fn report(&self, cx: &Context, node: &Node, machine: &Machine) -> Result<()> {
        let key = node.key();
        let stored = json!(node.status);
        let in_use = self.volumes_in_use(key.name())?;
        let mut status = if is_ready(&stored) && machine.matches(&stored) {
            json!({})
        } else {
            machine.status(cx, key.name())
        };
        if stored["volumesInUse"] != in_use {
            status["volumesInUse"] = in_use;
        }
        if status != json!({}) {
            self.node_api.patch_status(cx, &key, Patch::Strategic(json!({ "status": status })))?;
        }
        Ok(())
    }

    /// The CSI volumes that the node's pods have mounted, or null if there are none.
    fn volumes_in_use(&self, node: &str) -> Result<Value> {
        let mut names = BTreeSet::new();
        for claim in self.mounting_on.get(node)?.iter().flat_map(|pod| pod.mounted_claims()) {
            let claim = self.claims.get(&claim)?;
            let Some(bound) = claim.and_then(|it| it.spec.as_ref()?.volume_name.clone()) else {
                continue;
            };
            let volume = self.volumes.get(&ObjectKey::cluster(&bound))?;
            if let Some(csi) = volume.as_ref().and_then(|it| it.spec.as_ref()?.csi.as_ref()) {
                names.insert(format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle));
            }
        }
        Ok(if names.is_empty() { Value::Null } else { json!(names) })
    }

    fn renew_lease(&self, cx: &Context, node: &Node) -> Result<()> {
        let key = ObjectKey::new(LEASE_NAMESPACE, node.key().name());
        let owner =
            json!({ "apiVersion": "v1", "kind": "Node", "name": key.name(), "uid": node.uid() });
        let lease = json!({
            "metadata": {
                "namespace": LEASE_NAMESPACE, "name": key.name(), "ownerReferences": [owner],
            },
            "spec": {
                "holderIdentity": key.name(),
                "leaseDurationSeconds": self.heartbeat.as_secs().clamp(1, 86_400) * 4,
                "renewTime": MicroTime(wall(cx)),
            },
        });
        match self.lease_api.patch(cx, &key, Patch::Merge(lease.clone())) {
            Err(error) if error.is_not_found() => self.lease_api.create(cx, &from_value(lease)?),
            renewed => renewed,
        }
        .map(drop)
    }

    fn nodes_mounting(&self, claim: &ObjectKey) -> Vec<ObjectKey> {
        let pods = self.mounting_claim.get(claim).unwrap_or_default();
        pods.iter().filter_map(|pod| mounts_on(pod).map(ObjectKey::cluster)).collect()
    }
}

impl Controller for Registration {
    type Key = ObjectKey;
    type Error = Error;

    fn config(&self) -> Config {
        let backoff = Backoff::new(Duration::from_millis(5), self.heartbeat / 2);
        Config::new().name(&self.name).backoff(backoff.jitter(0.1)).sync_timeout(Duration::MAX)
    }

    fn sources(&self) -> Sources<'_, ObjectKey> {
        let of_volume = |volume: &PersistentVolume| {
            let claim = volume.spec.as_ref()?.claim_ref.as_ref()?;
            let claim = ObjectKey::new(claim.namespace.as_ref()?, claim.name.as_ref()?);
            Some(self.nodes_mounting(&claim))
        };
        Sources::new()
            .with(self.wake.source().named("machines"))
            .with(self.nodes.keys())
            .with(self.pods.map_changes_if(
                |change| change.objects().any(|pod| mounts_on(pod).is_some()),
                |change| {
                    Vec::from_iter(change.objects().filter_map(mounts_on).map(ObjectKey::cluster))
                },
            ))
            .with(self.claims.map(|claim| self.nodes_mounting(&claim.key())))
            .with(self.volumes.map(move |volume| of_volume(volume).unwrap_or_default()))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let node = self.nodes.get(key)?;
        if node.is_none() && self.renewals.lock().remove(key).is_some() {
            self.machines.deleted(key.name());
        }
        let Some(machine) = self.machines.speaking(key.name()) else { return Ok(Action::Done) };
        let Some(node) = node else {
            self.register(cx, key, &machine)?;
            return Ok(Action::Done);
        };

        let mut due = *self.renewals.lock().entry(key.clone()).or_insert_with(|| cx.now());
        if due <= cx.now() {
            self.renew_lease(cx, &node)?;
            due = cx.clock().deadline(self.heartbeat);
            self.renewals.lock().insert(key.clone(), due);
        }
        if self.lifts_taint {
            self.lift_taint(cx, &node)?;
        }
        self.report(cx, &node, &machine)?;
        // The writes above may have outlasted the period, and no delay at all is reported as a spin.
        let delay: Duration = due.saturating_duration_since(cx.now());
        Ok(Action::RequeueAfter(delay.max(Duration::from_nanos(1))))
    }
}

impl Machine {
    fn all_labels(&self, name: &str) -> Value {
        let mut labels = json!({
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": self.architecture,
            "beta.kubernetes.io/os": "linux",
            "beta.kubernetes.io/arch": self.architecture,
            "steadyloop/runtime": self.runtime,
        });
        self.labels.iter().for_each(|(name, value)| labels[name] = json!(value));
        labels
    }

    fn status(&self, cx: &Context, name: &str) -> Value {
        let condition = |kind, status, reason| {
            json!({
                "type": kind, "status": status, "reason": reason, "message": null,
                "lastHeartbeatTime": now(cx), "lastTransitionTime": now(cx),
            })
        };
        json!({
            "capacity": self.capacity,
            "allocatable": self.capacity,
            "addresses": [
                { "type": "InternalIP", "address": self.address },
                { "type": "Hostname", "address": name },
            ],
            "conditions": [
                condition("MemoryPressure", "False", "KubeletHasSufficientMemory"),
                condition("DiskPressure", "False", "KubeletHasNoDiskPressure"),
                condition("PIDPressure", "False", "KubeletHasSufficientPID"),
                condition("Ready", "True", "KubeletReady"),
            ],
            "nodeInfo": {
                "architecture": self.architecture,
                "operatingSystem": "linux",
                "kubeletVersion": "v1.34.0-steadyloop",
                "containerRuntimeVersion": format!("{}://{}", self.runtime, env!("CARGO_PKG_VERSION")),
            },
        })
    }

    /// Whether a Node that an earlier run registered has this machine's capacity.
    fn matches(&self, status: &Value) -> bool {
        let amount = |text: &str| text.parse::<steadyloop_kube::Amount>().ok();
        self.capacity.iter().all(|(resource, wanted)| {
            status["capacity"][resource].as_str().and_then(amount) == amount(wanted)
        })
    }
}

fn is_ready(status: &Value) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// The pod's node, if the pod has claims mounted there.
fn mounts_on(pod: &PodView) -> Option<&str> {
    let node = &*pod.spec.node_name;
    (!node.is_empty() && !pod.mounted_claims().is_empty()).then_some(node)
}
