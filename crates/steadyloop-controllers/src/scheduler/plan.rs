//! Chooses a node for one pod, or says why there is none.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Taint;
use steadyloop_kube::Amount;

use super::demand::Demand;
use super::ledger::{Host, Ledger};
use super::neighbours::{Lookup, Neighbours};
use crate::node::{NOT_READY, Node, UNSCHEDULABLE};
use crate::placement::{
    NO_EXECUTE, NO_SCHEDULE, NodeChoice, PREFER_NO_SCHEDULE, tolerates, untolerated,
};
use crate::pod::Pod;

/// A large cluster is searched only until this many nodes fit.
const ENOUGH_CANDIDATES: usize = 100;

pub(super) struct Request<'a> {
    pub(super) pod: &'a Pod,
    pub(super) demand: &'a Demand,
    /// The nodes from which each of its volumes can be reached.
    pub(super) volumes: &'a [NodeChoice],
}

#[derive(Debug, PartialEq)]
pub(super) struct Unschedulable {
    pub(super) message: String,
    /// Whether all that is missing may be starting: the first nodes, or a claim.
    pub(super) may_pass_soon: bool,
}

/// Why one node does not fit.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Objection<'a> {
    Taint { key: &'a str, value: &'a str },
    Insufficient(&'a str),
    Other(&'static str),
}

/// The lowest is best. Each field only breaks the ties of those before it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    unwelcoming_taints: usize,
    against_preferences: i64,
    siblings_on_node_and_in_zone: (usize, usize),
    fullness: i128,
    pods: usize,
}

struct Search<'a> {
    request: &'a Request<'a>,
    choice: NodeChoice,
    preferences: Vec<(i64, NodeChoice)>,
    neighbours: Neighbours<'a>,
}

/// The search starts after the node `cursor`, and leaves that where it stopped.
pub(super) fn plan(
    request: &Request<'_>,
    ledger: &Ledger,
    lookup: Lookup<'_>,
    cursor: &mut Arc<str>,
) -> Result<Arc<str>, Unschedulable> {
    let search = Search::new(request, ledger, lookup);
    let start = Arc::clone(cursor);
    let later = ledger.hosts.range::<str, _>((Bound::Excluded(&*start), Bound::Unbounded));
    let earlier = ledger.hosts.range::<str, _>((Bound::Unbounded, Bound::Included(&*start)));

    let mut objections: BTreeMap<Objection<'_>, usize> = BTreeMap::new();
    let mut candidates = Vec::with_capacity(ENOUGH_CANDIDATES.min(ledger.hosts.len()));
    for (name, host) in later.chain(earlier) {
        let Some(node) = &host.node else { continue };
        match search.objection(name, host, node) {
            Some(objection) => *objections.entry(objection).or_default() += 1,
            None => candidates.push((search.rank(name, host, node), name)),
        }
        if candidates.len() == ENOUGH_CANDIDATES {
            *cursor = Arc::clone(name);
            break;
        }
    }
    let best = candidates.into_iter().min();
    best.map(|(_, name)| Arc::clone(name)).ok_or_else(|| Unschedulable::of(&objections))
}

impl<'a> Search<'a> {
    fn new(request: &'a Request<'a>, ledger: &'a Ledger, lookup: Lookup<'_>) -> Self {
        let Request { pod, demand, .. } = request;
        let affinity = pod.spec.affinity.as_deref();
        let choice = NodeChoice::new(pod.spec.node_selector.as_ref(), affinity);
        let preferred = affinity.and_then(|it| {
            it.node_affinity.as_ref()?.preferred_during_scheduling_ignored_during_execution.as_ref()
        });
        let preferences = preferred
            .into_iter()
            .flatten()
            .map(|it| (it.weight.into(), NodeChoice::any_of(std::slice::from_ref(&it.preference))));
        let neighbours = Neighbours::new(pod, demand, &choice, ledger, lookup);
        Self { request, choice, preferences: preferences.collect(), neighbours }
    }

    fn objection(&self, name: &str, host: &Host, node: &'a Node) -> Option<Objection<'a>> {
        let Request { pod, demand, volumes } = self.request;
        let tolerations = &pod.spec.tolerations;
        let lacks = |(resource, amount): &&(String, Amount)| !host.room.has(resource, *amount);
        let is_taken = |wanted| host.ports.iter().any(|port| port.clashes_with(wanted));

        if node.spec.unschedulable && !tolerations.iter().any(|it| tolerates(it, &cordon())) {
            Some(Objection::Other("node(s) were unschedulable"))
        } else if let Some(taint) =
            untolerated(&node.spec.taints, tolerations, &[NO_SCHEDULE, NO_EXECUTE])
        {
            Some(Objection::Taint {
                key: &taint.key,
                value: taint.value.as_deref().unwrap_or_default(),
            })
        } else if !self.choice.allows(name, &host.labels) {
            Some(Objection::Other("node(s) didn't match Pod's node affinity/selector"))
        } else if demand.host_ports.iter().any(is_taken) {
            Some(Objection::Other("node(s) didn't have free ports for the requested pod ports"))
        } else if host.room.is_full_of_pods {
            Some(Objection::Other("Too many pods"))
        } else if let Some((resource, _)) = demand.requests.iter().find(lacks) {
            Some(Objection::Insufficient(resource))
        } else if !volumes.iter().all(|reach| reach.allows(name, &host.labels)) {
            Some(Objection::Other("node(s) didn't match PersistentVolume's node affinity"))
        } else {
            self.neighbours.objection(host).map(Objection::Other)
        }
    }

    fn rank(&self, name: &str, host: &Host, node: &Node) -> Rank {
        let is_tolerated =
            |taint| self.request.pod.spec.tolerations.iter().any(|it| tolerates(it, taint));
        let taints = node
            .spec
            .taints
            .iter()
            .filter(|it| it.effect == PREFER_NO_SCHEDULE && !is_tolerated(it));
        let unmet = self.preferences.iter().filter(|(_, nodes)| !nodes.allows(name, &host.labels));
        Rank {
            unwelcoming_taints: taints.count(),
            against_preferences: unmet.map(|(weight, _)| weight).sum::<i64>()
                + self.neighbours.cost(host),
            siblings_on_node_and_in_zone: self.neighbours.siblings(name, host),
            fullness: host.room.fullness,
            pods: host.pods,
        }
    }
}

/// The taint that stands for `spec.unschedulable`.
fn cordon() -> Taint {
    Taint { key: UNSCHEDULABLE.to_owned(), effect: NO_SCHEDULE.to_owned(), ..Taint::default() }
}

impl Unschedulable {
    pub(super) fn because(message: String) -> Self {
        Self { message, may_pass_soon: false }
    }

    fn of(objections: &BTreeMap<Objection<'_>, usize>) -> Self {
        let mut reasons: Vec<_> =
            objections.iter().map(|(why, count)| format!("{count} {why}")).collect();
        reasons.sort();
        let message = match objections.values().sum() {
            0_usize => "no nodes available to schedule pods".to_owned(),
            nodes => format!("0/{nodes} nodes are available: {}.", reasons.join(", ")),
        };
        let is_starting =
            |why: &Objection<'_>| matches!(why, Objection::Taint { key: NOT_READY, .. });
        Self { message, may_pass_soon: objections.keys().all(is_starting) }
    }
}

impl fmt::Display for Objection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint { key, value } => {
                write!(f, "node(s) had untolerated taint {{{key}: {value}}}")
            }
            Self::Insufficient(resource) => write!(f, "Insufficient {resource}"),
            Self::Other(reason) => f.write_str(reason),
        }
    }
}
