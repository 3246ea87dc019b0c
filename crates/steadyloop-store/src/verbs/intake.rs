//! From the JSON that a client sent to a well-formed object of the kind that its path names.

use serde_json::Value;

use crate::json::Json;
use crate::refusal::Refusal;
use crate::request::Call;

pub(super) struct Intake<'a> {
    call: &'a Call<'a>,
}

impl<'a> Intake<'a> {
    pub(super) fn new(call: &'a Call, _warnings: &'a mut Vec<String>) -> Result<Self, Refusal> {
        Ok(Self { call })
    }

    pub(super) fn object(&mut self, mut value: Value) -> Result<Value, Refusal> {
        if !value["metadata"].is_object() {
            return Err(Refusal::bad_request("the body must be an object with metadata"));
        }
        self.identify(&mut value)?;
        Ok(value)
    }

    /// Fills in the type and namespace from the path, and refuses a body that contradicts it.
    fn identify(&self, value: &mut Value) -> Result<(), Refusal> {
        let Call { resource, target, .. } = self.call;
        agree(value, "apiVersion", &resource.api_version)?;
        agree(value, "kind", &resource.kind)?;
        let metadata = &mut value["metadata"];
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
}

fn agree(value: &mut Value, field: &str, in_path: &str) -> Result<(), Refusal> {
    match value[field].text() {
        "" => value.set(field, in_path),
        in_body if in_body != in_path => {
            let message = format!("{field} is {in_body:?} in the body but {in_path:?} in the path");
            return Err(Refusal::bad_request(message));
        }
        _ => {}
    }
    Ok(())
}
