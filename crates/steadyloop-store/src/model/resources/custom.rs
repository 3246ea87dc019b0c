//! The resources that CustomResourceDefinitions add.

use std::sync::{Arc, OnceLock};

use steadyloop_types::Name;

use super::{Catalog, Resource, ScalePaths, Selectable, api_version};
use crate::model::{Value, json, true_condition};

/// A definition whose names were accepted.
pub(super) struct Definition {
    /// Every version, served or not. There is at least one.
    pub(super) versions: Vec<Arc<Resource>>,
    terminating: bool,
}

impl Catalog {
    /// Notes that the definition with this name changed. Null stands for one that is gone.
    pub(crate) fn define(&mut self, name: &str, definition: &Value) {
        let spec = &definition["spec"];
        let versions = spec["versions"].items().iter();
        let versions: Vec<_> = versions.map(|each| Arc::new(resource(name, spec, each))).collect();
        if versions.is_empty() || true_condition(definition, "Established").is_none() {
            self.custom.remove(name);
            return;
        }
        let terminating = !definition["metadata"]["deletionTimestamp"].is_null();
        self.custom.insert(name.to_owned(), Definition { versions, terminating });
    }

    /// The storage version of the kind that a definition adds.
    pub(crate) fn stored_as(&self, name: &str) -> Option<&Arc<Resource>> {
        self.custom.get(name)?.versions.iter().find(|each| each.api_version == each.stored_version)
    }

    pub(crate) fn takes_objects(&self, name: &str) -> bool {
        self.custom.get(name).is_some_and(|definition| !definition.terminating)
    }

    /// Writes at once the status that a real server's own controllers write a moment later.
    pub(crate) fn establish(&self, definition: &mut Value, now: &str) {
        let spec = definition.at("spec").clone();
        let name = definition.at("metadata.name").text();
        let clash = self.custom.values().flat_map(|each| &each.versions).any(|other| {
            *other.id != *name
                && spec["group"] == *other.group
                && spec["names"]["kind"] == *other.kind
        });
        let established = true_condition(definition, "Established").is_some();
        let status = &mut definition["status"];
        let stored = &stored_version(&spec)["name"];
        if !status.at("storedVersions").items().contains(stored) {
            status.append("storedVersions", stored.clone());
        }
        if !clash {
            status.set("acceptedNames", spec["names"].clone());
        }
        if established {
            return;
        }
        let (outcome, reasons) = match clash {
            true => ("False", ["KindConflict", "NotAccepted"]),
            false => ("True", ["NoConflicts", "InitialNamesAccepted"]),
        };
        let conditions = ["NamesAccepted", "Established"].iter().zip(reasons).map(|(kind, reason)| {
            json!({ "type": kind, "status": outcome, "reason": reason, "lastTransitionTime": now })
        });
        status.set("conditions", conditions.collect::<Value>());
    }
}

fn stored_version(spec: &Value) -> &Value {
    let mut versions = spec["versions"].items().iter();
    versions.find(|version| version["storage"].is_true()).unwrap_or(&Value::Null)
}

fn resource(name: &str, spec: &Value, version: &Value) -> Resource {
    let (group, names) = (spec["group"].text(), &spec["names"]);
    let texts = |list: &Value| list.items().iter().map(|each| each.text().to_owned()).collect();
    let selectable = version["selectableFields"].items().iter().map(|field| {
        let path = field["jsonPath"].text().trim_start_matches('.');
        Selectable { name: path.into(), path: path.into(), zero: "" }
    });
    Resource {
        id: name.into(),
        api_version: api_version(group, version["name"].text()).into(),
        stored_version: api_version(group, stored_version(spec)["name"].text()).into(),
        group: group.into(),
        version: version["name"].text().into(),
        kind: names["kind"].text().into(),
        plural: names["plural"].text().into(),
        singular: names["singular"].text().into(),
        short_names: texts(&names["shortNames"]),
        categories: texts(&names["categories"]),
        namespaced: spec["scope"] == "Namespaced",
        custom: true,
        served: version["served"].is_true(),
        name_rule: Name::Subdomain,
        has_status: !version["subresources"]["status"].is_null(),
        has_generation: true,
        scale: version["subresources"].get("scale").map(|scale| ScalePaths {
            wanted: scale["specReplicasPath"].text().into(),
            actual: scale["statusReplicasPath"].text().into(),
            selector: scale["labelSelectorPath"].as_str().map(String::from),
        }),
        selectable: selectable.collect(),
        definition: version.clone(),
        conversion_webhook: match spec["conversion"]["strategy"].text() {
            "Webhook" => spec["conversion"]["webhook"].clone(),
            _ => Value::Null,
        },
        schema: OnceLock::new(),
    }
}
