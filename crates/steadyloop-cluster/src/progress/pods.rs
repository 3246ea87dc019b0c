//! What pods and warning events say about a workload that falls short.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use steadyloop_store::Store;

use super::Standing;
use super::fields::{condition, explanation, items, text};
use super::workloads::is_workload;
use crate::rest;

/// The little of a pod that counting needs, so that a large cluster is quick to read.
#[derive(Deserialize)]
pub(super) struct Pod {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    deletion_timestamp: Option<String>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    uid: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

pub(super) struct Pods<'a> {
    store: &'a Store,
    all: Vec<Pod>,
    /// The index of one pod that holds up each controller, by the controller's UID.
    laggards: BTreeMap<String, usize>,
    /// The latest warning about each UID.
    warnings: OnceCell<BTreeMap<String, String>>,
}

impl Pod {
    pub(super) fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True")
    }

    fn is_settled(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && (self.is_ready() || self.status.phase == "Succeeded")
    }

    fn controller(&self) -> Option<&Owner> {
        self.metadata.owner_references.iter().find(|owner| owner.controller)
    }
}

impl<'a> Pods<'a> {
    pub(super) fn of(store: &'a Store) -> Self {
        let all: Vec<Pod> = rest::list(store, "v1", "pods").collect();
        let laggards = (all.iter().enumerate().rev())
            .filter(|(_, pod)| !pod.is_settled())
            .filter_map(|(index, pod)| Some((pod.controller()?.uid.clone(), index)))
            .collect();
        Self { store, all, laggards, warnings: OnceCell::new() }
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Pod> {
        self.all.iter().filter(|pod| !matches!(&*pod.status.phase, "Succeeded" | "Failed"))
    }

    /// Pods that no workload speaks for: those that have none, and those on their way out.
    pub(super) fn standings(&self) -> impl Iterator<Item = Standing> {
        let speaks_for_itself = |pod: &&Pod| {
            pod.metadata.deletion_timestamp.is_some()
                || !pod.controller().is_some_and(|owner| is_workload(&owner.kind))
        };
        self.all.iter().filter(speaks_for_itself).map(|pod| Standing {
            namespace: pod.metadata.namespace.clone(),
            kind: "Pod".to_owned(),
            name: pod.metadata.name.clone(),
            summary: match &*pod.status.phase {
                _ if pod.metadata.deletion_timestamp.is_some() => "terminating".to_owned(),
                "Running" if pod.is_ready() => "ready".to_owned(),
                phase => phase.to_lowercase(),
            },
            shortfall: (!pod.is_settled()).then(|| self.trouble(pod)),
        })
    }

    /// What is wrong with one of the pods that the object with `uid` controls.
    pub(super) fn trouble_under(&self, uid: &str) -> Option<String> {
        let pod = &self.all[*self.laggards.get(uid)?];
        Some(format!("pod {}: {}", pod.metadata.name, self.trouble(pod)))
    }

    pub(super) fn warning_about(&self, uid: &str) -> Option<String> {
        let read = || {
            let mut events: Vec<Value> = rest::list(self.store, "v1", "events")
                .filter(|event: &Value| event["type"] == "Warning")
                .collect();
            events.sort_by(|a, b| text(&a["lastTimestamp"]).cmp(text(&b["lastTimestamp"])));
            let entry = |event: &Value| {
                Some((text(&event["involvedObject"]["uid"]).to_owned(), explanation(event)?))
            };
            events.iter().filter_map(entry).collect()
        };
        self.warnings.get_or_init(read).get(uid).cloned()
    }

    fn trouble(&self, pod: &Pod) -> String {
        let path = rest::path("v1", &pod.metadata.namespace, "pods", &pod.metadata.name);
        let whole: Value = rest::get(self.store, &path).unwrap_or_default();
        if pod.metadata.deletion_timestamp.is_some() {
            let finalizers: Vec<_> = items(&whole["metadata"]["finalizers"]).map(text).collect();
            return match finalizers[..] {
                [] => "its node has yet to end it".to_owned(),
                _ => format!("it waits for the finalizers {}", finalizers.join(", ")),
            };
        }
        let status = &whole["status"];
        (condition(status, "PodScheduled", "False").and_then(explanation))
            .or_else(|| container_trouble(status))
            .or_else(|| explanation(status))
            .or_else(|| self.warning_about(text(&whole["metadata"]["uid"])))
            .or_else(|| condition(status, "Ready", "False").and_then(explanation))
            .unwrap_or_else(|| match text(&whole["spec"]["nodeName"]) {
                "" => "it has not been given a node".to_owned(),
                node => format!("node {node} has not reported it ready"),
            })
    }
}

fn container_trouble(status: &Value) -> Option<String> {
    let mut containers =
        items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    containers.find_map(|container| {
        let (waiting, ended) = (&container["state"]["waiting"], &container["state"]["terminated"]);
        let state = match ended["exitCode"].as_i64() {
            Some(0) => return None,
            Some(code) => {
                let words = explanation(ended).unwrap_or_default();
                format!("exited with {code} {words}").trim_end().to_owned()
            }
            None if waiting["reason"] == "PodInitializing" => return None,
            None => explanation(waiting)?,
        };
        Some(format!("container {}: {state}", text(&container["name"])))
    })
}
