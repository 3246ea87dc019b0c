//! Services, their endpoints, and Ingresses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use steadyloop_types::Name;

use super::{metadata, port, unique};
use crate::model::Value;
use crate::rules::Field;

pub(super) fn service(spec: Field) {
    let (kind, address, ports) =
        (spec.at("type").text(), spec.field("clusterIP"), spec.field("ports"));
    if kind == "ExternalName" {
        spec.field("externalName").required();
        if address.is_set() {
            spec.field("clusterIPs").forbidden("may not be set for ExternalName services");
        }
    } else if address.text() == "None" {
        let why = format_args!("may not be None for {kind} services");
        spec.field("clusterIPs[0]").must(kind == "ClusterIP", why);
    } else {
        ports.required();
    }
    metadata::labels(spec.field("selector"));
    named_ports(ports);
    let mut numbers = BTreeSet::new();
    for each in ports.each() {
        port(each.field("port"));
        port(each.field("targetPort"));
        if !numbers.insert((each.at("port").int(), each.at("protocol").text().to_owned())) {
            each.duplicate();
        }
        if kind == "ClusterIP" && each.field("nodePort").is_set() {
            each.field("nodePort").forbidden("may not be used when `type` is ClusterIP");
        }
    }
}

pub(super) fn service_change(service: Field, old: &Value) {
    let (before, now) = (old.at("spec.clusterIP"), service.at("spec.clusterIP"));
    let kept = before.is_null() || now.is_null() || before == now;
    service.field("spec.clusterIPs[0]").must(kept, "may not change once set");
}

fn named_ports(ports: Field) {
    unique(ports, "name", &mut BTreeSet::new());
    for each in ports.each() {
        let name = each.field("name");
        name.named(Name::DnsLabel);
        if ports.items().len() > 1 && !name.is_set() {
            name.missing("when there are several ports");
        }
    }
}

pub(super) fn endpoints(object: Field, loopback: bool) {
    for subset in object.field("subsets").each() {
        let lists = [subset.field("addresses"), subset.field("notReadyAddresses")];
        if !lists.iter().any(Field::is_set) {
            subset.missing("must specify `addresses` or `notReadyAddresses`");
        }
        for address in lists.iter().flat_map(Field::each) {
            endpoint_address(address.field("ip"), loopback);
            location(address);
        }
        named_ports(subset.field("ports"));
        subset.field("ports").each().for_each(|each| port(each.field("port")));
    }
}

pub(super) fn endpoint_slice(object: Field, loopback: bool) {
    let (family, endpoints) = (object.field("addressType"), object.field("endpoints"));
    family.required();
    endpoints.must(endpoints.items().len() <= 1000, "must have at most 1000 items");
    for endpoint in endpoints.each() {
        let addresses = endpoint.field("addresses");
        addresses.required();
        for address in addresses.each().filter(|_| family.text() != "FQDN") {
            endpoint_address(address, loopback);
            let fits = address.text().contains(':') == (family.text() == "IPv6");
            address.must(fits, format_args!("must be an {} address", family.text()));
        }
        location(endpoint);
    }
    unique(object.field("ports"), "name", &mut BTreeSet::new());
}

fn location(endpoint: Field) {
    endpoint.field("hostname").named(Name::DnsLabel);
    let node = endpoint.field("nodeName");
    if let Some(name) = node.as_str() {
        node.spells(name, Name::Subdomain);
    }
}

fn endpoint_address(field: Field, loopback: bool) {
    let Ok(address) = field.text().parse::<IpAddr>() else {
        return field.invalid("must be an IP address");
    };
    let link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    field.must(!address.is_unspecified() && !link_local, "may not be unspecified or link-local");
    field.must(loopback || !address.is_loopback(), "may not be in the loopback range");
}

pub(super) fn ingress(spec: Field) {
    let routes = spec.field("rules").is_set() || spec.field("defaultBackend").is_set();
    spec.must(routes, "either `defaultBackend` or `rules` must be specified");
    for rule in spec.field("rules").each() {
        for path in rule.field("http.paths").each() {
            path.field("pathType").required();
            let backend = path.field("backend");
            backend.must(backend.entries().count() == 1, "must have one of service and resource");
        }
    }
}
