//! The endpoints that a Service should have, before they are dealt into slices.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::node::{Node, ZONE};
use crate::pod::Pod;
use crate::service::{Port, Service, Target, address_of};
use crate::view::Word;

/// What all the endpoints of one slice have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub(super) family: Word,
    /// Sorted.
    pub(super) ports: Vec<Port>,
}

/// Each shape's endpoints, by the names of their pods.
pub(super) type Wanted = BTreeMap<Shape, BTreeMap<Box<str>, Endpoint>>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Endpoint {
    addresses: Box<[Box<str>]>,
    conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    hostname: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_name: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hints: Option<Box<Hints>>,
    pub(super) target_ref: Target,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct Conditions {
    ready: bool,
    serving: bool,
    terminating: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Hints {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    for_zones: Vec<Named>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    for_nodes: Vec<Named>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Named {
    name: Box<str>,
}

/// `pods` come each with its Node, if that exists.
pub(super) fn wanted(service: &Service, pods: &[(Arc<Pod>, Option<Arc<Node>>)]) -> Wanted {
    let mut wanted = Wanted::new();
    for family in service.families() {
        for (pod, node) in pods {
            let Some(endpoint) = Endpoint::of(service, pod, node.as_deref(), family) else {
                continue;
            };
            let mut ports = service.ports_on(pod);
            ports.sort();
            let shape = Shape { family: family.into(), ports };
            wanted.entry(shape).or_default().insert(pod.meta.name().into(), endpoint);
        }
        // An empty slice tells readers that the Service has been looked at.
        if wanted.keys().all(|shape| shape.family != family) {
            wanted.insert(Shape { family: family.into(), ports: Vec::new() }, BTreeMap::new());
        }
    }
    wanted
}

impl Endpoint {
    fn of(service: &Service, pod: &Pod, node: Option<&Node>, family: &str) -> Option<Self> {
        let publishes_all = service.spec.publish_not_ready_addresses;
        let address = address_of(pod, family).filter(|_| node.is_some() || publishes_all)?;
        let (serving, terminating) = (pod.is_ready(), pod.meta.is_terminating());
        let ready = publishes_all || serving && !terminating;
        let zone = node.and_then(|node| node.meta.labels.get(ZONE));
        Some(Self {
            addresses: [address.into()].into(),
            conditions: Conditions { ready, serving, terminating },
            hostname: service.hostname_of(pod),
            node_name: pod.node().map(Box::from),
            zone: zone.map(Box::from),
            hints: Hints::of(&service.spec.traffic_distribution, zone, pod.node())
                .filter(|_| ready),
            target_ref: Target::of(pod),
        })
    }
}

impl Hints {
    fn of(distribution: &str, zone: Option<&str>, node: Option<&str>) -> Option<Box<Self>> {
        let node = match distribution {
            "PreferClose" | "PreferSameZone" => None,
            "PreferSameNode" => node,
            _ => return None,
        };
        let named =
            |name: Option<&str>| Vec::from_iter(name.map(|name| Named { name: name.into() }));
        zone.or(node).map(|_| Box::new(Self { for_zones: named(zone), for_nodes: named(node) }))
    }
}
