//! Names, labels, annotations, owners and finalizers.

use std::collections::BTreeSet;

use steadyloop_types::Name;

use super::Site;
use crate::model::{Resource, Value, selector_in};
use crate::rules::Field;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub(super) fn check(metadata: Field, resource: &Resource, old: Option<&Value>) {
    let name = metadata.field("name");
    if !name.is_set() {
        name.missing("name or generateName is required");
    }
    name.named(resource.name_rule);
    prefix(metadata.field("generateName"), resource.name_rule);
    metadata.field("generation").not_negative();
    if let Some(old) = old {
        metadata.immutable(&old["metadata"], &["deletionTimestamp", "deletionGracePeriodSeconds"]);
    }
    labels_and_annotations(metadata);
    owners(metadata.field("ownerReferences"));
    finalizers(metadata.field("finalizers"), resource, old);
}

pub(super) fn labels_and_annotations(metadata: Field) {
    labels(metadata.field("labels"));
    let annotations = metadata.field("annotations");
    let mut bytes = 0;
    for (key, value) in annotations.entries() {
        annotations.spells(&key.to_ascii_lowercase(), Name::Qualified);
        bytes += key.len() + value.text().len();
    }
    if bytes > MAX_ANNOTATION_BYTES {
        annotations.too_long(MAX_ANNOTATION_BYTES);
    }
}

pub(super) fn labels(labels: Field) {
    for (key, value) in labels.entries() {
        labels.spells(key, Name::Qualified);
        labels.spells(value.text(), Name::LabelValue);
    }
}

/// The start of a name, which may end in a dash.
fn prefix(field: Field, rule: Name) {
    match (field.text(), rule) {
        ("", _) | ("." | "..", Name::PathSegment) => {}
        (text, _) => match text.strip_suffix('-').filter(|start| !start.is_empty()) {
            Some(start) => field.spells(&format!("{start}a"), rule),
            None => field.spells(text, rule),
        },
    }
}

pub(super) fn name_prefix(field: Field, _: &Site) {
    prefix(field, Name::Subdomain);
}

pub(super) fn only_labels_and_annotations(metadata: Field, _: &Site) {
    for (name, field) in metadata.members() {
        if !matches!(name, "labels" | "annotations") {
            field.forbidden("cannot be set");
        }
    }
}

/// The tables check a selector's parts. This refuses one that has too many.
pub(super) fn selector_size(selector: Field, _: &Site) {
    let size =
        selector.at("matchLabels").fields().len() + selector.at("matchExpressions").items().len();
    if size > 100
        && let Err(error) = selector_in(selector.value)
    {
        selector.invalid(error);
    }
}

fn owners(references: Field) {
    for owner in references.items() {
        for name in ["apiVersion", "kind", "name", "uid"] {
            references.field(name).must(!owner[name].text().is_empty(), "must not be empty");
        }
        let api_version = owner["apiVersion"].text();
        let has_version = !api_version.ends_with('/') && api_version.matches('/').count() <= 1;
        references.field("apiVersion").must(has_version, "version must not be empty");
        let is_event = api_version == "v1" && owner["kind"] == "Event";
        references.must(!is_event, "an Event is disallowed from being an owner");
    }
    let controllers = references.items().iter().filter(|owner| owner["controller"].is_true());
    references.must(controllers.count() <= 1, "Only one reference can have Controller set to true");
}

fn finalizers(finalizers: Field, resource: &Resource, old: Option<&Value>) {
    for (name, item) in finalizers.items().iter().map(Value::text).zip(finalizers.each()) {
        finalizers.spells(name, Name::Qualified);
        if needs_prefixed_finalizers(resource) {
            let standard = matches!(name, "kubernetes" | "orphan" | "foregroundDeletion");
            item.must(
                standard || name.contains('/'),
                "name is neither a standard finalizer name nor is it fully qualified",
            );
        }
    }
    let both = finalizers.holds("orphan") && finalizers.holds("foregroundDeletion");
    finalizers.must(!both, "orphan and foregroundDeletion cannot both be set");

    if let Some(old) = old.filter(|old| !old["metadata"]["deletionTimestamp"].is_null()) {
        let before: BTreeSet<_> =
            old["metadata"]["finalizers"].items().iter().map(Value::text).collect();
        if finalizers.items().iter().any(|name| !before.contains(name.text())) {
            finalizers.forbidden("no new finalizers can be added if the object is being deleted");
        }
    }
}

/// Other kinds take a finalizer of any name, as custom ones do.
fn needs_prefixed_finalizers(resource: &Resource) -> bool {
    match resource.builtin_kind() {
        "" | "CustomResourceDefinition" | "APIService" | "PodDisruptionBudget" => false,
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => false,
        "Event" => &*resource.api_version != "v1",
        "Lease" | "RuntimeClass" => false,
        _ => true,
    }
}
