//! Names, labels, annotations, owners and finalizers.

use std::collections::BTreeSet;

use steadyloop_types::{Name, Selector};

use crate::model::{Resource, Value, selector_in};
use crate::rules::Field;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub(super) fn check(metadata: Field, resource: &Resource, old: Option<&Value>) {
    let name = metadata.field("name");
    if !name.is_set() {
        name.missing("name or generateName is required");
    }
    name.named(resource.name_rule);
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
        let message = format!("Too long: may not be more than {MAX_ANNOTATION_BYTES} bytes");
        annotations.report("FieldValueTooLong", message);
    }
}

pub(super) fn labels(labels: Field) {
    for (key, value) in labels.entries() {
        labels.spells(key, Name::Qualified);
        labels.spells(value.text(), Name::LabelValue);
    }
}

/// The selector in a field, if it is sound.
pub(super) fn selector(field: Field) -> Option<Selector> {
    selector_in(field.value).map_err(|error| field.invalid(error)).ok()
}

fn owners(references: Field) {
    for owner in references.items() {
        for name in ["apiVersion", "kind", "name", "uid"] {
            references.field(name).must(!owner[name].text().is_empty(), "must not be empty");
        }
    }
    let controllers = references.items().iter().filter(|owner| owner["controller"].is_true());
    references.must(controllers.count() <= 1, "only one reference can have controller set to true");
}

fn finalizers(finalizers: Field, resource: &Resource, old: Option<&Value>) {
    for (name, item) in finalizers.items().iter().map(Value::text).zip(finalizers.each()) {
        finalizers.spells(name, Name::Qualified);
        if &*resource.api_version == "v1" && resource.kind != "Event" {
            let standard = matches!(name, "kubernetes" | "orphan" | "foregroundDeletion");
            item.must(standard || name.contains('/'), "must have a prefix such as 'example.com/'");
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
