//! Reading objects in which, as in Kubernetes, an absent field means its zero value.

use serde_json::Value;

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The condition of type `name`, if its status is `wanted`.
pub(super) fn condition<'a>(status: &'a Value, name: &str, wanted: &str) -> Option<&'a Value> {
    items(&status["conditions"]).find(|it| it["type"] == name && it["status"] == wanted)
}

/// What a condition, an event or a container's state has to say.
pub(super) fn explanation(value: &Value) -> Option<String> {
    match (text(&value["reason"]), text(&value["message"])) {
        ("", "") => None,
        ("", words) | (words, "") => Some(words.to_owned()),
        (reason, message) => Some(format!("{reason}: {message}")),
    }
}

/// The reference to the object's controller.
pub(super) fn controller(object: &Value) -> Option<&Value> {
    items(&object["metadata"]["ownerReferences"]).find(|owner| owner["controller"] == true)
}
