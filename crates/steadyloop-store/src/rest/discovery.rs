//! The documents that tell clients what is served.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use http::Request;
use http::header::ACCEPT;

use crate::model::{Catalog, Resource, Result, StatusError, Value, api_version, json};

const VERBS: [&str; 8] =
    ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];

pub(super) const AGGREGATED: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// A request for a discovery document.
pub(crate) struct Discovery<'a> {
    pub(super) path: Vec<Cow<'a, str>>,
    /// Whether it asks for every group's resources in one answer.
    pub(super) is_aggregated: bool,
}

pub(super) fn wants_aggregated(request: &Request<Vec<u8>>) -> bool {
    let is_aggregated = |range: &str| {
        AGGREGATED.split(';').all(|wanted| range.split(';').any(|part| part.trim() == wanted))
    };
    let accepted = || request.headers().get(ACCEPT)?.to_str().ok();
    matches!(request.uri().path().trim_end_matches('/'), "/api" | "/apis")
        && accepted().is_some_and(|ranges| ranges.split(',').any(is_aggregated))
}

pub(crate) fn discovery_document(catalog: &Catalog, request: &Discovery) -> Result<Value> {
    let Discovery { path, is_aggregated } = request;
    let unknown = || {
        StatusError::not_served(format!(
            "the server could not find the requested resource: /{}",
            path.join("/")
        ))
    };
    match path.iter().map(Cow::as_ref).collect::<Vec<_>>()[..] {
        ["version"] => Ok(version()),
        ["api"] if *is_aggregated => {
            aggregated(catalog, &[json!({ "versions": [{ "version": "v1" }] })])
        }
        ["apis"] if *is_aggregated => aggregated(catalog, &groups(catalog)),
        ["api"] => Ok(json!({
            "kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": [],
        })),
        ["apis"] => {
            Ok(json!({ "apiVersion": "v1", "kind": "APIGroupList", "groups": groups(catalog) }))
        }
        ["apis", name] => {
            let group = groups(catalog).into_iter().find(|group| group["name"] == name);
            let mut group = group.ok_or_else(unknown)?;
            group.set("apiVersion", "v1");
            group.set("kind", "APIGroup");
            Ok(group)
        }
        ["api", version] => resource_list(catalog, "", version),
        ["apis", group, version] => resource_list(catalog, group, version),
        _ => Err(unknown()),
    }
}

/// What the documents of these groups' versions say, in one.
fn aggregated(catalog: &Catalog, groups: &[Value]) -> Result<Value> {
    let mut items = Vec::new();
    for group in groups {
        let mut item = json!({ "metadata": {} });
        item["metadata"].copy("name", group);
        for version in group["versions"].items().iter().map(|each| each["version"].text()) {
            let list = resource_list(catalog, group["name"].text(), version)?;
            let resources = aggregated_resources(list["resources"].items());
            item.append(
                "versions",
                json!({ "version": version, "resources": resources, "freshness": "Current" }),
            );
        }
        items.push(item);
    }
    Ok(json!({
        "apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "metadata": {},
        "items": items,
    }))
}

fn aggregated_resources(entries: &[Value]) -> Vec<Value> {
    let mut resources: BTreeMap<&str, Value> = BTreeMap::new();
    for entry in entries {
        let kind = json!({ "group": entry["group"].text(), "version": entry["version"].text(), "kind": entry["kind"] });
        let mut described = json!({ "responseKind": kind, "verbs": entry["verbs"] });
        if let Some((parent, subresource)) = entry["name"].text().split_once('/') {
            described.set("subresource", subresource);
            resources.entry(parent).or_default().append("subresources", described);
            continue;
        }
        described.set("resource", entry["name"].clone());
        described.set("singularResource", entry["singularName"].clone());
        described
            .set("scope", if entry["namespaced"].is_true() { "Namespaced" } else { "Cluster" });
        described.copy("shortNames", entry);
        described.copy("categories", entry);
        resources.insert(entry["name"].text(), described);
    }
    resources.into_values().collect()
}

