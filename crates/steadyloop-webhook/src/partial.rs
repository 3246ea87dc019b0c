//! Objects with fields cut out, which a server has converted during a server-side apply.
//!
//! To learn what an apply removes, it takes out the fields of the previous apply, converts the
//! rest, and looks only at which fields are there. A type with required fields cannot decode that.
//!
//! A user's write that lacks a required field looks the same, if it is converted for a hook in another
//! version. So a converted object is marked when it was filled in, and a defaulting hook leaves it
//! alone. The server then validates what the user sent, and not the empty values.

use serde_json::{Value, json};

const INCOMPLETE: &str = "steadyloop/incomplete";

/// Every conversion sets or clears the mark, so a writer cannot forge it.
pub(crate) fn mark_incomplete(object: &mut Value, is_incomplete: bool) {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    if is_incomplete {
        metadata.entry("annotations").or_insert(json!({}));
    }
    if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
        annotations.remove(INCOMPLETE);
        annotations.extend(is_incomplete.then(|| (INCOMPLETE.to_owned(), "true".into())));
    }
}

/// Whether the object of an admission request was filled in by its conversion.
pub(crate) fn was_filled_in(request: &Value) -> bool {
    let is_converted: bool =
        request.get("requestKind").is_some_and(|kind| *kind != request["kind"]);
    is_converted && request["object"]["metadata"]["annotations"].get(INCOMPLETE).is_some()
}

/// Gives `value` an empty value for each field that `schema` requires and it lacks.
pub(crate) fn fill_required(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(items) => {
            items.iter_mut().for_each(|item| fill_required(item, &schema["items"]))
        }
        Value::Object(fields) => {
            let variants = schema["oneOf"].as_array().map_or(&[][..], Vec::as_slice);
            let has_variant =
                variants.iter().flat_map(required).any(|name| fields.contains_key(name));
            let first_variant = variants.first().filter(|_| !has_variant);
            for name in required(schema).chain(first_variant.into_iter().flat_map(required)) {
                let field: &mut Value = fields.entry(name).or_insert(Value::Null);
                if field.is_null() && schema["properties"][name]["nullable"] != true {
                    *field = empty(&schema["properties"][name]);
                }
            }
            for (name, field) in fields {
                let inner =
                    schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
                if inner.is_object() {
                    fill_required(field, inner);
                }
            }
        }
        _ => {}
    }
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn empty(schema: &Value) -> Value {
    if let Some(given) = schema.get("default").or(schema["enum"].get(0)) {
        return given.clone();
    }
    match schema["type"].as_str().unwrap_or_default() {
        "string" if schema["format"] == "date-time" => json!("1970-01-01T00:00:00Z"),
        "string" => json!(""),
        "integer" | "number" => {
            json!(schema["minimum"].as_f64().map_or(0, |least| least.max(0.0) as i64))
        }
        "boolean" => json!(false),
        "array" => json!([]),
        _ if schema["x-kubernetes-int-or-string"] == true => json!("0"),
        _ => json!({}),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::num::NonZeroU32;

    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
    use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};
    use steadyloop_kube::{CustomResource, CustomResourceExt};

    use super::*;

    #[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
    #[kube(crates(kube_core = "steadyloop_kube::kube_core"))]
    #[kube(group = "example.com", version = "v1", kind = "Strict")]
    struct StrictSpec {
        count: NonZeroU32,
        port: IntOrString,
        mode: Mode,
        source: Source,
        conditions: Vec<Condition>,
        by_name: BTreeMap<String, Source>,
        optional: Option<bool>,
    }

    #[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
    enum Mode {
        Fast,
        Safe,
    }

    #[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
    enum Source {
        Disk { path: String },
        Bucket { is_public: bool },
    }

    #[test]
    fn whatever_was_cut_out_the_type_decodes_and_keeps_the_rest() {
        let definition = json!(Strict::crd());
        let decode = |mut object: Value| {
            fill_required(
                &mut object,
                &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
            );
            serde_json::from_value::<Strict>(object).unwrap().spec
        };
        assert_eq!(decode(json!({ "metadata": {} })).optional, None);
        let spec = json!({ "count": 3, "conditions": [{ "type": "Ready" }], "by_name": { "a": { "Bucket": {} } } });
        let spec = decode(json!({ "metadata": {}, "spec": spec }));
        assert_eq!((spec.count.get(), &*spec.conditions[0].type_), (3, "Ready"));
        assert!(matches!(spec.by_name["a"], Source::Bucket { is_public: false }));
    }
}
