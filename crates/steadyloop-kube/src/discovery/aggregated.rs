//! Aggregated discovery (`apidiscovery.k8s.io/v2`), which has every group's kinds in one answer.

use kube_core::Status;
use serde::Deserialize;

use super::Served;
use crate::error::Result;
use crate::kind::Kind;
use crate::wire;

/// A server without aggregated discovery falls back to plain JSON, and returns an `APIGroupList`.
pub(super) const ACCEPT: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupList {
    kind: String,
    items: Option<Vec<Group>>,
}

#[derive(Deserialize)]
struct Group {
    metadata: GroupName,
    /// The most preferred comes first.
    versions: Option<Vec<Version>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupName {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    freshness: String,
    resources: Option<Vec<Resource>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Resource {
    resource: String,
    /// Missing or empty for a resource that has only subresources.
    response_kind: Option<ResponseKind>,
    scope: String,
    verbs: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

/// An API version, with its kinds or the reason that they are unknown.
type GroupVersion = (String, Result<Served>);

/// What the answer from `/apis` lists, or `None` if it is not in the aggregated form.
pub(super) fn group_versions(answer: &str) -> Result<Option<Vec<GroupVersion>>> {
    let list: GroupList = wire::decode(answer)?;
    if list.kind != "APIGroupDiscoveryList" {
        return Ok(None);
    }
    let mut versions = Vec::new();
    for group in list.items.unwrap_or_default() {
        for version in group.versions.unwrap_or_default() {
            let api_version = format!("{}/{}", group.metadata.name, version.version);
            let served = version.served(&api_version);
            versions.push((api_version, served));
        }
    }
    Ok(Some(versions))
}

impl Version {
    fn served(self, api_version: &str) -> Result<Served> {
        if self.freshness == "Stale" {
            // 503 is what a discovery request for this one group version would get.
            let message =
                format!("the discovery of {api_version} is stale: its server does not answer");
            return Err(Status::failure(&message, "ServiceUnavailable").with_code(503).into());
        }
        let served = self.resources.into_iter().flatten().filter_map(|resource| {
            let name = resource
                .response_kind
                .map(|response| response.kind)
                .filter(|name| !name.is_empty())?;
            let is_namespaced = resource.scope == "Namespaced";
            let kind = Kind::named(api_version, &name, &resource.resource, is_namespaced);
            Some((kind, resource.verbs.unwrap_or_default()))
        });
        Ok(served.collect())
    }
}
