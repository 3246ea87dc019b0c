//! The downward API: what a pod may be told about itself.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{Container, Pod, ResourceFieldSelector};
use steadyloop_kube::Amount;

use super::HOST_ADDRESS;

pub(super) fn field(pod: &Pod, address: Ipv4Addr, path: &str) -> Result<String, String> {
    let (metadata, spec) = (&pod.metadata, pod.spec.as_ref());
    let entry = path.strip_suffix("']").and_then(|path| path.split_once("['"));
    let value = match entry.map_or((path, None), |(map, name)| (map, Some(name))) {
        ("metadata.name", None) => metadata.name.clone(),
        ("metadata.namespace", None) => metadata.namespace.clone(),
        ("metadata.uid", None) => metadata.uid.clone(),
        ("metadata.labels", name) => from_map(metadata.labels.as_ref(), name),
        ("metadata.annotations", name) => from_map(metadata.annotations.as_ref(), name),
        ("spec.nodeName", None) => spec.and_then(|spec| spec.node_name.clone()),
        ("spec.serviceAccountName", None) => spec.and_then(|it| it.service_account_name.clone()),
        ("status.podIP" | "status.podIPs", None) => Some(address.to_string()),
        ("status.hostIP" | "status.hostIPs", None) => Some(HOST_ADDRESS.to_string()),
        _ => return Err(format!("fieldPath {path:?} is not one that the downward API has")),
    };
    Ok(value.unwrap_or_default())
}

/// A request or a limit in units of the divisor, rounded up. One that is not set is 0.
pub(super) fn resource(pod: &Pod, own_container: &str, selector: &ResourceFieldSelector) -> String {
    let name =
        selector.container_name.as_deref().filter(|it| !it.is_empty()).unwrap_or(own_container);
    let mut containers = pod
        .spec
        .iter()
        .flat_map(|it| it.containers.iter().chain(it.init_containers.iter().flatten()));
    let container = containers.find(|container| container.name == name);
    let millis = container.and_then(|it| amount(it, &selector.resource)).map_or(0, Amount::millis);
    let divisor = selector.divisor.as_ref().and_then(|divisor| Amount::try_from(divisor).ok());
    let divisor = divisor.map(Amount::millis).filter(|millis| *millis > 0).unwrap_or(1000);
    millis.unsigned_abs().div_ceil(divisor.unsigned_abs()).to_string()
}

/// `path` is such as `limits.memory`.
pub(super) fn amount(container: &Container, path: &str) -> Option<Amount> {
    let (resources, (side, name)) = (container.resources.as_ref()?, path.split_once('.')?);
    let amounts = if side == "limits" { &resources.limits } else { &resources.requests };
    Amount::try_from(amounts.as_ref()?.get(name)?).ok()
}

fn from_map(map: Option<&BTreeMap<String, String>>, name: Option<&str>) -> Option<String> {
    let Some(name) = name else {
        let lines: Vec<_> = map?.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
        return Some(lines.join("\n"));
    };
    map?.get(name).cloned()
}
