//! Showing a write to the mutating and the validating webhooks.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Converter;
use super::endpoint::{ADMISSION_REVIEW, Endpoint};
use super::matching::{has_rule_for, meets_conditions, selects, selects_all};
use crate::model::{Patch, RequestInfo, Resource, Result, StatusError, Value, builtin, json, key};
use crate::rules::{Decoder, Pass};
use crate::storage::Transaction;

const MUTATING: &str = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
const VALIDATING: &str = "validatingwebhookconfigurations.admissionregistration.k8s.io";

/// A write, without the object that it would store.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    /// `CREATE`, `UPDATE` or `DELETE`.
    pub(crate) operation: &'a str,
    /// Null for a create.
    pub(crate) old: &'a Value,
    /// Those of its options that only this operation has.
    pub(crate) options: &'a Value,
}

pub(crate) struct Reviewer<'a> {
    transaction: &'a Transaction<'a>,
    request: &'a RequestInfo,
    attempt: Attempt<'a>,
}

impl<'a> Reviewer<'a> {
    /// `None` if webhooks are off. They never see their own configurations, so that a broken one
    /// can be removed.
    pub(crate) fn of(
        transaction: &'a Transaction<'a>,
        request: &'a RequestInfo,
        attempt: Attempt<'a>,
    ) -> Option<Self> {
        transaction.storage.webhooks.get()?;
        let is_exempt: bool = request.resource.group == "admissionregistration.k8s.io";
        (!is_exempt).then_some(Self { transaction, request, attempt })
    }

    /// Calls the mutating webhooks in order, and once more those that ask for it if the object has
    /// changed since their turn.
    pub(crate) fn mutate(&self, object: &mut Value) -> Result<()> {
        let mut reinvocable: Vec<(Value, Value)> = Vec::new();
        for hook in self.hooks(MUTATING) {
            if self.call(&hook, object, true)? && hook["reinvocationPolicy"] == "IfNeeded" {
                reinvocable.push((hook, object.clone()));
            }
        }
        for (hook, as_left) in reinvocable {
            if *object != as_left {
                self.call(&hook, object, true)?;
            }
        }
        Ok(())
    }

    pub(crate) fn validate(&self, object: &Value) -> Result<()> {
        let hooks = self.hooks(VALIDATING);
        hooks.iter().try_for_each(|hook| self.call(hook, &mut object.clone(), false).map(drop))
    }

    /// Read outside the transaction, so that a change of configuration repeats no call.
    fn hooks(&self, resource: &str) -> Vec<Value> {
        let state = self.transaction.storage.lock();
        let configurations = state.objects(resource, "", "");
        configurations.flat_map(|each| each.value["webhooks"].items()).cloned().collect()
    }

    /// Returns whether the webhook was called.
    fn call(&self, hook: &Value, object: &mut Value, may_patch: bool) -> Result<bool> {
        let Some(version) = self.version_for(hook) else { return Ok(false) };
        let endpoint = Endpoint::of(self.transaction.storage, &hook["clientConfig"]);
        let Some(endpoint) = endpoint else { return Ok(false) };
        if !self.is_selected(hook, object)? {
            return Ok(false);
        }
        let name: &str = hook["name"].text();
        let RequestInfo { namespace, .. } = self.request;
        let subject: &Value = if object.is_null() { self.attempt.old } else { object };
        let object_name: &str = subject.at("metadata.name").text();
        let is_namespace: bool = self.request.resource.builtin_kind() == "Namespace";
        let namespace: &str = if is_namespace { object_name } else { namespace };
        match meets_conditions(hook, namespace, object_name) {
            Some(true) => {}
            Some(false) => return Ok(false),
            None => {
                self.warn(format!("the embedded cluster ignores the matchConditions of {name:?}"))
            }
        }
        let shown: Value = self.in_version(&version, object)?;
        let request = self.describe(&version, shown.clone())?;
        let seconds = hook["timeoutSeconds"].as_i64().unwrap_or(10).clamp(1, 30);
        let timeout = Duration::from_secs(seconds.unsigned_abs());
        let versions = &hook["admissionReviewVersions"];
        let exchange = || endpoint.exchange(ADMISSION_REVIEW, versions, request, timeout);
        let answer = (self.transaction.unlocked(exchange))
            .and_then(|response| Ok((patch_in(&response, may_patch)?, response)));
        let (patch, response) = match answer {
            Ok(answer) => answer,
            Err(_) if hook["failurePolicy"] == "Ignore" => return Ok(true),
            Err(why) => return Err(internal(format!("failed calling webhook {name:?}: {why}"))),
        };
        response["warnings"].items().iter().for_each(|warning| self.warn(warning.text().into()));
        if !response["allowed"].is_true() {
            return Err(denial(name, &response["status"]));
        }
        if let Some(patch) = patch {
            *object = self.patched(&version, &shown, &patch).map_err(|error| {
                internal(format!("the patch of webhook {name:?} is not usable: {}", error.message))
            })?;
        }
        Ok(true)
    }

