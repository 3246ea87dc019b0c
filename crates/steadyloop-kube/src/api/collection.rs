//! The untyped requests behind [`Api`](super::Api), which take and return JSON as bytes.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_types::Selector;

use super::options::{Delete, Patch};
use crate::call::{Call, JSON, Target, Verb};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::key::ObjectKey;
use crate::kind::Kind;
use crate::wire;

const DEFAULT_FIELD_MANAGER: &str = "steadyloop";

#[derive(Clone)]
pub(crate) struct Collection {
    pub(crate) client: Client,
    pub(crate) kind: Kind,
    pub(crate) filter: Filter,
    /// An empty set means all namespaces.
    namespaces: BTreeSet<String>,
}

/// Which objects a list or a watch shows, and how much of each.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Filter {
    pub(crate) labels: Selector,
    pub(crate) fields: String,
    pub(crate) is_metadata_only: bool,
    pub(crate) keeps_managed_fields: bool,
}

impl Filter {
    pub(crate) fn list<'a>(
        &self,
        kind: &'a Kind,
        namespace: &'a str,
        limit: Option<usize>,
        token: &str,
    ) -> Call<'a> {
        let call = self.call(Verb::List, kind, namespace);
        let limit = limit.map(|limit| limit.to_string()).unwrap_or_default();
        call.query("limit", &limit).query("continue", token)
    }

    /// The server ends the watch after five to ten minutes, at random so that the watches of many
    /// clients do not reconnect together.
    pub(crate) fn watch<'a>(
        &self,
        cx: &Context,
        kind: &'a Kind,
        namespace: &'a str,
        from: &str,
    ) -> Call<'a> {
        self.call(Verb::Watch, kind, namespace)
            .query("watch", "true")
            .query("resourceVersion", from)
            .query("allowWatchBookmarks", "true")
            .query("timeoutSeconds", &(300 + cx.random().below(300)).to_string())
    }

    fn call<'a>(&self, verb: Verb, kind: &'a Kind, namespace: &'a str) -> Call<'a> {
        Call::new(verb, Target::Objects { kind, namespace, name: "", subresource: "" })
            .metadata_only(self.is_metadata_only)
            .query("labelSelector", &self.labels.to_string())
            .query("fieldSelector", &self.fields)
    }
}

impl Collection {
    pub(crate) fn new(client: Client, kind: Kind, is_metadata_only: bool) -> Self {
        let filter = Filter { is_metadata_only, ..Filter::default() };
        Self { client, kind, filter, namespaces: BTreeSet::new() }
    }

    pub(crate) fn set_namespaces(&mut self, namespaces: BTreeSet<String>) {
        let is_all = !self.kind.is_namespaced() || namespaces.contains("");
        self.namespaces = if is_all { BTreeSet::new() } else { namespaces };
    }

    /// The namespaces to list one by one, in order. The empty one stands for all.
    pub(crate) fn namespaces(&self) -> impl Iterator<Item = &str> {
        let all = self.namespaces.is_empty().then_some("");
        self.namespaces.iter().map(String::as_str).chain(all)
    }

    pub(crate) fn sole_namespace(&self) -> Result<&str> {
        if self.namespaces.len() > 1 {
            return Err(Error::invalid(format!(
                "a page or a watch of {} covers one namespace or all; an informer covers several",
                self.kind
            )));
        }
        Ok(self.namespaces.first().map_or("", String::as_str))
    }

