//! What it means for each kind of workload to have what it asked for.

use std::collections::BTreeMap;

use serde::Deserialize;
use steadyloop_store::Store;

use super::Standing;
use super::fields::{Conditions, Metadata};
use super::pods::Pods;
use crate::rest;

/// A workload of any kind. Each has only some of the fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<i32>,
    paused: bool,
    update_strategy: UpdateStrategy,
    completions: Option<i32>,
    suspend: bool,
    managed_by: Box<str>,
    schedule: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UpdateStrategy {
    r#type: Box<str>,
    rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RollingUpdate {
    partition: i32,
}

/// A DaemonSet has its own names for the counts.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
    #[serde(alias = "currentNumberScheduled")]
    replicas: i32,
    #[serde(alias = "numberReady")]
    ready_replicas: i32,
    #[serde(alias = "numberAvailable")]
    available_replicas: i32,
    #[serde(alias = "updatedNumberScheduled")]
    updated_replicas: i32,
    desired_number_scheduled: i32,
    succeeded: i32,
    conditions: Conditions,
}

struct Workload {
    api_version: &'static str,
    kind: &'static str,
    plural: &'static str,
    judge: fn(&Spec, &Status) -> Verdict,
}

struct Verdict {
    summary: String,
    /// What is yet to happen, in case nothing says why it has not.
    pending: Option<&'static str>,
}

const WORKLOADS: [Workload; 7] = [
    Workload::new("apps/v1", "DaemonSet", "daemonsets", daemon_set),
    Workload::new("apps/v1", "Deployment", "deployments", deployment),
    Workload::new("apps/v1", "ReplicaSet", "replicasets", replicas),
    Workload::new("apps/v1", "StatefulSet", "statefulsets", stateful_set),
    Workload::new("batch/v1", "CronJob", "cronjobs", cron_job),
    Workload::new("batch/v1", "Job", "jobs", job),
    Workload::new("v1", "ReplicationController", "replicationcontrollers", replicas),
];

const ROLLING_OUT: &str = "the rollout has not finished";
const TOO_YOUNG: &str = "pods have yet to be ready for minReadySeconds";

pub(super) fn is_workload(kind: &str) -> bool {
    WORKLOADS.iter().any(|workload| workload.kind == kind)
}

/// The name of the stock controller that a workload needs.
pub(crate) fn controller_of(api_version: &str, kind: &str) -> Option<String> {
    let is_it = |it: &Workload| it.api_version == api_version && it.kind == kind;
    WORKLOADS.iter().any(is_it).then(|| kind.to_lowercase())
}

pub(super) fn standings(store: &Store, pods: &Pods, runs: &dyn Fn(&str) -> bool) -> Vec<Standing> {
    let mut objects: Vec<(&Workload, Object)> = Vec::new();
    let mut replica_sets: BTreeMap<Box<str>, Vec<Object>> = BTreeMap::new();
    for workload in &WORKLOADS {
        for object in rest::list::<Object>(store, workload.api_version, workload.plural) {
            match object.metadata.controller().filter(|owner| &*owner.kind == "Deployment") {
                Some(owner) => replica_sets.entry(owner.uid.clone()).or_default().push(object),
                None => objects.push((workload, object)),
            }
        }
    }
    let standing = |(workload, object): &(&Workload, Object)| {
        let Verdict { summary, pending } = workload.verdict(object);
        let shortfall = pending.map(|pending| {
            let name = workload.kind.to_lowercase();
            if !runs(&name) && object.status.observed_generation.is_none() {
                return format!("it has no controller: {name} is not running");
            }
            let parts = replica_sets.get(&object.metadata.uid).into_iter().flatten();
            reason(&parts.chain([object]).collect::<Vec<_>>(), pods).unwrap_or(pending.to_owned())
        });
        Standing::of(workload.kind, &object.metadata, summary, shortfall)
    };
    objects.iter().map(standing).collect()
}

