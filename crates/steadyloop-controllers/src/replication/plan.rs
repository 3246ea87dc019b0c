//! How many pods to add, which to delete, and what the status says.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::view::{REPLICA_FAILURE, ReplicaSet, ReplicaSetStatus};
use crate::pod::{Phase, Pod};
use crate::time::after;
use crate::workload::{MOST_AT_ONCE, Standing, backoff_seconds, count, least_valuable, length};

/// The reason of the condition that says that replacements are held back.
pub(super) const PODS_FAILING: &str = "PodsFailing";
const LONGEST_WAIT_SECONDS: i64 = 300;

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) create: usize,
    pub(super) delete: Vec<Arc<Pod>>,
    /// Whether new pods keep failing, so that their replacements are held back.
    pub(super) pods_keep_failing: bool,
    /// With the conditions as they were.
    pub(super) status: ReplicaSetStatus,
    pub(super) look_again: Option<Timestamp>,
}

/// `relatives` are the pods of the other sets of the same Deployment.
pub(super) fn plan(
    set: &ReplicaSet,
    pods: &[Arc<Pod>],
    relatives: &[Arc<Pod>],
    now: Timestamp,
) -> Plan {
    let active: Vec<_> = pods.iter().filter(|pod| pod.is_active()).cloned().collect();
    let status = status(set, &active, now);
    let wanted = if set.meta.is_terminating() { active.len() } else { length(set.spec.replicas) };

    let resume_at = resume_at(pods, wanted).filter(|_| length(status.ready_replicas) < wanted);
    let held_until = resume_at.filter(|time| *time > now && active.len() < wanted);
    // The condition begins when a pod is held back, and stays while its replacement is tried.
    let was_failing = (set.status.conditions.holding(REPLICA_FAILURE))
        .is_some_and(|condition| condition.reason == PODS_FAILING);
    let pods_keep_failing = held_until.is_some() || was_failing && resume_at.is_some();
    let missing = if held_until.is_some() { 0 } else { wanted.saturating_sub(active.len()) };
    let available_at =
        active.iter().filter_map(|it| it.available_at(set.spec.min_ready_seconds, now));
    let look_again = available_at.chain(held_until).min();

    let surplus = active.len().saturating_sub(wanted).min(MOST_AT_ONCE);
    Plan {
        create: missing.min(MOST_AT_ONCE),
        delete: if surplus == 0 {
            Vec::new()
        } else {
            victims(set, active, relatives, surplus, now)
        },
        pods_keep_failing,
        status,
        look_again,
    }
}

fn status(set: &ReplicaSet, active: &[Arc<Pod>], now: Timestamp) -> ReplicaSetStatus {
    let labels = set.spec.template.labels();
    let having = |test: &dyn Fn(&Pod) -> bool| count(active.iter().filter(|pod| test(pod)));
    ReplicaSetStatus {
        observed_generation: set.meta.generation,
        replicas: count(active),
        fully_labeled_replicas: having(&|pod| {
            labels.iter().all(|(key, value)| pod.meta.labels.get(key) == Some(value))
        }),
        ready_replicas: having(&Pod::is_ready),
        available_replicas: having(&|pod| pod.is_available(set.spec.min_ready_seconds, now)),
        conditions: set.status.conditions.clone(),
    }
}

fn victims(
    set: &ReplicaSet,
    active: Vec<Arc<Pod>>,
    relatives: &[Arc<Pod>],
    surplus: usize,
    now: Timestamp,
) -> Vec<Arc<Pod>> {
    let mut on_node: BTreeMap<&str, usize> = BTreeMap::new();
    for pod in active.iter().chain(relatives).filter(|pod| pod.is_active()) {
        *on_node.entry(&pod.spec.node_name).or_default() += 1;
    }
    least_valuable(active.clone(), surplus, |pod| Standing {
        is_available: pod.is_available(set.spec.min_ready_seconds, now),
        neighbours: on_node[&*pod.spec.node_name],
    })
}

