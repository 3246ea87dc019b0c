//! What a Service's Endpoints should hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use steadyloop_kube::Kind;

use crate::pod::Pod;
use crate::service::{LabelMap, Port, Service, Target, address_of, has_labels};
use crate::view::{Meta, view_without_spec};

pub(super) const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
const MANAGED_BY: (&str, &str) = ("endpoints.kubernetes.io/managed-by", "endpoint-controller");
const MOST_ADDRESSES: usize = 1000;

#[derive(Debug, Deserialize)]
pub(super) struct Endpoints {
    #[serde(rename = "metadata")]
    pub(super) meta: Meta,
    subsets: Option<Box<[Subset]>>,
}

view_without_spec!(Endpoints, Kind::namespaced("v1", "Endpoints", "endpoints"));

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Subset {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    addresses: Vec<Address>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    not_ready_addresses: Vec<Address>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Address {
    ip: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hostname: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_name: Option<Box<str>>,
    target_ref: Target,
}

#[derive(Debug)]
pub(super) struct Wanted {
    pub(super) labels: LabelMap,
    pub(super) subsets: Vec<Subset>,
    pub(super) is_truncated: bool,
}

/// One address on one port, and whether it is ready. A headless Service may have no port.
type Route<'a> = (Option<&'a Port>, &'a Address, bool);

impl Endpoints {
    /// Whether this controller, or Kubernetes' own, made it.
    pub(super) fn is_managed(&self) -> bool {
        self.meta.labels.get(MANAGED_BY.0) == Some(MANAGED_BY.1)
    }

    /// Order and grouping do not count, so that another manager's work is not rewritten.
    pub(super) fn is_as(&self, wanted: &Wanted) -> bool {
        has_labels(&self.meta.labels, &wanted.labels)
            && self.meta.annotations.get(OVER_CAPACITY).is_some() == wanted.is_truncated
            && routes(self.subsets.as_deref().unwrap_or_default()) == routes(&wanted.subsets)
    }
}

pub(super) fn plan(service: &Service, pods: &[Arc<Pod>]) -> Wanted {
    let family = service.families()[0];
    let mut members: Vec<_> =
        pods.iter().filter_map(|pod| Member::of(service, pod, family)).collect();
    members.sort_by(|a, b| (!a.is_ready, &a.address).cmp(&(!b.is_ready, &b.address)));
    let is_truncated = members.len() > MOST_ADDRESSES;
    members.truncate(MOST_ADDRESSES);
    Wanted {
        labels: service.published_labels(&[MANAGED_BY]),
        subsets: pack(&members),
        is_truncated,
    }
}

struct Member {
    address: Address,
    is_ready: bool,
    ports: Vec<Option<Port>>,
}

impl Member {
    fn of(service: &Service, pod: &Pod, family: &str) -> Option<Self> {
        let publishes_all = service.spec.publish_not_ready_addresses;
        let ip = address_of(pod, family).filter(|_| publishes_all || !pod.meta.is_terminating())?;
        let ports = if service.spec.ports.is_empty() && service.is_headless() {
            vec![None]
        } else {
            service.ports_on(pod).into_iter().map(Some).collect()
        };
        let address = Address {
            ip: ip.into(),
            hostname: service.hostname_of(pod),
            node_name: pod.node().map(Box::from),
            target_ref: Target::of(pod),
        };
        (!ports.is_empty()).then_some(Self {
            address,
            is_ready: publishes_all || pod.is_ready(),
            ports,
        })
    }
}

/// Ports that are served by the same members share a subset.
fn pack(members: &[Member]) -> Vec<Subset> {
    let mut serving: BTreeMap<&Option<Port>, Vec<usize>> = BTreeMap::new();
    for (position, member) in members.iter().enumerate() {
        member.ports.iter().for_each(|port| serving.entry(port).or_default().push(position));
    }
    let mut served: BTreeMap<Vec<usize>, Vec<Port>> = BTreeMap::new();
    for (port, positions) in serving {
        served.entry(positions).or_default().extend(port.clone());
    }
    let subset = |(positions, ports): (Vec<usize>, Vec<Port>)| {
        let those = |ready| {
            let members = positions.iter().map(|position| &members[*position]);
            members.filter(|it| it.is_ready == ready).map(|it| it.address.clone()).collect()
        };
        Subset { addresses: those(true), not_ready_addresses: those(false), ports }
    };
    served.into_iter().map(subset).collect()
}

fn routes(subsets: &[Subset]) -> Vec<Route<'_>> {
    let mut routes = Vec::new();
    for subset in subsets {
        for port in subset.ports.iter().map(Some).chain(subset.ports.is_empty().then_some(None)) {
            routes.extend(subset.addresses.iter().map(|address| (port, address, true)));
            routes.extend(subset.not_ready_addresses.iter().map(|address| (port, address, false)));
        }
    }
    routes.sort_unstable();
    routes
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::service::samples::{pod, service};
    use crate::view::decoded;

    /// Such as `10.0.0.1:8080`, with a `?` if it is not ready.
    fn shown(spec: Value, pods: &[Arc<Pod>]) -> String {
        let show = |(port, address, is_ready): Route<'_>| {
            format!(
                "{}:{}{}",
                address.ip,
                port.map_or(0, |it| it.port),
                if is_ready { "" } else { "?" }
            )
        };
        routes(&plan(&service(spec), pods).subsets)
            .into_iter()
            .map(show)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn a_pod_is_listed_by_its_state() {
        let terminating = json!({ "metadata": { "deletionTimestamp": "2030-01-01T00:00:00Z" } });
        let cases = [
            (json!({}), "10.0.0.1:8080", "10.0.0.1:8080"),
            (json!({ "status": { "conditions": [] } }), "10.0.0.1:8080?", "10.0.0.1:8080"),
            (terminating, "", "10.0.0.1:8080"),
            (json!({ "status": { "phase": "Succeeded" } }), "", ""),
            (json!({ "status": { "podIP": null } }), "", ""),
        ];
        for (changes, usually, publishing_all) in cases {
            let pods = [pod(1, changes.clone())];
            assert_eq!(shown(json!({}), &pods), usually, "{changes}");
            assert_eq!(
                shown(json!({ "publishNotReadyAddresses": true }), &pods),
                publishing_all,
                "{changes}"
            );
        }
    }

    #[test]
    fn a_named_port_is_looked_up_in_each_pod() {
        let serving = |port| json!({ "spec": { "containers": [{ "ports": [{ "name": "http", "containerPort": port }] }] } });
        let pods = [pod(1, serving(81)), pod(2, serving(82)), pod(3, json!({}))];
        let spec = json!({ "ports": [{ "port": 80, "targetPort": "http" }] });
        assert_eq!(shown(spec, &pods), "10.0.0.1:81 10.0.0.2:82");
    }

    #[test]
    fn a_headless_service_needs_no_port_and_takes_its_own_family() {
        let pods = [pod(
            1,
            json!({ "status": { "podIPs": [{ "ip": "10.0.0.1" }, { "ip": "fd00::1" }] } }),
        )];
        assert_eq!(shown(json!({ "clusterIP": "None", "ports": [] }), &pods), "10.0.0.1:0");
        assert_eq!(shown(json!({ "ipFamilies": ["IPv6"] }), &pods), "fd00::1:8080");
    }

    #[test]
    fn past_the_limit_ready_addresses_are_kept() {
        let state =
            |number| if number < 5 { json!({ "status": { "conditions": [] } }) } else { json!({}) };
        let pods: Vec<_> = (0..1003).map(|number| pod(number, state(number))).collect();
        let wanted = plan(&service(json!({})), &pods);
        let Subset { addresses, not_ready_addresses, .. } = &wanted.subsets[0];
        assert_eq!(
            (wanted.is_truncated, addresses.len(), not_ready_addresses.len()),
            (true, 998, 2)
        );
    }

    #[test]
    fn another_order_is_no_change() {
        let pods = [pod(1, json!({})), pod(2, json!({}))];
        let wanted = plan(&service(json!({})), &pods);
        let mut stored =
            json!({ "metadata": { "labels": wanted.labels }, "subsets": wanted.subsets });
        stored["subsets"][0]["addresses"].as_array_mut().unwrap().reverse();
        let stored: Endpoints = decoded(stored);
        assert!(stored.is_as(&wanted));
        assert!(!stored.is_as(&plan(&service(json!({})), &pods[1..])));
    }
}
