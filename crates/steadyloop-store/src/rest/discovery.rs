//! The documents that tell clients what is served.

use std::borrow::Cow;
use std::cmp::Reverse;

use crate::model::{Catalog, Resource, Result, StatusError, Value, api_version, json};

const VERBS: [&str; 8] =
    ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];

pub(crate) fn discovery_document(catalog: &Catalog, path: &[Cow<str>]) -> Result<Value> {
    let unknown = || StatusError::not_served(format!("/{} is not served", path.join("/")));
    match path.iter().map(Cow::as_ref).collect::<Vec<_>>()[..] {
        ["version"] => Ok(version()),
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
