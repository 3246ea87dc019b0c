//! What a write needs beyond the right to its verb: nobody grants what they do not hold.

use super::rbac::{Attributes, BINDINGS, Grants, rules_of};
use crate::model::{Result, StatusError, Value, builtin, json};
use crate::registry::write::Write;

/// How many combinations of verb, group, resource and name the rules of one role may spell.
const MAX_PERMISSIONS: usize = 100_000;
/// How many of the missing ones a refusal lists.
const MAX_LISTED: usize = 10;

impl Write<'_, '_> {
    /// Checks that the request's user may store `new`, which replaces `old` unless it is new.
    pub(in crate::registry) fn authorize_content(
        &self,
        old: Option<&Value>,
        new: &Value,
    ) -> Result<()> {
        let user = self.request.user();
        let kind: &str = self.resource.builtin_kind();
        let is_role: bool = matches!(kind, "Role" | "ClusterRole");
        let is_binding: bool = matches!(kind, "RoleBinding" | "ClusterRoleBinding");
        // The path has a name only if a replace or an apply is what creates the object.
        let is_upsert: bool = old.is_none() && !self.request.name.is_empty();
        if !(is_role || is_binding || is_upsert) || user.is_privileged() {
            return Ok(());
        }
        let (namespace, name) = (&*self.request.namespace, &*self.request.name);
        let grants = self.transaction.read(BINDINGS, |state| Grants::of(state, user, namespace));
        let here = Attributes { namespace, name, ..Attributes::on(self.resource) };
        if is_upsert {
            grants.require(user, Attributes { verb: "create", ..here })?;
        }
        // The garbage collector must be able to edit a role's finalizers and owners.
        let parts = ["rules", "aggregationRule", "subjects", "roleRef", "metadata.labels"];
        if old.is_some_and(|old| parts.iter().all(|part| old.at(part) == new.at(part))) {
            return Ok(());
        }
        let granted: Vec<Value> = if is_binding {
            let reference: &Value = &new["roleRef"];
            let roles = builtin(if reference["kind"] == "Role" { "Role" } else { "ClusterRole" });
            let name: &str = reference["name"].text();
            let bind = Attributes { verb: "bind", resource: &roles.plural, name, ..here };
            if grants.allowing(bind).is_some() {
                return Ok(());
            }
            let rules =
                self.transaction.read(&roles.id, |state| rules_of(state, reference, namespace));
            rules.ok_or_else(|| StatusError::not_found(roles, name))?
        } else if !is_role || grants.allowing(Attributes { verb: "escalate", ..here }).is_some() {
            return Ok(());
        } else if old.into_iter().chain([new]).any(|role| role.get("aggregationRule").is_some()) {
            // It can gather any rule.
            let all = ["*"];
            vec![
                json!({ "verbs": all, "apiGroups": all, "resources": all, "nonResourceURLs": all }),
            ]
        } else {
            new["rules"].items().to_vec()
        };
        let mut asked = granted.iter().flat_map(permissions);
        let missing = asked.by_ref().take(MAX_PERMISSIONS);
        let missing = missing.filter(|permission| grants.allowing(*permission).is_none());
        let missing: Vec<String> = missing.take(MAX_LISTED).map(describe).collect();
        let why = if !missing.is_empty() {
            let missing: String = missing.join("\n");
            format!("is attempting to grant RBAC permissions not currently held:\n{missing}")
        } else if asked.next().is_some() {
            format!("is attempting to grant over {MAX_PERMISSIONS} permissions at once")
        } else {
            return Ok(());
        };
        let groups: Vec<String> = user.groups.iter().map(|group| format!("{group:?}")).collect();
        let why = format_args!("user {:?} (groups=[{}]) {why}", user.name, groups.join(" "));
        Err(StatusError::forbidden(self.resource, new.at("metadata.name").text(), why))
    }
}

/// Each single thing that a rule allows. A `*` stays, so only another `*` covers it.
fn permissions(rule: &Value) -> impl Iterator<Item = Attributes<'_>> {
    let each = move |field: &str| rule[field].items().iter().map(Value::text);
    let unnamed = rule["resourceNames"].items().is_empty().then_some("");
    let has_resources: bool = each("resources").next().is_some();
    each("verbs").flat_map(move |verb| {
        let groups = each("apiGroups").take_while(move |_| has_resources);
        let of_objects = groups.flat_map(move |group| {
            each("resources").flat_map(move |listed| {
                let (resource, subresource) = listed.split_once('/').unwrap_or((listed, ""));
                let whole =
                    Attributes { verb, group, resource, subresource, ..Attributes::default() };
                each("resourceNames").chain(unnamed).map(move |name| Attributes { name, ..whole })
            })
        });
        let of_path = move |path| Attributes { verb, path: Some(path), ..Attributes::default() };
        of_objects.chain(each("nonResourceURLs").map(of_path))
    })
}

fn describe(permission: Attributes) -> String {
    let Attributes { verb, group, name, path, .. } = permission;
    let resource: String = permission.full_resource();
    let what: String = match (path, name) {
        (Some(path), _) => format!("NonResourceURLs:[{path:?}]"),
        (None, "") => format!("APIGroups:[{group:?}], Resources:[{resource:?}]"),
        _ => format!("APIGroups:[{group:?}], Resources:[{resource:?}], ResourceNames:[{name:?}]"),
    };
    crate::model::quote(&format!("{{{what}, Verbs:[{verb:?}]}}")).to_owned()
}
