//! The versions of one custom resource, and the ways between them.

use std::collections::VecDeque;
use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::Serialize;
use serde_json::{Map, Value, json, to_value};
use steadyloop::{BoxError, report};
use steadyloop_kube::{CustomResourceExt, Kind, Typed};

use crate::admission::decode;
use crate::merge::without_new_nulls;
use crate::partial::{fill_required, mark_incomplete};

const LENT_UID: &str = "00000000-0000-0000-0000-000000000000";

type Convert = dyn Fn(Value) -> Result<Value, String> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Versions {
    /// The first is the one that is stored.
    definition: CustomResourceDefinition,
    steps: Vec<Step>,
}

/// A conversion in one direction.
#[derive(Clone)]
pub(crate) struct Step {
    from: Kind,
    to: Kind,
    /// That of `from`.
    schema: Arc<Value>,
    convert: Arc<Convert>,
}

impl Step {
    pub(crate) fn new<A: Typed + CustomResourceExt, B: Typed + Serialize>(
        convert: impl Fn(A) -> Result<B, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let schema: Value =
            json!(A::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        let convert = move |object: Value| {
            let converted =
                convert(decode(&object)?).map_err(|error| report(&*error).to_string())?;
            to_value(converted).map_err(|error| error.to_string())
        };
        Self {
            from: A::served_as(),
            to: B::served_as(),
            schema: Arc::new(schema),
            convert: Arc::new(convert),
        }
    }

    fn take(&self, object: &Value) -> Result<Value, String> {
        // The uid shows whether the handler moved the metadata across, so a new object is lent one.
        let mut shown: Value = object.clone();
        if let Some(metadata) = shown.get_mut("metadata").and_then(Value::as_object_mut)
            && metadata.get("uid").is_none_or(|uid| uid.is_null() || uid == "")
        {
            metadata.insert("uid".into(), LENT_UID.into());
        }
        let uid: Value = shown["metadata"]["uid"].clone();
        let mut converted: Value = without_new_nulls(&(self.convert)(shown)?, object);
        let given: Value = converted["metadata"].clone();
        let fields = converted.as_object_mut().ok_or("the result is not an object")?;
        let mut metadata: Value = object["metadata"].clone();
        if let Some(metadata) = metadata.as_object_mut() {
            for field in ["labels", "annotations"] {
                // A handler that built new metadata has said nothing of the entries that it lacks.
                let original = metadata.remove(field).filter(|_| given["uid"] != uid);
                let maps = original.iter().chain(given.get(field)).filter_map(Value::as_object);
                let entries: Map<String, Value> = maps.flat_map(Map::clone).collect();
                if !entries.is_empty() {
                    metadata.insert(field.into(), entries.into());
                }
            }
        }
        fields.insert("metadata".into(), metadata);
        fields.insert("apiVersion".into(), self.to.api_version().into());
        Ok(converted)
    }
}

impl Versions {
    pub(crate) fn stored_as<K: CustomResourceExt>() -> Self {
        Self { definition: K::crd(), steps: Vec::new() }
    }

    /// The name of the definition, such as `backups.example.com`.
    pub(crate) fn name(&self) -> &str {
        self.definition.metadata.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn definition(&self) -> &CustomResourceDefinition {
        &self.definition
    }

    pub(crate) fn add<K: CustomResourceExt>(&mut self, step_to_it: Step) {
        let known = &mut self.definition.spec.versions;
        for mut version in K::crd().spec.versions {
            if known.iter().all(|each| each.name != version.name) {
                version.storage = false;
                known.push(version);
            }
        }
        self.steps.push(step_to_it);
    }

    /// Converts by the fewest steps.
    pub(crate) fn convert(&self, sent: Value, to: &str) -> Result<Value, String> {
        let from: &str = sent["apiVersion"].as_str().unwrap_or_default();
        let route = self
            .route(from, to)
            .ok_or_else(|| format!("no handler leads from {from:?} to {to:?}"))?;
        let mut object: Value = sent.clone();
        if let Some(step) = route.first() {
            fill_required(&mut object, &step.schema);
        }
        let is_incomplete: bool = object != sent;
        let mut converted: Value =
            route.into_iter().try_fold(object, |object, step| step.take(&object))?;
        mark_incomplete(&mut converted, is_incomplete);
        Ok(converted)
    }

    fn route(&self, from: &str, to: &str) -> Option<Vec<&Step>> {
        let mut seen: Vec<&str> = vec![from];
        let mut frontier = VecDeque::from([(from, Vec::new())]);
        while let Some((at, route)) = frontier.pop_front() {
            if at == to {
                return Some(route);
            }
            for step in self.steps.iter().filter(|step| step.from.api_version() == at) {
                if !seen.contains(&step.to.api_version()) {
                    seen.push(step.to.api_version());
                    frontier.push_back((step.to.api_version(), [&route[..], &[step]].concat()));
                }
            }
        }
        None
    }
}
