//! The kinds that are served.

mod builtin;

mod custom;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use steadyloop_types::Name;

use super::schema;
use crate::model::{Schema, Value};
pub(crate) use builtin::{builtin, builtins, is_builtin_group};

pub(crate) const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";

/// One kind at one API version.
#[derive(Debug)]
pub struct Resource {
    /// The plural and group under which objects are stored, whatever their version.
    pub(crate) id: Arc<str>,
    pub(crate) api_version: Arc<str>,
    pub(crate) stored_version: Arc<str>,
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) kind: String,
    pub(crate) plural: String,
    pub(crate) singular: String,
    pub(crate) short_names: Vec<String>,
    pub(crate) categories: Vec<String>,
    pub(crate) namespaced: bool,
    pub(crate) custom: bool,
    served: bool,
    pub(crate) name_rule: Name,
    pub(crate) has_status: bool,
    pub(crate) has_generation: bool,
    pub(crate) scale: Option<ScalePaths>,
    pub(crate) selectable: Vec<Selectable>,
    /// A custom kind's entry in its definition's `versions`.
    pub(crate) definition: Value,
    /// Its definition's `spec.conversion.webhook`, or null if only the label differs between versions.
    pub(crate) conversion_webhook: Value,
    pub(crate) versions: Arc<custom::Versions>,
    schema: OnceLock<Schema>,
}

/// Where the scale subresource finds its numbers.
#[derive(Debug)]
pub(crate) struct ScalePaths {
    pub(crate) wanted: String,
    pub(crate) actual: String,
    pub(crate) selector: Option<String>,
}

/// A field that field selectors may name.
#[derive(Debug)]
pub(crate) struct Selectable {
    pub(crate) name: String,
    pub(crate) path: String,
    pub(crate) zero: &'static str,
}

impl Resource {
    /// The group and version, such as `v1` or `apps/v1`.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// The kind, such as `ReplicaSet`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The name in paths, such as `replicasets`.
    pub fn plural(&self) -> &str {
        &self.plural
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.namespaced
    }

    /// The subresources that the store serves, such as `status`.
    pub fn subresources(&self) -> impl Iterator<Item = &'static str> {
        let special: &[_] = match self.builtin_kind() {
            "Pod" => &["binding", "eviction"],
            "Namespace" => &["finalize"],
            "ServiceAccount" => &["token"],
            "CertificateSigningRequest" => &["approval"],
            _ => &[],
        };
        let scale = self.scale.is_some().then_some("scale");
        special.iter().copied().chain(scale).chain(self.has_status.then_some("status"))
    }

    /// The OpenAPI v3 schema, with no references. A built-in kind's has no descriptions.
    pub fn openapi(&self) -> serde_json::Value {
        match self.custom {
            true => self.definition["schema"]["openAPIV3Schema"].to_serde(),
            false => schema::openapi_of_builtin(&self.api_version, &self.kind).to_serde(),
        }
    }

    /// Compiled on first use.
    pub(crate) fn schema(&self) -> &Schema {
        self.schema.get_or_init(|| match self.custom {
            true => self.versions.schema(&self.api_version).cloned().unwrap_or_default(),
            false => schema::of_builtin(&self.api_version, &self.kind),
        })
    }

    /// Whether its objects are questions, which can only be created and are not stored.
    pub(crate) fn is_review(&self) -> bool {
        self.builtin_kind().ends_with("Review")
    }

    /// The kind that built-in rules go by: empty for a custom kind, which may be called `Pod` too.
    pub(crate) fn builtin_kind(&self) -> &str {
        if self.custom { "" } else { &self.kind }
    }
}

/// The built-in resources, and those of the CustomResourceDefinitions that exist.
#[derive(Clone, Default)]
pub(crate) struct Catalog {
    /// The version of the data folder when it was opened, or zero.
    pub(crate) opened_at: u64,
    /// By the definition's name, which is its kind's `id`.
    custom: BTreeMap<String, custom::Definition>,
}

impl Catalog {
    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Resource>> {
        let custom = self.custom.values().flat_map(|definition| &definition.versions);
        builtins().iter().chain(custom.filter(|version| version.served))
    }

    pub(crate) fn find(&self, group: &str, version: &str, plural: &str) -> Option<Arc<Resource>> {
        self.all()
            .find(|it| it.plural == plural && it.group == group && it.version == version)
            .cloned()
    }
}

pub(crate) fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") }
}
