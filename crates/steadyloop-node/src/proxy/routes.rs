//! Works out, from a Service and its endpoints, where to listen and where to forward.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Endpoints, Service, ServicePort, ServiceSpec};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};

/// Kubernetes' default for `sessionAffinityConfig.clientIP.timeoutSeconds`.
const USUAL_AFFINITY_SECONDS: i32 = 10_800;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protocol {
    Tcp,
    Udp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Port {
    pub(super) protocol: Protocol,
    pub(super) address: SocketAddr,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Route {
    /// Sorted, and without duplicates.
    pub(super) endpoints: Vec<SocketAddr>,
    /// How long an idle client stays with its endpoint.
    pub(super) affinity: Option<Duration>,
}

/// `endpoints` count only for a service that has no slices.
pub(super) fn of_service(
    service: &Service,
    slices: &[Arc<EndpointSlice>],
    endpoints: Option<&Endpoints>,
) -> BTreeMap<Port, Route> {
    let Some(spec) = &service.spec else { return BTreeMap::new() };
    let route_of = |port: &ServicePort| {
        let protocol = match port.protocol.as_deref().unwrap_or("TCP") {
            "TCP" => Protocol::Tcp,
            "UDP" => Protocol::Udp,
            _ => return None,
        };
        let address = socket_address(spec.cluster_ip.as_deref()?, port.port)?;
        let name = port.name.as_deref().unwrap_or_default();
        let mut targets: BTreeSet<_> = match endpoints {
            Some(endpoints) if slices.is_empty() => listed(endpoints, name),
            _ => slices.iter().flat_map(|slice| sliced(slice, name)).collect(),
        };
        // The proxy would dial itself without end.
        targets.remove(&address);
        let route = Route { endpoints: targets.into_iter().collect(), affinity: affinity(spec) };
        Some((Port { protocol, address }, route))
    };
    spec.ports.iter().flatten().filter_map(route_of).collect()
}

/// Takes out every address that is not loopback, and returns them.
pub(super) fn keep_to_loopback(routes: &mut BTreeMap<Port, Route>) -> Vec<SocketAddr> {
    let is_remote = |address: &SocketAddr| !address.ip().is_loopback();
    let ports = routes.extract_if(.., |port, _| is_remote(&port.address));
    let mut remote: Vec<_> = ports.map(|(port, _)| port.address).collect();
    for route in routes.values_mut() {
        remote.extend(route.endpoints.extract_if(.., |address| is_remote(address)));
    }
    remote
}

fn affinity(spec: &ServiceSpec) -> Option<Duration> {
    let config = spec.session_affinity_config.as_ref();
    let seconds = config.and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
    let seconds = seconds.unwrap_or(USUAL_AFFINITY_SECONDS).unsigned_abs();
    (spec.session_affinity.as_deref() == Some("ClientIP"))
        .then(|| Duration::from_secs(seconds.into()))
}

fn sliced(slice: &EndpointSlice, name: &str) -> Vec<SocketAddr> {
    let mut ports = slice.ports.iter().flatten();
    let port = ports.find(|port| port.name.as_deref().unwrap_or_default() == name);
    let target = |endpoint: &Endpoint| {
        let is_ready = endpoint.conditions.as_ref().and_then(|it| it.ready).unwrap_or(true);
        socket_address(endpoint.addresses.first()?, port?.port?).filter(|_| is_ready)
    };
    // The field is an `Option` from Kubernetes 1.36, and the final program picks the version.
    let endpoints: Option<&Vec<Endpoint>> = (&slice.endpoints).into();
    endpoints.into_iter().flatten().filter_map(target).collect()
}

fn listed(endpoints: &Endpoints, name: &str) -> BTreeSet<SocketAddr> {
    let targets = endpoints.subsets.iter().flatten().flat_map(|subset| {
        let mut ports = subset.ports.iter().flatten();
        let port = ports.find(|port| port.name.as_deref().unwrap_or_default() == name);
        let addresses = subset.addresses.iter().flatten();
        addresses.filter_map(move |address| socket_address(&address.ip, port?.port))
    });
    targets.collect()
}

fn socket_address(ip: &str, port: i32) -> Option<SocketAddr> {
    Some(SocketAddr::new(ip.parse::<IpAddr>().ok()?, port.try_into().ok()?))
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protocol = if self.protocol == Protocol::Tcp { "tcp" } else { "udp" };
        write!(f, "{}/{protocol}", self.address)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn routes(cluster_ip: &str, ips: &[&str]) -> BTreeMap<Port, Route> {
        let service = json!({ "spec": { "clusterIP": cluster_ip, "ports": [{ "port": 80 }] } });
        let addresses: Vec<_> = ips.iter().map(|ip| json!({ "ip": ip })).collect();
        let endpoints =
            json!({ "subsets": [{ "addresses": addresses, "ports": [{ "port": 80 }] }] });
        let endpoints = from_value(endpoints).unwrap();
        let mut routes = of_service(&from_value(service).unwrap(), &[], Some(&endpoints));
        keep_to_loopback(&mut routes);
        routes
    }

    #[test]
    fn neither_a_remote_address_nor_the_service_itself_is_an_endpoint() {
        let routes = routes("127.1.0.1", &["192.0.2.7", "0.0.0.0", "127.1.0.1", "127.2.0.1"]);
        let endpoints: Vec<_> = routes.into_values().flat_map(|route| route.endpoints).collect();
        assert_eq!(endpoints, ["127.2.0.1:80".parse().unwrap()]);
    }

    #[test]
    fn a_remote_or_headless_service_gets_no_listener() {
        for cluster_ip in ["192.0.2.7", "0.0.0.0", "None", ""] {
            assert_eq!(routes(cluster_ip, &["127.2.0.1"]), BTreeMap::new());
        }
    }
}
