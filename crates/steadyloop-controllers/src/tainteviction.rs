//! Deletes the pods that do not tolerate their node's `NoExecute` taints, or no longer do.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Taint, Toleration};
use parking_lot::Mutex;
use serde_json::json;
use steadyloop::informer::Change;
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{Client, Delete, Error, Index, Informer, ObjectKey, Patch, Recorder, Result};

use crate::node::Node;
use crate::placement::tolerates;
use crate::pod::{Pod, arrives_or_leaves, by_node};
use crate::requests::{if_unchanged, unless_gone};
use crate::time::now;

const STALE_CACHE_WAIT: Duration = Duration::from_secs(1);

/// Evicts pods from nodes with `NoExecute` taints, after their `tolerationSeconds`.
pub struct TaintEvictionController {
    client: Client,
    recorder: Recorder,
    nodes: Informer<Node>,
    pods: Informer<Pod>,
    pods_on: Index<Box<str>, Pod>,
    /// The UID of each pod whose time is running, and when that began.
    countdowns: Mutex<BTreeMap<ObjectKey, (Box<str>, Instant)>>,
}

/// How long a pod may stay. `None` is for ever.
fn plan<'a>(
    taints: impl Iterator<Item = &'a Taint>,
    tolerations: &[Toleration],
) -> Option<Duration> {
    let seconds = |taint| match tolerations.iter().find(|it| tolerates(it, taint)) {
        Some(toleration) => toleration.toleration_seconds,
        None => Some(0),
    };
    taints
        .filter_map(seconds)
        .min()
        .map(|seconds| Duration::from_secs(seconds.max(0).unsigned_abs()))
}

impl TaintEvictionController {
    /// A controller for every node.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        let pods = client.informer();
        Self {
            client: client.clone(),
            recorder: recorder.named("taint-eviction-controller"),
            nodes: client.informer(),
            pods_on: by_node(&pods),
            pods,
            countdowns: Mutex::default(),
        }
    }

    fn node_of(&self, pod: &Pod) -> Option<std::sync::Arc<Node>> {
        self.nodes.get(&ObjectKey::cluster(pod.node()?)).ok()?
    }

    fn time_since_noticed(&self, cx: &Context, pod: &Pod) -> Duration {
        let mut countdowns = self.countdowns.lock();
        let fresh = (pod.meta.uid.clone(), cx.now());
        let countdown = countdowns.entry(pod.meta.key.clone()).or_insert_with(|| fresh.clone());
        if countdown.0 != pod.meta.uid {
            *countdown = fresh;
        }
        cx.now().saturating_duration_since(countdown.1)
    }

    fn evict(&self, cx: &Context, pod: &Pod) -> Result<()> {
        let (api, key) = (self.client.api::<Pod>(), &pod.meta.key);
        if !pod.condition("DisruptionTarget").is_some_and(|it| it.is_true()) {
            let patch = json!({ "status": { "conditions": [{
                "type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager",
                "message": "Taint manager: deleting due to NoExecute taint", "lastTransitionTime": now(cx),
            }]}});
            unless_gone(api.patch_status(
                cx,
                key,
                Patch::Strategic(if_unchanged(&pod.meta, patch)),
            ))?;
        }
        api.delete_with(cx, key, &Delete::new().if_uid(&pod.meta.uid))?;
        self.recorder.normal(
            cx,
            pod,
            "TaintManagerEviction",
            format_args!("Marking for deletion Pod {key}"),
        );
        Ok(())
    }
}

impl Controller for TaintEvictionController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        let nodes = self.nodes.map_changes(|change| {
            let [before, after] = [change.before(), change.after()]
                .map(|it| it.into_iter().flat_map(Node::evicting_taints));
            let pods =
                before.ne(after).then(|| self.pods_on.get(change.key().name()).unwrap_or_default());
            pods.into_iter().flatten().map(|pod| pod.meta.key.clone())
        });
        let matters = |change: &Change<ObjectKey, Pod>| {
            let [before, after] =
                [change.before(), change.after()].map(|pod| Some(&pod?.spec.tolerations));
            arrives_or_leaves(change) || before.is_some() && before != after
        };
        let pods = self.pods.map_changes_if(matters, |change| {
            let node = change.after().and_then(|pod| self.node_of(pod));
            let is_threatened = node.is_some_and(|node| node.evicting_taints().next().is_some());
            (is_threatened || change.after().is_none()).then(|| change.key().clone())
        });
        Sources::new().with(nodes).with(pods)
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let pod = self.pods.get(key)?.filter(|pod| !pod.meta.is_terminating());
        let node = pod.as_ref().and_then(|pod| self.node_of(pod));
        let stay = pod
            .as_ref()
            .zip(node.as_ref())
            .and_then(|(pod, node)| plan(node.evicting_taints(), &pod.spec.tolerations));
        let (Some(pod), Some(node), Some(stay)) = (&pod, node, stay) else {
            if let (Some(_), Some(pod)) = (self.countdowns.lock().remove(key), &pod) {
                self.recorder.normal(
                    cx,
                    &**pod,
                    "TaintManagerEviction",
                    format_args!("Cancelling deletion of Pod {key}"),
                );
            }
            return Ok(Action::Done);
        };
        let left = stay.saturating_sub(self.time_since_noticed(cx, pod));
        if !left.is_zero() {
            return Ok(Action::RequeueAfter(left));
        }
        // An eviction cannot be taken back, so the taints are checked against the server.
        let stored = self.client.api::<Node>().get(cx, &node.meta.key)?;
        if stored.is_none_or(|stored| stored.evicting_taints().ne(node.evicting_taints())) {
            return Ok(Action::RequeueAfter(STALE_CACHE_WAIT));
        }
        self.evict(cx, pod).map(|()| Action::Done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::decoded;

    #[test]
    fn a_pod_stays_for_the_shortest_time_that_it_tolerates_any_taint() {
        let taints: [Taint; 2] =
            ["a", "b"].map(|key| decoded(json!({ "key": key, "effect": "NoExecute" })));
        let of = |key, seconds: Option<i64>| json!({ "key": key, "operator": "Exists", "tolerationSeconds": seconds });
        let cases = [
            (json!([]), Some(0)),
            (json!([of("a", None)]), Some(0)),
            (json!([of("", None)]), None),
            (json!([of("a", None), of("b", Some(30))]), Some(30)),
            (json!([of("a", Some(10)), of("b", Some(30))]), Some(10)),
            (json!([of("", Some(-5))]), Some(0)),
        ];
        for (tolerations, seconds) in cases {
            let parsed: Vec<_> = decoded(tolerations.clone());
            assert_eq!(
                plan(taints.iter(), &parsed),
                seconds.map(Duration::from_secs),
                "{tolerations}"
            );
        }
    }
}
