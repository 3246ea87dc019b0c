//! From the JSON that a client sent to a well-formed object of the kind that its path names.

use serde_json::Value;

use crate::model::json::Json;
use crate::model::schema::{MAX_DEPTH, MAX_VALUES, Pass, depth};
use crate::model::status::{Cause, StatusError};
use crate::rest::request::ApiRequest;
use crate::rules::defaults;

pub(super) struct Decoder<'a> {
    call: &'a ApiRequest<'a>,
    field_validation: &'a str,
    warnings: &'a mut Vec<String>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(
        call: &'a ApiRequest,
        warnings: &'a mut Vec<String>,
    ) -> Result<Self, StatusError> {
        let field_validation =
            call.query.choice("fieldValidation", &["Ignore", "Warn", "Strict"])?;
        Ok(Self { call, field_validation, warnings })
    }

    /// A whole object, with its defaults.
    pub(super) fn object(&mut self, mut value: Value) -> Result<Value, StatusError> {
        self.conform(&mut value, Pass::Object)?;
        defaults::fill(self.call.resource.builtin_kind(), &mut value);
        self.warn_about_definition(&value);
        Ok(value)
    }

    /// The partial object of a server-side apply.
    pub(super) fn configuration(&mut self, mut value: Value) -> Result<Value, StatusError> {
        if value["apiVersion"].is_null() || value["kind"].is_null() {
            return Err(StatusError::bad_request("an apply patch needs its apiVersion and kind"));
        }
        if !value["metadata"]["managedFields"].items().is_empty() {
            return Err(StatusError::bad_request(
                "an apply patch may not have metadata.managedFields",
            ));
        }
        self.conform(&mut value, Pass::Configuration)?;
        // What identifies an object cannot be cleared.
        for field in ["uid", "resourceVersion", "managedFields"] {
            if value["metadata"][field].is_null() {
                value["metadata"].remove(field);
            }
        }
        Ok(value)
    }

    fn conform(&mut self, value: &mut Value, pass: Pass) -> Result<(), StatusError> {
        let resource = &self.call.resource;
        if !value.is_object() {
            return Err(StatusError::bad_request(format!("expected a {} object", resource.kind)));
        }
        // managedFields mirror the object a few levels down.
        let room = |field: &str| if field == "metadata" { MAX_DEPTH + 5 } else { MAX_DEPTH };
        if value.entries().any(|(field, inner)| depth(inner) >= room(field)) {
            return Err(StatusError::bad_request(format!(
                "an object may be nested {MAX_DEPTH} deep"
            )));
        }
        agree(value, "apiVersion", &resource.api_version)?;
        agree(value, "kind", &resource.kind)?;
        let findings = resource.schema().conform(value, pass);
        if findings.too_large {
            return Err(StatusError::too_large(format!("an object may hold {MAX_VALUES} values")));
        }
        if !findings.mistyped.is_empty() {
            return Err(self.unreadable(value, &findings.mistyped));
        }
        if self.field_validation == "Strict" && !findings.unknown.is_empty() {
            let cause = |field: &String| Cause {
                reason: "FieldValueInvalid",
                message: format!("unknown field {field:?}"),
                field: field.clone(),
            };
            return Err(self.unreadable(value, &Vec::from_iter(findings.unknown.iter().map(cause))));
        }
        if self.field_validation != "Ignore" {
            self.warnings.extend(findings.unknown.iter().map(|it| format!("unknown field {it:?}")));
        }
        self.place(&mut value["metadata"])
    }

    /// A real server answers 400 where it fails to decode, and 422 where it validates.
    fn unreadable(&self, value: &Value, causes: &[Cause]) -> StatusError {
        let refusal =
            StatusError::invalid(&self.call.resource, value["metadata"]["name"].text(), causes);
        let checked_by_schema =
            self.call.resource.custom && causes[0].reason == "FieldValueTypeInvalid";
        if self.call.method() == "PATCH" || checked_by_schema {
            refusal
        } else {
            refusal.as_bad_request()
        }
    }

    /// Fills in the namespace and name from the path, and refuses a body that contradicts it.
    fn place(&self, metadata: &mut Value) -> Result<(), StatusError> {
        let ApiRequest { resource, target, .. } = self.call;
        if metadata.is_null() {
            *metadata = serde_json::Map::new().into();
        }
        if resource.namespaced {
            agree(metadata, "namespace", &target.namespace)?;
        } else {
            metadata.remove("namespace");
        }
        if !target.name.is_empty() {
            agree(metadata, "name", &target.name)?;
        }
        Ok(())
    }

    /// Tells an operator's author about the parts of a definition that will have no effect here.
    fn warn_about_definition(&mut self, value: &Value) {
        if self.call.resource.builtin_kind() != "CustomResourceDefinition" {
            return;
        }
        if value["spec"].to_string().contains("\"x-kubernetes-validations\":") {
            self.warnings
                .push("the embedded cluster does not evaluate CEL validation rules".into());
        }
        if value["spec"]["conversion"]["strategy"] == "Webhook" {
            self.warnings.push("the embedded cluster does not call conversion webhooks".into());
        }
    }
}

fn agree(value: &mut Value, field: &str, in_path: &str) -> Result<(), StatusError> {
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
