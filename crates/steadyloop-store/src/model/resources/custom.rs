//! The resources that CustomResourceDefinitions add.

use std::sync::{Arc, OnceLock};

use steadyloop_types::Name;

use super::{Catalog, Resource, ScalePaths, Selectable, api_version};
use crate::model::{Schema, Value, json, true_condition};

/// A definition whose names were accepted.
#[derive(Clone)]
pub(super) struct Definition {
    /// Every version, served or not. There is at least one.
    pub(super) versions: Vec<Arc<Resource>>,
    spec: Value,
    terminating: bool,
}

/// What the versions of a custom kind share. It is empty for a built-in kind.
#[derive(Debug, Default)]
pub(crate) struct Versions {
    /// Each API version with its OpenAPI, which is compiled on first use.
    schemas: Vec<(String, Value, OnceLock<Schema>)>,
    /// The resource version since which the definition's spec has been as it is, or a later one.
    defined_at: u64,
    /// Whether the schemas are as they were in the data folder, where a release that checked less
    /// may have stored objects under them.
    pub(crate) are_inherited: bool,
}

impl Versions {
    fn of(definition: &Value, before: Option<&Self>, opened_at: u64) -> Self {
        let spec: &Value = &definition["spec"];
        let schemas = spec["versions"].items().iter().map(|version| {
            let name: String = api_version(spec["group"].text(), version["name"].text());
            (name, version.at("schema.openAPIV3Schema").clone(), OnceLock::new())
        });
        let mut versions = Self {
            schemas: schemas.collect(),
            defined_at: version_of(definition),
            are_inherited: true,
        };
        versions.are_inherited = versions.defined_at <= opened_at
            || before.is_some_and(|before| {
                before.are_inherited && before.openapi().eq(versions.openapi())
            });
        versions
    }

    fn openapi(&self) -> impl Iterator<Item = &Value> {
        self.schemas.iter().map(|(_, openapi, _)| openapi)
    }

    pub(crate) fn schema(&self, api_version: &str) -> Option<&Schema> {
        let (_, openapi, schema) = self.schemas.iter().find(|(name, ..)| name == api_version)?;
        Some(schema.get_or_init(|| Schema::of_custom(openapi)))
    }

    /// Whether `object` may have been stored under other schemas, or has not been stored yet.
    pub(crate) fn are_newer_than(&self, object: &Value) -> bool {
        version_of(object) < self.defined_at
    }
}

fn version_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].text().parse().unwrap_or(0)
}

impl Catalog {
    /// Notes that the definition with this name changed. Null stands for one that is gone.
    pub(crate) fn define(&mut self, name: &str, definition: &Value) {
        let spec: Value = definition["spec"].clone();
        let before: Option<Definition> = self.custom.remove(name);
        if spec["versions"].items().is_empty()
            || true_condition(definition, "Established").is_none()
        {
            return;
        }
        // What has been compiled outlasts a change of the metadata or the status.
        let versions = before
            .as_ref()
            .filter(|before| before.spec == spec)
            .map(|before| before.versions.clone());
        let versions = versions.unwrap_or_else(|| {
            let before: Option<&Versions> =
                before.as_ref().map(|before| &*before.versions[0].versions);
            let shared = Arc::new(Versions::of(definition, before, self.opened_at));
            spec["versions"]
                .items()
                .iter()
                .map(|each| Arc::new(resource(name, &spec, each, &shared)))
                .collect()
        });
        let terminating = !definition["metadata"]["deletionTimestamp"].is_null();
        self.custom.insert(name.to_owned(), Definition { versions, spec, terminating });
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

fn resource(name: &str, spec: &Value, version: &Value, versions: &Arc<Versions>) -> Resource {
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
        versions: Arc::clone(versions),
        schema: OnceLock::new(),
    }
}
