//! Binds each pending pod to a node that fits it.
//!
//! - A choice and its reservation are made under one lock, so workers never overfill a node.
//! - A reservation lasts until the cache shows the pod bound, or shows that the binding failed.

mod demand;
mod ledger;
mod neighbours;
mod plan;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use steadyloop::informer::Change;
use steadyloop::{Action, Backoff, Context, Controller, Sources, source};
use steadyloop_kube::{
    Api, Client, Error, ErrorKind, Index, Informer, ObjectKey, Patch, Recorder, Result,
};

use crate::matching::ByLabel;
use crate::node::{Node, ZONE};
use crate::placement::NodeChoice;
use crate::pod::{Pod, by_claim};
use crate::requests::{if_unchanged, unless_gone};
use crate::storage::{Claim, Volume};
use demand::{Demand, PodTerm, unknown_constraint};
use ledger::Ledger;
use plan::{Request, Unschedulable, plan};
use waiting::{Tries, Waiting};

const DEFAULT_NAME: &str = "default-scheduler";
/// How long a pod waits in silence for nodes that are starting, or for its claims to be bound.
const START_UP: Duration = Duration::from_secs(1);

/// Binds pods to nodes, by resources, selectors, affinity, taints, host ports and spreading.
pub struct Scheduler {
    name: String,
    recorder: Recorder,
    api: Api<Pod>,
    pods: Informer<Pod>,
    labelled: ByLabel<Pod>,
    mounting: Index<ObjectKey, Pod>,
    nodes: Informer<Node>,
    claims: Informer<Claim>,
    volumes: Informer<Volume>,
    wake: source::Handle<ObjectKey>,
    state: Mutex<State>,
}

/// One lock, so that no change falls between a pod's failure and its joining those that wait.
#[derive(Default)]
struct State {
    ledger: Ledger,
    waiting: Waiting,
    cursor: Arc<str>,
}

enum Outcome {
    Assumed(Arc<str>),
    Waits(Unschedulable, Tries),
    NotPending,
}

