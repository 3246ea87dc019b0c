//! Converting custom objects through their definition's webhook.

use std::sync::Arc;
use std::time::Duration;

use super::endpoint::{CONVERSION_REVIEW, Endpoint};
use crate::model::{
    DEFINITIONS, Object, RequestInfo, Resource, Result, StatusError, Value, Verb, json, key,
};
use crate::rules::Pass;
use crate::storage::{Storage, Transaction};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Converts objects to one version of their kind.
pub(crate) struct Converter<'a> {
    endpoint: Endpoint<'a>,
    target: &'a Resource,
}

impl<'a> Converter<'a> {
    /// `None` if the kind has no conversion webhook, or if the store does not call it.
    pub(crate) fn to(target: &'a Resource, storage: &'a Storage) -> Option<Self> {
        let config = target.conversion_webhook.get("clientConfig")?;
        Some(Self { endpoint: Endpoint::of(storage, config)?, target })
    }

    /// `object` in the version of `target`, by a webhook if that takes one.
    pub(crate) fn within(
        transaction: &Transaction,
        target: &Resource,
        object: Value,
    ) -> Result<Value> {
        match Converter::to(target, transaction.storage) {
            Some(converter) if converter.must_convert(&object) => {
                transaction.unlocked(|| converter.one(&object))
            }
            _ => Ok(object),
        }
    }

    pub(crate) fn must_convert(&self, object: &Value) -> bool {
        object["apiVersion"] != *self.target.api_version
    }

    pub(crate) fn one(&self, object: &Value) -> Result<Value> {
        self.convert(&[object]).map(|mut converted| converted.remove(0))
    }

    /// Replaces those of `objects` that are in another version, with one call.
    pub(crate) fn all(&self, objects: &mut [Arc<Object>]) -> Result<()> {
        let stale: Vec<&mut Arc<Object>> =
            objects.iter_mut().filter(|object| self.must_convert(&object.value)).collect();
        if stale.is_empty() {
            return Ok(());
        }
        let converted = self.convert(&Vec::from_iter(stale.iter().map(|object| &object.value)))?;
        for (object, value) in stale.into_iter().zip(converted) {
            let (key, json) = (Arc::clone(&object.key), Default::default());
            *object = Arc::new(Object { key, value, json, ..**object });
        }
        Ok(())
    }

    fn convert(&self, objects: &[&Value]) -> Result<Vec<Value>> {
        self.ask(objects).map_err(|why| {
            let (from, kind) = (objects[0]["apiVersion"].text(), &self.target.kind);
            let message = format!("conversion webhook for {from}, Kind={kind} failed: {why}");
            StatusError::new(500, "InternalError", message)
        })
    }

    fn ask(&self, objects: &[&Value]) -> Result<Vec<Value>, String> {
        let mut request = json!({ "desiredAPIVersion": &*self.target.api_version });
        request.set("objects", objects.iter().copied().cloned().collect::<Value>());
        let versions = &self.target.conversion_webhook["conversionReviewVersions"];
        let response = self.endpoint.exchange(CONVERSION_REVIEW, versions, request, TIMEOUT)?;
        if response["result"]["status"] != "Success" {
            return Err(response["result"]["message"]
                .as_str()
                .unwrap_or("it gave no reason")
                .into());
        }
        let converted = response["convertedObjects"].items();
        if converted.len() != objects.len() {
            return Err(format!(
                "returned {} objects, expected {}",
                converted.len(),
                objects.len()
            ));
        }
        objects.iter().zip(converted).map(|(old, new)| self.accept(old, new.clone())).collect()
    }

    /// Of the metadata, a webhook may change only labels and annotations.
    fn accept(&self, original: &Value, mut converted: Value) -> Result<Value, String> {
        if self.must_convert(&converted) {
            return Err(format!("it returned an object of version {}", converted["apiVersion"]));
        }
        for path in ["kind", "metadata.name", "metadata.namespace", "metadata.uid"] {
            if converted.at(path).text() != original.at(path).text() {
                return Err(format!("it must keep the object's {path}"));
            }
        }
        let mut metadata = original["metadata"].clone();
        for field in ["labels", "annotations"] {
            let map = &converted["metadata"][field];
            let is_text = map.is_object() && map.entries().all(|(_, text)| text.as_str().is_some());
            if !is_text && !map.is_null() {
                return Err(format!("metadata.{field} must be a map of strings"));
            }
            metadata.copy(field, &converted["metadata"]);
        }
        self.target.schema().conform(&mut converted, &Value::Null, Pass::Object);
        converted.set("metadata", metadata);
        Ok(converted)
    }
}

/// The warning for a request that may pass objects under another version's label, because their
/// conversion webhook is not called, or for one that defines such a webhook.
pub(crate) fn relabelling_warning(
    request: &RequestInfo,
    verb: &Verb,
    storage: &Storage,
) -> Option<String> {
    let RequestInfo { resource, namespace, name, .. } = request;
    if let Verb::Create(body) | Verb::Update(body) | Verb::Apply { configuration: body, .. } = verb
        && *resource.id == *DEFINITIONS
    {
        let config = body.at("spec.conversion.webhook").get("clientConfig")?;
        let warning =
            "the embedded cluster does not call conversion webhooks unless it is asked to";
        return Endpoint::of(storage, config).is_none().then(|| warning.into());
    }
    if resource.conversion_webhook.is_null() || Converter::to(resource, storage).is_some() {
        return None;
    }
    let is_other = |object: &Arc<Object>| object.value["apiVersion"] != *resource.api_version;
    let may_relabel: bool = match verb {
        _ if resource.api_version != resource.stored_version => true,
        Verb::List(_) | Verb::Watch(_) | Verb::DeleteCollection(..) => {
            storage.lock().objects(&resource.id, namespace, "").any(is_other)
        }
        _ => storage.lock().get(&resource.id, &key(namespace, name)).is_some_and(is_other),
    };
    may_relabel.then(|| {
        format!(
            "the conversion webhook of {} is not called, so objects pass between {} and the \
             version that they are stored in with only their apiVersion changed",
            resource.id, resource.version
        )
    })
}
