//! The rules that depend on where other pods are: pod affinity, anti-affinity and spreading.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{
    PodAffinityTerm, TopologySpreadConstraint, WeightedPodAffinityTerm,
};

use super::demand::{Demand, PodTerm, like_pod, parse};
use super::ledger::{Host, Ledger, Tally};
use crate::node::ZONE;
use crate::placement::{NO_EXECUTE, NO_SCHEDULE, NodeChoice, untolerated};
use crate::pod::Pod;

/// Finds the pods that a term chooses, wherever they are.
pub(super) type Lookup<'a> = &'a dyn Fn(&PodTerm) -> Vec<Arc<Pod>>;

/// Numbers of pods, by the value that their nodes have for one label.
struct Census<'a> {
    label: String,
    counts: BTreeMap<&'a str, usize>,
}

enum Rule {
    /// Only beside one of these pods.
    Near,
    /// On any node that has the label: the pod is the first of a group that keeps together.
    First,
    /// Never beside one, for this reason.
    Apart(&'static str),
    /// Only where there are no more than this many.
    AtMost(i64),
    /// A cost for each one, which may be negative.
    Cost(i64),
}

/// The rules for one pod, each with the count that it needs, taken once for all nodes.
pub(super) struct Neighbours<'a> {
    rules: Vec<(Rule, Census<'a>)>,
    siblings: Option<(&'a Tally, Census<'a>)>,
}

impl<'a> Census<'a> {
    fn of<'n>(
        ledger: &'a Ledger,
        label: &str,
        nodes: impl IntoIterator<Item = (&'n Arc<str>, &'n usize)>,
    ) -> Self {
        let mut counts = BTreeMap::new();
        for (node, count) in nodes {
            if let Some(place) = ledger.hosts.get(node).and_then(|host| host.labels.get(label)) {
                *counts.entry(place.as_str()).or_default() += count;
            }
        }
        Self { label: label.to_owned(), counts }
    }

    fn of_pods(ledger: &'a Ledger, label: &str, pods: &[Arc<Pod>]) -> Self {
        Self::of(
            ledger,
            label,
            pods.iter().filter_map(|pod| Some((ledger.node_of(&pod.meta.uid)?, &1))),
        )
    }

    /// `None` if the node lacks the label.
    fn at(&self, host: &Host) -> Option<usize> {
        Some(self.counts.get(host.labels.get(&self.label)?.as_str()).copied().unwrap_or(0))
    }
}

impl<'a> Neighbours<'a> {
    pub(super) fn new(
        pod: &Pod,
        demand: &Demand,
        choice: &NodeChoice,
        ledger: &'a Ledger,
        lookup: Lookup<'_>,
    ) -> Self {
        let census = |term: &PodTerm| Census::of_pods(ledger, &term.topology_key, &lookup(term));
        let mut rules = Vec::new();
        for spread in &pod.spec.topology_spread_constraints {
            rules.push(spread_rule(pod, spread, choice, ledger, lookup));
        }
        let affinity = pod.spec.affinity.as_deref();
        let near = affinity.and_then(|it| it.pod_affinity.as_ref());
        if let Some(terms) =
            near.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref())
        {
            rules.extend(affinity_rules(pod, terms, ledger, lookup));
        }
        for term in &demand.repels {
            rules.push((Rule::Apart("node(s) didn't match pod anti-affinity rules"), census(term)));
        }
        for (term, nodes) in ledger.repellers.iter().filter(|(term, _)| term.chooses(pod)) {
            let rule = Rule::Apart("node(s) didn't satisfy existing pods anti-affinity rules");
            rules.push((rule, Census::of(ledger, &term.topology_key, nodes)));
        }
        let liked =
            near.and_then(|it| it.preferred_during_scheduling_ignored_during_execution.as_ref());
        let disliked = affinity.and_then(|it| {
            it.pod_anti_affinity
                .as_ref()?
                .preferred_during_scheduling_ignored_during_execution
                .as_ref()
        });
        for (sign, terms) in [(-1, liked), (1, disliked)] {
            for WeightedPodAffinityTerm { pod_affinity_term, weight } in terms.into_iter().flatten()
            {
                rules.push((
                    Rule::Cost(sign * i64::from(*weight)),
                    census(&PodTerm::of(pod, pod_affinity_term)),
                ));
            }
        }
        let siblings = demand.family.as_ref().and_then(|family| ledger.families.get(family));
        Self { rules, siblings: siblings.map(|nodes| (nodes, Census::of(ledger, ZONE, nodes))) }
    }

    /// Why the pod may not go to `host`.
    pub(super) fn objection(&self, host: &Host) -> Option<&'static str> {
        self.rules.iter().find_map(|(rule, census)| match (rule, census.at(host)) {
            (Rule::Near, None | Some(0)) | (Rule::First, None) => {
                Some("node(s) didn't match pod affinity rules")
            }
            (Rule::Apart(reason), Some(1..)) => Some(*reason),
            (Rule::AtMost(_), None) => Some(
                "node(s) didn't match pod topology spread constraints (missing required label)",
            ),
            (Rule::AtMost(most), Some(count)) if count as i64 > *most => {
                Some("node(s) didn't match pod topology spread constraints")
            }
            _ => None,
        })
    }

    /// How much the pod's own preferences speak against `host`.
    pub(super) fn cost(&self, host: &Host) -> i64 {
        let cost = |(rule, census): &(Rule, Census<'_>)| match rule {
            Rule::Cost(each) => each * census.at(host).unwrap_or(0) as i64,
            _ => 0,
        };
        self.rules.iter().map(cost).sum()
    }

    /// How many pods of the same controller are on the node, and in its zone.
    pub(super) fn siblings(&self, name: &str, host: &Host) -> (usize, usize) {
        let Some((nodes, zones)) = &self.siblings else { return (0, 0) };
        let in_zone = if zones.counts.is_empty() { None } else { zones.at(host) };
        (nodes.get(name).copied().unwrap_or(0), in_zone.unwrap_or(0))
    }
}

