//! Which of a StatefulSet's pods to create or delete next.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::view::{StatefulSet, StatefulSetStatus};
use crate::pod::Pod;
use crate::workload::{MOST_AT_ONCE, REVISION_HASH, count, length};

/// A set's pods, by their ordinals.
pub(super) type Members = BTreeMap<i32, Arc<Pod>>;

/// The names of the revision that a rollout leaves, and of the one that it moves to.
#[derive(Clone, Copy)]
pub(super) struct Revisions<'a> {
    pub(super) current: &'a str,
    pub(super) update: &'a str,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) create: Vec<i32>,
    pub(super) delete: Vec<Arc<Pod>>,
    pub(super) status: StatefulSetStatus,
    pub(super) look_again: Option<Timestamp>,
}

pub(super) fn plan(
    set: &StatefulSet,
    pods: &Members,
    revisions: Revisions<'_>,
    now: Timestamp,
) -> Plan {
    let seconds = set.spec.min_ready_seconds;
    let is_healthy = |pod: &Pod| pod.is_active() && pod.is_available(seconds, now);
    let mut plan = Plan {
        status: status(set, pods, revisions, now),
        look_again: pods.values().filter_map(|pod| pod.available_at(seconds, now)).min(),
        ..Plan::default()
    };
    if set.meta.is_terminating() {
        return plan;
    }

    let wanted = set.spec.ordinals();
    let mut amiss = wanted.clone().filter(|it| !pods.get(it).is_some_and(|pod| is_healthy(pod)));
    let surplus: Vec<_> =
        pods.iter().filter(|(it, _)| !wanted.contains(it)).map(|(_, pod)| pod).collect();
    if !set.spec.is_ordered() {
        let needs_work = |it: &i32| pods.get(it).is_none_or(|pod| pod.is_finished());
        amiss.filter(needs_work).take(MOST_AT_ONCE).for_each(|ordinal| plan.mend(ordinal, pods));
        surplus.into_iter().rev().take(MOST_AT_ONCE).for_each(|pod| plan.remove(pod));
    } else if let Some(ordinal) = amiss.next() {
        plan.mend(ordinal, pods);
        return plan;
    } else if let Some((last, others)) = surplus.split_last() {
        // With two pods down, the set waits: one may come back and be needed for a quorum.
        if is_healthy(last) || others.iter().all(|pod| is_healthy(pod)) {
            plan.remove(last);
        }
        return plan;
    }
    if set.spec.update_strategy.is_rolling() && plan.create.is_empty() && plan.delete.is_empty() {
        plan.delete = outdated(set, pods, revisions.update, is_healthy);
    }
    plan
}

/// The pods to replace now: from the highest down, for as long as few enough are unavailable.
fn outdated(
    set: &StatefulSet,
    pods: &Members,
    update: &str,
    is_healthy: impl Fn(&Pod) -> bool,
) -> Vec<Arc<Pod>> {
    let wanted = || pods.iter().rev().filter(|(ordinal, _)| set.spec.ordinals().contains(ordinal));
    let most_down =
        set.spec.update_strategy.rolling_update.max_unavailable.rounded_down(set.spec.replicas);
    let mut budget = length(most_down.max(1) - count(wanted().filter(|(_, pod)| !is_healthy(pod))));
    let mut chosen = Vec::new();
    for (_, pod) in wanted().take_while(|(ordinal, _)| **ordinal >= set.spec.first_updated()) {
        let is_old = pod.is_active() && pod.meta.labels.get(REVISION_HASH) != Some(update);
        if is_old && (!is_healthy(pod) || budget > 0) {
            budget -= usize::from(is_healthy(pod));
            chosen.push(pod.clone());
        }
    }
    chosen.truncate(MOST_AT_ONCE);
    chosen
}

fn status(
    set: &StatefulSet,
    pods: &Members,
    revisions: Revisions<'_>,
    now: Timestamp,
) -> StatefulSetStatus {
    let having = |test: &dyn Fn(&Pod) -> bool| count(pods.values().filter(|pod| test(pod)));
    let at = |revision| {
        having(&|pod| {
            !pod.meta.is_terminating() && pod.meta.labels.get(REVISION_HASH) == Some(revision)
        })
    };
    let (replicas, updated) = (count(pods), at(revisions.update));
    let ready = having(&|pod| !pod.is_finished() && pod.is_ready());
    let is_rolled_out = set.spec.update_strategy.is_rolling()
        && [replicas, updated, ready] == [set.spec.replicas; 3];
    let current = if is_rolled_out { revisions.update } else { revisions.current };
    StatefulSetStatus {
        observed_generation: set.meta.generation,
        replicas,
        ready_replicas: ready,
        available_replicas: having(&|pod| {
            !pod.is_finished() && pod.is_available(set.spec.min_ready_seconds, now)
        }),
        current_replicas: at(current),
        updated_replicas: updated,
        current_revision: current.to_owned(),
        update_revision: revisions.update.to_owned(),
        collision_count: set.status.collision_count,
    }
}

