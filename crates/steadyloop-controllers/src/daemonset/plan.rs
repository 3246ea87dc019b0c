//! Which nodes get a pod of a DaemonSet next, and which pods go.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::fit::{Fit, target_of};
use super::view::{DaemonSet, DaemonSetStatus, TEMPLATE_GENERATION};
use crate::pod::Pod;
use crate::time::after;
use crate::workload::{MOST_AT_ONCE, REVISION_HASH, backoff_seconds, count, length};

/// How many pods have ended on each node since one was last ready there.
pub(super) type Failures = BTreeMap<String, i32>;

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// The names of nodes.
    pub(super) create: Vec<String>,
    pub(super) delete: Vec<Arc<Pod>>,
    pub(super) failures: Failures,
    pub(super) status: DaemonSetStatus,
    pub(super) look_again: Option<Timestamp>,
}

/// What the plan is made from, besides nodes and pods.
pub(super) struct Situation<'a> {
    pub(super) set: &'a DaemonSet,
    /// That of the present template.
    pub(super) hash: &'a str,
    pub(super) failures: &'a Failures,
    pub(super) now: Timestamp,
}

/// One node, with the pods that it keeps.
struct Site<'a> {
    name: &'a str,
    fit: Fit,
    is_empty: bool,
    old: Option<&'a Arc<Pod>>,
    new: Option<&'a Arc<Pod>>,
}

pub(super) fn plan(at: &Situation<'_>, nodes: &[(&str, Fit)], pods: &[Arc<Pod>]) -> Plan {
    let mut by_node: BTreeMap<&str, Vec<&Arc<Pod>>> = BTreeMap::new();
    for pod in pods.iter().filter(|pod| !(pod.is_finished() && pod.meta.is_terminating())) {
        by_node.entry(target_of(pod).unwrap_or_default()).or_default().push(pod);
    }
    by_node
        .values_mut()
        .for_each(|pods| pods.sort_by_key(|pod| (pod.node().is_none(), pod.meta.created)));

    let desired = count(nodes.iter().filter(|(_, fit)| *fit == Fit::Wanted));
    let strategy = &at.set.spec.update_strategy;
    let surge = if strategy.is_rolling() {
        strategy.rolling_update.max_surge.rounded_up(desired)
    } else {
        0
    };
    let mut plan = Plan::default();
    let mut sites = Vec::new();
    for &(name, fit) in nodes {
        let pods = by_node.remove(name).unwrap_or_default();
        plan.count(at, fit, &pods);
        sites.push(plan.tidy(at, name, fit, &pods, surge > 0));
    }
    // Pods that are bound to a node that is gone are the pod collector's.
    by_node
        .into_values()
        .flatten()
        .filter(|pod| pod.node().is_none())
        .for_each(|pod| plan.remove(pod));

    sites.retain(|site| site.fit == Fit::Wanted);
    plan.create.extend(sites.iter().filter(|site| site.is_empty).map(|site| site.name.to_owned()));
    if surge > 0 {
        plan.roll_with_surge(at, &sites, surge);
    } else if strategy.is_rolling() {
        plan.roll(at, &sites, strategy.rolling_update.max_unavailable.rounded_up(desired).max(1));
    }

    pods.iter()
        .for_each(|pod| plan.wake_at(pod.available_at(at.set.spec.min_ready_seconds, at.now)));
    plan.status.observed_generation = at.set.meta.generation;
    let most = if at.set.meta.is_terminating() { 0 } else { MOST_AT_ONCE };
    plan.create.truncate(most);
    plan.delete.truncate(most);
    plan
}

impl Situation<'_> {
    fn is_new(&self, pod: &Pod) -> bool {
        let generation = pod.meta.labels.get(TEMPLATE_GENERATION);
        pod.meta.labels.get(REVISION_HASH) == Some(self.hash)
            || generation.is_some() && generation == self.set.template_generation()
    }

    fn is_available(&self, pod: &Pod) -> bool {
        !pod.is_finished() && pod.is_available(self.set.spec.min_ready_seconds, self.now)
    }
}

