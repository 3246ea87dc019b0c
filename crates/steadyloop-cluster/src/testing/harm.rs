//! The faults that only a cluster has.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use steadyloop::Random;
use steadyloop_kube::ObjectKey;
use steadyloop_kube::k8s_openapi::api::core::v1::Pod;
use steadyloop_store::{Change, Store};
use steadyloop_types::tree::Value;

use super::TestCluster;
use crate::rest;

/// The longest silences, in seconds: too short to be noticed, noticed, and past the eviction.
const SILENCES: [usize; 8] = [10, 10, 10, 10, 30, 30, 90, 480];

/// The store's version when the first of these faults struck in a run. Clones share it.
#[derive(Clone)]
pub(super) struct Harm {
    store: Store,
    first_at: Arc<OnceLock<u64>>,
}

#[derive(Deserialize)]
struct Victim {
    metadata: Names,
    status: Phase,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Names {
    namespace: String,
    name: String,
    resource_version: String,
    #[serde(default)]
    owner_references: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct Phase {
    #[serde(default)]
    phase: String,
}

impl Harm {
    pub(super) fn new(store: &Store) -> Self {
        Self { store: store.clone(), first_at: Arc::default() }
    }

    /// Whether they may have made a Job fail or overshoot, or had a pod evicted that nobody will replace.
    pub(super) fn is_lasting(&self) -> bool {
        let is_loss = |change: &Change| {
            let object: &Value = change.object().tree();
            let has = |kind: &str| {
                let mut conditions = object["status"]["conditions"].items().iter();
                conditions
                    .any(|condition| condition["type"] == kind && condition["status"] == "True")
            };
            match change.resource() {
                "jobs.batch" => {
                    // A late create can bring back a pod that was deleted, beside its replacement.
                    let wanted: i64 = object["spec"]["completions"].as_i64().unwrap_or(i64::MAX);
                    has("Failed") || object["status"]["succeeded"].int() > wanted
                }
                "pods" => {
                    has("DisruptionTarget") && object["metadata"]["ownerReferences"].is_null()
                }
                _ => false,
            }
        };
        let history = self.first_at.get().map(|version| self.store.changes_since(*version));
        history.is_some_and(|changes| changes.is_none_or(|changes| changes.iter().any(is_loss)))
    }

    fn note(&self) {
        self.first_at.get_or_init(|| self.store.version());
    }
}

impl TestCluster {
    pub(super) fn let_nodes_go_silent(&self, harm: &Harm) {
        let (sim, nodes, harm) = (self.sim.clone(), self.nodes.clone(), harm.clone());
        self.sim.fault("silent node", move |random| {
            let name = one_of(nodes.names(), random)?;
            let longest = SILENCES[random.below(SILENCES.len())];
            let silence = Duration::from_secs(1 + random.below(longest) as u64);
            nodes.silence(&name);
            harm.note();
            let description = format!("{name} is cut off for {silence:?}");
            let (timeline, nodes) = (sim.clone(), nodes.clone());
            sim.after(silence, move || {
                timeline.note(format_args!("{name} is back"));
                nodes.resume(&name);
            });
            Some(description)
        });
    }

    pub(super) fn let_pods_come_to_harm(&self, harm: &Harm) {
        let (cluster, failed) = (self.unowned(), harm.clone());
        self.sim.fault("failed pod", move |random| {
            let pod = cluster.victim(random, |phase| phase == "Running")?;
            cluster.nodes.end_pod(&pod, 1);
            failed.note();
            Some(format!("{pod} exits with 1"))
        });
        let (cluster, deleted) = (self.unowned(), harm.clone());
        self.sim.fault("deleted pod", move |random| {
            let pod = cluster.victim(random, |_| true)?;
            deleted.note();
            cluster.delete::<Pod>(&pod.to_string());
            Some(format!("somebody deletes {pod}"))
        });
    }

    /// Only a pod with an owner, since nothing would replace another. Half of the time it is
    /// the one that changed last, of which its controller may not have heard yet.
    fn victim(&self, random: &Random, fits: impl Fn(&str) -> bool) -> Option<ObjectKey> {
        let mut pods: Vec<Victim> = rest::list(&self.store, "v1", "pods").collect();
        pods.retain(|pod| !pod.metadata.owner_references.is_empty() && fits(&pod.status.phase));
        pods.sort_by_key(|pod| pod.metadata.resource_version.parse::<u64>().ok());
        let pod = if random.below(2) == 0 { pods.pop() } else { one_of(pods, random) };
        pod.map(|pod| ObjectKey::new(&pod.metadata.namespace, &pod.metadata.name))
    }
}

fn one_of<T>(choices: Vec<T>, random: &Random) -> Option<T> {
    let chosen = random.below(choices.len());
    choices.into_iter().nth(chosen)
}