impl Plan {
    /// A pod that is on its way up or out is only waited for.
    fn mend(&mut self, ordinal: i32, pods: &Members) {
        match pods.get(&ordinal) {
            None => self.create.push(ordinal),
            Some(pod) if pod.is_finished() => self.remove(pod),
            Some(_) => {}
        }
    }

    fn remove(&mut self, pod: &Arc<Pod>) {
        self.delete.extend((!pod.meta.is_terminating()).then(|| pod.clone()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::pod::sample::{at, merged, pod};
    use crate::view::decoded;

    /// One character for each ordinal: `N` is new and ready, `n` new and starting, `O` and `o` the
    /// same for old, `t` terminating, `f` failed and `.` missing.
    fn planned(spec: Value, pods: &str) -> Plan {
        let set = json!({"metadata": {"name": "db"}, "spec": merged(json!({"replicas": 3}), spec)});
        let members =
            (0..).zip(pods.chars()).filter(|(_, it)| *it != '.').map(|(ordinal, state)| {
                let revision = if "Oo".contains(state) { "old" } else { "new" };
                let pod = pod(&ordinal.to_string()).label(REVISION_HASH, revision);
                let pod = match state {
                    'N' | 'O' => pod.ready(95),
                    't' => pod.ready(95).terminating(),
                    'f' => pod.phase("Failed"),
                    _ => pod,
                };
                (ordinal, pod.build())
            });
        plan(
            &decoded(set),
            &members.collect(),
            Revisions { current: "old", update: "new" },
            at(100),
        )
    }

    fn check(spec: &Value, cases: &[(&str, &str)]) {
        for (pods, expected) in cases {
            let plan = planned(spec.clone(), pods);
            let create = plan.create.iter().map(|ordinal| format!("+{ordinal}"));
            let delete = plan.delete.iter().map(|pod| format!("-{}", pod.meta.name()));
            assert_eq!(create.chain(delete).collect::<String>(), *expected, "{pods} with {spec}");
        }
    }

    #[test]
    fn an_ordered_set_changes_one_pod_at_a_time() {
        let up = [("", "+0"), ("n", ""), ("N", "+1"), ("N.N", "+1"), ("Nt", ""), ("Nf", "-1")];
        check(&json!({}), &up);
        let down = [("NNNNN", "-4"), ("NNNNt", ""), ("NnNN", ""), ("NNNNn", "-4"), ("NNNnn", "")];
        check(&json!({}), &down);
        check(&json!({"minReadySeconds": 10}), &[("N", "")]);
        check(&json!({"ordinals": {"start": 1}}), &[("N", "+1"), ("NNNN", "-0")]);
    }

    #[test]
    fn a_parallel_set_waits_for_nothing_but_rollouts() {
        let cases =
            [("", "+0+1+2"), ("n.f", "+1-2"), ("nnnNN", "-4-3"), ("OOn", ""), ("oOO", "-0")];
        check(&json!({"podManagementPolicy": "Parallel"}), &cases);
    }

    #[test]
    fn a_rollout_goes_from_the_top_down_to_the_partition() {
        let rolling = |options| json!({"updateStrategy": {"rollingUpdate": options}});
        check(&json!({}), &[("OOO", "-2"), ("OOt", ""), ("OOn", ""), ("OON", "-1"), ("NNN", "")]);
        check(&rolling(json!({"partition": 2})), &[("OOO", "-2"), ("OON", "")]);
        check(&rolling(json!({"maxUnavailable": 2})), &[("OOO", "-2-1")]);
        check(&json!({"updateStrategy": {"type": "OnDelete"}}), &[("OOO", "")]);
    }

    #[test]
    fn the_update_becomes_current_when_every_pod_is_ready_at_it() {
        for (pods, current) in [("ONN", "old"), ("nNN", "old"), ("NNN", "new")] {
            assert_eq!(planned(json!({}), pods).status.current_revision, current, "{pods}");
        }
    }
}