    /// The version in which `hook` is shown the write: the request's own, if it has a rule for that.
    fn version_for(&self, hook: &Value) -> Option<Arc<Resource>> {
        let RequestInfo { resource, subresource, .. } = self.request;
        let has_rule = |version| has_rule_for(hook, self.attempt.operation, version, subresource);
        if has_rule(resource) {
            return Some(Arc::clone(resource));
        }
        if hook["matchPolicy"] == "Exact" {
            return None;
        }
        let state = self.transaction.storage.lock();
        let mut equivalents = state.catalog.all().filter(|other| other.id == resource.id);
        equivalents
            .find(|other| has_rule_for(hook, self.attempt.operation, other, subresource))
            .cloned()
    }

    fn is_selected(&self, hook: &Value, object: &Value) -> Result<bool> {
        let (objects, namespaces) = (&hook["objectSelector"], &hook["namespaceSelector"]);
        let old: &Value = self.attempt.old;
        if !(selects_all(objects) || selects(objects, object) || selects(objects, old)) {
            return Ok(false);
        }
        let RequestInfo { resource, namespace, .. } = self.request;
        if selects_all(namespaces) {
            return Ok(true);
        }
        if resource.builtin_kind() == "Namespace" {
            let mut itself: Value = if object.is_null() { old } else { object }.clone();
            crate::admission::label_with_name(&mut itself);
            return Ok(selects(namespaces, &itself));
        }
        match self.transaction.get("namespaces", key("", namespace)) {
            Some(found) => Ok(selects(namespaces, &found)),
            None if resource.namespaced => {
                Err(StatusError::not_found(builtin("Namespace"), namespace))
            }
            None => Ok(true),
        }
    }

    /// Whether the request's body is a `Scale`, a `Binding` or an `Eviction`, and not the object.
    fn has_body_of_own_kind(&self) -> bool {
        matches!(&*self.request.subresource, "scale" | "binding" | "eviction")
    }

    fn in_version(&self, version: &Resource, object: &Value) -> Result<Value> {
        if object.is_null() || self.has_body_of_own_kind() {
            return Ok(object.clone());
        }
        Ok(version.to_served(Converter::within(self.transaction, version, object.clone())?))
    }

    fn patched(&self, version: &Resource, shown: &Value, patch: &Patch) -> Result<Value> {
        if shown.is_null() {
            return Err(StatusError::bad_request("a deletion has no object to modify"));
        }
        let resource: &Resource = &self.request.resource;
        let mut object = self.in_version(resource, &patch.apply(version.schema(), shown)?)?;
        if !self.has_body_of_own_kind() {
            // Unknown fields go first, since strict validation is of what the client sent.
            resource.schema().conform(&mut object, &Value::Null, Pass::Object);
            let decoder =
                Decoder { request: self.request, is_patch: true, warnings: &mut Vec::new() };
            decoder.mutated(&mut object)?;
        }
        Ok(object)
    }

