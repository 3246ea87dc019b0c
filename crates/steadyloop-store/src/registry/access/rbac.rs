//! What roles and their bindings allow.

use std::collections::BTreeSet;

use crate::model::{Resource, Result, StatusError, User, Value, key, quote, selector_in};
use crate::storage::ClusterState;

const CLUSTER_ROLES: &str = "clusterroles.rbac.authorization.k8s.io";
const ROLES: &str = "roles.rbac.authorization.k8s.io";
const CLUSTER_BINDINGS: &str = "clusterrolebindings.rbac.authorization.k8s.io";
pub(super) const BINDINGS: &str = "rolebindings.rbac.authorization.k8s.io";

/// What a user wants to do. An empty string stands for a part that is left out.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attributes<'a> {
    pub(crate) verb: &'a str,
    pub(crate) group: &'a str,
    pub(crate) resource: &'a str,
    pub(crate) subresource: &'a str,
    pub(crate) namespace: &'a str,
    pub(crate) name: &'a str,
    /// In place of all but the verb, for a request that is not about objects.
    pub(crate) path: Option<&'a str>,
}

/// The bindings that apply to one user in one namespace.
pub(super) struct Grants(Vec<Grant>);

pub(super) struct Grant {
    pub(super) binding: Value,
    pub(super) subject: Value,
    /// `None` if the binding's role does not exist.
    rules: Option<Vec<Value>>,
}

impl<'a> Attributes<'a> {
    pub(crate) fn on(resource: &'a Resource) -> Self {
        Self { group: &resource.group, resource: &resource.plural, ..Self::default() }
    }

    fn is_allowed_by(&self, rule: &Value) -> bool {
        let lists = |field: &str, wanted: &str| rule[field].holds("*") || rule[field].holds(wanted);
        if !lists("verbs", self.verb) {
            return false;
        }
        if let Some(path) = self.path {
            let mut urls = rule["nonResourceURLs"].items().iter().map(Value::text);
            return urls.any(|url| {
                url == path || url.ends_with('*') && path.starts_with(url.trim_end_matches('*'))
            });
        }
        let covers = |listed: &Value| match listed.text().split_once('/') {
            None => listed == "*" || listed == self.resource && self.subresource.is_empty(),
            Some((_, "")) => false,
            Some((resource, subresource)) => {
                subresource == self.subresource && [self.resource, "*"].contains(&resource)
            }
        };
        let names: &Value = &rule["resourceNames"];
        lists("apiGroups", self.group)
            && rule["resources"].items().iter().any(covers)
            && (names.items().is_empty() || names.holds(self.name))
    }

    /// Such as `pods/log`.
    pub(super) fn full_resource(&self) -> String {
        let slash = if self.subresource.is_empty() { "" } else { "/" };
        [self.resource, slash, self.subresource].concat()
    }

    /// In a real server's words, which programs match on.
    fn refusal(&self, user: &User, remark: &str) -> StatusError {
        let Self { verb, group, resource, namespace, name, .. } = *self;
        let scope: String = match namespace {
            "" => "at the cluster scope".into(),
            _ => format!("in the namespace {:?}", quote(namespace)),
        };
        let why = format!(
            "User {:?} cannot {verb} resource {:?} in API group {group:?} {scope}{remark}",
            quote(&user.name),
            self.full_resource()
        );
        StatusError::unauthorized_for(group, resource, quote(name), &why)
    }
}

impl Grants {
    /// With an empty `namespace`, only the cluster's bindings apply.
    pub(super) fn of(state: &ClusterState, user: &User, namespace: &str) -> Self {
        let local = (!namespace.is_empty()).then(|| state.objects(BINDINGS, namespace, ""));
        let bindings = state.objects(CLUSTER_BINDINGS, "", "").chain(local.into_iter().flatten());
        let grants = bindings.filter_map(|binding| {
            let home: &str = binding.namespace();
            let mut subjects = binding.value["subjects"].items().iter();
            let subject: Value = subjects.find(|subject| names(subject, home, user))?.clone();
            let rules = rules_of(state, &binding.value["roleRef"], home);
            Some(Grant { binding: binding.value.clone(), subject, rules })
        });
        Self(grants.collect())
    }

    pub(super) fn allowing(&self, attributes: Attributes) -> Option<&Grant> {
        let allows = |rule: &Value| attributes.is_allowed_by(rule);
        self.0.iter().find(|grant| grant.rules.iter().flatten().any(allows))
    }

    pub(super) fn require(&self, user: &User, attributes: Attributes) -> Result<()> {
        if self.allowing(attributes).is_some() {
            return Ok(());
        }
        let remark = self.missing_role().map(|why| format!(": RBAC: {why}"));
        Err(attributes.refusal(user, &remark.unwrap_or_default()))
    }

    pub(super) fn rules(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().flat_map(|grant| grant.rules.iter().flatten())
    }

    /// Says which role a binding names in vain, if one does.
    pub(super) fn missing_role(&self) -> Option<String> {
        let role: &Value = &self.0.iter().find(|grant| grant.rules.is_none())?.binding["roleRef"];
        let kind: String = role["kind"].text().to_lowercase();
        Some(format!("{kind}.rbac.authorization.k8s.io {} not found", role["name"]))
    }
}

/// Whether a subject of a binding in the namespace `home` is `user`, or one of its groups.
fn names(subject: &Value, home: &str, user: &User) -> bool {
    let name: &str = subject["name"].text();
    match subject["kind"].text() {
        "User" => name == user.name,
        "Group" => user.is_in(name),
        "ServiceAccount" => {
            user.account() == Some((subject["namespace"].as_str().unwrap_or(home), name))
        }
        _ => false,
    }
}

/// The rules of the role that a binding in the namespace `home` refers to, if it exists.
pub(super) fn rules_of(state: &ClusterState, reference: &Value, home: &str) -> Option<Vec<Value>> {
    let name: &str = reference["name"].text();
    let role = match reference["kind"].text() {
        "Role" => state.get(ROLES, &key(home, name)),
        _ => state.get(CLUSTER_ROLES, &key("", name)),
    };
    // An aggregated role is resolved here, so that it needs no controller and is never behind.
    let mut open = vec![role?];
    let mut seen = BTreeSet::from([name]);
    let mut rules: Vec<Value> = Vec::new();
    while let Some(role) = open.pop() {
        let Some(aggregation) = role.value.get("aggregationRule") else {
            rules.extend_from_slice(role.value["rules"].items());
            continue;
        };
        let selectors = aggregation["clusterRoleSelectors"].items().iter();
        for selector in selectors.filter_map(|selector| selector_in(selector).ok()) {
            open.extend(state.objects(CLUSTER_ROLES, "", "").filter(|other| {
                selector.matches_with(|key| other.value["metadata"]["labels"][key].as_str())
                    && seen.insert(other.name())
            }));
        }
    }
    Some(rules)
}
