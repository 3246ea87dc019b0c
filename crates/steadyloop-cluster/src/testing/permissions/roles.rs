//! From what a test needed to what a program needs, and from that to roles.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::access::{Access, RBAC_GROUP};

/// A role and its binding for the whole cluster and for each namespace, wherever one is needed.
pub(super) fn manifests(name: &str, home: &str, needed: &BTreeSet<Access>) -> Vec<Value> {
    let mut by_namespace: BTreeMap<String, Vec<Access>> = BTreeMap::new();
    for access in grants(home, needed) {
        by_namespace.entry(access.namespace.clone()).or_default().push(access);
    }
    let api_version = format!("{RBAC_GROUP}/v1");
    let role_and_binding = |(namespace, grants): (String, Vec<Access>)| {
        let (kind, metadata) = match &*namespace {
            "" => ("ClusterRole", json!({ "name": name })),
            _ => ("Role", json!({ "name": name, "namespace": namespace })),
        };
        let binding = json!({
            "apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": { "apiGroup": RBAC_GROUP, "kind": kind, "name": name },
            "subjects": [{ "kind": "ServiceAccount", "name": name, "namespace": home }],
        });
        [
            json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules(&grants) }),
            binding,
        ]
    };
    by_namespace.into_iter().flat_map(role_and_binding).collect()
}

fn grants(home: &str, needed: &BTreeSet<Access>) -> Vec<Access> {
    let watches = Vec::from_iter(needed.iter().filter(|access| access.verb == "watch"));
    let roams = watches.iter().any(|watch| watch.namespace.is_empty() && watch.name.is_empty());
    let widen = |mut access: Access| {
        let is_watched_in_place = watches.iter().any(|watch| {
            (&watch.namespace, &watch.group, watch.plural())
                == (&access.namespace, &access.group, access.plural())
        });
        let is_watched_everywhere =
            watches.iter().any(|watch| watch.namespace.is_empty() && is_among(&access, watch));
        // A watch of another resource proves nothing: the test's objects may be in its namespace too.
        let is_namespace_fixed = !roams
            || access.namespace.is_empty()
            || access.namespace == home
            || is_watched_in_place && !is_watched_everywhere;
        let is_watched_as =
            |name: &str| watches.iter().any(|watch| watch.name == name && is_among(&access, watch));
        // Other names come from the test's objects, and say nothing about those of a real cluster.
        let is_name_fixed = match (&*access.resource, &*access.verb) {
            ("clusterroles", "bind") => true,
            _ if is_watched_as(&access.name) => true,
            ("leases" | "customresourcedefinitions", _) => is_namespace_fixed && !is_watched_as(""),
            _ => false,
        };
        if !is_name_fixed {
            access.name.clear();
        }
        if !is_namespace_fixed {
            access.namespace.clear();
        }
        access
    };
    let with_follow_ups =
        needed.iter().flat_map(|access| follow_ups(access, needed)).chain(needed.clone());
    let all = BTreeSet::from_iter(with_follow_ups.map(widen));
    let is_redundant =
        |access: &Access| all.iter().any(|other| other != access && other.allows(access));
    all.iter().filter(|access| !is_redundant(access)).cloned().collect()
}

/// Whether the object of `access` is among those of `watch`.
fn is_among(access: &Access, watch: &Access) -> bool {
    watch.allows(&Access { resource: access.plural().to_owned(), ..access.with_verb("watch") })
}

/// The requests that may follow `access` after a fault or in time. They are granted whether or not a
/// seed brought them about, so that the roles do not depend on luck.
fn follow_ups(access: &Access, needed: &BTreeSet<Access>) -> Vec<Access> {
    let unnamed = |verb: &str| Access { name: String::new(), ..access.with_verb(verb) };
    let mut follow_ups = match (&*access.group, &*access.resource, &*access.verb) {
        // A repeated event is a patch, and one that has expired is made again.
        ("", "events", "create" | "patch") => vec![unnamed("create"), unnamed("patch")],
        // Each sharded replica has a Lease named for its identity, and removes those that expire.
        ("coordination.k8s.io", "leases", _) if is_shard_member(&access.name) => {
            ["get", "update", "delete"].map(unnamed).into()
        }
        // A WebSocket is opened by a GET, but from Kubernetes 1.35 on it needs `create` as well.
        ("", "pods/exec" | "pods/attach" | "pods/portforward", _) => {
            return vec![access.with_verb("get"), access.with_verb("create")];
        }
        _ => Vec::new(),
    };
    // An informer reads the object of a write that is in doubt.
    let is_write = matches!(&*access.verb, "create" | "update" | "patch" | "delete");
    let is_watched = needed.iter().any(|watch| watch.verb == "watch" && is_among(access, watch));
    if is_write && is_watched && !access.resource.ends_with("/finalizers") {
        follow_ups.push(Access { resource: access.plural().to_owned(), ..access.with_verb("get") });
    }
    follow_ups
}

/// Whether a Lease is called `NAME-member-DIGEST-of-COUNT`, with a count of shards.
fn is_shard_member(lease: &str) -> bool {
    let suffix = lease.rsplit_once("-member-").and_then(|(_, suffix)| suffix.split_once("-of-"));
    suffix.is_some_and(|(digest, count)| {
        digest.len() == 16
            && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
            && count.parse::<usize>().is_ok()
    })
}

/// One rule for the resources of a group that have the same name and verbs.
fn rules(grants: &[Access]) -> Vec<Value> {
    let mut verbs: BTreeMap<[&str; 3], Vec<&str>> = BTreeMap::new();
    for Access { group, resource, name, verb, .. } in grants {
        verbs.entry([group, resource, name]).or_default().push(verb);
    }
    let mut rules: Vec<Value> = Vec::new();
    for ([group, resource, name], verbs) in verbs {
        let mut rule = json!({ "apiGroups": [group], "resources": [], "verbs": verbs });
        if !name.is_empty() {
            rule["resourceNames"] = json!([name]);
        }
        let is_alike = |other: &Value| {
            ["apiGroups", "resourceNames", "verbs"].iter().all(|field| other[field] == rule[field])
        };
        let position = rules.iter().position(is_alike).unwrap_or(rules.len());
        if position == rules.len() {
            rules.push(rule);
        }
        rules[position]["resources"]
            .as_array_mut()
            .expect("it was made a list")
            .push(resource.into());
    }
    rules
}
