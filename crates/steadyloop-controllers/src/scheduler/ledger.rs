//! Running totals of what is on each node, including the pods whose binding is under way.

use std::collections::BTreeMap;
use std::sync::Arc;

use steadyloop_kube::{Amount, ObjectKey};
use steadyloop_types::Amounts;

use super::demand::{Demand, HostPort, PodTerm};
use crate::node::Node;
use crate::pod::Pod;
use crate::view::Word;

/// Numbers of pods, by the name of their node.
pub(super) type Tally = BTreeMap<Arc<str>, usize>;

/// Hearing of a pod or a node twice changes nothing, since informers repeat themselves.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) hosts: BTreeMap<Arc<str>, Host>,
    pub(super) families: BTreeMap<Box<str>, Tally>,
    pub(super) repellers: BTreeMap<PodTerm, Tally>,
    /// By the pod's UID.
    seats: BTreeMap<Box<str>, Seat>,
    /// The UIDs of the pods that have a seat which the cache has not confirmed.
    assumed: BTreeMap<ObjectKey, Box<str>>,
}

/// One node's totals. They outlive the Node for as long as pods are bound to its name.
#[derive(Default)]
pub(super) struct Host {
    pub(super) node: Option<Node>,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) pods: usize,
    requested: Amounts,
    pub(super) ports: Vec<HostPort>,
    pub(super) room: Room,
}

/// What follows from a node's totals. Placing one pod reads this for a hundred nodes, and changes it
/// for one.
#[derive(Default)]
pub(super) struct Room {
    pub(super) is_full_of_pods: bool,
    /// The percentages of its CPU and of its memory that are requested, added up.
    pub(super) fullness: i128,
    free: Vec<(Word, Amount)>,
}

struct Seat {
    node: Arc<str>,
    demand: Demand,
}

impl Host {
    fn update_room(&mut self) {
        let Some(Node { status, .. }) = &self.node else { return };
        let amount = |of: &Amounts, resource: &str| of.get(resource).copied().unwrap_or_default();
        let percent_taken = |resource: &str| {
            let (taken, all) = (self.requested.get(resource)?, status.allocatable.get(resource)?);
            (i128::from(taken.millis()) * 100).checked_div(all.millis().into())
        };
        let free = status.allocatable.iter().map(|(resource, all)| {
            (Word::from(&**resource), *all - amount(&self.requested, resource))
        });
        self.room = Room {
            is_full_of_pods: Amount::from(self.pods as i64) >= amount(&status.allocatable, "pods"),
            fullness: ["cpu", "memory"].into_iter().filter_map(percent_taken).sum(),
            free: free.collect(),
        };
    }
}

impl Room {
    pub(super) fn has(&self, resource: &str, amount: Amount) -> bool {
        self.free.iter().any(|(name, free)| *name == resource && amount <= *free)
    }
}

impl Ledger {
    pub(super) fn set_node(&mut self, name: &str, node: Option<&Node>) {
        let host = self.hosts.entry(name.into()).or_default();
        host.labels = node.map(Node::label_map).unwrap_or_default();
        host.node = node.cloned();
        host.update_room();
        self.drop_if_unused(name);
    }

    pub(super) fn node_of(&self, uid: &str) -> Option<&Arc<str>> {
        self.seats.get(uid).map(|seat| &seat.node)
    }

    /// Reserves room for a pod that is about to be bound.
    pub(super) fn assume(&mut self, pod: &Pod, node: &str, demand: Demand) {
        self.seat(&pod.meta.uid, node, demand);
        self.assumed.insert(pod.meta.key.clone(), pod.meta.uid.clone());
    }

    /// Returns the reservation under `key`, if the binding has not been confirmed.
    pub(super) fn forget_assumed(&mut self, key: &ObjectKey) -> bool {
        self.assumed.remove(key).is_some_and(|uid| self.unseat(&uid))
    }

    pub(super) fn is_assumed(&self, pod: &Pod) -> bool {
        self.assumed.get(&pod.meta.key) == Some(&pod.meta.uid)
    }

    /// Notes that the cache shows `pod` on `node`. Returns whether that frees room anywhere.
    pub(super) fn confirm(&mut self, pod: &Pod, node: &str) -> bool {
        if self.is_assumed(pod) {
            self.assumed.remove(&pod.meta.key);
        }
        let demand = Demand::of(pod);
        if self.seats.get(&pod.meta.uid).is_some_and(|it| *it.node == *node && it.demand == demand)
        {
            return false;
        }
        let had_seat = self.unseat(&pod.meta.uid);
        self.seat(&pod.meta.uid, node, demand);
        had_seat
    }

    /// Notes that `pod` is finished or gone. Returns whether that frees room.
    pub(super) fn remove(&mut self, pod: &Pod) -> bool {
        if self.is_assumed(pod) {
            self.assumed.remove(&pod.meta.key);
        }
        self.unseat(&pod.meta.uid)
    }

    fn seat(&mut self, uid: &str, node: &str, demand: Demand) {
        let node = self
            .hosts
            .get_key_value(node)
            .map_or_else(|| node.into(), |(name, _)| Arc::clone(name));
        let host = self.hosts.entry(Arc::clone(&node)).or_default();
        host.pods += 1;
        host.ports.extend_from_slice(&demand.host_ports);
        for (resource, amount) in &demand.requests {
            *host.requested.entry(resource.clone()).or_default() += *amount;
        }
        host.update_room();
        demand.family.iter().for_each(|family| count_in(&mut self.families, family, &node));
        demand.repels.iter().for_each(|term| count_in(&mut self.repellers, term, &node));
        self.seats.insert(uid.into(), Seat { node, demand });
    }

    fn unseat(&mut self, uid: &str) -> bool {
        let Some(Seat { node, demand }) = self.seats.remove(uid) else { return false };
        let host = self.hosts.entry(Arc::clone(&node)).or_default();
        host.pods -= 1;
        for port in &demand.host_ports {
            if let Some(position) = host.ports.iter().position(|taken| taken == port) {
                host.ports.swap_remove(position);
            }
        }
        for (resource, amount) in demand.requests {
            *host.requested.entry(resource).or_default() -= amount;
        }
        host.update_room();
        demand.family.iter().for_each(|family| count_out(&mut self.families, family, &node));
        demand.repels.iter().for_each(|term| count_out(&mut self.repellers, term, &node));
        self.drop_if_unused(&node);
        true
    }

    fn drop_if_unused(&mut self, name: &str) {
        if self.hosts.get(name).is_some_and(|host| host.node.is_none() && host.pods == 0) {
            self.hosts.remove(name);
        }
    }
}

fn count_in<K: Ord + Clone>(tallies: &mut BTreeMap<K, Tally>, key: &K, node: &Arc<str>) {
    *tallies.entry(key.clone()).or_default().entry(Arc::clone(node)).or_default() += 1;
}

fn count_out<K: Ord>(tallies: &mut BTreeMap<K, Tally>, key: &K, node: &str) {
    let Some(tally) = tallies.get_mut(key) else { return };
    match tally.get_mut(node) {
        Some(count @ 2..) => *count -= 1,
        _ => drop(tally.remove(node)),
    }
    if tally.is_empty() {
        tallies.remove(key);
    }
}