impl Scheduler {
    /// A scheduler for the pods that ask for `default-scheduler`, as they do unless told otherwise.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        let pods = client.informer();
        Self {
            name: DEFAULT_NAME.to_owned(),
            recorder: recorder.named(DEFAULT_NAME),
            api: client.api(),
            labelled: ByLabel::all(&pods),
            mounting: by_claim(&pods),
            pods,
            nodes: client.informer(),
            claims: client.informer(),
            volumes: client.informer(),
            wake: source::Handle::new(),
            state: Mutex::default(),
        }
    }

    /// Takes the pods with this `schedulerName` instead, so as to run beside another scheduler.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), recorder: self.recorder.named(name), ..self }
    }

    fn is_pending(&self, pod: &Pod) -> bool {
        let asked_for = Some(&*pod.spec.scheduler_name).filter(|name| !name.is_empty());
        pod.node().is_none()
            && pod.is_active()
            && pod.spec.scheduling_gates.is_empty()
            && asked_for.unwrap_or(DEFAULT_NAME) == self.name
    }

    fn pod_changed(&self, change: &Change<ObjectKey, Pod>) -> BTreeSet<ObjectKey> {
        let State { ledger, waiting, .. } = &mut *self.state.lock();
        let Some(pod) = change.after().filter(|pod| !pod.is_finished()) else {
            waiting.remove(change.key());
            let frees_room = change.objects().any(|pod| ledger.remove(pod));
            let mut woken = if frees_room { waiting.wake_all() } else { BTreeSet::new() };
            // A successor of the same name may have been waiting already.
            woken.extend(
                change.objects().any(|pod| pod.node().is_none()).then(|| change.key().clone()),
            );
            return woken;
        };
        let Some(node) = pod.node() else {
            return self.is_pending(pod).then(|| change.key().clone()).into_iter().collect();
        };
        waiting.remove(change.key());
        // A pod that takes other labels may no longer be one that others must keep away from.
        let is_relabelled = change.before().is_some_and(|it| it.meta.labels != pod.meta.labels);
        if ledger.confirm(pod, node) || is_relabelled {
            waiting.wake_all()
        } else {
            waiting.wake_sociable()
        }
    }

    fn node_changed(&self, change: &Change<ObjectKey, Node>) -> BTreeSet<ObjectKey> {
        let offer_alike = |(a, b): (&Node, &Node)| {
            a.spec == b.spec
                && a.meta.labels == b.meta.labels
                && a.status.allocatable == b.status.allocatable
        };
        if change.before().zip(change.after()).is_some_and(offer_alike) {
            return BTreeSet::new();
        }
        let mut state = self.state.lock();
        state.ledger.set_node(change.key().name(), change.after());
        state.waiting.wake_all()
    }

    fn pending_on(&self, claim: Option<ObjectKey>) -> Vec<ObjectKey> {
        let pods = claim.and_then(|claim| self.mounting.get(&claim).ok()).unwrap_or_default();
        pods.iter().filter(|pod| self.is_pending(pod)).map(|pod| pod.meta.key.clone()).collect()
    }

    fn chosen_by(&self, term: &PodTerm) -> Vec<Arc<Pod>> {
        let Some(selector) = &term.selector else { return Vec::new() };
        let Some(namespaces) = &term.namespaces else {
            let all = self.pods.list().unwrap_or_default();
            return all.into_iter().filter(|pod| term.chooses(pod)).collect();
        };
        namespaces
            .iter()
            .flat_map(|it| self.labelled.matching(it, selector).unwrap_or_default())
            .collect()
    }

    /// The nodes from which each of the pod's volumes can be reached.
    fn reach_of_volumes(
        &self,
        pod: &Pod,
        ledger: &Ledger,
    ) -> Result<Result<Vec<NodeChoice>, Unschedulable>> {
        let mut reaches = Vec::new();
        for key in pod.claims() {
            let claim = self.claims.get(&key)?;
            let volume =
                claim.as_ref().and_then(|claim| claim.volume()).map(|key| self.volumes.get(&key));
            let is_in_use =
                self.mounting.get(&key)?.iter().any(|it| ledger.node_of(&it.meta.uid).is_some());
            let (problem, is_passing) = match (claim, volume.transpose()?.flatten()) {
                (None, _) => ("not found", true),
                (Some(claim), _) if claim.meta.is_terminating() => ("is being deleted", false),
                (_, None) => ("is not bound to a volume", true),
                (Some(claim), _)
                    if is_in_use && claim.spec.access_modes == ["ReadWriteOncePod"] =>
                {
                    ("is ReadWriteOncePod, and another pod uses it", false)
                }
                (_, Some(volume)) => {
                    reaches.extend(reach_of(&volume));
                    continue;
                }
            };
            let message = format!("persistentvolumeclaim {:?} {problem}", key.name());
            return Ok(Err(Unschedulable { message, may_pass_soon: is_passing }));
        }
        Ok(Ok(reaches))
    }

    fn assume(&self, cx: &Context, pod: &Pod) -> Result<Outcome> {
        let demand = Demand::of(pod);
        let State { ledger, waiting, cursor } = &mut *self.state.lock();
        if ledger.node_of(&pod.meta.uid).is_some() {
            return Ok(Outcome::NotPending);
        }
        let volumes = match unknown_constraint(pod) {
            Some(it) => {
                Err(Unschedulable::because(format!("this scheduler does not support {it}")))
            }
            None => self.reach_of_volumes(pod, ledger)?,
        };
        let choice = volumes.and_then(|volumes| {
            plan(
                &Request { pod, demand: &demand, volumes: &volumes },
                ledger,
                &|term| self.chosen_by(term),
                cursor,
            )
        });
        Ok(match choice {
            Ok(node) => {
                waiting.remove(&pod.meta.key);
                ledger.assume(pod, &node, demand);
                Outcome::Assumed(node)
            }
            Err(why) => {
                let is_sociable =
                    pod.spec.affinity.is_some() || !pod.spec.topology_spread_constraints.is_empty();
                Outcome::Waits(why, waiting.add(&pod.meta.key, is_sociable, cx.now()))
            }
        })
    }

    fn return_reservation(&self, key: &ObjectKey) {
        let mut state = self.state.lock();
        let woken = if state.ledger.forget_assumed(key) {
            state.waiting.wake_all()
        } else {
            BTreeSet::new()
        };
        drop(state);
        woken.into_iter().for_each(|key| self.wake.add(key));
    }

    fn bind(&self, cx: &Context, pod: &Pod, node: &str) -> Result<()> {
        let key = &pod.meta.key;
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": { "name": key.name(), "uid": pod.meta.uid },
            "target": { "kind": "Node", "name": node },
        });
        let Err(error) = self.api.create_subresource(cx, key, "binding", &binding) else {
            self.recorder.normal(
                cx,
                pod,
                "Scheduled",
                format_args!("Successfully assigned {key} to {node}"),
            );
            return Ok(());
        };
        // When the binding may have been stored, the next try finds out, from a fresh cache.
        if !matches!(error.kind(), ErrorKind::Connection | ErrorKind::Server | ErrorKind::Conflict)
        {
            self.return_reservation(key);
        }
        unless_gone::<()>(Err(error))
    }

    fn explain(&self, cx: &Context, pod: &Pod, message: &str) -> Result<()> {
        let present = pod.condition("PodScheduled").filter(|it| !it.is_true());
        if present.is_some_and(|it| *it.message == *message) {
            return Ok(());
        }
        let since =
            present.and_then(|it| it.last_transition_time).unwrap_or_else(|| crate::time::now(cx));
        let patch = json!({ "status": { "conditions": [{
            "type": "PodScheduled", "status": "False", "reason": "Unschedulable",
            "message": message, "lastTransitionTime": since,
        }]}});
        unless_gone(self.api.patch_status(
            cx,
            &pod.meta.key,
            Patch::Strategic(if_unchanged(&pod.meta, patch)),
        ))?;
        self.recorder.warning(cx, pod, "FailedScheduling", message);
        Ok(())
    }
}

