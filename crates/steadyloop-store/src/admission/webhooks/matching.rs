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

pub(super) fn selects_all(selector: &Value) -> bool {
    selector["matchLabels"].fields().is_empty() && selector["matchExpressions"].items().is_empty()
}

/// Whether `object` exists and has the labels. A selector that cannot be read selects nothing.
pub(super) fn selects(selector: &Value, object: &Value) -> bool {
    let labels = object.at("metadata.labels");
    !object.is_null()
        && selector_in(selector).is_ok_and(|parsed| parsed.matches_with(|key| labels[key].as_str()))
}
