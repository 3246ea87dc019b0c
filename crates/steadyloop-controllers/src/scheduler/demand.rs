//! What a pod needs of a node, and what it takes there.

use k8s_openapi::api::core::v1::PodAffinityTerm;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use steadyloop_kube::{Amount, Selector};
use steadyloop_types::{ContainerResources, PodResources, Requirements};

use crate::pod::{Pod, PodSpec, Protocol, Resources};

/// What a pod takes from its node for as long as it is there.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Demand {
    pub(super) requests: Box<[(String, Amount)]>,
    pub(super) host_ports: Box<[HostPort]>,
    /// The UID of its controller, whose pods are spread.
    pub(super) family: Option<Box<str>>,
    /// Its required anti-affinity, which also binds the pods that come after it.
    pub(super) repels: Box<[PodTerm]>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct HostPort {
    port: i32,
    protocol: Protocol,
    /// `None` for all of the node's addresses.
    address: Option<Box<str>>,
}

/// Some pods, and the node label whose value says what counts as the same place as theirs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PodTerm {
    /// `None` chooses no pod.
    pub(super) selector: Option<Selector>,
    /// `None` for all.
    pub(super) namespaces: Option<Vec<String>>,
    pub(super) topology_key: String,
}

impl Demand {
    pub(super) fn of(pod: &Pod) -> Self {
        let host_ports = pod.spec.ports().filter(|it| it.host_port > 0).map(|it| HostPort {
            port: it.host_port,
            protocol: it.protocol,
            address: Some(it.host_ip.clone()).filter(|ip| !matches!(&**ip, "" | "0.0.0.0")),
        });
        let anti = pod.spec.affinity.as_ref().and_then(|it| it.pod_anti_affinity.as_ref());
        let repels =
            anti.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
        Self {
            requests: requests_of(&pod.spec),
            host_ports: host_ports.collect(),
            family: pod.meta.controller().map(|owner| owner.uid.into()),
            repels: repels.into_iter().flatten().map(|term| PodTerm::of(pod, term)).collect(),
        }
    }
}

fn requests_of(spec: &PodSpec) -> Box<[(String, Amount)]> {
    let read =
        |it: &Resources| Requirements { requests: it.requests.to_map(), ..Default::default() };
    let first = spec.init_containers.iter().map(|it| (read(&it.resources), it.is_sidecar()));
    let all: Vec<_> =
        first.chain(spec.containers.iter().map(|it| (read(&it.resources), true))).collect();
    let containers =
        all.iter().map(|(resources, lasts)| ContainerResources { resources, lasts: *lasts });
    let (whole, overhead) = (&read(&spec.resources), &spec.overhead.to_map());
    let requests = PodResources { containers: containers.collect(), whole, overhead }.requests();
    requests.into_iter().filter(|(_, amount)| *amount > Amount::ZERO).collect()
}

impl HostPort {
    pub(super) fn clashes_with(&self, other: &Self) -> bool {
        let shares_address =
            self.address.is_none() || other.address.is_none() || self.address == other.address;
        (self.port, self.protocol) == (other.port, other.protocol) && shares_address
    }
}

impl PodTerm {
    /// Any `namespaceSelector` is read as all namespaces, which is the cautious reading of another
    /// pod's anti-affinity. A pod that has a narrower one is not placed by this scheduler.
    pub(super) fn of(pod: &Pod, term: &PodAffinityTerm) -> Self {
        let selector =
            like_pod(pod, parse(term.label_selector.as_ref()), "In", &term.match_label_keys);
        let named = term.namespaces.clone().filter(|names| !names.is_empty());
        let named = named.unwrap_or_else(|| vec![pod.meta.namespace().to_owned()]);
        Self {
            selector: like_pod(pod, selector, "NotIn", &term.mismatch_label_keys),
            namespaces: term.namespace_selector.is_none().then_some(named),
            topology_key: term.topology_key.clone(),
        }
    }

    pub(super) fn chooses(&self, pod: &Pod) -> bool {
        let is_named = |names: &Vec<String>| names.iter().any(|name| name == pod.meta.namespace());
        self.namespaces.as_ref().is_none_or(is_named)
            && self.selector.as_ref().is_some_and(|selector| pod.meta.labels.satisfy(selector))
    }
}

pub(super) fn parse(selector: Option<&LabelSelector>) -> Option<Selector> {
    Selector::try_from(selector?).ok()
}

/// Narrows `selector` by the values that `pod` has for `keys`.
pub(super) fn like_pod(
    pod: &Pod,
    selector: Option<Selector>,
    operator: &str,
    keys: &Option<Vec<String>>,
) -> Option<Selector> {
    let mut labels = keys.iter().flatten().filter_map(|key| Some((key, pod.meta.labels.get(key)?)));
    labels.try_fold(selector?, |selector, (key, value)| {
        selector.require(key, operator, &[value]).ok()
    })
}

/// The first constraint of `pod` that this scheduler cannot check.
pub(super) fn unknown_constraint(pod: &Pod) -> Option<&'static str> {
    let affinity = pod.spec.affinity.as_deref();
    let near = affinity.and_then(|it| {
        it.pod_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
    });
    let apart = affinity.and_then(|it| {
        it.pod_anti_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
    });
    let terms = || near.into_iter().chain(apart).flatten();
    let is_narrow =
        |selector: &LabelSelector| parse(Some(selector)).is_none_or(|it| !it.is_empty());
    let spreads = pod.spec.topology_spread_constraints.iter().flat_map(|it| &it.label_selector);
    let mut selectors = terms().flat_map(|term| &term.label_selector).chain(spreads);
    if !pod.spec.resource_claims.is_empty() {
        Some("resourceClaims")
    } else if pod.spec.volumes.iter().any(|volume| volume.inline_disk.is_some()) {
        Some("disks that are named in the pod and not through a claim")
    } else if terms().flat_map(|term| &term.namespace_selector).any(is_narrow) {
        Some("a namespaceSelector in pod affinity")
    } else {
        selectors.any(|it| parse(Some(it)).is_none()).then_some("this malformed labelSelector")
    }
}
