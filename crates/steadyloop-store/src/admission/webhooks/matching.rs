//! Which writes a webhook has asked to see.

use crate::model::{Resource, Value, selector_in};

/// Whether one of `hook`'s rules covers `operation` on this version of a resource.
pub(super) fn has_rule_for(
    hook: &Value,
    operation: &str,
    resource: &Resource,
    subresource: &str,
) -> bool {
    let scope = if resource.namespaced { "Namespaced" } else { "Cluster" };
    let covers = |pattern: &str, name: &str| pattern == "*" || pattern == name;
    let names_resource = |pattern: &Value| {
        let (plural, part) = pattern.text().split_once('/').unwrap_or((pattern.text(), ""));
        covers(plural, &resource.plural) && covers(part, subresource)
    };
    hook["rules"].items().iter().any(|rule| {
        let lists = |field: &str, name: &str| rule[field].holds("*") || rule[field].holds(name);
        lists("operations", operation)
            && lists("apiGroups", &resource.group)
            && lists("apiVersions", &resource.version)
            && covers(rule["scope"].as_str().unwrap_or("*"), scope)
            && rule["resources"].items().iter().any(names_resource)
    })
}

/// Whether a request meets `hook`'s `matchConditions`, or `None` if that depends on one that is not
/// understood. Only those that exempt an object are: alternatives that are joined by ` || `, each
/// `!has(request.FIELD)` or `request.FIELD != "text"`, of the name or the namespace.
pub(super) fn meets_conditions(hook: &Value, namespace: &str, name: &str) -> Option<bool> {
    let field = |path: &str| match path {
        "request.name" => Some(name),
        "request.namespace" => Some(namespace),
        _ => None,
    };
    let holds = |term: &str| match term.strip_prefix("!has(") {
        Some(rest) => Some(field(rest.strip_suffix(')')?)?.is_empty()),
        None => {
            let (path, literal) = term.split_once(" != ")?;
            Some(field(path)? != serde_json::from_str::<&str>(literal).ok()?)
        }
    };
    let mut verdict: Option<bool> = Some(true);
    for condition in hook["matchConditions"].items() {
        let mut terms = condition["expression"].text().split(" || ");
        match terms.try_fold(false, |any, term| Some(any | holds(term)?)) {
            Some(true) => {}
            Some(false) => return Some(false),
            None => verdict = None,
        }
    }
    verdict
}

pub(super) fn selects_all(selector: &Value) -> bool {
    selector["matchLabels"].fields().is_empty() && selector["matchExpressions"].items().is_empty()
}

/// Whether `object` exists and has the labels. A selector that cannot be read selects nothing.
pub(super) fn selects(selector: &Value, object: &Value) -> bool {
    let labels = object.at("metadata.labels");
    !object.is_null()
        && selector_in(selector).is_ok_and(|parsed| parsed.matches_with(|key| labels[key].as_str()))
}
