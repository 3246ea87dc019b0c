//! What it means for each kind of workload to have what it asked for.

use std::collections::BTreeMap;

use serde_json::Value;
use steadyloop_store::Store;

use super::Standing;
use super::fields::{condition, controller, explanation, number, text};
use super::pods::Pods;
use crate::rest;

struct Workload {
    api_version: &'static str,
    kind: &'static str,
    plural: &'static str,
    /// From `spec` and `status`.
    judge: fn(&Value, &Value) -> Verdict,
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
    let mut objects: Vec<(&Workload, Value)> = Vec::new();
    let mut replica_sets: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for workload in &WORKLOADS {
        for object in rest::list(store, workload.api_version, workload.plural) {
            match controller(&object).filter(|owner| owner["kind"] == "Deployment") {
                Some(owner) => {
                    replica_sets.entry(text(&owner["uid"]).to_owned()).or_default().push(object);
                }
                None => objects.push((workload, object)),
            }
        }
    }
    let standing = |(workload, object): &(&Workload, Value)| {
        let Verdict { summary, pending } = workload.verdict(object);
        let shortfall = pending.map(|pending| {
            let name = workload.kind.to_lowercase();
            if !runs(&name) && object["status"]["observedGeneration"].is_null() {
                return format!("it has no controller: {name} is not running");
            }
            let parts = replica_sets.get(uid(object)).into_iter().flatten();
            reason(&parts.chain([object]).collect::<Vec<_>>(), pods).unwrap_or(pending.to_owned())
        });
        Standing::of(workload.kind, object, summary, shortfall)
    };
    objects.iter().map(standing).collect()
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

/// The most telling thing that is known of a workload and of its ReplicaSets.
fn reason(family: &[&Value], pods: &Pods) -> Option<String> {
    let any = |look: &dyn Fn(&Value) -> Option<String>| family.iter().find_map(|it| look(it));
    let said =
        |name, status| any(&|it| condition(&it["status"], name, status).and_then(explanation));
    let pod = || any(&|it| pods.trouble_under(uid(it)));
    if let Some(failure) = said("Failed", "True") {
        return Some(pod().map_or_else(|| failure.clone(), |pod| format!("{failure}; {pod}")));
    }
    (said("ReplicaFailure", "True").or_else(pod))
        .or_else(|| said("Progressing", "False"))
        .or_else(|| any(&|it| pods.warning_about(uid(it))))
}

impl Workload {
    const fn new(
        api_version: &'static str,
        kind: &'static str,
        plural: &'static str,
        judge: fn(&Value, &Value) -> Verdict,
    ) -> Self {
        Self { api_version, kind, plural, judge }
    }

    fn verdict(&self, object: &Value) -> Verdict {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let is_seen = self.api_version == "batch/v1"
            || number(&status["observedGeneration"]) >= number(&metadata["generation"]);
        (self.judge)(&object["spec"], status)
            .require(is_seen, "its controller has yet to act on it")
            .require(metadata["deletionTimestamp"].is_null(), "it is being deleted")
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

    fn counted(wanted: i64, present: &Value, ready: &Value, available: &Value) -> Self {
        Self::new(format!("{}/{wanted} ready", number(ready)))
            .require(number(present) >= wanted, "pods have yet to be made")
            .require(number(present) <= wanted, "surplus pods have yet to go")
            .require(number(ready) >= wanted, "pods are not ready")
            .require(number(available) >= wanted, TOO_YOUNG)
    }
}

fn replicas(spec: &Value, status: &Value) -> Verdict {
    let wanted = spec["replicas"].as_i64().unwrap_or(1);
    let (ready, available) = (&status["readyReplicas"], &status["availableReplicas"]);
    Verdict::counted(wanted, &status["replicas"], ready, available)
}

fn deployment(spec: &Value, status: &Value) -> Verdict {
    let verdict = replicas(spec, status);
    if spec["paused"] == true {
        return Verdict::new(verdict.summary + ", paused");
    }
    verdict.require(number(&status["updatedReplicas"]) == number(&status["replicas"]), ROLLING_OUT)
}

fn stateful_set(spec: &Value, status: &Value) -> Verdict {
    let strategy = &spec["updateStrategy"];
    let due = number(&status["replicas"]) - number(&strategy["rollingUpdate"]["partition"]);
    let is_updated = strategy["type"] == "OnDelete" || number(&status["updatedReplicas"]) >= due;
    replicas(spec, status).require(is_updated, ROLLING_OUT)
}

fn daemon_set(spec: &Value, status: &Value) -> Verdict {
    let wanted = number(&status["desiredNumberScheduled"]);
    let is_updated = spec["updateStrategy"]["type"] == "OnDelete"
        || number(&status["updatedNumberScheduled"]) >= wanted;
    let (ready, available) = (&status["numberReady"], &status["numberAvailable"]);
    Verdict::counted(wanted, &status["currentNumberScheduled"], ready, available)
        .require(is_updated, ROLLING_OUT)
}

fn job(spec: &Value, status: &Value) -> Verdict {
    let succeeded = number(&status["succeeded"]);
    let wanted = spec["completions"].as_i64().unwrap_or(succeeded.max(1));
    let summary = format!("{succeeded}/{wanted} succeeded");
    if condition(status, "Suspended", "True").is_some() && spec["suspend"] == true {
        return Verdict::new(summary + ", suspended");
    }
    let is_ours = matches!(text(&spec["managedBy"]), "" | "kubernetes.io/job-controller");
    let pending = match is_ours {
        true => "it has not completed",
        false => "it has no controller: spec.managedBy names another",
    };
    Verdict::new(summary).require(condition(status, "Complete", "True").is_some(), pending)
}

/// It asks for nothing until its time comes, and then its Job speaks for it.
fn cron_job(spec: &Value, _status: &Value) -> Verdict {
    match spec["suspend"] == true {
        true => Verdict::new("suspended"),
        false => Verdict::new(format!("runs at {}", text(&spec["schedule"]))),
    }
}
