//! Objects that an earlier release stored, whose defaults and canonical forms were not today's.
//!
//! Decoding such an object again changes it. That alone must neither start a rollout nor count as a
//! change to an immutable field.

use super::{Pass, defaults};
use crate::model::{Resource, Value, builtin};

/// Undoes what only decoding has changed from `old` to `new`.
pub(crate) fn keep_stored_form(resource: &Resource, old: &Value, new: &mut Value) {
    let parts: &[&str] = match resource.builtin_kind() {
        "Pod" | "PersistentVolume" | "PersistentVolumeClaim" => &[""],
        "Deployment" | "ReplicaSet" | "DaemonSet" | "Job" | "ReplicationController" => {
            &["template"]
        }
        "StatefulSet" => &["template", "volumeClaimTemplates"],
        _ => &[],
    };
    if parts.iter().all(|part| old["spec"].at(part) == new.at("spec").at(part)) {
        return;
    }
    let decoded_old = decoded(resource, old);
    if decoded_old["spec"] == old["spec"] {
        return;
    }
    let decoded_new = decoded(resource, new);
    for part in parts {
        let [old, before, after] =
            [old, &decoded_old, &decoded_new].map(|each| each["spec"].at(part));
        match *part {
            "" => new.set("spec", restored(old, before, after)),
            // A template is all in one form, or its copy in a new ReplicaSet would differ from it.
            _ => new["spec"].set(part, if before == after { old } else { after }.clone()),
        }
    }
}

/// Gives a new ReplicaSet its Deployment's template as that is stored, if only decoding tells the two
/// apart. Otherwise no controller would know the set for the one that it asked for.
pub(crate) fn inherit_stored_form(deployment: &Value, set: &mut Value) {
    const HASH: &str = "pod-template-hash";
    let given: Value = set.at("spec.template").clone();
    let hashed = |deployment: &Value| {
        let mut template = deployment.at("spec.template").clone();
        template["metadata"]["labels"].copy(HASH, given.at("metadata.labels"));
        template
    };
    let stored = hashed(deployment);
    if stored != given && hashed(&decoded(builtin("Deployment"), deployment)) == given {
        set["spec"].set("template", stored);
    }
}

fn decoded(resource: &Resource, object: &Value) -> Value {
    let mut object = object.clone();
    resource.schema().conform(&mut object, &Value::Null, Pass::Object);
    defaults::fill(resource, &mut object, &Value::Null);
    object
}

/// `after`, with `old`'s value wherever it has the same as `before`.
fn restored(old: &Value, before: &Value, after: &Value) -> Value {
    match after {
        _ if before == after => old.clone(),
        Value::Object(_) => {
            let only_old = old.entries().filter(|(name, _)| after.get(name).is_none());
            after.edited(only_old.chain(after.entries()).map(|(name, _)| {
                let value = restored(&old[name], &before[name], &after[name]);
                (name.clone(), Some(value).filter(|value| !value.is_null()))
            }))
        }
        Value::Array(items) => (items.iter().enumerate())
            .map(|(index, item)| restored(&old[index], &before[index], item))
            .collect(),
        _ => after.clone(),
    }
}

#[test]
fn a_deep_change_is_visited_once() {
    let nested = |leaf: &str| {
        (0..90).fold(Value::from(leaf), |inner, _| Value::from_iter([("a".into(), inner)]))
    };
    assert!(restored(&nested("old"), &nested("old"), &nested("new")) == nested("new"));
}