/// A neighbour counts only if every term chooses it.
fn affinity_rules<'a>(
    pod: &Pod,
    terms: &[PodAffinityTerm],
    ledger: &'a Ledger,
    lookup: Lookup<'_>,
) -> Vec<(Rule, Census<'a>)> {
    let terms: Vec<_> = terms.iter().map(|term| PodTerm::of(pod, term)).collect();
    let is_chosen = |pod: &Pod| terms.iter().all(|term| term.chooses(pod));
    let mut others = terms.first().map(lookup).unwrap_or_default();
    others.retain(|other| is_chosen(other));
    let censuses: Vec<_> =
        terms.iter().map(|it| Census::of_pods(ledger, &it.topology_key, &others)).collect();
    let is_first = is_chosen(pod) && censuses.iter().all(|census| census.counts.is_empty());
    censuses
        .into_iter()
        .map(|census| (if is_first { Rule::First } else { Rule::Near }, census))
        .collect()
}

fn spread_rule<'a>(
    pod: &Pod,
    spread: &TopologySpreadConstraint,
    choice: &NodeChoice,
    ledger: &'a Ledger,
    lookup: Lookup<'_>,
) -> (Rule, Census<'a>) {
    let is_required =
        |spread: &TopologySpreadConstraint| spread.when_unsatisfiable != "ScheduleAnyway";
    let takes_part = |name: &str, host: &Host| {
        let Some(node) = &host.node else { return false };
        let mut required = pod.spec.topology_spread_constraints.iter().filter(|it| is_required(it));
        required.all(|it| host.labels.contains_key(&it.topology_key))
            && (spread.node_affinity_policy.as_deref() == Some("Ignore")
                || choice.allows(name, &host.labels))
            && (spread.node_taints_policy.as_deref() != Some("Honor")
                || untolerated(
                    &node.spec.taints,
                    &pod.spec.tolerations,
                    &[NO_SCHEDULE, NO_EXECUTE],
                )
                .is_none())
    };
    let term = PodTerm {
        selector: like_pod(
            pod,
            parse(spread.label_selector.as_ref()),
            "In",
            &spread.match_label_keys,
        ),
        namespaces: Some(vec![pod.meta.namespace().to_owned()]),
        topology_key: spread.topology_key.clone(),
    };
    let hosts = ledger.hosts.iter().filter(|(name, host)| takes_part(name, host));
    let mut nodes: Tally = hosts.map(|(name, _)| (Arc::clone(name), 0)).collect();
    for other in lookup(&term).iter().filter(|other| !other.meta.is_terminating()) {
        if let Some(count) = ledger.node_of(&other.meta.uid).and_then(|node| nodes.get_mut(node)) {
            *count += 1;
        }
    }
    let census = Census::of(ledger, &spread.topology_key, &nodes);
    if !is_required(spread) {
        return (Rule::Cost(1), census);
    }
    let has_enough_places =
        census.counts.len() as i64 >= i64::from(spread.min_domains.unwrap_or(1));
    let fewest =
        census.counts.values().min().filter(|_| has_enough_places).map_or(0, |it| *it as i64);
    (Rule::AtMost(fewest + i64::from(spread.max_skew) - i64::from(term.chooses(pod))), census)
}
