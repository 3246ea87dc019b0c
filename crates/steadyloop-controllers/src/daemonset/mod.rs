//! DaemonSets: one pod on each node that suits it.

mod fit;
mod plan;
mod view;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use steadyloop::informer::Change;
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{Api, Client, Error, Informer, Kind, ObjectKey, Recorder, Result};

use crate::matching::Selects;
use crate::node::Node;
use crate::pod::{Phase, Pod};
use crate::time::{look_again, now};
use crate::workload::{
    Children, Lane, Manifest, Parent, PodNames, PodWriter, Present, REVISION_HASH, Revision,
    Revisions, excuse_conflict, write_status,
};
use fit::{Needs, target_of};
use plan::{Failures, Plan, Situation, plan};
use view::{DaemonSet, TEMPLATE_GENERATION};

/// Keeps one pod of each DaemonSet on each node that suits it.
pub struct DaemonSetController {
    sets: Informer<DaemonSet>,
    api: Api<Manifest>,
    nodes: Informer<Node>,
    pods: Children<Pod>,
    revisions: Revisions,
    names: PodNames,
    /// A failed pod is deleted to make room for the next, so only memory can count them.
    failures: Mutex<BTreeMap<ObjectKey, Failures>>,
    writer: PodWriter,
    recorder: Recorder,
}

impl DaemonSetController {
    /// The controller of the DaemonSets that `client` sees.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        let recorder = recorder.named("daemonset-controller");
        Self {
            sets: client.informer(),
            api: client.dynamic(&Kind::of::<DaemonSet>()),
            nodes: client.informer(),
            pods: Children::new(client),
            revisions: Revisions::new(client, REVISION_HASH),
            names: PodNames::default(),
            failures: Mutex::default(),
            writer: PodWriter::new(client, &recorder),
            recorder,
        }
    }

    fn sync(&self, cx: &Context, set: &DaemonSet) -> Result<Action> {
        let Some(selector) = set.selector() else { return Ok(Action::Done) };
        let (parent, template) =
            (Parent { kind: self.api.kind(), meta: &set.meta }, &set.spec.template);
        let present =
            Present { parent, selector, template, collisions: set.status.collision_count };
        let Some(history) = self.revisions.record(cx, &present)? else { return Ok(Action::Done) };
        let pods = self.pods.claim(cx, parent, selector, |_| true)?;
        self.names.observe(&set.meta, &pods, |pod| {
            Lane::new(&set.meta, target_of(pod).unwrap_or_default())
        });

        let (needs, nodes) = (Needs::of(template), self.nodes.list()?);
        let fits: Vec<_> = nodes.iter().map(|node| (node.meta.name(), needs.fit(node))).collect();
        let failures = self.failures.lock().get(&set.meta.key).cloned().unwrap_or_default();
        let hash = hash_of(&history.newest);
        let mut plan =
            plan(&Situation { set, hash, failures: &failures, now: now(cx) }, &fits, &pods);
        plan.status.collision_count = history.collisions;

        let applied = self.apply(cx, parent, set, (&needs, hash), &plan);
        applied.and(write_status(cx, &self.api, &set.meta, (&set.status, &plan.status)))?;
        self.revisions.trim(cx, &history, set.spec.revision_history_limit, |revision| {
            pods.iter().any(|pod| pod.meta.labels.get(REVISION_HASH) == Some(hash_of(revision)))
        })?;
        Ok(look_again(cx, plan.look_again))
    }

    fn apply(
        &self,
        cx: &Context,
        parent: Parent<'_>,
        set: &DaemonSet,
        (needs, hash): (&Needs, &str),
        plan: &Plan,
    ) -> Result<()> {
        self.writer.delete(cx, parent, &plan.delete)?;
        self.failures.lock().insert(set.meta.key.clone(), plan.failures.clone());
        for pod in plan.delete.iter().filter(|pod| pod.status.phase == Phase::Failed) {
            let (key, node) = (&pod.meta.key, &pod.spec.node_name);
            let message = format_args!("Replacing the failed pod {key} on node {node}");
            self.recorder.warning(cx, set, "FailedDaemonPod", message);
        }
        if plan.create.is_empty() {
            return Ok(());
        }
        let base = (set.spec.template.instance(self.writer.kind(), parent))
            .labelled(REVISION_HASH, hash)
            .with(&["metadata", "labels", TEMPLATE_GENERATION], set.template_generation());
        let prefix = format!("{}-", set.meta.name());
        let mut pods = Vec::new();
        for node in &plan.create {
            let (lane, pod) = (Lane::new(&set.meta, node), needs.pin(base.clone(), node));
            pods.extend(self.names.assign(&self.pods.cache, (&set.meta, lane), &prefix, [pod])?);
        }
        self.writer.create(cx, parent, &pods)
    }

    /// Every set, unless the change is one that no placement depends on, such as a heartbeat.
    fn moved_by(&self, change: &Change<ObjectKey, Node>) -> Vec<ObjectKey> {
        if let (Some(old), Some(new)) = (change.before(), change.after())
            && (&old.meta.labels, &old.spec.taints) == (&new.meta.labels, &new.spec.taints)
        {
            return Vec::new();
        }
        self.sets.list().unwrap_or_default().iter().map(|set| set.meta.key.clone()).collect()
    }
}

fn hash_of(revision: &Revision) -> &str {
    revision.meta.labels.get(REVISION_HASH).unwrap_or(revision.meta.name())
}

impl Controller for DaemonSetController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new()
            .with(self.sets.keys())
            .with(self.pods.parents(&self.sets))
            .with(self.revisions.children.parents(&self.sets))
            .with(self.nodes.map_changes(|change| self.moved_by(change)))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(set) = self.sets.get(key)? else {
            self.names.forget(key);
            self.failures.lock().remove(key);
            return Ok(Action::Done);
        };
        excuse_conflict(self.sync(cx, &set))
    }
}
