//! The templates of pods, jobs and claims.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use steadyloop_kube::{Amount, Kind};

use super::names::ALPHABET;
use super::quantities::take_quantities;
use super::{Manifest, Parent};
use crate::digest::Digest;
use crate::view::Labels;

/// The label that tells the pods of one Deployment's ReplicaSets apart.
pub(crate) const TEMPLATE_HASH: &str = "pod-template-hash";
const HASH_LENGTH: usize = 10;

/// A template as the server sent it: a fraction of the size of the typed one, and nothing is lost.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Template(Option<Box<RawValue>>);

/// What two templates must share to make the same pods.
#[derive(PartialEq)]
pub(crate) struct Essence {
    rest: Value,
    quantities: Vec<Amount>,
}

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

    pub(crate) fn essence(&self) -> Essence {
        let mut rest = self.unmarked();
        let quantities = rest.get_mut("spec").map(take_quantities).unwrap_or_default();
        Essence { rest, quantities }
    }

    /// As it is written, with its fields sorted and without the marks of a revision.
    pub(crate) fn unmarked(&self) -> Value {
        let mut template = self.to_value();
        let marks = [
            ("", "$patch"),
            ("/metadata", "creationTimestamp"),
            ("/metadata/labels", TEMPLATE_HASH),
        ];
        for (path, mark) in marks {
            template.pointer_mut(path).and_then(Value::as_object_mut).map(|it| it.remove(mark));
        }
        template.sort_all_objects();
        template
    }

    /// Ten letters, which change with each collision that the workload has counted.
    pub(crate) fn hash(&self, collisions: Option<i32>) -> String {
        let text = self.unmarked().to_string();
        let digest = Digest::of(&collisions.unwrap_or(0).to_string()).and(&text);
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Stored ReplicaSets and revisions are named by it.
    #[test]
    fn a_hash_keeps_its_value() {
        let hash = |size| {
            let template = json!({"spec": {"overhead": {"memory": size}}}).to_string();
            serde_json::from_str::<Template>(&template).unwrap().hash(None)
        };
        assert_eq!([hash("1Gi"), hash("1073741824")], ["bsfphbmdwt", "jlpxvwbgnb"]);
    }
}
