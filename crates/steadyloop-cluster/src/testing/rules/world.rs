//! A copy of the store, and the questions that several rules ask of it.

use std::collections::BTreeMap;
use std::{fmt, ops};

use steadyloop_store::Change;
use steadyloop_types::tree::Value;

/// One version of an object. It indexes as its JSON, and prints as `Pod default/web`.
#[derive(Clone)]
pub(super) struct Object(Value);

/// One write to one object.
pub(super) struct Write {
    /// Such as `pods` or `replicasets.apps`.
    pub(super) resource: String,
    /// The object after the write, or its last state.
    pub(super) object: Object,
    /// `None` if the write created it.
    pub(super) before: Option<Object>,
    pub(super) is_deletion: bool,
}

/// Every object but Leases and Events.
#[derive(Default)]
pub(super) struct World {
    version: u64,
    by_resource: BTreeMap<String, BTreeMap<(String, String), Object>>,
}

impl World {
    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn apply(&mut self, change: &Change) -> Option<Write> {
        self.version = change.version();
        let (resource, stored) = (change.resource().to_owned(), change.object());
        if resource == "leases.coordination.k8s.io" || resource.starts_with("events") {
            return None;
        }
        let (object, is_deletion) = (Object(stored.tree().clone()), change.is_deletion());
        let objects = self.by_resource.entry(resource.clone()).or_default();
        let key = (stored.namespace().to_owned(), stored.name().to_owned());
        let before =
            if is_deletion { objects.remove(&key) } else { objects.insert(key, object.clone()) };
        Some(Write { resource, object, before, is_deletion })
    }

    pub(super) fn all(&self, resource: &str) -> impl Iterator<Item = &Object> + use<'_> {
        self.by_resource.get(resource).into_iter().flat_map(BTreeMap::values)
    }

    pub(super) fn everything(&self) -> impl Iterator<Item = &Object> {
        self.by_resource.values().flat_map(BTreeMap::values)
    }

    pub(super) fn get(&self, resource: &str, namespace: &str, name: &str) -> Option<&Object> {
        self.by_resource.get(resource)?.get(&(namespace.to_owned(), name.to_owned()))
    }

    /// The pods whose controller has this UID.
    pub(super) fn pods_of<'a>(&'a self, owner: &'a str) -> impl Iterator<Item = &'a Object> {
        self.all("pods").filter(move |pod| pod.controller_uid() == Some(owner))
    }
}

impl Write {
    /// The UID of its controller, if this write created a pod that has one.
    pub(super) fn owner_of_new_pod(&self) -> Option<&str> {
        self.object.controller_uid().filter(|_| self.resource == "pods" && self.before.is_none())
    }
}

impl Object {
    pub(super) fn name(&self) -> &str {
        text(&self["metadata"]["name"])
    }

    pub(super) fn namespace(&self) -> &str {
        text(&self["metadata"]["namespace"])
    }

    pub(super) fn uid(&self) -> &str {
        text(&self["metadata"]["uid"])
    }

    pub(super) fn controller_uid(&self) -> Option<&str> {
        let mut owners = items(&self["metadata"]["ownerReferences"]).iter();
        owners.find(|owner| owner["controller"].is_true())?["uid"].as_str()
    }

    pub(super) fn is_terminating(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    pub(super) fn has_condition(&self, kind: &str) -> bool {
        let mut conditions = items(&self["status"]["conditions"]).iter();
        conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
    }

    pub(super) fn phase(&self) -> &str {
        text(&self["status"]["phase"])
    }

    /// Whether this pod has neither ended nor been deleted.
    pub(super) fn is_active(&self) -> bool {
        !self.is_terminating() && !matches!(self.phase(), "Succeeded" | "Failed")
    }

    pub(super) fn is_ready(&self) -> bool {
        self.is_active() && self.has_condition("Ready")
    }
}

impl ops::Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            "" => write!(f, "{} {}", text(&self["kind"]), self.name()),
            namespace => write!(f, "{} {namespace}/{}", text(&self["kind"]), self.name()),
        }
    }
}

/// A missing field reads as empty.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A missing field reads as zero.
pub(super) fn count(value: &Value) -> usize {
    value.as_i64().unwrap_or(0) as usize
}

/// A missing field reads as empty.
pub(super) fn items(value: &Value) -> &[Value] {
    value.items()
}
