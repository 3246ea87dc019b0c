//! Deployments: one ReplicaSet for each template, and the move from the old ones to the new.

mod plan;
mod sizes;
mod status;
mod view;

use serde_json::json;
use steadyloop::informer::Change;
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{
    Api, Client, Delete, Error, Informer, Kind, Object, ObjectKey, Patch, Recorder, Result,
};

use crate::matching::Selects;
use crate::pod::Pod;
use crate::replication::ReplicaSet;
use crate::time::{look_again, now};
use crate::workload::{
    Children, Manifest, Parent, TEMPLATE_HASH, controller_key, excuse_conflict, is_refusal,
    outdated, write_annotated_status, write_status,
};
use plan::{Plan, Wanted, new_name, plan};
pub(crate) use view::Deployment;
use view::REVISION;

/// Rolls each Deployment's template out through ReplicaSets.
pub struct DeploymentController {
    deployments: Informer<Deployment>,
    api: Api<Manifest>,
    sets: Children<ReplicaSet>,
    new_sets: Api<Manifest>,
    pods: Informer<Pod>,
    recorder: Recorder,
}

impl DeploymentController {
    /// The controller of the Deployments that `client` sees.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        Self {
            deployments: client.informer(),
            api: client.dynamic(&Kind::of::<Deployment>()),
            sets: Children::new(client),
            new_sets: client.dynamic(&Kind::of::<ReplicaSet>()),
            pods: client.informer(),
            recorder: recorder.named("deployment-controller"),
        }
    }

    fn sync(&self, cx: &Context, deployment: &Deployment) -> Result<Action> {
        let Some(selector) = deployment.selector() else { return Ok(Action::Done) };
        let parent = Parent { kind: self.api.kind(), meta: &deployment.meta };
        let sets = self.sets.claim(cx, parent, selector, |_| true)?;
        let has_pods = |set: &ReplicaSet| {
            !self.pods.owned_by(set).is_ok_and(|pods| pods.iter().all(|pod| pod.is_finished()))
        };
        self.apply(cx, deployment, plan(deployment, sets, has_pods, now(cx)))
    }

    fn apply(&self, cx: &Context, deployment: &Deployment, plan: Plan) -> Result<Action> {
        if let Some(wanted) = &plan.create
            && let Err(error) = self.create(cx, deployment, wanted)
        {
            return self.explain(cx, deployment, error);
        }
        for (set, wanted) in &plan.update {
            self.update(cx, deployment, set, wanted)?;
        }
        for set in &plan.delete {
            self.sets.api.delete_with(
                cx,
                &set.meta.key,
                &Delete::new().if_version(&set.meta.version),
            )?;
        }
        let revision = plan.revision.map(|revision| (REVISION, revision.to_string()));
        let statuses = (&deployment.status, &plan.status);
        write_annotated_status(cx, &self.api, &deployment.meta, statuses, revision)?;
        Ok(look_again(cx, plan.look_again))
    }

    fn create(&self, cx: &Context, deployment: &Deployment, wanted: &Wanted) -> Result<()> {
        let (spec, name) = (&deployment.spec, new_name(deployment));
        let hash = spec.template.hash(deployment.status.collision_count);
        let parent = Parent { kind: self.api.kind(), meta: &deployment.meta };
        let set = Manifest::child(self.new_sets.kind(), parent)
            .named(&name)
            .with(&["metadata", "annotations"], json!(wanted.annotations))
            .with(&["metadata", "labels"], json!(spec.template.labels()))
            .labelled(TEMPLATE_HASH, &hash)
            .with(&["spec", "replicas"], wanted.replicas)
            .with(&["spec", "minReadySeconds"], Some(wanted.min_ready_seconds).filter(|it| *it > 0))
            .with(&["spec", "selector"], spec.selector.to_value())
            .with(&["spec", "selector", "matchLabels", TEMPLATE_HASH], &*hash)
            .with(&["spec", "template"], spec.template.to_value())
            .with(&["spec", "template", "metadata", "labels", TEMPLATE_HASH], &*hash);
        self.new_sets.create(cx, &set)?;
        self.announce(cx, deployment, &name, 0, wanted.replicas);
        Ok(())
    }

    /// Records in the status why the new set was not created.
    fn explain(&self, cx: &Context, deployment: &Deployment, error: Error) -> Result<Action> {
        let key = deployment.meta.key.sibling(&new_name(deployment));
        let mut status = deployment.status.clone();
        if error.is_already_exists() {
            let is_another = |set: ReplicaSet| {
                set.controller().is_none_or(|owner| owner.uid != &*deployment.meta.uid)
                    || set.spec.template.essence() != deployment.spec.template.essence()
            };
            if !self.sets.api.get(cx, &key)?.is_some_and(is_another) {
                return Err(outdated(&key));
            }
            status.collision_count = Some(status.collision_count.unwrap_or(0).saturating_add(1));
        } else if is_refusal(&error) {
            let reason = "ReplicaSetCreateError";
            let message =
                format!("Failed to create new replica set {:?}: {}", key.name(), error.message());
            self.recorder.warning(cx, deployment, reason, &message);
            status.conditions.set(status::condition(
                status::PROGRESSING,
                false,
                reason,
                &message,
                now(cx),
            ));
        }
        write_status(cx, &self.api, &deployment.meta, (&deployment.status, &status))?;
        if error.is_already_exists() { Ok(Action::Done) } else { Err(error) }
    }

    fn update(
        &self,
        cx: &Context,
        deployment: &Deployment,
        set: &ReplicaSet,
        wanted: &Wanted,
    ) -> Result<()> {
        let min_ready_seconds = Some(wanted.min_ready_seconds).filter(|seconds| *seconds > 0);
        let patch = json!({
            "metadata": {"resourceVersion": set.meta.version, "annotations": wanted.annotations},
            "spec": {"replicas": wanted.replicas, "minReadySeconds": min_ready_seconds},
        });
        self.sets.api.patch(cx, &set.meta.key, Patch::Merge(patch))?;
        self.announce(cx, deployment, set.meta.name(), set.spec.replicas, wanted.replicas);
        Ok(())
    }

    fn announce(&self, cx: &Context, deployment: &Deployment, set: &str, from: i32, to: i32) {
        if from != to {
            let way = if from < to { "up" } else { "down" };
            let message = format_args!("Scaled {way} replica set {set} from {from} to {to}");
            self.recorder.normal(cx, deployment, "ScalingReplicaSet", message);
        }
    }

    /// The Deployment that may have been waiting for this pod to end, in order to recreate.
    fn waiting_for(&self, pod: &Pod) -> Option<ObjectKey> {
        let set = self.sets.cache.get(&controller_key(&pod.meta, self.new_sets.kind())?).ok()??;
        let key = controller_key(&set.meta, self.api.kind())?;
        (!self.deployments.get(&key).ok()??.spec.strategy.is_rolling()).then_some(key)
    }
}

fn ends_or_changes_hands(change: &Change<ObjectKey, Pod>) -> bool {
    let Some(pod) = change.before().filter(|pod| !pod.is_finished()) else { return false };
    change.after().is_none_or(|after| after.is_finished() || after.controller() != pod.controller())
}

impl Controller for DeploymentController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new()
            .with(self.deployments.keys())
            .with(self.sets.parents(&self.deployments))
            .with(
                self.pods.map_changes_if(ends_or_changes_hands, |change| {
                    self.waiting_for(change.before()?)
                }),
            )
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(deployment) = self.deployments.get(key)? else { return Ok(Action::Done) };
        excuse_conflict(self.sync(cx, &deployment))
    }
}
