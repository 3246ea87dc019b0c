//! CustomResourceDefinitions.

mod behaviour;
mod structural;

use std::collections::BTreeSet;

use steadyloop_types::Name;

use super::unique;
use crate::model::{Schema, Shape, is_builtin_group};
use crate::rules::Field;
use crate::rules::cel::follow;

/// The most keys of a keyed list, and the most fields in a path of the scale subresource.
const MAX_NAMES: usize = 32;
const APPROVAL: &str = "api-approved.kubernetes.io";

pub(super) fn check(definition: Field) {
    let spec = definition.field("spec");
    check_names(definition);
    spec.field("scope").required();
    spec.field("scope").one_of(&["Cluster", "Namespaced"]);
    let preserves = spec.field("preserveUnknownFields");
    preserves.must(
        !preserves.is_true(),
        "cannot be true; use x-kubernetes-preserve-unknown-fields in the schema",
    );

    let versions = spec.field("versions");
    unique(versions, "name", &mut BTreeSet::new());
    let stored = versions.items().iter().filter(|version| version["storage"].is_true());
    versions.must(stored.count() == 1, "must have exactly one version marked as storage version");
    versions.each().for_each(check_version);
    let names: BTreeSet<&str> =
        versions.items().iter().map(|version| version["name"].text()).collect();
    for stored in definition.field("status.storedVersions").each() {
        let why = "must appear in spec.versions until its objects are migrated and it is taken off this list";
        stored.must(names.contains(stored.text()), why);
    }
}

fn check_names(definition: Field) {
    let (group, names) = (definition.field("spec.group"), definition.field("spec.names"));
    let name = definition.field("metadata.name");
    let expected = format!("{}.{}", names["plural"].text(), group.text());
    name.must(name.text() == expected, "must be spec.names.plural + \".\" + spec.group");
    group.must(group.text().contains('.'), "must be a domain with at least one dot");
    group.must(!is_builtin_group(group.text()), "is the group of built-in kinds");
    let is_within = |domain: &str| format!(".{}", group.text()).ends_with(domain);
    if is_within(".k8s.io") || is_within(".kubernetes.io") {
        let annotations = definition.field("metadata.annotations");
        let approval = annotations.entry(APPROVAL);
        let is_given: bool =
            approval.text().starts_with("unapproved") || approval.text().contains("://");
        if approval.required() {
            approval.must(is_given, "must be a URL, or a reason that starts with \"unapproved\"");
        }
    }
    names.field("plural").required();
    names.field("kind").required();
    let lists = ["shortNames", "categories"].map(|list| names.field(list));
    let single = ["plural", "singular"].map(|name| names.field(name));
    single
        .into_iter()
        .chain(lists.iter().flat_map(Field::each))
        .for_each(|name| name.named(Name::ServiceName));
    for kind in ["kind", "listKind"].map(|kind| names.field(kind)).into_iter().filter(Field::is_set)
    {
        kind.spells(&kind.text().to_lowercase(), Name::ServiceName);
    }
    let differs: bool = names["kind"].is_null() || names["kind"] != names["listKind"];
    names.field("listKind").must(differs, "may not be the same as the kind");
}

fn check_version(version: Field) {
    version.field("name").spells(version["name"].text(), Name::ServiceName);
    let warning = version.field("deprecationWarning");
    warning.must(
        !warning.is_set() || version["deprecated"].is_true(),
        "can only be set for a deprecated version",
    );
    let scale = version.field("subresources.scale");
    let parts: [(&str, &[&str]); 3] = [
        ("specReplicasPath", &[".spec."]),
        ("statusReplicasPath", &[".status."]),
        ("labelSelectorPath", &[".spec.", ".status."]),
    ];
    for (name, starts) in parts.into_iter().filter(|_| scale.is_set()) {
        let path = scale.field(name);
        if if starts.len() > 1 { path.is_set() } else { path.required() } {
            let is_within: bool = starts.iter().any(|start| path.text().starts_with(start));
            path.must(is_within, format_args!("must be a path that starts with one of {starts:?}"));
            path.must(path.text().matches('.').count() <= MAX_NAMES, "is nested too deep");
        }
    }
    for column in version.field("additionalPrinterColumns").each() {
        for name in ["name", "type", "jsonPath"] {
            column.field(name).required();
        }
        column.field("type").one_of(&["boolean", "date", "integer", "number", "string"]);
        column.field("format").one_of(&[
            "byte",
            "date",
            "date-time",
            "double",
            "float",
            "int32",
            "int64",
            "password",
        ]);
        let path = column.field("jsonPath");
        path.must(!path.is_set() || path.text().starts_with('.'), "must start with a dot");
    }

    let openapi = version.field("schema.openAPIV3Schema");
    let has_status: bool = version.field("subresources.status").is_set();
    if !openapi.required() {
        return;
    }
    structural::check(openapi, has_status);
    let schema = Schema::of_custom(&openapi);
    behaviour::check(openapi, &schema);
    check_selectable(version.field("selectableFields"), &schema);
}

fn check_selectable(fields: Field, schema: &Schema) {
    fields.must(fields.items().len() <= 8, "must have at most 8 items");
    unique(fields, "jsonPath", &mut BTreeSet::new());
    for field in fields.each() {
        let path = field.field("jsonPath");
        let is_simple: bool = !path.text().contains('[') && !path.text().starts_with(".metadata.");
        let shape = follow(schema, path.text()).filter(|_| is_simple).map(|(_, found)| found.shape);
        let is_scalar = matches!(
            shape,
            Some(Shape::Text | Shape::Base64 | Shape::Boolean | Shape::Int32 | Shape::Int64)
        );
        path.must(is_scalar, "must lead to a string, a boolean or an integer outside metadata");
    }
}
