//! The templates of pods, jobs and claims.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use steadyloop_kube::Kind;

use super::names::ALPHABET;
use super::{Manifest, Parent};
use crate::digest::Digest;
use crate::view::Labels;

/// The label that tells the pods of one Deployment's ReplicaSets apart.
pub(crate) const TEMPLATE_HASH: &str = "pod-template-hash";
const HASH_LENGTH: usize = 10;

/// A template as the server sent it: a fraction of the size of the typed one, and nothing is lost.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Template(Option<Box<RawValue>>);

#[derive(Default, Deserialize)]
struct Head {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    labels: Labels,
}

impl Template {
    pub(crate) fn to_value(&self) -> Value {
        self.decode()
    }

    /// The fields that `T` has, or its default if they do not fit.
    pub(crate) fn decode<'a, T: Deserialize<'a> + Default>(&'a self) -> T {
        self.0.as_ref().and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
    }

    pub(crate) fn labels(&self) -> Labels {
        self.decode::<Head>().metadata.labels
    }

    pub(crate) fn name(&self) -> String {
        self.decode::<Head>().metadata.name
    }

    /// What two templates must share to make the same pods: all but the marks of a revision.
    pub(crate) fn essence(&self) -> Value {
        let mut template = self.to_value();
        let marks = [
            ("", "$patch"),
            ("/metadata", "creationTimestamp"),
            ("/metadata/labels", TEMPLATE_HASH),
        ];
        for (path, mark) in marks {
            template.pointer_mut(path).and_then(Value::as_object_mut).map(|it| it.remove(mark));
        }
        template
    }

    /// Ten letters, which change with each collision that the workload has counted.
    pub(crate) fn hash(&self, collisions: Option<i32>) -> String {
        let mut essence = self.essence();
        essence.sort_all_objects();
        let digest = Digest::of(&collisions.unwrap_or(0).to_string()).and(&essence.to_string());
        // No digits: kube-controller-manager gives a meaning to a hash that reads as a number.
        (0..HASH_LENGTH as u32)
            .map(|place| ALPHABET[(digest.value() / 20u64.pow(place) % 20) as usize] as char)
            .collect()
    }

    /// A nameless object of `kind`, made from this template and controlled by `parent`.
    pub(crate) fn instance(&self, kind: &Kind, parent: Parent<'_>) -> Manifest {
        let template = self.to_value();
        let object = Manifest::child(kind, parent).with(&["spec"], template["spec"].clone());
        ["labels", "annotations", "finalizers"].into_iter().fold(object, |object, field| {
            object.with(&["metadata", field], template["metadata"][field].clone())
        })
    }
}

/// The name of a workload's revision or ReplicaSet. A long name is cut, and never the hash.
pub(crate) fn hashed_name(name: &str, hash: &str) -> String {
    let stem = &name[..name.floor_char_boundary(253 - 1 - HASH_LENGTH)];
    format!("{}-{hash}", stem.trim_end_matches('.'))
}