fn version() -> Value {
    json!({
        "major": "1", "minor": "34", "gitVersion": "v1.34.0+steadyloop", "gitCommit": "",
        "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "rustc",
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
    })
}

fn groups(catalog: &Catalog) -> Vec<Value> {
    let mut groups: Vec<(&str, Vec<&Resource>)> = Vec::new();
    for resource in catalog.all().filter(|resource| !resource.group.is_empty()) {
        match groups.iter_mut().find(|(name, _)| *name == resource.group) {
            Some((_, resources)) => resources.push(resource),
            None => groups.push((&resource.group, vec![resource])),
        }
    }
    let describe = |(name, mut resources): (&str, Vec<&Resource>)| {
        resources.sort_by_key(|each| (Reverse(maturity(&each.version)), &each.version));
        resources.dedup_by_key(|each| &each.version);
        let versions: Vec<_> = (resources.iter())
            .map(|each| json!({ "groupVersion": *each.api_version, "version": each.version }))
            .collect();
        json!({ "name": name, "preferredVersion": versions[0], "versions": versions })
    };
    groups.into_iter().map(describe).collect()
}

/// Orders versions as Kubernetes prefers them: stable over beta over alpha, then by number.
fn maturity(version: &str) -> Option<(u8, u32, u32)> {
    let rest = version.strip_prefix('v')?;
    let (stage, (major, minor)) = (rest.split_once("alpha").map(|numbers| (0, numbers)))
        .or(rest.split_once("beta").map(|numbers| (1, numbers)))
        .unwrap_or((2, (rest, "0")));
    Some((stage, major.parse().ok()?, minor.parse().ok()?))
}

fn resource_list(catalog: &Catalog, group: &str, version: &str) -> Result<Value> {
    let names = |all: &[String]| (!all.is_empty()).then(|| Value::from_iter(all.iter().cloned()));
    let mut entries = Vec::new();
    for resource in catalog.all().filter(|each| each.group == group && each.version == version) {
        let mut entry = entry(resource, &resource.plural, &resource.kind, &VERBS);
        entry.set("singularName", &*resource.singular);
        entry.set("shortNames", names(&resource.short_names));
        entry.set("categories", names(&resource.categories));
        if resource.builtin_kind() == "Namespace" {
            entry.retain_in("verbs", |verb| verb != "deletecollection");
        }
        if resource.is_review() {
            entry.retain_in("verbs", |verb| verb == "create");
        }
        entries.push(entry);
        entries.extend(resource.subresources().map(|name| subresource(resource, name)));
    }
    entries.sort_by(|a, b| a["name"].text().cmp(b["name"].text()));
    if entries.is_empty() {
        return Err(super::removed::not_served(group, version, None));
    }
    Ok(json!({
        "apiVersion": "v1", "kind": "APIResourceList",
        "groupVersion": api_version(group, version), "resources": entries,
    }))
}

fn subresource(resource: &Resource, name: &str) -> Value {
    let (kind, group, verbs): (&str, _, &[&str]) = match name {
        "binding" => ("Binding", None, &["create"]),
        "eviction" => ("Eviction", Some("policy"), &["create"]),
        "token" => ("TokenRequest", Some("authentication.k8s.io"), &["create"]),
        "finalize" => (&resource.kind, None, &["update"]),
        "scale" => ("Scale", Some("autoscaling"), &["get", "patch", "update"]),
        _ => (&resource.kind, None, &["get", "patch", "update"]),
    };
    let mut entry = entry(resource, &format!("{}/{name}", resource.plural), kind, verbs);
    entry.set("group", group);
    entry.set("version", group.map(|_| "v1"));
    entry
}

fn entry(resource: &Resource, name: &str, kind: &str, verbs: &[&str]) -> Value {
    json!({
        "name": name, "singularName": "", "namespaced": resource.namespaced,
        "kind": kind, "verbs": verbs,
    })
}
