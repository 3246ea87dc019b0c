//! The controller that plays the pods of every simulated node.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use steadyloop::{Action, Config, Context, Controller, Sources, source};
use steadyloop_kube::{Api, Client, Delete, Error, Informer, Object, ObjectKey, Patch, Result};

use super::addresses::{self, Addresses};
use super::fleet::Fleet;
use super::life::{Life, Step};
use super::script::Script;
use crate::pod_view::{Container, PodView, needs_deleting};
use crate::status::{Exit, Phase, Progress, Report, RestartPolicy, State, wall, whole_seconds};

pub(super) struct Pods {
    fleet: Fleet,
    api: Api<PodView>,
    pods: Informer<PodView>,
    wake: source::Handle<ObjectKey>,
    addresses: Addresses,
    /// The exact start of pods that wait for a time, since a status keeps whole seconds only.
    starts: Mutex<BTreeMap<ObjectKey, Timestamp>>,
    turn: AtomicUsize,
}

impl Pods {
    pub(super) fn new(client: &Client, fleet: Fleet) -> Self {
        let pods = client.informer();
        Self {
            wake: fleet.orders.attach_pods(),
            fleet,
            api: client.api(),
            addresses: Addresses::new(&pods),
            pods,
            starts: Mutex::default(),
            turn: AtomicUsize::new(0),
        }
    }

    fn concerns(&self, pod: &PodView) -> bool {
        let settings = &self.fleet.settings;
        settings.index_of(&pod.spec.node_name).is_some()
            || settings.binds_pods && pod.spec.node_name.is_empty()
    }

    fn bind(&self, cx: &Context, key: &ObjectKey, pod: &PodView) -> Result<Action> {
        let Fleet { settings, orders } = &self.fleet;
        if pod.metadata.deletion_timestamp.is_some()
            || pod.status.conditions.is_unschedulable
            || !pod.spec.scheduling_gates.is_empty()
        {
            return Ok(Action::Done);
        }
        let next = |_| settings.name(self.turn.fetch_add(1, Ordering::Relaxed) % settings.count);
        let node = match pod.spec.pinned_node.as_deref() {
            Some(node) if settings.index_of(node).is_none() => return Ok(Action::Done),
            Some(node) => Some(node.to_owned()),
            None => (0..settings.count).map(next).find(|node| !orders.is_silent(node)),
        };
        let Some(node) = node else { return Ok(Action::RequeueAfter(settings.heartbeat)) };
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": { "name": key.name(), "uid": pod.uid() },
            "target": { "kind": "Node", "name": node },
        });
        self.api.create_subresource(cx, key, "binding", &binding)?;
        Ok(Action::Done)
    }

    fn play(&self, cx: &Context, key: &ObjectKey, pod: &PodView, host: Ipv4Addr) -> Result<Action> {
        let is_deleted = pod.metadata.deletion_timestamp.is_some();
        if pod.status.phase.is_final() {
            return if is_deleted { self.remove(cx, key, pod) } else { Ok(Action::Done) };
        }
        let life = Life {
            pod,
            script: Script::of(pod, self.fleet.settings.job_duration),
            order: self.fleet.orders.for_pod(key, Some(pod.uid())),
            started: self.exact_start(key, pod),
            now: wall(cx),
        };
        let step = life.next_step();
        let wait = step.wait;
        if wait == Duration::MAX {
            self.starts.lock().remove(key);
        } else if life.started.is_none() && step.progress.started {
            self.starts.lock().insert(key.clone(), life.now);
        }

        // With no finalizer to keep the pod, nobody could read how it ended.
        if is_deleted && step.phase.is_final() && pod.metadata.finalizers.is_empty() {
            return self.remove(cx, key, pod);
        }
        let has_written = self.report(cx, key, &life, step, host)?;
        Ok(if has_written || wait == Duration::MAX {
            // The write's own echo brings the pod back.
            Action::Done
        } else {
            Action::RequeueAfter(wait)
        })
    }

    fn exact_start(&self, key: &ObjectKey, pod: &PodView) -> Option<Timestamp> {
        let stored = pod.status.progress.state.running_since()?;
        let exact = self.starts.lock().get(key).copied();
        exact.filter(|exact| whole_seconds(*exact) == stored).or(Some(stored))
    }

    /// Writes the status if the step changes it, and returns whether it did.
    fn report(
        &self,
        cx: &Context,
        key: &ObjectKey,
        life: &Life<'_>,
        step: Step,
        host_address: Ipv4Addr,
    ) -> Result<bool> {
        let (Life { pod, now, .. }, Step { phase, progress, verdict, .. }) = (life, step);
        let stored = &pod.status;
        let (is_initialized, gates) = (phase != Phase::Pending, pod.are_gates_open());
        let conditions =
            stored.conditions.own.updated(*now, phase, is_initialized, progress.ready, gates);
        if phase == stored.phase
            && progress == stored.progress
            && conditions == stored.conditions.own
        {
            return Ok(false);
        }

        let pod_address = match stored.address {
            Some(IpAddr::V4(address)) => address,
            _ if pod.spec.host_network => host_address,
            _ => self.addresses.promise(key, cx.random())?,
        };
        let start_time = stored.start_time.unwrap_or(*now);
        let (init_containers, containers) = container_statuses(pod, phase, &progress, start_time);
        let report = Report {
            phase,
            verdict,
            host_address,
            pod_address,
            start_time,
            conditions,
            init_containers,
            containers,
        };
        let mut patch = json!({ "metadata": { "resourceVersion": pod.metadata.resource_version } });
        patch["status"] = report.into_json();
        self.api.patch_status(cx, key, Patch::Strategic(patch))?;
        Ok(true)
    }

    fn remove(&self, cx: &Context, key: &ObjectKey, pod: &PodView) -> Result<Action> {
        if needs_deleting(pod.metadata.deletion_grace_period_seconds, &pod.metadata.finalizers) {
            let at_once = Delete::new().if_uid(pod.uid()).grace(Duration::ZERO);
            self.api.delete_with(cx, key, &at_once)?;
        }
        Ok(Action::Done)
    }
}