/// When pods may be made again, if more than a whole set has failed in a row since one last
/// became ready.
fn resume_at(pods: &[Arc<Pod>], wanted: usize) -> Option<Timestamp> {
    let last_good = pods.iter().filter(|pod| pod.is_ready()).map(|pod| pod.meta.created).max();
    let failed = pods.iter().filter(|pod| pod.status.phase == Phase::Failed);
    let mut births: Vec<_> =
        failed.map(|pod| pod.meta.created).filter(|it| Some(*it) >= last_good).collect();
    births.sort();
    // A gap that no wait explains had a pod running in it, which may since have been deleted.
    let is_gap = |pair: &[Timestamp]| pair[1] > after(pair[0], 2 * LONGEST_WAIT_SECONDS);
    if let Some(gap) = births.windows(2).rposition(is_gap) {
        births.drain(..=gap);
    }
    if births.len() <= wanted {
        return None;
    }
    // Counted from its creation, a pod that ran for a while before it failed delays nothing.
    let rounds = BTreeSet::from_iter(births);
    Some(after(*rounds.last()?, backoff_seconds(count(&rounds), 1, LONGEST_WAIT_SECONDS)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::pod::sample::{Sample, at, merged, names, pod};
    use crate::view::decoded;

    fn planned(more: Value, pods: &[Sample], relatives: &[Sample]) -> Plan {
        let template = json!({"metadata": {"labels": {"app": "web"}}});
        let set =
            json!({"metadata": {"generation": 4}, "spec": {"replicas": 2, "template": template}});
        let build = |pods: &[Sample]| Vec::from_iter(pods.iter().map(Sample::build));
        plan(&decoded(merged(set, more)), &build(pods), &build(relatives), at(100))
    }

    #[test]
    fn only_active_pods_count_as_replicas() {
        let deleted = json!({"metadata": {"deletionTimestamp": at(0)}});
        let cases = [
            (json!({}), vec![], 2, vec![]),
            (json!({}), vec![pod("a"), pod("b")], 0, vec![]),
            (
                json!({}),
                vec![pod("a").terminating(), pod("b").phase("Failed"), pod("c")],
                1,
                vec![],
            ),
            (json!({}), vec![pod("a").ready(0), pod("b"), pod("c").ready(0)], 0, vec!["b"]),
            (json!({"spec": {"replicas": 9000}}), vec![], MOST_AT_ONCE, vec![]),
            (json!({"spec": {"replicas": -1}}), vec![pod("a")], 0, vec!["a"]),
            (deleted, vec![pod("a")], 0, vec![]),
        ];
        for (set, pods, create, delete) in cases {
            let plan = planned(set.clone(), &pods, &[]);
            assert_eq!((plan.create, names(&plan.delete)), (create, delete), "{set}");
        }
    }

    #[test]
    fn a_pod_that_shares_its_node_with_a_relative_goes_first() {
        let pods = ["a", "b", "c"].map(|name| pod(name).on(name).ready(0));
        assert_eq!(names(&planned(json!({}), &pods, &[pod("x").on("b")]).delete), ["b"]);
    }

    #[test]
    fn a_pod_is_available_after_min_ready_seconds() {
        let pods = [pod("a").ready(90).label("app", "web"), pod("b").ready(95), pod("c")];
        let plan = planned(json!({"spec": {"replicas": 3, "minReadySeconds": 10}}), &pods, &[]);
        let expected = json!({
            "observedGeneration": 4, "replicas": 3, "fullyLabeledReplicas": 1,
            "readyReplicas": 2, "availableReplicas": 1,
        });
        assert_eq!((plan.status, plan.look_again), (decoded(expected), Some(at(105))));
    }

    #[test]
    fn pods_that_fail_at_once_are_replaced_ever_more_slowly() {
        let failed = |times: &[i64]| {
            Vec::from_iter(times.iter().map(|it| pod("x").phase("Failed").created(*it)))
        };
        let recovered = [failed(&[97, 98, 99]), vec![pod("a").created(100).ready(100)]].concat();
        let cases = [
            (failed(&[100, 100]), 2, None),
            (failed(&[100, 100, 100]), 0, Some(101)),
            (failed(&[96, 97, 99]), 0, Some(103)),
            (failed(&[1, 2, 3]), 2, None),
            (recovered, 1, None),
            (failed(&[-9000, -8000, -7000, -6000, 100]), 2, None),
        ];
        for (pods, create, look_again) in cases {
            let plan = planned(json!({}), &pods, &[]);
            assert_eq!((plan.create, plan.look_again), (create, look_again.map(at)));
        }
    }
}
