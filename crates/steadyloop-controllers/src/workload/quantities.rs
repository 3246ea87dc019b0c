//! The quantities in a pod template, which are equal when their amounts are.

use serde_json::Value;
use steadyloop_kube::Amount;

/// Where a pod's spec holds quantities. `*` stands for every field or item, so `*/*` reaches the
/// containers of each of the three lists.
const PATHS: [&str; 11] = [
    "overhead/*",
    "resources/limits/*",
    "resources/requests/*",
    "*/*/resources/limits/*",
    "*/*/resources/requests/*",
    "*/*/env/*/valueFrom/resourceFieldRef/divisor",
    "volumes/*/emptyDir/sizeLimit",
    "volumes/*/downwardAPI/items/*/resourceFieldRef/divisor",
    "volumes/*/projected/sources/*/downwardAPI/items/*/resourceFieldRef/divisor",
    "volumes/*/ephemeral/volumeClaimTemplate/spec/resources/limits/*",
    "volumes/*/ephemeral/volumeClaimTemplate/spec/resources/requests/*",
];

/// Replaces each quantity in `spec` with null, and returns them in the order of its fields.
pub(super) fn take_quantities(spec: &mut Value) -> Vec<Amount> {
    let mut amounts = Vec::new();
    for path in PATHS {
        take_at(spec, path, &mut amounts);
    }
    amounts
}

fn take_at(value: &mut Value, path: &str, amounts: &mut Vec<Amount>) {
    let (step, rest) = path.split_once('/').unwrap_or((path, ""));
    match (step, &mut *value) {
        ("", Value::String(text)) => {
            if let Ok(amount) = text.parse() {
                amounts.push(amount);
                *value = Value::Null;
            }
        }
        ("*", Value::Array(items)) => {
            items.iter_mut().for_each(|item| take_at(item, rest, amounts))
        }
        ("*", Value::Object(fields)) => {
            fields.values_mut().for_each(|field| take_at(field, rest, amounts));
        }
        (name, Value::Object(fields)) => {
            if let Some(field) = fields.get_mut(name) {
                take_at(field, rest, amounts);
            }
        }
        _ => {}
    }
}
