//! From the JSON that a client sent to a well-formed object of the kind that its path names.

use super::conform::MAX_VALUES;
use super::defaults;
use crate::model::{Cause, FieldValidation, RequestInfo, Result, StatusError, Value};
use crate::rules::Pass;

pub(crate) struct Decoder<'a> {
    pub(crate) request: &'a RequestInfo,
    pub(crate) is_patch: bool,
    pub(crate) warnings: &'a mut Vec<String>,
}

impl Decoder<'_> {
    /// Makes a whole object with its defaults. `old` is the stored one that it was made from, or null.
    pub(crate) fn object(&mut self, value: &mut Value, old: &Value) -> Result<()> {
        // A custom kind's schema may have changed since its object was stored.
        let old: &Value = if self.request.resource.custom { &Value::Null } else { old };
        self.conform(value, old, Pass::Object)?;
        defaults::fill(self.request.resource.builtin_kind(), value, old);
        self.warn_about_definition(value);
        Ok(())
    }

    /// Makes the partial object of a server-side apply.
    pub(crate) fn configuration(&mut self, value: &mut Value) -> Result<()> {
        if value["apiVersion"].is_null() || value["kind"].is_null() {
            return Err(StatusError::bad_request("an apply patch needs its apiVersion and kind"));
        }
        if !value["metadata"]["managedFields"].items().is_empty() {
            return Err(StatusError::bad_request(
                "an apply patch may not have metadata.managedFields",
            ));
        }
        self.conform(value, &Value::Null, Pass::Configuration)?;
        // What identifies an object cannot be cleared.
        for field in ["uid", "resourceVersion", "managedFields"] {
            if value["metadata"][field].is_null() {
                value["metadata"].remove(field);
            }
        }
        Ok(())
    }

    fn conform(&mut self, value: &mut Value, old: &Value, pass: Pass) -> Result<()> {
        let resource = &self.request.resource;
        if !value.is_object() {
            return Err(StatusError::bad_request(format!("expected a {} object", resource.kind)));
        }
        agree(value, "apiVersion", &resource.api_version)?;
        agree(value, "kind", &resource.kind)?;
        let findings = resource.schema().conform(value, old, pass);
        if findings.too_large {
            return Err(StatusError::too_large(format!("an object may hold {MAX_VALUES} values")));
        }
        if !findings.mistyped.is_empty() {
            return Err(self.unreadable(value, &findings.mistyped));
        }
        if self.request.field_validation == FieldValidation::Strict && !findings.unknown.is_empty()
        {
            let cause = |field: &String| Cause {
                reason: "FieldValueInvalid",
                message: format!("unknown field {field:?}"),
                field: field.clone(),
            };
            return Err(self.unreadable(value, &Vec::from_iter(findings.unknown.iter().map(cause))));
        }
        if self.request.field_validation != FieldValidation::Ignore {
            self.warnings.extend(findings.unknown.iter().map(|it| format!("unknown field {it:?}")));
        }
        self.place(&mut value["metadata"])
    }

    /// A real server answers 400 where it fails to decode, and 422 where it validates.
    fn unreadable(&self, value: &Value, causes: &[Cause]) -> StatusError {
        let error =
            StatusError::invalid(&self.request.resource, value["metadata"]["name"].text(), causes);
        let checked_by_schema =
            self.request.resource.custom && causes[0].reason == "FieldValueTypeInvalid";
        if self.is_patch || checked_by_schema { error } else { error.as_bad_request() }
    }

    /// Fills in the namespace and name from the path, and refuses a body that contradicts it.
    fn place(&self, metadata: &mut Value) -> Result<()> {
        let RequestInfo { resource, namespace, name, .. } = self.request;
        if metadata.is_null() {
            *metadata = Value::empty_object();
        }
        if resource.namespaced {
            agree(metadata, "namespace", namespace)?;
        } else {
            metadata.remove("namespace");
        }
        if !name.is_empty() {
            agree(metadata, "name", name)?;
        }
        Ok(())
    }

    /// Tells an operator's author about the parts of a definition that will have no effect here.
    fn warn_about_definition(&mut self, value: &Value) {
        if self.request.resource.builtin_kind() != "CustomResourceDefinition" {
            return;
        }
        if value["spec"].to_string().contains("\"x-kubernetes-validations\":") {
            self.warnings
                .push("the embedded cluster does not evaluate CEL validation rules".into());
        }
    }
}

fn agree(value: &mut Value, field: &str, in_path: &str) -> Result<()> {
    match value.at(field).text() {
        "" => value.set(field, in_path),
        in_body if in_body != in_path => {
            let message = format!("{field} is {in_body:?} in the body but {in_path:?} in the path");
            return Err(StatusError::bad_request(message));
        }
        _ => {}
    }
    Ok(())
}
