//! CustomResourceDefinitions.

use std::collections::BTreeSet;

use steadyloop_types::Name;

use super::unique;
use crate::model::{Pattern, is_builtin_group};
use crate::rules::Field;

/// The most keys of a keyed list, and the most fields in a path of the scale subresource.
const MAX_NAMES: usize = 32;

pub(super) fn check(definition: Field) {
    let spec = definition.field("spec");
    let (group, plural) = (spec.field("group"), spec.field("names.plural"));
    let name = definition.field("metadata.name");
    let expected = format!("{}.{}", plural.text(), group.text());
    name.must(name.text() == expected, "must be spec.names.plural + \".\" + spec.group");
    group.must(group.text().contains('.'), "must be a domain with at least one dot");
    group.must(!is_builtin_group(group.text()), "is the group of built-in kinds");
    for required in [plural, spec.field("names.kind"), spec.field("scope")] {
        required.required();
    }
    plural.named(Name::ServiceName);
    let kind = spec.field("names.kind");
    kind.spells(&kind.text().to_lowercase(), Name::ServiceName);
    spec.field("scope").one_of(&["Cluster", "Namespaced"]);

    let versions = spec.field("versions");
    unique(versions, "name", &mut BTreeSet::new());
    let stored = versions.items().iter().filter(|version| version["storage"].is_true());
    versions.must(stored.count() == 1, "must have exactly one version marked as storage version");
    for version in versions.each() {
        version.field("name").spells(version.at("name").text(), Name::ServiceName);
        let schema = version.field("schema.openAPIV3Schema");
        if schema.required() {
            schema.field("type").one_of(&["object"]);
            patterns(schema);
            structural(schema);
        }
        for (name, path) in version.field("subresources.scale").each_entry() {
            let part = if name == "specReplicasPath" { ".spec." } else { ".s" };
            path.must(path.text().starts_with(part), "must be a path under .spec or .status");
            path.must(path.text().matches('.').count() <= MAX_NAMES, "is nested too deep");
        }
    }
}

/// Pays for compiling every pattern, wherever it stands, since a short one can be megabytes large.
fn patterns(part: Field) {
    if let Some(text) = part["pattern"].as_str().filter(|_| part.spend(0)) {
        part.spend(match Pattern::new(text) {
            // A match takes a table with a column for each group.
            Ok(pattern) => pattern.bytes * (pattern.regex.captures_len() / 4).max(4),
            Err(error) if error.to_string().contains("size limit") => 4 * Pattern::MAX_BYTES,
            Err(_) => text.len(),
        });
    }
    part.each().chain(part.members().map(|(_, member)| member)).for_each(patterns);
}

/// Every node must say what it is, so that pruning and merging are well defined.
fn structural(schema: Field) {
    let kind = schema.field("type");
    kind.one_of(&["array", "boolean", "integer", "number", "object", "string"]);
    let untyped = ["x-kubernetes-int-or-string", "x-kubernetes-preserve-unknown-fields"];
    if !kind.is_set() && !untyped.iter().any(|flag| schema.at(flag).is_true()) {
        kind.missing("a schema must have a type");
    }
    if schema.field("$ref").is_set() {
        schema.field("$ref").forbidden("$ref is not supported");
    }
    if let Some(Err(error)) =
        schema.at("pattern").as_str().filter(|_| schema.spend(0)).map(Pattern::new)
    {
        schema.field("pattern").invalid(error);
    }
    if kind.text() == "array" {
        schema.field("items").required();
    }
    let keys = schema.field("x-kubernetes-list-map-keys");
    if schema.at("x-kubernetes-list-type") == "map" && keys.required() {
        keys.must(keys.items().len() <= MAX_NAMES, format_args!("may have {MAX_NAMES} keys"));
    }
    schema.field("properties").each_entry().for_each(|(_, property)| structural(property));
    for inner in ["items", "additionalProperties"].map(|name| schema.field(name)) {
        if inner.is_object() {
            structural(inner);
        }
    }
}
