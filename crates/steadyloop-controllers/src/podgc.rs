//! Removes the pods that no kubelet will remove, and finished pods when there are too many.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;
use steadyloop::{Action, Context, Controller, Sources, source};
use steadyloop_kube::{Client, Delete, Error, Index, Informer, ObjectKey, Patch, Result};

use crate::node::Node;
use crate::pod::{Pod, arrives_or_leaves, by_node};
use crate::requests::{if_unchanged, unless_gone};
use crate::time::now;

pub(crate) const DEFAULT_THRESHOLD: usize = 12_500;
/// A node that registers again within this time keeps its pods.
const QUARANTINE: Duration = Duration::from_secs(40);
/// Finished pods are counted no more often than this.
const COUNT_PERIOD: Duration = Duration::from_secs(20);

/// What the [`PodGarbageCollector`] reconciles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PodGarbageKey {
    /// The pods that are bound to the node of this name.
    Node(ObjectKey),
    /// A pod that is being deleted and has no node.
    Unscheduled(ObjectKey),
    /// All finished pods.
    Finished,
}

/// Deletes the pods of nodes that are gone or out of service, and surplus finished pods.
pub struct PodGarbageCollector {
    client: Client,
    threshold: usize,
    nodes: Informer<Node>,
    pods: Informer<Pod>,
    pods_on: Index<Box<str>, Pod>,
    finished: Index<(), Pod>,
    missing_since: Mutex<BTreeMap<ObjectKey, Instant>>,
    wake: source::Handle<PodGarbageKey>,
}

/// Evicted pods go first, and then the oldest.
fn surplus(mut finished: Vec<Arc<Pod>>, threshold: usize) -> Vec<Arc<Pod>> {
    finished.sort_by_key(|pod| (pod.status.reason != "Evicted", pod.meta.created));
    finished.truncate(finished.len().saturating_sub(threshold));
    finished
}

fn is_shut_down(node: &Node) -> bool {
    !node.is_ready() && node.is_out_of_service()
}

impl PodGarbageCollector {
    /// A collector that keeps up to 12,500 finished pods.
    pub fn new(client: &Client) -> Self {
        let pods = client.informer();
        Self {
            client: client.clone(),
            threshold: DEFAULT_THRESHOLD,
            nodes: client.informer(),
            pods_on: by_node(&pods),
            finished: pods
                .index(|pod: &Pod| (pod.is_finished() && !pod.meta.is_terminating()).then_some(())),
            pods,
            missing_since: Mutex::default(),
            wake: source::Handle::new(),
        }
    }

    /// How many finished pods may be kept. Zero keeps them all.
    #[must_use]
    pub fn threshold(self, threshold: usize) -> Self {
        Self { threshold, ..self }
    }

    fn pod_changed(&self, pod: &Pod) -> Option<PodGarbageKey> {
        if pod.is_finished()
            && self.threshold > 0
            && self.finished.count(&()).ok()? > self.threshold
        {
            self.wake.add_after(PodGarbageKey::Finished, COUNT_PERIOD);
        }
        let Some(node) = pod.node().map(ObjectKey::cluster) else {
            return pod
                .meta
                .is_terminating()
                .then(|| PodGarbageKey::Unscheduled(pod.meta.key.clone()));
        };
        self.nodes
            .get(&node)
            .ok()?
            .is_none_or(|it| is_shut_down(&it))
            .then_some(PodGarbageKey::Node(node))
    }

    fn clear_node(&self, cx: &Context, key: &ObjectKey) -> Result<Action> {
        let (node, pods) = (self.nodes.get(key)?, self.pods_on.get(key.name())?);
        if node.is_some() || pods.is_empty() {
            self.missing_since.lock().remove(key);
            if node.is_some_and(|node| is_shut_down(&node)) {
                pods.iter()
                    .filter(|pod| pod.meta.is_terminating())
                    .try_for_each(|pod| self.remove(cx, pod, false))?;
            }
            return Ok(Action::Done);
        }
        let since = *self.missing_since.lock().entry(key.clone()).or_insert_with(|| cx.now());
        let left = QUARANTINE.saturating_sub(cx.now().saturating_duration_since(since));
        if !left.is_zero() {
            return Ok(Action::RequeueAfter(left));
        }
        if self.client.api::<Node>().get(cx, key)?.is_some() {
            return Ok(Action::RequeueAfter(QUARANTINE));
        }
        pods.iter().try_for_each(|pod| self.remove(cx, pod, true)).map(|()| Action::Done)
    }

    /// The pod is failed first, so that an owner that counts its pods sees how it ended.
    fn remove(&self, cx: &Context, pod: &Pod, is_node_gone: bool) -> Result<()> {
        let api = self.client.api::<Pod>();
        if !pod.is_finished() {
            let mut status = json!({ "phase": "Failed" });
            if is_node_gone {
                status["conditions"] = json!([{
                    "type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC",
                    "message": "PodGC: node no longer exists", "lastTransitionTime": now(cx),
                }]);
            }
            let patch = Patch::Strategic(if_unchanged(&pod.meta, json!({ "status": status })));
            unless_gone(api.patch_status(cx, &pod.meta.key, patch))?;
        }
        if pod.meta.grace_seconds != Some(0) {
            api.delete_with(
                cx,
                &pod.meta.key,
                &Delete::new().if_uid(&pod.meta.uid).grace(Duration::ZERO),
            )?;
        }
        Ok(())
    }
}

impl Controller for PodGarbageCollector {
    type Key = PodGarbageKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, PodGarbageKey> {
        Sources::new()
            .with(self.nodes.map_changes(|change| {
                let matters = change.before().is_none() || change.after().is_none_or(is_shut_down);
                matters.then(|| PodGarbageKey::Node(change.key().clone()))
            }))
            .with(
                self.pods
                    .map_changes_if(arrives_or_leaves, |change| self.pod_changed(change.after()?)),
            )
            .with(self.wake.source().named("count of finished pods"))
    }

    fn reconcile(&self, key: &PodGarbageKey, cx: &Context) -> Result<Action> {
        let doomed = match key {
            PodGarbageKey::Node(node) => return self.clear_node(cx, node),
            PodGarbageKey::Finished => surplus(self.finished.get(&())?, self.threshold),
            PodGarbageKey::Unscheduled(pod) => Vec::from_iter(
                self.pods.get(pod)?.filter(|it| it.node().is_none() && it.meta.is_terminating()),
            ),
        };
        doomed.iter().try_for_each(|pod| self.remove(cx, pod, false)).map(|()| Action::Done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::decoded;

    #[test]
    fn evicted_pods_go_first_and_then_the_oldest() {
        let pods = [("new", 2003, ""), ("old", 2001, ""), ("evicted", 2002, "Evicted")].map(
            |(name, year, reason)| {
                let metadata =
                    json!({ "name": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z") });
                Arc::new(decoded(json!({ "metadata": metadata, "status": { "reason": reason } })))
            },
        );
        for (threshold, expected) in [(1, "evicted old"), (2, "evicted"), (3, ""), (4, "")] {
            let doomed = surplus(pods.to_vec(), threshold);
            assert_eq!(
                Vec::from_iter(doomed.iter().map(|pod| pod.meta.name())).join(" "),
                expected
            );
        }
    }
}
