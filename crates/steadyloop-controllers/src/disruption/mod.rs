//! The status of PodDisruptionBudgets, by which the API server grants or refuses evictions.

mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::autoscaling::v1::Scale;
use serde_json::{Value, json};
use steadyloop::{Action, Context, Source};
use steadyloop_kube::{Client, Error, Informer, Kind, Object, ObjectKey, Owner, Result};

use crate::deployment::Deployment;
use crate::matching::{ByLabel, BySelector, Selects};
use crate::on_demand::Dormant;
use crate::pod::Pod;
use crate::replication::ReplicaSet;
use crate::requests::{merge_if_unchanged, unless_gone};
use crate::statefulset::StatefulSet;
use crate::time::{look_again, now};
use crate::view::{AnyObject, Meta};
use crate::workload::excuse_conflict;
use plan::{Budget, BudgetStatus};

/// How long a budget whose pods cannot be counted waits, unless something changes.
const RECHECK: Duration = Duration::from_secs(30);

/// Counts each budget's healthy pods, and says how many may be evicted.
pub(crate) struct DisruptionController {
    client: Client,
    budgets: Informer<Budget>,
    budgets_choosing: BySelector<Budget>,
    pods: Informer<Pod>,
    pods_by_label: ByLabel<Pod>,
    replica_sets: Informer<ReplicaSet>,
    deployments: Informer<Deployment>,
    stateful_sets: Informer<StatefulSet>,
}

/// The UID of a workload, and how many pods it wants.
type Wanted = (Box<str>, i32);

impl DisruptionController {
    /// How many pods the controllers of `pods` want in all. A pod without one adds nothing.
    fn scale(&self, cx: &Context, pods: &[Arc<Pod>]) -> Result<i32> {
        let owners = pods.iter().filter_map(|pod| Some((&pod.meta, pod.meta.controller()?)));
        let owners: BTreeMap<&str, _> =
            owners.map(|(pod, owner)| (owner.uid, (pod, owner))).collect();
        let wanted = owners.into_values().map(|(pod, owner)| {
            let none = || Error::other(format!("found no controllers for pod {:?}", pod.name()));
            self.wanted_by(cx, pod, owner)?.ok_or_else(none)
        });
        // The sets of one Deployment count once.
        let wanted: BTreeMap<Box<str>, i32> = wanted.collect::<Result<_>>()?;
        Ok(wanted.into_values().fold(0, i32::saturating_add))
    }

    fn wanted_by(&self, cx: &Context, child: &Meta, owner: Owner) -> Result<Option<Wanted>> {
        let key: ObjectKey = child.key.sibling(owner.name);
        let found: Option<Wanted> = match (owner.api_version, owner.kind) {
            ("apps/v1", "ReplicaSet") => {
                let Some(set) =
                    self.replica_sets.get(&key)?.filter(|set| *set.meta.uid == *owner.uid)
                else {
                    return Ok(None);
                };
                match set.meta.controller().filter(|parent| parent.kind == "Deployment") {
                    Some(deployment) => return self.wanted_by(cx, &set.meta, deployment),
                    None => Some((set.meta.uid.clone(), set.spec.replicas)),
                }
            }
            ("apps/v1", "Deployment") => self
                .deployments
                .get(&key)?
                .map(|found| (found.meta.uid.clone(), found.spec.replicas)),
            ("apps/v1", "StatefulSet") => self
                .stateful_sets
                .get(&key)?
                .map(|found| (found.meta.uid.clone(), found.spec.replicas)),
            (api_version, kind) => {
                let api = self.client.dynamic::<AnyObject>(&self.client.discover_kind(
                    cx,
                    api_version,
                    kind,
                )?);
                api.get_subresource::<Scale>(cx, &key, "scale")?.map(
                    |Scale { metadata, spec, .. }| {
                        (
                            metadata.uid.unwrap_or_default().into(),
                            spec.and_then(|spec| spec.replicas).unwrap_or(0),
                        )
                    },
                )
            }
        };
        Ok(found.filter(|(uid, _)| **uid == *owner.uid))
    }

    /// On condition of the version, since each eviction writes the status too.
    fn write(&self, cx: &Context, budget: &Budget, status: &BudgetStatus) -> Result<()> {
        if *status == budget.status {
            return Ok(());
        }
        let mut patch = json!({ "status": status });
        for name in budget
            .status
            .disrupted_pods
            .keys()
            .filter(|name| !status.disrupted_pods.contains_key(*name))
        {
            patch["status"]["disruptedPods"][name] = Value::Null;
        }
        let patch = merge_if_unchanged(&budget.meta, patch);
        unless_gone(self.client.api::<Budget>().patch_status(cx, &budget.meta.key, patch))
    }

    /// The budgets that may count on a workload whose spec has changed.
    fn rescaled<K: Object>(&self, workloads: &Informer<K>) -> Source<'static, ObjectKey> {
        let budgets = self.budgets.clone();
        workloads.map_changes_if(
            |change| change.before().map(K::generation) != change.after().map(K::generation),
            move |change| {
                let budgets = budgets.list_in(change.key().namespace()).unwrap_or_default();
                let relative = budgets.into_iter().filter(|budget| budget.spec.needs_scale());
                relative.map(|budget| budget.meta.key.clone())
            },
        )
    }
}

impl Dormant for DisruptionController {
    fn kind() -> Kind {
        Kind::of::<Budget>()
    }

    fn new(client: &Client) -> Self {
        let (budgets, pods) = (client.informer(), client.informer());
        Self {
            client: client.clone(),
            budgets_choosing: BySelector::new(&budgets),
            budgets,
            pods_by_label: ByLabel::all(&pods),
            pods,
            replica_sets: client.informer(),
            deployments: client.informer(),
            stateful_sets: client.informer(),
        }
    }

    fn is_synced(&self) -> bool {
        let workloads = [
            self.replica_sets.is_synced(),
            self.deployments.is_synced(),
            self.stateful_sets.is_synced(),
        ];
        self.budgets.is_synced() && self.pods.is_synced() && workloads == [true; 3]
    }

    fn source(&self) -> Source<'static, ObjectKey> {
        let index = self.budgets_choosing.clone();
        let choosing = move |Pod { meta, .. }: &Pod| {
            let budgets = index.choosing(meta.namespace(), &meta.labels);
            budgets.unwrap_or_default().into_iter().map(|budget| budget.meta.key.clone())
        };
        Source::from_iter([
            self.budgets.keys(),
            self.pods.map(choosing),
            self.rescaled(&self.replica_sets),
            self.rescaled(&self.deployments),
            self.rescaled(&self.stateful_sets),
        ])
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(budget) = self.budgets.get(key)? else { return Ok(Action::Done) };
        let matching = |selector| self.pods_by_label.matching(key.namespace(), selector);
        let pods: Vec<Arc<Pod>> = budget.selector().map(matching).transpose()?.unwrap_or_default();
        let scale = if budget.spec.needs_scale() { self.scale(cx, &pods) } else { Ok(0) };
        excuse_conflict(match scale {
            Ok(scale) => {
                let status = plan::status(&budget, &pods, scale, now(cx));
                self.write(cx, &budget, &status).map(|()| look_again(cx, status.next_timeout()))
            }
            // Such as the pods of a Job, which has no scale. That is the budget's state, not a failure.
            Err(error) => {
                let status = budget.status.failed(&error.to_string(), now(cx));
                self.write(cx, &budget, &status).map(|()| Action::RequeueAfter(RECHECK))
            }
        })
    }
}
