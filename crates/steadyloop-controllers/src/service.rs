//! Services and the pods behind them, as Endpoints and EndpointSlices both need them.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use steadyloop::Source;
use steadyloop::informer::Change;
use steadyloop_kube::{Client, Informer, Kind, ObjectKey, Result, Selector};

use crate::matching::{ByLabel, BySelector, Selects};
use crate::pod::{Pod, Protocol};
use crate::view::{Labels, Spec, View, Word};

const HEADLESS: &str = "service.kubernetes.io/headless";

pub(crate) type Service = View<ServiceSpec, IgnoredAny>;
pub(crate) type LabelMap = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ServiceSpec {
    #[serde(rename = "type")]
    type_: Word,
    #[serde(deserialize_with = "selector_unless_empty")]
    selector: Option<Selector>,
    #[serde(rename = "clusterIP")]
    cluster_ip: Box<str>,
    ip_families: Box<[Word]>,
    pub(crate) ports: Box<[ServicePort]>,
    pub(crate) publish_not_ready_addresses: bool,
    pub(crate) traffic_distribution: Word,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ServicePort {
    name: Box<str>,
    port: i32,
    target_port: Option<IntOrString>,
    protocol: Protocol,
    app_protocol: Option<Box<str>>,
}

/// A port of a Service, as one pod serves it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Port {
    pub(crate) name: Box<str>,
    pub(crate) port: i32,
    protocol: Protocol,
    #[serde(skip_serializing_if = "Option::is_none")]
    app_protocol: Option<Box<str>>,
}

/// The pod behind an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Target {
    kind: Word,
    namespace: Box<str>,
    pub(crate) name: Box<str>,
    uid: Box<str>,
}

fn selector_unless_empty<'de, D: Deserializer<'de>>(map: D) -> Result<Option<Selector>, D::Error> {
    let labels = Option::<LabelMap>::deserialize(map)?;
    Ok(labels.as_ref().map(Selector::from).filter(|selector| !selector.is_empty()))
}

impl Spec for ServiceSpec {
    fn kind() -> Kind {
        Kind::namespaced("v1", "Service", "services")
    }

    fn keeps_annotation(_: &str) -> bool {
        false
    }
}

impl Selects for Service {
    fn selector(&self) -> Option<&Selector> {
        self.spec.selector.as_ref().filter(|_| self.spec.type_ != "ExternalName")
    }
}

impl Service {
    pub(crate) fn is_headless(&self) -> bool {
        &*self.spec.cluster_ip == "None"
    }

    /// `IPv4`, `IPv6` or both, the primary one first.
    pub(crate) fn families(&self) -> Vec<&str> {
        match &*self.spec.ip_families {
            [] => vec![family_of(&self.spec.cluster_ip)],
            families => families.iter().map(|family| &**family).collect(),
        }
    }

    /// Without the named ports that `pod` lacks.
    pub(crate) fn ports_on(&self, pod: &Pod) -> Vec<Port> {
        let resolve = |port: &ServicePort| {
            let number = match &port.target_port {
                Some(IntOrString::String(name)) => {
                    let mut ports = pod.spec.ports();
                    ports
                        .find(|it| *it.name == **name && it.protocol == port.protocol)?
                        .container_port
                }
                Some(IntOrString::Int(number @ 1..)) => *number,
                _ => port.port,
            };
            let (name, app_protocol) = (port.name.clone(), port.app_protocol.clone());
            Some(Port { name, port: number, protocol: port.protocol, app_protocol })
        };
        self.spec.ports.iter().filter_map(resolve).collect()
    }

    /// The name that `pod` has in DNS under this Service.
    pub(crate) fn hostname_of(&self, pod: &Pod) -> Option<Box<str>> {
        let has_one = !pod.spec.hostname.is_empty() && *pod.spec.subdomain == *self.meta.name();
        has_one.then(|| pod.spec.hostname.clone())
    }

    /// The labels of what is published for it: its own, and those of the publisher.
    pub(crate) fn published_labels(&self, publisher: &[(&str, &str)]) -> LabelMap {
        let own = self.meta.labels.iter().filter(|(key, _)| *key != HEADLESS);
        let all = own
            .chain(publisher.iter().copied())
            .chain(self.is_headless().then_some((HEADLESS, "")));
        all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }
}

impl Target {
    pub(crate) fn of(pod: &Pod) -> Self {
        let (namespace, name) = (pod.meta.namespace().into(), pod.meta.name().into());
        Self { kind: "Pod".into(), namespace, name, uid: pod.meta.uid.clone() }
    }
}