fn affects_scheduling(change: &Change<ObjectKey, Pod>) -> bool {
    !change.before().zip(change.after()).is_some_and(|(a, b)| schedule_alike(a, b))
}

fn schedule_alike(a: &Pod, b: &Pod) -> bool {
    let state =
        |pod: &Pod| (pod.is_finished(), pod.meta.is_terminating(), pod.spec.scheduling_gates.len());
    state(a) == state(b)
        && a.node() == b.node()
        && (&a.meta.labels, &a.meta.owners) == (&b.meta.labels, &b.meta.owners)
        && (&a.spec.containers, &a.spec.init_containers)
            == (&b.spec.containers, &b.spec.init_containers)
        && a.spec.tolerations == b.spec.tolerations
}

fn reach_of(volume: &Volume) -> impl Iterator<Item = NodeChoice> {
    let required = volume.spec.node_affinity.as_ref().and_then(|it| it.required.as_ref());
    // Older volumes name their zones in a label, with two underscores between them.
    let zones =
        volume.meta.labels.get(ZONE).map(|zones| NodeChoice::labelled(ZONE, zones.split("__")));
    required.map(|it| NodeChoice::any_of(&it.node_selector_terms)).into_iter().chain(zones)
}

impl Controller for Scheduler {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new()
            .with(self.nodes.map_changes(|change| self.node_changed(change)))
            .with(self.pods.map_changes_if(affects_scheduling, |change| self.pod_changed(change)))
            .with(self.claims.map(|claim| self.pending_on(Some(claim.meta.key.clone()))))
            .with(self.volumes.map(|volume| self.pending_on(volume.claim())))
            .with(self.wake.source().named("unschedulable pods"))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let pod = self.pods.get(key)?;
        // The cache shows this key's last write, so a pod that has no node was not bound by it.
        if !pod
            .as_ref()
            .is_some_and(|pod| pod.node().is_some() && self.state.lock().ledger.is_assumed(pod))
        {
            self.return_reservation(key);
        }
        let Some(pod) = pod.filter(|pod| self.is_pending(pod)) else {
            self.state.lock().waiting.remove(key);
            return Ok(Action::Done);
        };
        match self.assume(cx, &pod)? {
            Outcome::NotPending => {}
            Outcome::Assumed(node) => self.bind(cx, &pod, &node)?,
            Outcome::Waits(why, tries) => {
                let silence =
                    START_UP.saturating_sub(cx.now().saturating_duration_since(tries.first));
                if why.may_pass_soon && !silence.is_zero() {
                    return Ok(Action::RequeueAfter(silence));
                }
                self.explain(cx, &pod, &why.message)?;
                let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
                return Ok(Action::RequeueAfter(backoff.delay(tries.count, cx.random())));
            }
        }
        Ok(Action::Done)
    }
}
