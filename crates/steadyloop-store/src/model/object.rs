//! Stored objects, and the writes that made them.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::model::Value;

/// An object's JSON, if it is at hand. A write prints it once, for its answer, its watchers and the
/// disk, and the store does not keep it.
pub(crate) type Printed = Option<Arc<[u8]>>;

/// One version of an object. Never changed.
pub struct Object {
    pub(crate) key: Arc<str>,
    pub(crate) version: u64,
    pub(crate) value: Value,
    /// The length of its JSON.
    pub(crate) size: usize,
    /// In seconds from 1970. An object from the disk counts as written when it was read.
    pub(crate) written_at: i64,
    pub(crate) json: OnceLock<Box<[u8]>>,
}

/// One write to one object.
#[derive(Clone)]
pub struct Change {
    pub(crate) resource: Arc<str>,
    pub(crate) object: Arc<Object>,
    pub(crate) previous: Option<Arc<Object>>,
    pub(crate) deleted: bool,
    pub(crate) printed: Printed,
    /// The bytes of memory that are freed once nothing holds this change.
    pub(crate) retained: usize,
}

impl Object {
    /// The namespace, which is empty for a cluster-wide object.
    pub fn namespace(&self) -> &str {
        self.key.split_once('/').unwrap_or_default().0
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.key.split_once('/').unwrap_or_default().1
    }

    /// The resource version.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The whole object, with its `apiVersion` and `kind`. The text is kept with the object from
    /// then on.
    pub fn json(&self) -> &[u8] {
        self.json.get_or_init(|| self.value.to_bytes().into())
    }

    /// The whole object, as the store keeps it.
    #[doc(hidden)]
    pub fn tree(&self) -> &Value {
        &self.value
    }
}

impl Change {
    /// The plural and the group, such as `pods` or `replicasets.apps`.
    pub fn resource(&self) -> &str {
        &self.resource
    }

    /// The object after the write, or its last state if the write deleted it.
    pub fn object(&self) -> &Arc<Object> {
        &self.object
    }

    /// The object before the write, unless the write created it.
    pub fn previous(&self) -> Option<&Arc<Object>> {
        self.previous.as_ref()
    }

    /// Whether the write removed the object.
    pub fn is_deletion(&self) -> bool {
        self.deleted
    }

    /// The version that the write gave the store.
    pub fn version(&self) -> u64 {
        self.object.version
    }
}

// The content stays out of these two: it may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.key, self.version)
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.deleted { "delete" } else { "write" };
        write!(f, "{verb} {} {:?}", self.resource, self.object)
    }
}

/// Where an object stands among those of its kind, so that a namespace is one range.
pub(crate) fn key(namespace: &str, name: &str) -> String {
    [namespace, "/", name].concat()
}

pub(crate) fn key_of(value: &Value) -> String {
    key(value["metadata"]["namespace"].text(), value["metadata"]["name"].text())
}

/// The condition of this type in an object's status, if its status is `True`.
pub(crate) fn true_condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    let conditions = object["status"]["conditions"].items();
    conditions.iter().find(|each| each["type"] == kind && each["status"] == "True")
}

/// The init containers of a pod's spec, and then the others.
pub(crate) fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["initContainers"].items().iter().chain(spec["containers"].items())
}

/// Edits each of the [`containers`].
pub(crate) fn edit_containers(spec: &mut Value, mut edit: impl FnMut(&mut Value)) {
    for list in ["initContainers", "containers"] {
        spec.items_in(list).iter_mut().for_each(&mut edit);
    }
}
