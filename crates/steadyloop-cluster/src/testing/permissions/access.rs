//! What kube-apiserver asks its authorizer about a request.

use percent_encoding::percent_decode_str;
use steadyloop_kube::transport::http::{Method, Request};
use steadyloop_store::Store;
use steadyloop_types::tree::Value;

use crate::testing::transport::Target;

pub(super) const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// One question to the authorizer. An empty namespace or name stands for all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Access {
    pub(super) namespace: String,
    pub(super) group: String,
    /// Such as `pods` or `pods/status`.
    pub(super) resource: String,
    pub(super) name: String,
    pub(super) verb: String,
}

impl Access {
    /// `None` for discovery, which every account may read.
    pub(super) fn of<B>(request: &Request<B>) -> Option<Self> {
        let path = request.uri().path();
        let group = match path.split('/').collect::<Vec<_>>()[..] {
            ["", "api", _, _, ..] => "",
            ["", "apis", group, _, _, ..] => group,
            _ => return None,
        };
        let Target { namespace, plural, name, subresource } = Target::of(path);
        let query = |wanted: &str| {
            let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
            pairs.find_map(|(key, value)| (key == wanted).then_some(value))
        };
        let verb = match (request.method().clone(), name) {
            (Method::GET, "") if query("watch").is_some() => "watch",
            (Method::GET, "") => "list",
            (Method::GET, _) => "get",
            (Method::POST, _) => "create",
            (Method::PUT, _) => "update",
            (Method::PATCH, _) => "patch",
            (_, "") => "deletecollection",
            _ => "delete",
        };
        let selector = query("fieldSelector").unwrap_or_default();
        let selected = selector.split(',').find_map(|term| term.strip_prefix("metadata.name="));
        let name = match selected {
            Some(selected) => selected.trim_start_matches('=').into(),
            None => percent_decode_str(name).decode_utf8_lossy(),
        };
        let resource = [plural, subresource].join("/");
        Some(Self::new(namespace, group, resource.trim_end_matches('/'), &name, verb))
    }

    fn new(namespace: &str, group: &str, resource: &str, name: &str, verb: &str) -> Self {
        let [namespace, group, resource, name, verb] =
            [namespace, group, resource, name, verb].map(String::from);
        Self { namespace, group, resource, name, verb }
    }

    pub(super) fn with_verb(&self, verb: &str) -> Self {
        Self { verb: verb.to_owned(), ..self.clone() }
    }

    /// The resource without its subresource.
    pub(super) fn plural(&self) -> &str {
        self.resource.split('/').next().unwrap_or_default()
    }

    /// Whether a role that grants this allows `other`.
    pub(super) fn allows(&self, other: &Self) -> bool {
        (&self.group, &self.resource, &self.verb) == (&other.group, &other.resource, &other.verb)
            && (self.namespace.is_empty() || self.namespace == other.namespace)
            && (self.name.is_empty() || self.name == other.name)
    }

    /// What else this write needed, given what it did to its object since the version `before`.
    pub(super) fn for_effect(&self, store: &Store, before: u64) -> Vec<Self> {
        let changes = store.changes_since(before).unwrap_or_default();
        // The last, because a webhook's handler may have written first.
        let change = changes.iter().rfind(|change| {
            change.resource().split('.').next() == Some(self.plural())
                && (self.name.is_empty() || self.name == change.object().name())
        });
        let is_write = matches!(&*self.verb, "create" | "update" | "patch");
        let Some(change) = change.filter(|_| is_write) else { return Vec::new() };
        let (object, previous) = (change.object().tree(), change.previous().map(|old| old.tree()));
        let mut needed = self.for_owners(store, object, previous);
        if previous.is_none() {
            needed.push(self.with_verb("create"));
        }
        // A test may end before the first renewal.
        if previous.is_none() && self.resource == "leases" {
            needed
                .push(Self { name: change.object().name().to_owned(), ..self.with_verb("update") });
        }
        if self.group == RBAC_GROUP {
            needed.extend(self.for_granting(store, object));
        }
        needed
    }

    /// The demands of the admission plugin `OwnerReferencesPermissionEnforcement`.
    fn for_owners(&self, store: &Store, object: &Value, previous: Option<&Value>) -> Vec<Self> {
        let owners = object.at("metadata.ownerReferences").items();
        let earlier = previous.map_or(&[][..], |old| old.at("metadata.ownerReferences").items());
        let blocks = |owner: &&Value| owner["blockOwnerDeletion"].is_true();
        let is_new =
            |owner: &&Value| !earlier.iter().filter(blocks).any(|old| old["uid"] == owner["uid"]);
        let on_finalizers = |owner: &Value| {
            let api_version = owner["apiVersion"].text();
            let mut kinds = store.resources().into_iter();
            let kind = kinds.find(|kind| {
                kind.api_version() == api_version && kind.kind() == owner["kind"].text()
            })?;
            let namespace = if kind.is_namespaced() { &*self.namespace } else { "" };
            let group = api_version.split_once('/').map_or("", |(group, _)| group);
            let resource = format!("{}/finalizers", kind.plural());
            Some(Self::new(namespace, group, &resource, owner["name"].text(), "update"))
        };
        let delete = (previous.is_some() && owners != earlier).then(|| self.with_verb("delete"));
        owners
            .iter()
            .filter(blocks)
            .filter(is_new)
            .filter_map(on_finalizers)
            .chain(delete)
            .collect()
    }

    /// Whoever writes or binds a role must hold all that it grants. Where that cannot be spelled
    /// out, it takes the verb that waives the check.
    fn for_granting(&self, store: &Store, object: &Value) -> Vec<Self> {
        let reference = &object["roleRef"];
        if reference.is_null() {
            let held = self.granted_by(object);
            return held.unwrap_or_else(|| vec![self.with_verb("escalate")]);
        }
        let (plural, namespace) = match reference["kind"].text() {
            "Role" => ("roles", &*self.namespace),
            _ => ("clusterroles", ""),
        };
        let name = reference["name"].text();
        let roles = store.objects_of(&format!("{plural}.{RBAC_GROUP}"));
        let role = roles.iter().find(|role| (role.namespace(), role.name()) == (namespace, name));
        let held = role.and_then(|role| self.granted_by(role.tree()));
        held.unwrap_or_else(|| vec![Self::new(&self.namespace, RBAC_GROUP, plural, name, "bind")])
    }

    /// `None` if the role has a wildcard or a URL, or gathers the rules of others.
    fn granted_by(&self, role: &Value) -> Option<Vec<Self>> {
        let mut granted = Vec::new();
        for rule in role["rules"].items() {
            let texts = |field: &str| Vec::from_iter(rule[field].items().iter().map(Value::text));
            let [groups, resources, verbs, mut names] =
                ["apiGroups", "resources", "verbs", "resourceNames"].map(texts);
            if resources.is_empty()
                || [&groups[..], &resources, &verbs].concat().concat().contains('*')
            {
                return None;
            }
            if names.is_empty() {
                names.push("");
            }
            for (group, resource) in pairs(&groups, &resources) {
                let access = |(name, verb)| Self::new(&self.namespace, group, resource, name, verb);
                granted.extend(pairs(&names, &verbs).map(access));
            }
        }
        role["aggregationRule"].is_null().then_some(granted)
    }
}

fn pairs<'a>(left: &'a [&str], right: &'a [&str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    left.iter().flat_map(move |first| right.iter().map(move |second| (*first, *second)))
}
