//! Stored objects, and the writes that made them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use crate::model::json::{Json, plain};
use crate::model::resources::Resource;

type Pairs = Arc<[(Box<str>, Box<str>)]>;

/// One version of an object: its JSON, and the little that selectors need. Never changed.
pub struct Object {
    pub(crate) key: Arc<str>,
    pub(crate) api_version: Arc<str>,
    version: u64,
    json: Box<[u8]>,
    /// Where in `json` that field's value is, for the watchers who want nothing else.
    metadata: Range<usize>,
    labels: Pairs,
    fields: Pairs,
}

/// One write to one object.
#[derive(Clone, Debug)]
pub struct Change {
    pub(crate) resource: Arc<str>,
    pub(crate) object: Arc<Object>,
    pub(crate) previous: Option<Arc<Object>>,
    pub(crate) deleted: bool,
}

/// Where an object stands among those of its kind, so that a namespace is one range.
pub(crate) fn key(namespace: &str, name: &str) -> String {
    [namespace, "/", name].concat()
}

pub(crate) fn key_of(value: &Value) -> String {
    key(value["metadata"]["namespace"].text(), value["metadata"]["name"].text())
}

impl Object {
    /// Serializes `value` at `version`, sharing what it can with the version before.
    pub(crate) fn new(
        resource: &Resource,
        value: &mut Value,
        version: u64,
        previous: Option<&Self>,
    ) -> Self {
        value["metadata"].set("resourceVersion", version.to_string());
        let metadata = &value["metadata"];
        let labels = metadata["labels"].entries().map(|(key, value)| (&**key, value.text()));
        let selectable: Vec<_> = (resource.selectable.iter())
            .map(|field| (&*field.name, plain(value.at(&field.path))))
            .filter(|(_, value)| !value.is_empty())
            .collect();
        let fields = selectable.iter().map(|(name, value)| (*name, &**value));
        let (json, metadata) = serialized(value);
        Self {
            key: previous
                .map_or_else(|| key_of(value).into(), |previous| Arc::clone(&previous.key)),
            api_version: match value["apiVersion"].text() {
                same if same == &*resource.api_version => Arc::clone(&resource.api_version),
                other => other.into(),
            },
            version,
            json,
            metadata,
            labels: shared(labels.collect(), previous.map(|previous| &previous.labels)),
            fields: shared(fields.collect(), previous.map(|previous| &previous.fields)),
        }
    }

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

    /// The whole object, with its `apiVersion` and `kind`.
    pub fn json(&self) -> &[u8] {
        &self.json
    }

    pub(crate) fn metadata_json(&self) -> &[u8] {
        &self.json[self.metadata.clone()]
    }

    pub(crate) fn value(&self) -> Value {
        serde_json::from_slice(&self.json)
            .expect("objects are checked for depth before they are kept")
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        find(&self.labels, key)
    }

    /// The value of a selectable field, unless it is empty.
    pub(crate) fn field(&self, name: &str) -> Option<&str> {
        match name {
            "metadata.name" => Some(self.name()),
            "metadata.namespace" => Some(self.namespace()),
            _ => find(&self.fields, name),
        }
    }
}

/// The object's JSON, and the place of its metadata in that.
fn serialized(object: &Value) -> (Box<[u8]>, Range<usize>) {
    let (mut json, mut metadata): (Vec<u8>, Range<usize>) = (Vec::with_capacity(4096), 0..0);
    for (name, value) in object.entries() {
        json.push(if json.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut json, name).expect("a string serializes");
        json.push(b':');
        let start: usize = json.len();
        serde_json::to_writer(&mut json, value).expect("a JSON tree serializes");
        if name == "metadata" {
            metadata = start..json.len();
        }
    }
    json.push(b'}');
    (json[..].into(), metadata)
}

fn find<'a>(pairs: &'a Pairs, wanted: &str) -> Option<&'a str> {
    pairs.iter().find(|(key, _)| &**key == wanted).map(|(_, value)| &**value)
}

fn shared(pairs: Vec<(&str, &str)>, before: Option<&Pairs>) -> Pairs {
    let same = |before: &&Pairs| {
        before.iter().map(|(key, value)| (&**key, &**value)).eq(pairs.iter().copied())
    };
    match before.filter(same) {
        Some(before) => Arc::clone(before),
        None => pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
    }
}

impl fmt::Debug for Object {
    // The JSON stays out: it may be a Secret's.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.key, self.version)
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