    pub(crate) fn call<'a>(
        &'a self,
        verb: Verb,
        key: &'a ObjectKey,
        subresource: &'a str,
    ) -> Call<'a> {
        let namespace = match (key.namespace(), self.sole_namespace()) {
            _ if !self.kind.is_namespaced() => "",
            ("", Ok("")) => self.client.namespace(),
            ("", sole) => sole.unwrap_or_default(),
            (namespace, _) => namespace,
        };
        let target = Target::Objects { kind: &self.kind, namespace, name: key.name(), subresource };
        Call::new(verb, target)
            .metadata_only(self.filter.is_metadata_only && subresource.is_empty())
    }

    /// `key` with the namespace that a call on it would use.
    pub(crate) fn resolve(&self, key: &ObjectKey) -> ObjectKey {
        self.call(Verb::Get, key, "").key()
    }

    pub(crate) fn get(
        &self,
        cx: &Context,
        key: &ObjectKey,
        subresource: &str,
    ) -> Result<Option<Vec<u8>>> {
        unless_missing(self.client.connection.read(cx, &self.call(Verb::Get, key, subresource)))
    }

    /// Works whether or not the rest of the object decodes.
    pub(crate) fn get_metadata(&self, cx: &Context, key: &ObjectKey) -> Result<Option<ObjectMeta>> {
        #[derive(Deserialize)]
        struct WithMetadata {
            metadata: ObjectMeta,
        }
        let Some(body) = self.get(cx, key, "")? else { return Ok(None) };
        Ok(Some(wire::decode::<WithMetadata>(wire::text(&body)?)?.metadata))
    }

    /// A create or an update.
    pub(crate) fn put(
        &self,
        cx: &Context,
        verb: Verb,
        key: &ObjectKey,
        subresource: &str,
        body: serde_json::Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let call = self.call(verb, key, subresource).query("fieldManager", self.field_manager(""));
        let body = body.map_err(|error| Error::invalid(error.to_string()).during(&call))?;
        self.client.write(cx, &call.body(JSON, body))
    }

    pub(crate) fn patch(
        &self,
        cx: &Context,
        key: &ObjectKey,
        subresource: &str,
        patch: Patch,
    ) -> Result<Vec<u8>> {
        let call = self.call(Verb::Patch, key, subresource);
        let call = match patch {
            // kube-apiserver always rejects an unknown field in an apply. `Strict` makes other
            // servers do the same.
            Patch::Apply(_) | Patch::ApplyUnforced(_) => {
                call.query("fieldManager", self.apply_manager()).query("fieldValidation", "Strict")
            }
            _ => call.query("fieldManager", self.field_manager("")),
        };
        let call = call.query("force", if matches!(patch, Patch::Apply(_)) { "true" } else { "" });
        let content_type = patch.content_type();
        let body = match patch {
            Patch::Apply(object) | Patch::ApplyUnforced(object) => self.identified(key, object),
            Patch::Merge(body) | Patch::Strategic(body) | Patch::Json(body) => body,
        };
        self.client.write(cx, &call.body(content_type, serde_json::to_vec(&body)?))
    }

    pub(crate) fn delete(&self, cx: &Context, key: &ObjectKey, options: &Delete) -> Result<bool> {
        let body = serde_json::to_vec(&options.0)?;
        let call = self.call(Verb::Delete, key, "").metadata_only(false).body(JSON, body);
        Ok(unless_missing(self.client.write(cx, &call))?.is_some())
    }

    /// Server-side apply requires `apiVersion`, `kind` and a name, and rejects `managedFields`.
    fn identified(&self, key: &ObjectKey, mut object: Value) -> Value {
        if let Some(fields) = object.as_object_mut() {
            fields.entry("apiVersion").or_insert_with(|| self.kind.api_version().into());
            fields.entry("kind").or_insert_with(|| self.kind.name().into());
            let metadata = fields.entry("metadata").or_insert_with(|| json!({}));
            if let Some(metadata) = metadata.as_object_mut() {
                metadata.entry("name").or_insert_with(|| key.name().into());
                metadata.remove("managedFields");
            }
        }
        object
    }

    pub(super) fn apply_manager(&self) -> &str {
        self.field_manager(DEFAULT_FIELD_MANAGER)
    }

    fn field_manager(&self, default: &'static str) -> &str {
        self.client.field_manager.as_deref().unwrap_or(default)
    }
}

fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