impl Plan {
    fn count(&mut self, at: &Situation<'_>, fit: Fit, pods: &[&Arc<Pod>]) {
        let status = &mut self.status;
        if fit != Fit::Wanted {
            status.number_misscheduled += i32::from(!pods.is_empty());
            return;
        }
        // While a node has two, the older one speaks for it.
        let has =
            |test: &dyn Fn(&Pod) -> bool| i32::from(pods.first().is_some_and(|pod| test(pod)));
        status.desired_number_scheduled += 1;
        status.current_number_scheduled += has(&|_| true);
        status.updated_number_scheduled += has(&|pod| at.is_new(pod));
        status.number_ready += has(&Pod::is_ready);
        status.number_available += has(&|pod| at.is_available(pod));
        status.number_unavailable = status.desired_number_scheduled - status.number_available;
    }

    /// Deletes the pods that one node should not have, whatever a rollout needs.
    fn tidy<'a>(
        &mut self,
        at: &Situation<'_>,
        name: &'a str,
        fit: Fit,
        pods: &[&'a Arc<Pod>],
        surges: bool,
    ) -> Site<'a> {
        let is_empty = pods.iter().all(|pod| surges && pod.is_stopping());
        let mut site = Site { name, fit, is_empty, old: None, new: None };
        let mut failures = at.failures.get(name).copied().unwrap_or(0);
        for &pod in pods.iter().filter(|pod| !pod.meta.is_terminating()) {
            let has_one = site.old.or(site.new).is_some();
            let place = if at.is_new(pod) { &mut site.new } else { &mut site.old };
            let retry_at = after(pod.meta.created, backoff_seconds(failures, 1, 900));
            if fit != Fit::Unwanted && pod.is_finished() && retry_at > at.now {
                self.wake_at(Some(retry_at));
            } else if fit == Fit::Unwanted
                || pod.is_finished()
                || place.is_some()
                || has_one && !surges
            {
                failures += i32::from(pod.is_finished());
                self.remove(pod);
            } else {
                *place = Some(pod);
            }
        }
        if failures > 0 && !site.new.is_some_and(|pod| pod.is_ready()) {
            self.failures.insert(name.to_owned(), failures);
        }
        // A new pod that has ended still stands for the surge, until it is deleted.
        site.new =
            site.new.or(pods.iter().copied().find(|pod| pod.is_finished() && at.is_new(pod)));
        site
    }

    /// Deletes old pods. The new ones follow once a node is empty.
    fn roll(&mut self, at: &Situation<'_>, sites: &[Site<'_>], most_unavailable: i32) {
        let is_down =
            |site: &&Site<'_>| !site.old.or(site.new).is_some_and(|pod| at.is_available(pod));
        let budget = length(most_unavailable - count(sites.iter().filter(is_down)));
        let (up, down): (Vec<_>, Vec<_>) =
            sites.iter().filter_map(|site| site.old).partition(|pod| at.is_available(pod));
        down.into_iter().chain(up.into_iter().take(budget)).for_each(|pod| self.remove(pod));
    }

    /// Starts new pods beside old ones, which go once the new ones are available.
    fn roll_with_surge(&mut self, at: &Situation<'_>, sites: &[Site<'_>], surge: i32) {
        let mut budget =
            surge - count(sites.iter().filter(|site| site.old.and(site.new).is_some()));
        for site in sites {
            match (site.old, site.new) {
                (Some(old), Some(new)) if at.is_available(new) || !old.is_ready() => {
                    self.remove(old)
                }
                (Some(old), None) if budget > 0 || !at.is_available(old) => {
                    budget -= 1;
                    self.create.push(site.name.to_owned());
                }
                _ => {}
            }
        }
    }

    fn remove(&mut self, pod: &Arc<Pod>) {
        self.delete.extend((!pod.meta.is_terminating()).then(|| pod.clone()));
    }

    fn wake_at(&mut self, time: Option<Timestamp>) {
        self.look_again = self.look_again.into_iter().chain(time).min();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::pod::sample::{at, pod};
    use crate::view::decoded;

    /// One word for each of the nodes a, b, c… and in it one character for each pod: `N` is new and
    /// ready, `n` new and starting, `O` and `o` the same for old, `t` terminating and `f` failed.
    /// `!` marks a node as unwanted, `?` as tolerated, and `.` is nothing.
    fn planned(strategy: &Value, sites: &str, failures: &Failures) -> Plan {
        let (mut nodes, mut pods) = (Vec::new(), Vec::new());
        for (name, word) in ["a", "b", "c"].into_iter().zip(sites.split(' ')) {
            let marks = [('!', Fit::Unwanted), ('?', Fit::Tolerated)];
            nodes.push((
                name,
                marks.iter().find(|it| word.contains(it.0)).map_or(Fit::Wanted, |it| it.1),
            ));
            for state in word.chars().filter(char::is_ascii_alphabetic) {
                let hash = if "Oo".contains(state) { "old" } else { "new" };
                let pod =
                    pod(&format!("{name}{state}")).on(name).label(REVISION_HASH, hash).created(99);
                pods.push(match state {
                    'N' | 'O' => pod.ready(99).build(),
                    't' => pod.terminating().build(),
                    'f' => pod.phase("Failed").build(),
                    _ => pod.build(),
                });
            }
        }
        let set = decoded(json!({"metadata": {}, "spec": {"updateStrategy": strategy}}));
        plan(&Situation { set: &set, hash: "new", failures, now: at(100) }, &nodes, &pods)
    }

    fn check(strategy: &Value, cases: &[(&str, &str)]) {
        for (sites, expected) in cases {
            let plan = planned(strategy, sites, &Failures::new());
            let create = plan.create.iter().map(|node| format!("+{node}"));
            let delete = plan.delete.iter().map(|pod| format!("-{}", pod.meta.name()));
            assert_eq!(create.chain(delete).collect::<String>(), *expected, "{sites}");
        }
    }

    #[test]
    fn each_wanted_node_has_one_pod() {
        let cases = [(". ! ?", "+a"), ("N !N ?N", "-bN"), ("Nn t f", "-an-cf"), ("O O O", "")];
        check(&json!({"type": "OnDelete"}), &cases);
    }

    #[test]
    fn a_rolling_update_takes_down_no_more_than_it_may() {
        let cases = [
            ("O O O", "-aO"),
            ("t O O", ""),
            (". O O", "+a"),
            ("n O O", ""),
            ("N O O", "-bO"),
            ("O o O", "-bo"),
        ];
        check(&json!({}), &cases);
        check(&json!({"rollingUpdate": {"maxUnavailable": "50%"}}), &[("O O O", "-aO-bO")]);
    }

    #[test]
    fn a_surge_starts_the_new_pod_before_the_old_one_goes() {
        let cases = [
            ("O O", "+a"),
            ("On O", ""),
            ("ON O", "-aO"),
            ("tN O", "+b"),
            ("On o", "+b"),
            ("Of O", "-af"),
        ];
        check(&json!({"rollingUpdate": {"maxSurge": 1}}), &cases);
    }

    #[test]
    fn pods_that_keep_failing_on_a_node_are_replaced_ever_more_slowly() {
        let failures = |number| Failures::from([("a".to_owned(), number)]);
        assert_eq!(planned(&json!({}), "f", &failures(1)).failures, failures(2));
        let held = planned(&json!({}), "f", &failures(4));
        assert_eq!((held.delete.len(), held.look_again), (0, Some(at(107))));
        assert!(planned(&json!({}), "N", &failures(4)).failures.is_empty());
    }

    #[test]
    fn the_status_counts_nodes() {
        let expected = json!({
            "desiredNumberScheduled": 2, "currentNumberScheduled": 2, "updatedNumberScheduled": 1,
            "numberMisscheduled": 1, "numberReady": 1, "numberAvailable": 1, "numberUnavailable": 1,
        });
        assert_eq!(planned(&json!({}), "O n ?N", &Failures::new()).status, decoded(expected));
    }
}