/// The most telling thing that is known of a workload and of its ReplicaSets.
fn reason(family: &[&Object], pods: &Pods) -> Option<String> {
    let any = |look: &dyn Fn(&Object) -> Option<String>| family.iter().find_map(|it| look(it));
    let said = |name, status| any(&|object| object.status.conditions.explain(name, status));
    let pod = || any(&|object| pods.trouble_under(&object.metadata.uid));
    if let Some(failure) = said("Failed", "True") {
        return Some(pod().map_or_else(|| failure.clone(), |pod| format!("{failure}; {pod}")));
    }
    (said("ReplicaFailure", "True").or_else(pod))
        .or_else(|| said("Progressing", "False"))
        .or_else(|| any(&|object| pods.warning_about(&object.metadata.uid)))
}

impl Workload {
    const fn new(
        api_version: &'static str,
        kind: &'static str,
        plural: &'static str,
        judge: fn(&Spec, &Status) -> Verdict,
    ) -> Self {
        Self { api_version, kind, plural, judge }
    }

    fn verdict(&self, Object { metadata, spec, status }: &Object) -> Verdict {
        let is_seen = self.api_version == "batch/v1"
            || status.observed_generation.unwrap_or(0) >= metadata.generation;
        (self.judge)(spec, status)
            .require(is_seen, "its controller has yet to act on it")
            .require(!metadata.is_terminating(), "it is being deleted")
    }
}

impl Verdict {
    fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), pending: None }
    }

    /// The first requirement that is not met is the one that is kept.
    fn require(self, is_met: bool, otherwise: &'static str) -> Self {
        Self { pending: self.pending.or((!is_met).then_some(otherwise)), ..self }
    }

    fn counted(wanted: i32, status: &Status) -> Self {
        Self::new(format!("{}/{wanted} ready", status.ready_replicas))
            .require(status.replicas >= wanted, "pods have yet to be made")
            .require(status.replicas <= wanted, "surplus pods have yet to go")
            .require(status.ready_replicas >= wanted, "pods are not ready")
            .require(status.available_replicas >= wanted, TOO_YOUNG)
    }
}

fn replicas(spec: &Spec, status: &Status) -> Verdict {
    Verdict::counted(spec.replicas.unwrap_or(1), status)
}

fn deployment(spec: &Spec, status: &Status) -> Verdict {
    let verdict = replicas(spec, status);
    if spec.paused {
        return Verdict::new(verdict.summary + ", paused");
    }
    verdict.require(status.updated_replicas == status.replicas, ROLLING_OUT)
}

fn stateful_set(spec: &Spec, status: &Status) -> Verdict {
    let strategy = &spec.update_strategy;
    let due = status.replicas.saturating_sub(strategy.rolling_update.partition);
    let is_updated = &*strategy.r#type == "OnDelete" || status.updated_replicas >= due;
    replicas(spec, status).require(is_updated, ROLLING_OUT)
}

fn daemon_set(spec: &Spec, status: &Status) -> Verdict {
    let wanted = status.desired_number_scheduled;
    let is_updated =
        &*spec.update_strategy.r#type == "OnDelete" || status.updated_replicas >= wanted;
    Verdict::counted(wanted, status).require(is_updated, ROLLING_OUT)
}

fn job(spec: &Spec, status: &Status) -> Verdict {
    let wanted = spec.completions.unwrap_or(status.succeeded.max(1));
    let summary = format!("{}/{wanted} succeeded", status.succeeded);
    if status.conditions.is_true("Suspended") && spec.suspend {
        return Verdict::new(summary + ", suspended");
    }
    let is_ours = matches!(&*spec.managed_by, "" | "kubernetes.io/job-controller");
    let pending = match is_ours {
        true => "it has not completed",
        false => "it has no controller: spec.managedBy names another",
    };
    Verdict::new(summary).require(status.conditions.is_true("Complete"), pending)
}

/// It asks for nothing until its time comes, and then its Job speaks for it.
fn cron_job(spec: &Spec, _status: &Status) -> Verdict {
    match spec.suspend {
        true => Verdict::new("suspended"),
        false => Verdict::new(format!("runs at {}", spec.schedule)),
    }
}
