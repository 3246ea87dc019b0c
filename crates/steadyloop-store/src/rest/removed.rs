//! API versions that Kubernetes no longer has, and what took their place.

use crate::model::{StatusError, api_version, builtins};

/// The answer for a resource, or a whole API version, that is not served.
pub(super) fn not_served(group: &str, version: &str, plural: Option<&str>) -> StatusError {
    let asked = api_version(group, version);
    let successors = successors(group, version, plural);
    let what = plural.map_or_else(|| asked.clone(), |plural| format!("{plural} in {asked}"));
    StatusError::not_served(match (plural, &successors[..]) {
        (Some("podsecuritypolicies"), _) => {
            format!("{what} were removed from Kubernetes; use Pod Security Admission")
        }
        (_, []) => format!("the server could not find the requested resource: {what}"),
        _ => format!("{what} is not served; use {}", successors.join(" or ")),
    })
}

/// The served API versions that an old one's resources moved to.
fn successors(group: &str, version: &str, plural: Option<&str>) -> Vec<&'static str> {
    const LEFT_EXTENSIONS: [&str; 5] =
        ["daemonsets", "deployments", "ingresses", "networkpolicies", "replicasets"];
    let mut found: Vec<_> = (builtins().iter())
        .filter(|each| each.version != version || each.group != group)
        .filter(|each| each.group == group || LEFT_EXTENSIONS.contains(&&*each.plural))
        .filter(|each| match plural {
            Some(plural) => each.plural == plural,
            None => each.group == group || group == "extensions",
        })
        .filter(|each| each.group != "autoscaling" || each.api_version == each.stored_version)
        .map(|each| &*each.api_version)
        .collect();
    found.dedup();
    found
}