fn family_of(address: &str) -> &'static str {
    if address.contains(':') { "IPv6" } else { "IPv4" }
}

/// A finished pod has none, since its address may be another pod's by now.
pub(crate) fn address_of<'a>(pod: &'a Pod, family: &str) -> Option<&'a str> {
    let mut all = pod.status.pod_ips.iter().map(|it| &*it.ip).chain([&*pod.status.pod_ip]);
    all.find(|ip| !ip.is_empty() && family_of(ip) == family).filter(|_| !pod.is_finished())
}

pub(crate) fn has_labels(present: &Labels, wanted: &LabelMap) -> bool {
    present.iter().eq(wanted.iter().map(|(key, value)| (&**key, &**value)))
}

/// The merge patch that turns the `present` labels into the `wanted` ones.
pub(crate) fn label_patch(present: &Labels, wanted: &LabelMap) -> Value {
    let removed = present.iter().map(|(key, _)| (key, Value::Null));
    removed.chain(wanted.iter().map(|(key, value)| (&**key, Value::from(&**value)))).collect()
}

/// The caches of Services and pods, and the indexes between them.
pub(crate) struct Backends {
    pub(crate) services: Informer<Service>,
    pub(crate) pods: Informer<Pod>,
    choosers: BySelector<Service>,
    chosen: ByLabel<Pod>,
}

impl Backends {
    pub(crate) fn new(client: &Client) -> Self {
        let (services, pods) = (client.informer(), client.informer());
        Self { choosers: BySelector::new(&services), chosen: ByLabel::all(&pods), services, pods }
    }

    /// `None` for a Service whose endpoints are its owner's business.
    pub(crate) fn pods_of(&self, service: &Service) -> Result<Option<Vec<Arc<Pod>>>> {
        let matching = |selector| self.chosen.matching(service.meta.namespace(), selector);
        service.selector().map(matching).transpose()
    }

    pub(crate) fn services_of(&self, pod: &Pod) -> impl Iterator<Item = ObjectKey> + use<> {
        let services = self.choosers.choosing(pod.meta.namespace(), &pod.meta.labels);
        services.unwrap_or_default().into_iter().map(|service| service.meta.key.clone())
    }

    /// Queues the Services of each pod that changes in a way that their endpoints would show.
    pub(crate) fn pod_changes(&self) -> Source<'_, ObjectKey> {
        self.pods.map_changes_if(affects_endpoints, |change| {
            let pods = change.objects().filter(|pod| has_address(pod));
            pods.flat_map(|pod| self.services_of(pod)).collect::<Vec<_>>()
        })
    }
}

fn affects_endpoints(change: &Change<ObjectKey, Pod>) -> bool {
    change.objects().any(has_address)
        && !change.before().zip(change.after()).is_some_and(|(a, b)| serve_alike(a, b))
}

fn has_address(pod: &Pod) -> bool {
    !pod.status.pod_ip.is_empty() || !pod.status.pod_ips.is_empty()
}

fn serve_alike(a: &Pod, b: &Pod) -> bool {
    let state = |pod: &Pod| (pod.is_ready(), pod.is_finished(), pod.meta.is_terminating());
    state(a) == state(b)
        && a.meta.labels == b.meta.labels
        && a.node() == b.node()
        && (&a.status.pod_ip, &a.status.pod_ips) == (&b.status.pod_ip, &b.status.pod_ips)
}

/// Objects for the tests of both controllers.
#[cfg(test)]
pub(crate) mod samples {
    use serde_json::json;

    use super::*;
    use crate::view::patched;

    pub(crate) fn service(spec: Value) -> Service {
        let usual = json!({
            "metadata": { "namespace": "shop", "name": "web", "uid": "service" },
            "spec": { "selector": { "app": "web" }, "ports": [{ "port": 80, "targetPort": 8080 }] },
        });
        patched(usual, json!({ "spec": spec }))
    }

    /// A ready pod at `10.0.0.NUMBER`, but for `changes`.
    pub(crate) fn pod(number: usize, changes: Value) -> Arc<Pod> {
        let usual = json!({
            "metadata": { "namespace": "shop", "name": format!("web-{number}") },
            "spec": { "nodeName": "a" },
            "status": {
                "podIP": format!("10.0.{}.{}", number / 256, number % 256),
                "conditions": [{ "type": "Ready", "status": "True" }],
            },
        });
        Arc::new(patched(usual, changes))
    }
}
