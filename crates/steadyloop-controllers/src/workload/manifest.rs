//! An object that is about to be created.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steadyloop_kube::{Kind, Object, ObjectKey, Owner};

use super::Parent;

/// Plain JSON, so that the fields of a template that this build does not know reach the server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest(pub(crate) Value);

impl Manifest {
    /// An object of `kind` that `parent` controls.
    pub(crate) fn child(kind: &Kind, parent: Parent<'_>) -> Self {
        Self(json!({
            "apiVersion": kind.api_version(),
            "kind": kind.name(),
            "metadata": {
                "namespace": parent.meta.namespace(),
                "ownerReferences": [parent.reference()],
            },
        }))
    }

    pub(crate) fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// Sets the field at `path`, making the maps on the way. Null sets nothing.
    pub(crate) fn with(mut self, path: &[&str], value: impl Into<Value>) -> Self {
        let value = value.into();
        if !value.is_null() {
            *self.field(path) = value;
        }
        self
    }

    pub(crate) fn named(self, name: &str) -> Self {
        self.with(&["metadata", "name"], name)
    }

    pub(crate) fn labelled(self, key: &str, value: impl ToString) -> Self {
        self.with(&["metadata", "labels", key], value.to_string())
    }

    pub(crate) fn annotated(self, key: &str, value: impl ToString) -> Self {
        self.with(&["metadata", "annotations", key], value.to_string())
    }

    pub(crate) fn without_owner(mut self) -> Self {
        self.0["metadata"].as_object_mut().map(|metadata| metadata.remove("ownerReferences"));
        self
    }

    /// The list at `path`, which is made if it is missing.
    pub(crate) fn list(&mut self, path: &[&str]) -> &mut Vec<Value> {
        let field = self.field(path);
        if !field.is_array() {
            *field = Value::Array(Vec::new());
        }
        field.as_array_mut().expect("it was just made a list")
    }

    fn field(&mut self, path: &[&str]) -> &mut Value {
        path.iter().fold(&mut self.0, |value, name| {
            if !value.is_object() {
                *value = Value::Null;
            }
            &mut value[*name]
        })
    }
}

impl Object for Manifest {
    fn key(&self) -> ObjectKey {
        ObjectKey::new(self.0["metadata"]["namespace"].as_str().unwrap_or_default(), self.name())
    }

    fn uid(&self) -> &str {
        ""
    }

    fn controller(&self) -> Option<Owner<'_>> {
        None
    }
}
