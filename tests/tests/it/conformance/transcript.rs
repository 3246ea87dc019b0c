//! Comparing two back ends' answers.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::session::Answer;

/// Chosen at random or by the clock, so only their presence is compared.
const ARBITRARY: &str = "uid resourceVersion continue creationTimestamp deletionTimestamp \
    lastTransitionTime lastUpdateTime lastPhaseTransitionTime \
    clusterIP clusterIPs nodePort controller-uid batch.kubernetes.io/controller-uid";
/// Prose, and what `docs/store.md` lists as different.
const IGNORED: &str = "message description time";
const LIMIT_RANGER: &str = "kubernetes.io/limit-ranger";
pub(super) const PROTECTION: [&str; 2] =
    ["kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"];

/// A request, and what must be the same about its answer.
pub(super) struct Exchange {
    pub(super) request: String,
    pub(super) answer: Value,
}

impl Exchange {
    pub(super) fn new(method: &str, path: &str, answer: &Answer) -> Self {
        let mut body = answer.body.clone();
        if answer.code >= 400 {
            body = body["reason"].take();
        }
        normalize(&mut body, path.contains("fieldManager="));
        Self {
            request: format!("{method} {path}"),
            answer: json!({ "code": answer.code, "body": body }),
        }
    }
}

/// `managedFields` are compared only in the cases that are about them.
fn normalize(value: &mut Value, tracked: bool) {
    match value {
        Value::Array(items) => {
            items.retain(|item| !PROTECTION.iter().any(|finalizer| item == finalizer));
            items.iter_mut().for_each(|item| normalize(item, tracked));
        }
        Value::Object(fields) => {
            if fields.contains_key("generateName") {
                fields.remove("name");
            }
            if let Some(Value::Object(containers)) = fields.get_mut("f:containers") {
                // To Go, a blank pod already has this list, so no manager adds it.
                containers.remove(".");
            }
            if fields.get("annotations").is_some_and(|all| all[LIMIT_RANGER].is_string()) {
                fields.remove("annotations");
            }
            if let Some(Value::Array(entries)) = fields.get_mut("managedFields") {
                entries
                    .sort_by_key(|entry| format!("{}{}", entry["manager"], entry["subresource"]));
            }
            fields.retain(|name, field| {
                normalize(field, tracked);
                if ARBITRARY.split(' ').any(|each| each == name) && !field.is_null() && field != ""
                {
                    *field = "…".into();
                }
                let empty =
                    field.is_null() || field == "" && name == "continue" || *field == json!([]);
                !empty
                    && !IGNORED.split(' ').any(|each| each == name)
                    && (tracked || name != "managedFields")
            });
        }
        _ => {}
    }
}

pub(super) fn differences(theirs: &[Exchange], ours: &[Exchange]) -> Vec<String> {
    assert_eq!(theirs.len(), ours.len());
    let mut found = Vec::new();
    for (index, (theirs, ours)) in theirs.iter().zip(ours).enumerate() {
        compare(&format!("#{index} {} ", theirs.request), &theirs.answer, &ours.answer, &mut found);
    }
    found
}

pub(super) fn compare(place: &str, theirs: &Value, ours: &Value, found: &mut Vec<String>) {
    match (theirs, ours) {
        (Value::Object(a), Value::Object(b)) => {
            for name in a.keys().chain(b.keys()).collect::<BTreeSet<_>>() {
                compare(&format!("{place}.{name}"), &theirs[name], &ours[name], found);
            }
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            for (index, (a, b)) in a.iter().zip(b).enumerate() {
                compare(&format!("{place}[{index}]"), a, b, found);
            }
        }
        _ if theirs != ours => {
            found.push(format!("{place} is {theirs} there, but {ours} in process"))
        }
        _ => {}
    }
}
