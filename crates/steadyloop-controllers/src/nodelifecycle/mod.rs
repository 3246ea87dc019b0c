//! Notices silent nodes, and keeps each node's taints true to its conditions.
//!
//! One key reviews all the heartbeats and only decides. Each node's own key does the writing.

mod monitor;
mod plan;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use steadyloop::{Action, BoxError, Context, Controller, Sources, source};
use steadyloop_kube::{
    Client, Delete, Error, Index, Informer, Kind, ObjectKey, Patch, Recorder, Result,
};

use crate::node::{Node, ZONE};
use crate::pod::{Pod, by_node};
use crate::requests::{if_unchanged, merge_if_unchanged, unless_gone};
use crate::time::now;
use crate::view::{Spec, View};
use crate::workload::excuse_conflict;
use monitor::{Eviction, Heartbeat, Monitor, Observation};

const LEASE_NAMESPACE: &str = "kube-node-lease";
const REGION: &str = "topology.kubernetes.io/region";
const EXCLUDE_DISRUPTION: &str = "node.kubernetes.io/exclude-disruption";
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

type Lease = View<LeaseSpec, IgnoredAny>;
type MachineCheck = dyn Fn(&Context, &str, &str) -> Result<bool, BoxError> + Send + Sync;

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaseSpec {
    renew_time: Option<Timestamp>,
}

impl Spec for LeaseSpec {
    fn kind() -> Kind {
        Kind::namespaced("coordination.k8s.io/v1", "Lease", "leases")
    }
}

/// The settings of a [`NodeLifecycleController`].
#[derive(Clone)]
#[must_use]
pub struct NodeMonitoring {
    period: Duration,
    grace_period: Duration,
    eviction_rate: f64,
    machine_exists: Option<Arc<MachineCheck>>,
}

impl NodeMonitoring {
    /// Kubernetes' defaults, which each method gives.
    pub fn new() -> Self {
        let (period, grace_period) = (Duration::from_secs(5), Duration::from_secs(50));
        Self { period, grace_period, eviction_rate: 0.1, machine_exists: None }
    }

    /// How often the heartbeats are reviewed: by default every 5 s, and at most every 10 ms.
    pub fn period(self, period: Duration) -> Self {
        Self { period: period.max(SHORTEST_PERIOD), ..self }
    }

    /// How long a node may be silent before its conditions become unknown. By default 50 s.
    pub fn grace_period(self, grace_period: Duration) -> Self {
        Self { grace_period, ..self }
    }

    /// How many nodes a second may begin to be emptied in a healthy zone. By default 0.1.
    pub fn eviction_rate(self, eviction_rate: f64) -> Self {
        Self { eviction_rate, ..self }
    }

    /// Asks `exists`, with a silent node's name and provider ID, whether its machine is still
    /// there. If it is not, the Node is deleted.
    pub fn machine_exists(
        self,
        exists: impl Fn(&Context, &str, &str) -> Result<bool, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { machine_exists: Some(Arc::new(exists)), ..self }
    }
}

impl Default for NodeMonitoring {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for NodeMonitoring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeMonitoring")
            .field("period", &self.period)
            .field("grace_period", &self.grace_period)
            .field("eviction_rate", &self.eviction_rate)
            .finish_non_exhaustive()
    }
}

/// Marks silent nodes and their pods, and taints nodes by their conditions.
pub struct NodeLifecycleController {
    client: Client,
    recorder: Recorder,
    settings: NodeMonitoring,
    nodes: Informer<Node>,
    leases: Informer<Lease>,
    pods: Informer<Pod>,
    pods_on: Index<Box<str>, Pod>,
    monitor: Mutex<Monitor>,
    wake: source::Handle<ObjectKey>,
}

/// It has a namespace, so no Node has this key.
fn review_of_heartbeats() -> ObjectKey {
    ObjectKey::new(LEASE_NAMESPACE, "heartbeats")
}

fn heartbeat(node: &Node, lease: Option<&Lease>) -> Heartbeat {
    // The time in a condition that this controller made up is not a sign of life.
    let posted = node.condition("Ready").and_then(|it| it.last_heartbeat_time);
    (lease.and_then(|lease| lease.spec.renew_time), posted.or(Some(node.meta.created)))
}

impl NodeLifecycleController {
    /// A controller for every node.
    pub fn new(client: &Client, recorder: &Recorder, settings: NodeMonitoring) -> Self {
        let pods = client.informer();
        Self {
            client: client.clone(),
            recorder: recorder.named("node-controller"),
            nodes: client.informer(),
            leases: client.api().within(LEASE_NAMESPACE).informer(),
            pods_on: by_node(&pods),
            pods,
            monitor: Mutex::new(Monitor::new(settings.grace_period, settings.eviction_rate)),
            settings,
            wake: source::Handle::new(),
        }
    }

