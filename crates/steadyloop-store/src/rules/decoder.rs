//! From the JSON that a client sent to a well-formed object of the kind that its path names.

use super::conform::MAX_VALUES;
use super::defaults;
use crate::model::{
    Cause, FieldValidation, RequestInfo, Resource, Result, StatusError, Value, listed, quote,
};
use crate::rules::{Pass, inspect};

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
        let unknown = self.conform(value, old, Pass::Object)?;
        self.report_strays(value, Pass::Object, &unknown)?;
        defaults::fill(&self.request.resource, value, old);
        Ok(())
    }

    /// The same for an object that a webhook has changed. Its unknown fields are not the client's.
    pub(crate) fn mutated(&self, value: &mut Value) -> Result<()> {
        self.conform(value, &Value::Null, Pass::Object)?;
        defaults::fill(&self.request.resource, value, &Value::Null);
        Ok(())
    }

    /// Makes the partial object of a server-side apply.
    pub(crate) fn configuration(&mut self, value: &mut Value) -> Result<()> {
        if value["apiVersion"].text().is_empty() || value["kind"].text().is_empty() {
            return Err(StatusError::bad_request("an apply patch needs its apiVersion and kind"));
        }
        if value["metadata"]["managedFields"].is_array() {
            return Err(StatusError::bad_request("metadata.managedFields must be nil"));
        }
        let unknown = self.conform(value, &Value::Null, Pass::Configuration)?;
        self.report_strays(value, Pass::Configuration, &unknown)?;
        if self.request.field_validation == FieldValidation::Strict {
            let repeats =
                inspect(value, |object| self.request.resource.schema().check_unique(object));
            if !repeats.is_empty() {
                return Err(self.unreadable(value, Pass::Configuration, &repeats));
            }
        }
        // What identifies an object cannot be cleared.
        for field in ["uid", "resourceVersion", "managedFields"] {
            if value["metadata"][field].is_null() {
                value["metadata"].remove(field);
            }
        }
        Ok(())
    }

    /// Gives the paths of the fields that it dropped as unknown.
    fn conform(&self, value: &mut Value, old: &Value, pass: Pass) -> Result<Vec<String>> {
        let resource = &self.request.resource;
        if !value.is_object() {
            return Err(StatusError::bad_request(format!("expected a {} object", resource.kind)));
        }
        for (field, served) in [("apiVersion", &*resource.api_version), ("kind", &resource.kind)] {
            agree(value, field, served).map_err(|error| match pass {
                Pass::Object if self.is_patch => StatusError::new(422, "Invalid", error.message),
                _ => error,
            })?;
        }
        let findings = resource.schema().conform(value, old, pass);
        if findings.too_large {
            return Err(StatusError::too_large(format!("an object may hold {MAX_VALUES} values")));
        }
        if !findings.mistyped.is_empty() {
            return Err(self.unreadable(value, pass, &findings.mistyped));
        }
        self.place(&mut value["metadata"], pass)?;
        Ok(findings.unknown)
    }

    /// Warns of the fields that are unknown or given twice, or refuses them.
    fn report_strays(&mut self, value: &Value, pass: Pass, unknown: &[String]) -> Result<()> {
        if self.request.field_validation == FieldValidation::Ignore {
            return Ok(());
        }
        let duplicates = self.request.duplicate_fields.iter().map(|field| ("duplicate", field));
        let strays = duplicates.chain(unknown.iter().map(|field| ("unknown", field)));
        let strays: Vec<String> =
            strays.map(|(fault, field)| format!("{fault} field {field:?}")).collect();
        if strays.is_empty() || self.request.field_validation == FieldValidation::Warn {
            self.warnings.extend(strays);
            return Ok(());
        }
        let strict = format!("strict decoding error: {}", strays.join(", "));
        let cause = |field: &str, message: String| Cause {
            reason: "FieldValueInvalid",
            field: field.into(),
            message,
        };
        Err(match pass {
            Pass::Configuration if unknown.is_empty() => StatusError::bad_request(strict),
            Pass::Configuration => {
                let undeclared = |field: &String| {
                    cause(&format!(".{field}"), "field not declared in schema".into())
                };
                self.unreadable(value, pass, &Vec::from_iter(unknown.iter().map(undeclared)))
            }
            _ if self.is_patch => {
                self.unreadable(value, pass, &[cause("patch", format!("Invalid value: {strict}"))])
            }
            _ => self.undecodable(strict),
        })
    }

    /// A real server answers 400 where it fails to decode, 422 where it validates or patches, and
    /// 500 where it applies.
    fn unreadable(&self, value: &Value, pass: Pass, causes: &[Cause]) -> StatusError {
        let (resource, name) = (&self.request.resource, value["metadata"]["name"].text());
        if pass == Pass::Configuration {
            let object =
                format_args!("{}; {}, Kind={}", quote(name), resource.api_version, resource.kind);
            let message =
                format!("failed to create typed patch object ({object}): {}", listed(causes));
            StatusError::unclassified(message).caused_by(causes)
        } else if self.is_patch || resource.custom {
            StatusError::invalid(resource, name, causes)
        } else {
            self.undecodable(listed(causes)).caused_by(causes)
        }
    }

    fn undecodable(&self, why: String) -> StatusError {
        let Resource { kind, version, .. } = &*self.request.resource;
        StatusError::bad_request(format!(
            "{kind} in version {version:?} cannot be handled as a {kind}: {why}"
        ))
    }

    /// Fills in the namespace and name from the path, and refuses a body that contradicts it.
    fn place(&self, metadata: &mut Value, pass: Pass) -> Result<()> {
        let RequestInfo { resource, namespace, name, .. } = self.request;
        if metadata.is_null() {
            *metadata = Value::empty_object();
        }
        if !resource.namespaced {
            metadata.remove("namespace");
        } else if agree(metadata, "namespace", namespace).is_err() {
            return Err(StatusError::bad_request(
                "the namespace of the provided object does not match the namespace sent on the request",
            ));
        }
        metadata.remove("selfLink");
        match quote(metadata.at("name").text()) {
            given if name.is_empty() || given == name => Ok(()),
            // The name of an object that an apply makes is that of its path.
            "" if pass == Pass::Configuration => agree(metadata, "name", name),
            given => Err(StatusError::bad_request(format!(
                "the name of the object ({given}) does not match the name on the URL ({name})"
            ))),
        }
    }
}

fn agree(value: &mut Value, field: &str, in_path: &str) -> Result<()> {
    match value.at(field) {
        in_body if in_body == in_path => {}
        in_body if in_body.is_null() || in_body == "" => value.set(field, in_path),
        in_body => {
            let in_body = in_body.to_string();
            let message =
                format!("{field} is {} in the body but {in_path:?} in the path", quote(&in_body));
            return Err(StatusError::bad_request(message));
        }
    }
    Ok(())
}
