//! The cluster addresses and node ports that are in use.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use crate::model::Value;

/// What the stored Services hold. It follows from them, so it needs no storage of its own.
#[derive(Default)]
pub(crate) struct Allocations {
    pub(crate) addresses: BTreeSet<u32>,
    pub(crate) node_ports: BTreeSet<u32>,
}

impl Allocations {
    /// Notes that a Service changed. Null stands for one that does not exist.
    pub(super) fn replace(&mut self, old: &Value, new: &Value) {
        if let Some(held) = cluster_address(old) {
            self.addresses.remove(&held);
        }
        for held in node_ports(old) {
            self.node_ports.remove(&held);
        }
        self.addresses.extend(cluster_address(new));
        self.node_ports.extend(node_ports(new));
    }
}

pub(crate) fn cluster_address(service: &Value) -> Option<u32> {
    service["spec"]["clusterIP"].text().parse().ok().map(Ipv4Addr::to_bits)
}

pub(crate) fn node_ports(service: &Value) -> impl Iterator<Item = u32> {
    let ports = service["spec"]["ports"].items().iter();
    let ports =
        ports.map(|port| &port["nodePort"]).chain([&service["spec"]["healthCheckNodePort"]]);
    ports.filter_map(|port| port.as_i64()?.try_into().ok())
}