/// The statuses of the init containers, which finish at once, and of the others.
fn container_statuses(
    pod: &PodView,
    phase: Phase,
    progress: &Progress,
    start_time: Timestamp,
) -> (Vec<Value>, Vec<Value>) {
    let id = format!("simulated://{}", pod.uid());
    let status =
        |progress: &Progress, it: &Container| progress.of_container(&id, &it.name, &it.image);
    let init_status = |container: &Container| {
        if phase == Phase::Pending || container.restart_policy == Some(RestartPolicy::Always) {
            return status(progress, container);
        }
        let state = State::exited(Exit::new(0, start_time, start_time));
        status(&Progress { state, ready: true, ..Progress::default() }, container)
    };
    (
        pod.spec.init_containers.iter().map(init_status).collect(),
        pod.spec.containers.iter().map(|container| status(progress, container)).collect(),
    )
}

impl Controller for Pods {
    type Key = ObjectKey;
    type Error = Error;

    fn config(&self) -> Config {
        Config::new().name("simulated-pods").sync_timeout(Duration::MAX)
    }

    fn sources(&self) -> Sources<'_, ObjectKey> {
        let changes = self.pods.map_changes(|change| {
            let mut sides = [change.before(), change.after()].into_iter().flatten();
            sides.any(|pod| self.concerns(pod)).then(|| change.key().clone())
        });
        Sources::new().with(changes).with(self.wake.source().named("simulated machines"))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Fleet { settings, orders } = &self.fleet;
        let Some(pod) = self.pods.get(key)? else {
            orders.for_pod(key, None);
            self.addresses.settle(key);
            self.starts.lock().remove(key);
            return Ok(Action::Done);
        };
        if pod.status.address.is_some() {
            self.addresses.settle(key);
        }
        let outcome = match settings.index_of(&pod.spec.node_name) {
            Some(_) if orders.put_off(&pod.spec.node_name, key) => Ok(Action::Done),
            Some(node) => self.play(cx, key, &pod, addresses::of_node(node)),
            None if self.concerns(&pod) => self.bind(cx, key, &pod),
            None => Ok(Action::Done),
        };
        match outcome {
            // The pod has changed, and the watch is about to say so. The timer is for a conflict
            // that had another cause.
            Err(error) if error.is_conflict() || error.is_not_found() => {
                Ok(Action::RequeueAfter(Duration::from_secs(1)))
            }
            outcome => outcome,
        }
    }
}
