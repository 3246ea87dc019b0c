//! Cluster addresses and node ports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use steadyloop::Random;

use super::Admission;
use crate::model::{Result, StatusError, Value, json, key_of};
use crate::rules::{Field, inspect};
use crate::storage::{Allocations, cluster_address, node_ports};

const NODE_PORTS: RangeInclusive<u32> = 30000..=32767;

/// A free number, looking onward from a random one.
fn pick(range: RangeInclusive<u32>, random: &Random, taken: impl Fn(u32) -> bool) -> Option<u32> {
    let (first, last) = range.into_inner();
    let start = first + random.below((last - first + 1) as usize) as u32;
    (start..=last).chain(first..start).find(|number| !taken(*number))
}

impl Admission<'_> {
    pub(super) fn allocate(&self, old: &Value, new: &mut Value) -> Result<()> {
        carry_over(&old["spec"], &mut new["spec"]);
        if new.at("spec.type") == "ExternalName" || old["spec"] == new["spec"] {
            return Ok(());
        }
        self.transaction.read("services", |state| self.allocate_from(&state.allocations, old, new))
    }

    fn allocate_from(&self, taken: &Allocations, old: &Value, new: &mut Value) -> Result<()> {
        let causes = inspect(new, |service| self.check_requested(taken, old, service));
        if !causes.is_empty() {
            return Err(StatusError::invalid(
                self.resource,
                new.at("metadata.name").text(),
                &causes,
            ));
        }
        let full = |what| {
            StatusError::new(500, "InternalError", format!("no {what} is left for a Service"))
        };
        self.give_address(taken, &mut new["spec"]).ok_or_else(|| full("cluster address"))?;
        self.give_node_ports(taken, new).ok_or_else(|| full("node port"))
    }

    /// Without the network's own address, the next (by custom the API server's), and the last.
    fn address_range(&self) -> RangeInclusive<u32> {
        let (network, prefix_length) = self.options.service_range;
        let host_bits = u32::MAX >> prefix_length;
        (network.to_bits() & !host_bits) + 2..=(network.to_bits() | host_bits) - 1
    }

    fn check_requested(&self, taken: &Allocations, old: &Value, service: Field) {
        let asked = service.at("spec.clusterIP");
        if !matches!(asked.text(), "" | "None") && old["spec"]["clusterIP"].is_null() {
            let field = service.field("spec.clusterIPs");
            let (field, (network, length)) = (field.holding(asked), self.options.service_range);
            let reserved = (key_of(&service) == "default/kubernetes")
                .then(|| self.options.api_server_address().to_bits());
            let may_ask =
                |asked: &u32| self.address_range().contains(asked) || Some(*asked) == reserved;
            match cluster_address(&service).filter(may_ask) {
                Some(asked) => {
                    field.must(!taken.addresses.contains(&asked), "is already allocated")
                }
                None => field.invalid(format_args!("must be an address in {network}/{length}")),
            }
        }
        let held: BTreeSet<_> = node_ports(old).collect();
        for port in service.field("spec.ports").each() {
            let field = port.field("nodePort");
            field.within((*NODE_PORTS.start()).into()..=(*NODE_PORTS.end()).into());
            let asked = field
                .as_i64()
                .and_then(|port| port.try_into().ok())
                .filter(|asked| !held.contains(asked));
            field.must(
                asked.is_none_or(|it| !taken.node_ports.contains(&it)),
                "is already allocated",
            );
        }
    }

    fn give_address(&self, taken: &Allocations, spec: &mut Value) -> Option<()> {
        if spec.get("clusterIP").is_none() {
            let taken = |address| taken.addresses.contains(&address);
            let address = pick(self.address_range(), &self.options.random, taken)?;
            spec.set("clusterIP", Ipv4Addr::from_bits(address).to_string());
        }
        spec.set("clusterIPs", json!([spec["clusterIP"]]));
        if spec["clusterIP"] == "None" && spec.get("selector").is_none() {
            spec.set_default("ipFamilyPolicy", "RequireDualStack");
            spec.set_default("ipFamilies", json!(["IPv4", "IPv6"]));
        }
        spec.set_default("ipFamilyPolicy", "SingleStack");
        spec.set_default("ipFamilies", json!(["IPv4"]));
        Some(())
    }

    fn give_node_ports(&self, taken: &Allocations, service: &mut Value) -> Option<()> {
        let mut own: BTreeSet<_> = node_ports(service).collect();
        let spec = &mut service["spec"];
        if spec["type"] != "NodePort" && !spec.at("allocateLoadBalancerNodePorts").is_true() {
            return Some(());
        }
        for port in spec.items_in("ports").iter_mut().filter(|port| port.get("nodePort").is_none())
        {
            let taken = |port| own.contains(&port) || taken.node_ports.contains(&port);
            let picked = pick(NODE_PORTS, &self.options.random, taken)?;
            own.insert(picked);
            port.set("nodePort", picked);
        }
        Some(())
    }
}

/// An update keeps what was allocated without repeating it, and loses what its new type cannot have.
fn carry_over(old: &Value, new: &mut Value) {
    new.set_default("clusterIP", new.at("clusterIPs")[0].clone());
    let kind = new["type"].text().to_owned();
    let exposed = matches!(&*kind, "NodePort" | "LoadBalancer");
    let mut inherit = |field: &str, applies: bool| match applies {
        true => new.set_default(field, old[field].clone()),
        false if old[field] == *new.at(field) => drop(new.remove(field)),
        false => {}
    };
    for field in
        ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "internalTrafficPolicy"]
    {
        inherit(field, kind != "ExternalName");
    }
    inherit("externalTrafficPolicy", exposed || old["externalIPs"].is_array());
    inherit("allocateLoadBalancerNodePorts", kind == "LoadBalancer");
    let held: BTreeMap<_, _> = (old["ports"].items().iter())
        .filter_map(|port| Some((port["name"].text(), port.get("nodePort")?)))
        .collect();
    for port in new.items_in("ports") {
        let Some(&before) = held.get(port.at("name").text()) else { continue };
        if exposed {
            port.set_default("nodePort", before.clone());
        } else if port.at("nodePort") == before {
            port.remove("nodePort");
        }
    }
}