    /// The `request` of an `AdmissionReview`.
    fn describe(&self, version: &Resource, object: Value) -> Result<Value> {
        let RequestInfo { resource, namespace, subresource, dry_run, .. } = self.request;
        let old: Value = self.in_version(version, self.attempt.old)?;
        let subject: &Value = if object.is_null() { &old } else { &object };
        let kind = |of: &Resource| {
            let (api_version, kind) = match self.has_body_of_own_kind() {
                true => (subject["apiVersion"].text(), subject["kind"].text()),
                false => (&*of.api_version, &*of.kind),
            };
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            json!({ "group": group, "version": version, "kind": kind })
        };
        let plural = |of: &Resource| json!({ "group": of.group, "version": of.version, "resource": of.plural });
        let mut request = json!({
            "kind": kind(version), "requestKind": kind(resource),
            "resource": plural(version), "requestResource": plural(resource),
            "operation": self.attempt.operation, "dryRun": dry_run,
            "userInfo": self.request.user().to_value(),
            "object": null, "oldObject": null,
        });
        let name: &str = subject.at("metadata.name").text();
        let is_namespace: bool = resource.builtin_kind() == "Namespace";
        let texts = [
            ("name", name),
            ("namespace", if is_namespace { name } else { namespace }),
            ("subResource", subresource),
            ("requestSubResource", subresource),
        ];
        for (field, text) in texts {
            request.set(field, (!text.is_empty()).then_some(text));
        }
        let mut options: Value = self.attempt.options.clone();
        let (initial, rest) = self.attempt.operation.split_at(1);
        options.set("apiVersion", "meta.k8s.io/v1");
        options.set("kind", format!("{initial}{}Options", rest.to_lowercase()));
        options.set("dryRun", dry_run.then(|| json!(["All"])));
        request["options"] = options;
        request["object"] = object;
        request["oldObject"] = old;
        Ok(request)
    }

    fn warn(&self, warning: String) {
        self.request.webhook_warnings.borrow_mut().push(warning);
    }
}

fn patch_in(response: &Value, may_patch: bool) -> Result<Option<Patch>, String> {
    let encoded: &str = response["patch"].text();
    if encoded.is_empty() {
        return Ok(None);
    } else if !may_patch {
        return Err("validating webhook may not return response.patch".into());
    } else if response["patchType"] != "JSONPatch" {
        return Err("response.patchType must be JSONPatch".into());
    }
    let json = BASE64_STANDARD.decode(encoded).map_err(|_| "response.patch is not base64")?;
    let operations: Option<Vec<_>> = serde_json::from_slice(&json)
        .map_err(|error| format!("received undecodable patch in webhook response: {error}"))?;
    Ok(operations.filter(|operations| !operations.is_empty()).map(Patch::Json))
}

fn internal(why: String) -> StatusError {
    StatusError::new(500, "InternalError", format!("Internal error occurred: {why}"))
}

/// The reasons that clients match on. Any other is left out.
const REASONS: &str = "BadRequest Unauthorized Forbidden NotFound MethodNotAllowed AlreadyExists \
    Conflict Gone Invalid TooManyRequests InternalError ServiceUnavailable Timeout ServerTimeout";

fn denial(name: &str, status: &Value) -> StatusError {
    let code = u16::try_from(status["code"].int()).ok().filter(|code| (400..600).contains(code));
    let reason = REASONS.split(' ').find(|known| status["reason"] == *known).unwrap_or_default();
    let denied = format!("admission webhook {name:?} denied the request");
    let message = match [status["message"].text(), status["reason"].text()] {
        ["", ""] => format!("{denied} without explanation"),
        ["", why] | [why, _] => format!("{denied}: {why}"),
    };
    StatusError::new(code.unwrap_or(400), reason, message).with_details(status["details"].clone())
}
