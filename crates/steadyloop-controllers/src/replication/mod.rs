//! ReplicationControllers and ReplicaSets, which differ only in how their selectors are written.

mod plan;
mod view;

use std::iter::repeat_n;
use std::sync::Arc;

use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{Api, Client, Error, Index, Informer, Kind, ObjectKey, Recorder, Result};

pub(crate) use view::{REPLICA_FAILURE, ReplicaSet};

use crate::matching::Selects;
use crate::pod::Pod;
use crate::time::{look_again, now};
use crate::workload::{
    Children, Condition, Lane, Manifest, Parent, PodNames, PodWriter, excuse_conflict, is_refusal,
    length, write_status,
};
use plan::{PODS_FAILING, Plan, plan};

/// Keeps the asked-for number of pods for each ReplicationController, or for each ReplicaSet.
pub struct ReplicationController {
    sets: Informer<ReplicaSet>,
    sets_by_controller: Index<Box<str>, ReplicaSet>,
    api: Api<Manifest>,
    pods: Children<Pod>,
    names: PodNames,
    writer: PodWriter,
    recorder: Recorder,
}

impl ReplicationController {
    /// The controller of ReplicationControllers.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        let kind = Kind::namespaced("v1", "ReplicationController", "replicationcontrollers");
        Self::of_kind(client, &kind, recorder.named("replication-controller"))
    }

    /// The controller of ReplicaSets.
    pub fn for_replica_sets(client: &Client, recorder: &Recorder) -> Self {
        Self::of_kind(client, &Kind::of::<ReplicaSet>(), recorder.named("replicaset-controller"))
    }

    fn of_kind(client: &Client, kind: &Kind, recorder: Recorder) -> Self {
        let sets = client.dynamic::<ReplicaSet>(kind).informer();
        Self {
            sets_by_controller: sets.index(|set| set.meta.controller().map(|it| it.uid.into())),
            sets,
            api: client.dynamic(kind),
            pods: Children::new(client).claiming_only(Pod::is_active),
            names: PodNames::default(),
            writer: PodWriter::new(client, &recorder),
            recorder,
        }
    }

    fn sync(&self, cx: &Context, set: &ReplicaSet) -> Result<Action> {
        let Some(selector) = set.selector() else { return Ok(Action::Done) };
        let parent = Parent { kind: self.api.kind(), meta: &set.meta };
        let pods = self.pods.claim(cx, parent, selector, |_| true)?;
        self.names.observe(&set.meta, &pods, |_| Lane::new(&set.meta, ""));
        let may_shrink = pods.len() > length(set.spec.replicas);
        let relatives = if may_shrink { self.relatives(set)? } else { Vec::new() };
        self.apply(cx, set, plan(set, &pods, &relatives, now(cx)))
    }

    fn relatives(&self, set: &ReplicaSet) -> Result<Vec<Arc<Pod>>> {
        let Some(owner) = set.meta.controller() else { return Ok(Vec::new()) };
        let mut relatives = Vec::new();
        for sibling in self.sets_by_controller.get(owner.uid)? {
            if sibling.meta.uid != set.meta.uid {
                relatives.extend(self.pods.cache.owned_by(&*sibling)?);
            }
        }
        Ok(relatives)
    }

    fn apply(&self, cx: &Context, set: &ReplicaSet, mut plan: Plan) -> Result<Action> {
        let parent = Parent { kind: self.api.kind(), meta: &set.meta };
        let (reason, scaled) = match plan.create {
            0 => ("FailedDelete", self.writer.delete(cx, parent, &plan.delete)),
            count => ("FailedCreate", self.create(cx, parent, set, count)),
        };

        let failure =
            |reason, message| Condition::new(REPLICA_FAILURE, true, reason, message, now(cx));
        let conditions = &mut plan.status.conditions;
        match &scaled {
            Err(error) if is_refusal(error) => _ = conditions.set(failure(reason, error.message())),
            Err(_) => {}
            Ok(()) if plan.pods_keep_failing => {
                let message = "New pods keep failing, so they are replaced ever more slowly";
                if conditions.set(failure(PODS_FAILING, message)) {
                    self.recorder.warning(cx, parent, PODS_FAILING, message);
                }
            }
            Ok(()) => conditions.remove(REPLICA_FAILURE),
        }
        let written = write_status(cx, &self.api, &set.meta, (&set.status, &plan.status));
        scaled.and(written).map(|()| look_again(cx, plan.look_again))
    }

    fn create(
        &self,
        cx: &Context,
        parent: Parent<'_>,
        set: &ReplicaSet,
        count: usize,
    ) -> Result<()> {
        let pods = repeat_n(set.spec.template.instance(self.writer.kind(), parent), count);
        let (lane, prefix) = (Lane::new(&set.meta, ""), format!("{}-", set.meta.name()));
        let pods = self.names.assign(&self.pods.cache, (&set.meta, lane), &prefix, pods)?;
        self.writer.create(cx, parent, &pods)
    }
}

impl Controller for ReplicationController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.sets.keys()).with(self.pods.parents(&self.sets))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(set) = self.sets.get(key)? else {
            self.names.forget(key);
            return Ok(Action::Done);
        };
        excuse_conflict(self.sync(cx, &set))
    }
}
