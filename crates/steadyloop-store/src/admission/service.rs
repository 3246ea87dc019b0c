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
        if old["spec"] == new["spec"] {
            return Ok(());
        }
        carry_over(&old["spec"], &mut new["spec"]);
        if new.at("spec.type") != "LoadBalancer" && !old.is_null() {
            new["status"].set("loadBalancer", Value::empty_object());
        }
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
                Some(asked) => field
                    .must(!taken.addresses.contains(&asked), "provided IP is already allocated"),
                None => field.invalid(format_args!("must be an address in {network}/{length}")),
            }
        }
        let held: BTreeSet<_> = node_ports(old).collect();
        let check_port = |field: Field| {
            let Some(asked) = field.as_i64() else { return };
            match u32::try_from(asked).ok().filter(|asked| NODE_PORTS.contains(asked)) {
                Some(asked) => {
                    let is_free = held.contains(&asked) || !taken.node_ports.contains(&asked);
                    field.must(is_free, "provided port is already allocated");
                }
                None => field.invalid(format_args!(
                    "provided port is not in the valid range. The range of valid ports is {}-{}",
                    NODE_PORTS.start(),
                    NODE_PORTS.end()
                )),
            }
        };
        service.field("spec.ports").each().for_each(|port| check_port(port.field("nodePort")));
        check_port(service.field("spec.healthCheckNodePort"));
    }

    fn give_address(&self, taken: &Allocations, spec: &mut Value) -> Option<()> {
        if spec.get("clusterIP").or(spec.get("clusterIPs")).is_none() {
            let taken = |address| taken.addresses.contains(&address);
            let address = pick(self.address_range(), &self.options.random, taken)?;
            spec.set("clusterIP", Ipv4Addr::from_bits(address).to_string());
        }
        spec.set_default("clusterIPs", json!([spec["clusterIP"]]));
        // Such a Service only names addresses that someone else gives it, of either family.
        let takes_any = spec["clusterIP"] == "None" && spec.get("selector").is_none();
        spec.set_default(
            "ipFamilyPolicy",
            if takes_any { "RequireDualStack" } else { "SingleStack" },
        );
        spec.set_default("ipFamilies", json!(["IPv4"]));
        if let [only] = spec.at("ipFamilies").items()
            && takes_any
            && spec["ipFamilyPolicy"] != "SingleStack"
        {
            spec.append("ipFamilies", if only == "IPv4" { "IPv6" } else { "IPv4" });
        }
        Some(())
    }

    fn give_node_ports(&self, taken: &Allocations, service: &mut Value) -> Option<()> {
        let mut own: BTreeSet<_> = node_ports(service).collect();
        let mut free_port = || {
            let taken = |port| own.contains(&port) || taken.node_ports.contains(&port);
            pick(NODE_PORTS, &self.options.random, taken).filter(|picked| own.insert(*picked))
        };
        let spec = &mut service["spec"];
        if spec["type"] == "NodePort" || spec.at("allocateLoadBalancerNodePorts").is_true() {
            for port in
                spec.items_in("ports").iter_mut().filter(|port| port.get("nodePort").is_none())
            {
                port.set("nodePort", free_port()?);
            }
        }
        if needs_health_check(spec) && spec.get("healthCheckNodePort").is_none() {
            spec.set("healthCheckNodePort", free_port()?);
        }
        Some(())
    }
}

fn has_node_ports(spec: &Value) -> bool {
    matches!(spec["type"].text(), "NodePort" | "LoadBalancer")
}

fn needs_health_check(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local"
}

/// An update keeps what was allocated without repeating it, and loses what its new type cannot have.
fn carry_over(old: &Value, new: &mut Value) {
    type Applies = fn(&Value) -> bool;
    const FIELDS: [(&str, Applies); 4] = [
        ("clusterIP clusterIPs ipFamilies ipFamilyPolicy internalTrafficPolicy", |spec| {
            spec["type"] != "ExternalName"
        }),
        ("externalTrafficPolicy", |spec| {
            has_node_ports(spec) || spec["type"] == "ClusterIP" && spec["externalIPs"].is_array()
        }),
        ("allocateLoadBalancerNodePorts loadBalancerClass", |spec| spec["type"] == "LoadBalancer"),
        ("healthCheckNodePort", needs_health_check),
    ];
    // A client that knows only `clusterIP` leaves the list as it was.
    if new.at("clusterIPs").is_null() || new.at("clusterIPs") == &old["clusterIPs"] {
        let address = new.get("clusterIP").cloned();
        new.set("clusterIPs", address.map(|address| vec![address]));
    }
    for (fields, applies) in FIELDS.into_iter().filter(|(_, applies)| applies(old)) {
        for field in fields.split(' ') {
            match applies(new) {
                true if field != "loadBalancerClass" => new.set_default(field, old[field].clone()),
                false if old[field] == *new.at(field) => drop(new.remove(field)),
                _ => {}
            }
        }
    }
    let numbers = |spec: &Value| -> BTreeSet<i64> {
        spec["ports"].items().iter().filter_map(|port| port["nodePort"].as_i64()).collect()
    };
    let (held, asked, is_exposed) = (numbers(old), numbers(new), has_node_ports(new));
    let by_name: BTreeMap<_, _> = (old["ports"].items().iter())
        .filter_map(|port| Some((port["name"].text(), port["nodePort"].as_i64()?)))
        .collect();
    let are_all_held = asked.is_subset(&held);
    for port in new.items_in("ports") {
        if is_exposed {
            let before = by_name.get(port.at("name").text()).filter(|port| !asked.contains(port));
            port.set_default("nodePort", before.copied());
        } else if are_all_held {
            port.remove("nodePort");
        }
    }
}
