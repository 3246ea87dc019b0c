//! What pods and warning events say about a workload that falls short.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde::Deserialize;
use steadyloop_store::Store;

use super::Standing;
use super::fields::{Conditions, Metadata, explanation};
use super::workloads::is_workload;
use crate::rest;

/// The little of a pod that counting needs, so that a large cluster is quick to read.
#[derive(Deserialize)]
#[serde(from = "ListedPod")]
pub(super) struct Pod {
    metadata: Metadata,
    phase: Box<str>,
    pub(super) is_ready: bool,
}

#[derive(Deserialize)]
struct ListedPod {
    metadata: Metadata,
    #[serde(default)]
    status: ListedStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListedStatus {
    phase: Box<str>,
    conditions: Conditions,
}

/// What is read of a pod that holds something up.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Laggard {
    metadata: Finalizers,
    spec: Placement,
    status: LaggardStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Finalizers {
    finalizers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LaggardStatus {
    reason: String,
    message: String,
    conditions: Conditions,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: StateDetails,
    terminated: StateDetails,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StateDetails {
    reason: String,
    message: String,
    exit_code: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    involved_object: Metadata,
    last_timestamp: Option<String>,
    reason: String,
    message: String,
}

pub(super) struct Pods<'a> {
    store: &'a Store,
    all: Vec<Pod>,
    /// The index of one pod that holds up each controller, by the controller's UID.
    laggards: BTreeMap<Box<str>, usize>,
    /// The latest warning about each UID.
    warnings: OnceCell<BTreeMap<Box<str>, String>>,
}

impl From<ListedPod> for Pod {
    fn from(ListedPod { metadata, status }: ListedPod) -> Self {
        Self { metadata, is_ready: status.conditions.is_true("Ready"), phase: status.phase }
    }
}

impl Pod {
    fn is_settled(&self) -> bool {
        !self.metadata.is_terminating() && (self.is_ready || &*self.phase == "Succeeded")
    }
}

impl<'a> Pods<'a> {
    pub(super) fn of(store: &'a Store) -> Self {
        let all: Vec<Pod> = rest::list(store, "v1", "pods").collect();
        let laggards = (all.iter().enumerate().rev())
            .filter(|(_, pod)| !pod.is_settled())
            .filter_map(|(index, pod)| Some((pod.metadata.controller()?.uid.clone(), index)))
            .collect();
        Self { store, all, laggards, warnings: OnceCell::new() }
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Pod> {
        self.all.iter().filter(|pod| !matches!(&*pod.phase, "Succeeded" | "Failed"))
    }

    /// Pods that no workload speaks for: those that have none, and those on their way out.
    pub(super) fn standings(&self) -> impl Iterator<Item = Standing> {
        let speaks_for_itself = |pod: &&Pod| {
            pod.metadata.is_terminating()
                || !pod.metadata.controller().is_some_and(|owner| is_workload(&owner.kind))
        };
        self.all.iter().filter(speaks_for_itself).map(|pod| {
            let summary: String = match &*pod.phase {
                _ if pod.metadata.is_terminating() => "terminating".to_owned(),
                "Running" if pod.is_ready => "ready".to_owned(),
                phase => phase.to_lowercase(),
            };
            let shortfall = (!pod.is_settled()).then(|| self.trouble(pod));
            Standing::of("Pod", &pod.metadata, summary, shortfall)
        })
    }

    /// What is wrong with one of the pods that the object with `uid` controls.
    pub(super) fn trouble_under(&self, uid: &str) -> Option<String> {
        let pod = &self.all[*self.laggards.get(uid)?];
        Some(format!("pod {}: {}", pod.metadata.name, self.trouble(pod)))
    }

    pub(super) fn warning_about(&self, uid: &str) -> Option<String> {
        let read = || {
            let all = self.store.objects_of("events");
            let warnings = all.iter().filter(|event| event.tree()["type"] == "Warning");
            let mut events: Vec<Event> = warnings.map(|event| rest::decode(event)).collect();
            events.sort_by(|a, b| a.last_timestamp.cmp(&b.last_timestamp));
            let entry = |event: Event| {
                Some((event.involved_object.uid, explanation(&event.reason, &event.message)?))
            };
            events.into_iter().filter_map(entry).collect()
        };
        self.warnings.get_or_init(read).get(uid).cloned()
    }

    fn trouble(&self, pod: &Pod) -> String {
        let path = rest::path("v1", &pod.metadata.namespace, "pods", &pod.metadata.name);
        let Laggard { metadata, spec, status } = rest::get(self.store, &path).unwrap_or_default();
        if pod.metadata.is_terminating() {
            return match metadata.finalizers[..] {
                [] => "its node has yet to end it".to_owned(),
                _ => format!("it waits for the finalizers {}", metadata.finalizers.join(", ")),
            };
        }
        let mut containers =
            status.init_container_statuses.iter().chain(&status.container_statuses);
        (status.conditions.explain("PodScheduled", "False"))
            .or_else(|| containers.find_map(ContainerStatus::trouble))
            .or_else(|| explanation(&status.reason, &status.message))
            .or_else(|| self.warning_about(&pod.metadata.uid))
            .or_else(|| status.conditions.explain("Ready", "False"))
            .unwrap_or_else(|| match &*spec.node_name {
                "" => "it has not been given a node".to_owned(),
                node => format!("node {node} has not reported it ready"),
            })
    }
}

impl ContainerStatus {
    fn trouble(&self) -> Option<String> {
        let ContainerState { waiting, terminated } = &self.state;
        let state: String = match terminated.exit_code {
            Some(0) => return None,
            Some(code) => {
                let words = explanation(&terminated.reason, &terminated.message);
                format!("exited with {code} {}", words.unwrap_or_default()).trim_end().to_owned()
            }
            None if waiting.reason == "PodInitializing" => return None,
            None => explanation(&waiting.reason, &waiting.message)?,
        };
        Some(format!("container {}: {state}", self.name))
    }
}
