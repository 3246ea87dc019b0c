//! StatefulSets: numbered pods that keep their names and their volumes.

mod claims;
mod plan;
mod view;

use serde_json::{Value, json};
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{Api, Client, Error, Informer, Kind, ObjectKey, Patch, Recorder, Result};

use crate::matching::Selects;
use crate::pod::{Phase, Pod};
use crate::time::{look_again, now};
use crate::workload::{
    Children, History, Manifest, Parent, PodWriter, Present, REVISION_HASH, Revision, Revisions,
    excuse_conflict, write_status,
};
use claims::{Claims, claim_name};
use plan::{Members, Plan, plan};
pub(crate) use view::StatefulSet;

const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
const POD_INDEX: &str = "apps.kubernetes.io/pod-index";

/// Keeps each StatefulSet's pods and claims, in order.
pub struct StatefulSetController {
    sets: Informer<StatefulSet>,
    api: Api<Manifest>,
    pods: Children<Pod>,
    revisions: Revisions,
    claims: Claims,
    writer: PodWriter,
}

impl StatefulSetController {
    /// The controller of the StatefulSets that `client` sees.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        let recorder = recorder.named("statefulset-controller");
        Self {
            sets: client.informer(),
            api: client.dynamic(&Kind::of::<StatefulSet>()),
            pods: Children::new(client),
            revisions: Revisions::new(client, "controller.kubernetes.io/hash"),
            claims: Claims::new(client, &recorder),
            writer: PodWriter::new(client, &recorder),
        }
    }

    fn sync(&self, cx: &Context, set: &StatefulSet) -> Result<Action> {
        let Some(selector) = set.selector() else { return Ok(Action::Done) };
        let (parent, template) = (self.parent(set), &set.spec.template);
        let present =
            Present { parent, selector, template, collisions: set.status.collision_count };
        let Some(history) = self.revisions.record(cx, &present)? else { return Ok(Action::Done) };
        let pods = self.pods.claim(cx, parent, selector, |pod| set.ordinal_of(pod).is_some())?;
        let pods: Members =
            pods.into_iter().filter_map(|pod| Some((set.ordinal_of(&pod)?, pod))).collect();

        let (current, update) = (current(set, &history).meta.name(), history.newest.meta.name());
        let mut plan = plan(set, &pods, plan::Revisions { current, update }, now(cx));
        plan.status.collision_count = history.collisions.or(Some(0));
        // First, so that the current revision is on record before any pod depends on it.
        write_status(cx, &self.api, &set.meta, (&set.status, &plan.status))?;
        if !set.meta.is_terminating() {
            self.apply(cx, set, &pods, &history, &plan)?;
        }
        Ok(look_again(cx, plan.look_again))
    }

    fn apply(
        &self,
        cx: &Context,
        set: &StatefulSet,
        pods: &Members,
        history: &History,
        plan: &Plan,
    ) -> Result<()> {
        for (ordinal, pod) in pods {
            self.tend(cx, set, *ordinal, pod)?;
        }
        self.writer.delete(cx, self.parent(set), &plan.delete)?;
        let mut new_pods = Vec::new();
        for &ordinal in &plan.create {
            if self.claims.provide(cx, set, ordinal)? {
                let is_held_back =
                    set.spec.update_strategy.is_rolling() && ordinal < set.spec.first_updated();
                let revision = if is_held_back { current(set, history) } else { &history.newest };
                new_pods.push(self.new_pod(set, ordinal, revision));
            }
        }
        self.writer.create(cx, self.parent(set), &new_pods)?;
        self.revisions.trim(cx, history, set.spec.revision_history_limit, |revision| {
            let name = revision.meta.name();
            name == plan.status.current_revision
                || pods.values().any(|pod| pod.meta.labels.get(REVISION_HASH) == Some(name))
        })
    }

    /// Keeps an existing pod's claims and identity as they should be.
    fn tend(&self, cx: &Context, set: &StatefulSet, ordinal: i32, pod: &Pod) -> Result<()> {
        self.claims.retain(cx, set, ordinal, pod)?;
        if !pod.is_active() || !set.spec.ordinals().contains(&ordinal) {
            return Ok(());
        }
        if pod.status.phase == Phase::Pending {
            self.claims.provide(cx, set, ordinal)?;
        }
        if pod.meta.labels.get(POD_NAME) != Some(pod.meta.name()) {
            let labels = json!({POD_NAME: pod.meta.name(), POD_INDEX: ordinal.to_string()});
            let patch = json!({"metadata": {"uid": pod.meta.uid, "labels": labels}});
            self.pods.api.patch(cx, &pod.meta.key, Patch::Merge(patch))?;
        }
        Ok(())
    }

    fn new_pod(&self, set: &StatefulSet, ordinal: i32, revision: &Revision) -> Manifest {
        let name = set.pod_name(ordinal);
        let mut pod = (revision.template().instance(self.writer.kind(), self.parent(set)))
            .named(&name)
            .with(&["metadata", "generateName"], format!("{}-", set.meta.name()))
            .labelled(POD_NAME, &name)
            .labelled(POD_INDEX, ordinal)
            .labelled(REVISION_HASH, revision.meta.name())
            .with(&["spec", "hostname"], name)
            .with(
                &["spec", "subdomain"],
                Some(&*set.spec.service_name).filter(|it| !it.is_empty()),
            );
        for template in set.spec.volume_claim_templates.iter().rev() {
            let claim = json!({"claimName": claim_name(set, template, ordinal)});
            let volume = json!({"name": template.name(), "persistentVolumeClaim": claim});
            let volumes: &mut Vec<Value> = pod.list(&["spec", "volumes"]);
            volumes.retain(|other| other["name"] != volume["name"]);
            volumes.insert(0, volume);
        }
        pod
    }

    fn parent<'a>(&'a self, set: &'a StatefulSet) -> Parent<'a> {
        Parent { kind: self.api.kind(), meta: &set.meta }
    }
}

fn current<'h>(set: &StatefulSet, history: &'h History) -> &'h Revision {
    let named = history.earlier.iter().find(|it| it.meta.name() == set.status.current_revision);
    named.unwrap_or(&history.newest)
}

impl Controller for StatefulSetController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new()
            .with(self.sets.keys())
            .with(self.pods.parents(&self.sets))
            .with(self.revisions.children.parents(&self.sets))
            .with(self.claims.users(&self.sets))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(set) = self.sets.get(key)? else { return Ok(Action::Done) };
        excuse_conflict(self.sync(cx, &set))
    }
}