    fn review(&self, cx: &Context) -> Result<Action> {
        let mut observations = Vec::new();
        for node in self.nodes.list()? {
            let lease = self.leases.get(&ObjectKey::new(LEASE_NAMESPACE, node.meta.name()))?;
            let label = |key| node.meta.labels.get(key);
            observations.push(Observation {
                key: node.meta.key.clone(),
                zone: [REGION, ZONE].map(|key| label(key).unwrap_or_default()).join("/"),
                heartbeat: heartbeat(&node, lease.as_deref()),
                is_ready: node.is_ready(),
                says_not_ready: node.status_of("Ready") == "False",
                is_being_emptied: node.spec.taints.iter().any(plan::is_for_a_node_that_is_down),
                counts_for_disruption: label(EXCLUDE_DISRUPTION).is_none(),
            });
        }
        let down = self.monitor.lock().review(&observations, cx.now());
        down.into_iter().for_each(|node| self.wake.add(node));
        Ok(Action::RequeueAfter(self.settings.period))
    }

    /// Returns whether it wrote. The Lease is read from the server, as it may be our own watch
    /// that has gone silent.
    fn mark_unknown(&self, cx: &Context, node: &Node, last_heard: Heartbeat) -> Result<bool> {
        let conditions = plan::unknown_conditions(node, now(cx));
        if conditions.is_empty() {
            return Ok(false);
        }
        let lease = self
            .client
            .api::<Lease>()
            .get(cx, &ObjectKey::new(LEASE_NAMESPACE, node.meta.name()))?;
        if heartbeat(node, lease.as_ref()) != last_heard {
            return Ok(false);
        }
        let patch = if_unchanged(&node.meta, json!({ "status": { "conditions": conditions } }));
        unless_gone(self.client.api::<Node>().patch_status(
            cx,
            &node.meta.key,
            Patch::Strategic(patch),
        ))?;
        if node.is_ready() {
            let message = format_args!("Node {} status is now: NodeNotReady", node.meta.name());
            self.recorder.normal(cx, node, "NodeNotReady", message);
        }
        Ok(true)
    }

    fn retaint(&self, cx: &Context, node: &Node, eviction: Eviction) -> Result<()> {
        let (taints, labels) = (plan::taints(node, eviction, now(cx)), plan::stale_labels(node));
        if taints == node.spec.taints && labels.is_empty() {
            return Ok(());
        }
        let taints = Some(taints).filter(|taints| !taints.is_empty());
        let patch = json!({ "metadata": { "labels": labels }, "spec": { "taints": taints } });
        unless_gone(self.client.api::<Node>().patch(
            cx,
            &node.meta.key,
            merge_if_unchanged(&node.meta, patch),
        ))
    }

    fn mark_pods_not_ready(&self, cx: &Context, node: &Node) -> Result<()> {
        let pods = self.pods_on.get(node.meta.name())?;
        for pod in pods.iter().filter(|pod| plan::is_wrongly_ready(pod, node)) {
            let ready =
                json!({ "type": "Ready", "status": "False", "lastTransitionTime": now(cx) });
            let patch = if_unchanged(&pod.meta, json!({ "status": { "conditions": [ready] } }));
            unless_gone(self.client.api::<Pod>().patch_status(
                cx,
                &pod.meta.key,
                Patch::Strategic(patch),
            ))?;
            self.recorder.warning(cx, &**pod, "NodeNotReady", "Node is not ready");
        }
        Ok(())
    }

    fn delete_if_machine_is_gone(&self, cx: &Context, node: &Node) -> Result<()> {
        let Some(exists) = &self.settings.machine_exists else { return Ok(()) };
        if !exists(cx, node.meta.name(), &node.spec.provider_id).map_err(Error::other)? {
            self.client.api::<Node>().delete_with(
                cx,
                &node.meta.key,
                &Delete::new().if_uid(&node.meta.uid),
            )?;
            self.recorder.normal(
                cx,
                node,
                "DeletingNode",
                "Deleting the node because its machine no longer exists",
            );
        }
        Ok(())
    }

    fn sync(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        if !key.namespace().is_empty() {
            return self.review(cx);
        }
        let Some(node) = self.nodes.get(key)? else { return Ok(Action::Done) };
        let verdict = self.monitor.lock().verdict(key);
        if let Some(last_heard) = verdict.silent_since
            && self.mark_unknown(cx, &node, last_heard)?
        {
            return Ok(Action::Done);
        }
        self.retaint(cx, &node, verdict.eviction)?;
        if !node.is_ready() {
            self.mark_pods_not_ready(cx, &node)?;
        }
        if verdict.silent_since.is_some() && node.status_of("Ready") == "Unknown" {
            self.delete_if_machine_is_gone(cx, &node)?;
        }
        Ok(Action::Done)
    }
}

impl Controller for NodeLifecycleController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        self.wake.add(review_of_heartbeats());
        let nodes = self.nodes.map_changes(|change| {
            if change.after().is_none() {
                self.monitor.lock().forget(change.key());
            }
            // A new leader hears of every node as new, and so starts reviewing again.
            [Some(change.key().clone()), change.before().is_none().then(review_of_heartbeats)]
                .into_iter()
                .flatten()
        });
        Sources::new()
            .with(nodes)
            .with(self.leases.read_only())
            .with(self.pods.read_only())
            .with(self.wake.source().named("heartbeat review"))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        // A kubelet writes its Node too.
        excuse_conflict(self.sync(key, cx))
    }
}
