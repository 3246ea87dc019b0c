//! Reviews: objects that are questions, and are answered without being stored.

use super::rbac::{Attributes, Grant, Grants};
use super::token::{ISSUER, verify};
use crate::model::{Options, RequestInfo, Result, StatusError, User, Value, json};
use crate::registry::Outcome;
use crate::rules::{Field, inspect};
use crate::storage::Storage;

pub(in crate::registry) fn review(
    storage: &Storage,
    options: &Options,
    request: &RequestInfo,
    mut body: Value,
) -> Result<Outcome> {
    let status: Value = match request.resource.builtin_kind() {
        "TokenReview" => token(storage, options, &body["spec"])?,
        "SelfSubjectReview" => {
            body["metadata"].set("creationTimestamp", format!("{:.0}", options.now()));
            json!({ "userInfo": request.user().to_value() })
        }
        "SelfSubjectRulesReview" => {
            let spec: Value = std::mem::replace(&mut body["spec"], Value::empty_object());
            rules(storage, request.user(), spec["namespace"].text())?
        }
        _ => access(storage, request, &body)?,
    };
    body.set("status", status);
    Ok(Outcome::Document(201, body))
}

fn token(storage: &Storage, options: &Options, spec: &Value) -> Result<Value> {
    let token = spec["token"].as_str();
    let token = token.ok_or_else(|| StatusError::bad_request("a TokenReview needs spec.token"))?;
    let wanted: Value = spec.get("audiences").cloned().unwrap_or_else(|| json!([ISSUER]));
    let verified = verify(&storage.lock(), options.now().as_second(), token);
    let status = verified.and_then(|(user, audiences)| {
        let shared = wanted.items().iter().filter(|audience| audiences.holds(audience.text()));
        let shared: Vec<&Value> = shared.collect();
        if shared.is_empty() {
            return Err("the token is meant for other audiences");
        }
        Ok(json!({ "authenticated": true, "user": user.to_value(), "audiences": shared }))
    });
    Ok(status.unwrap_or_else(|why| json!({ "user": {}, "error": why })))
}

fn rules(storage: &Storage, user: &User, namespace: &str) -> Result<Value> {
    if namespace.is_empty() {
        return Err(StatusError::bad_request("a SelfSubjectRulesReview needs spec.namespace"));
    }
    let grants = Grants::of(&storage.lock(), user, namespace);
    let with =
        |field| Value::from_iter(grants.rules().filter(|rule| rule.get(field).is_some()).cloned());
    let mut status = json!({
        "resourceRules": with("resources"), "nonResourceRules": with("nonResourceURLs"),
        "incomplete": false,
    });
    status.set("evaluationError", grants.missing_role());
    Ok(status)
}

fn access(storage: &Storage, request: &RequestInfo, body: &Value) -> Result<Value> {
    let is_about_self: bool = request.resource.kind == "SelfSubjectAccessReview";
    let causes = inspect(body, |body| check_question(body, is_about_self, &request.namespace));
    if !causes.is_empty() {
        return Err(StatusError::invalid(&request.resource, "", &causes));
    }
    let spec: &Value = &body["spec"];
    let groups = spec["groups"].items().iter().map(|group| group.text().to_owned());
    let named =
        User { name: spec["user"].text().into(), groups: groups.collect(), ..User::default() };
    let user: &User = if is_about_self { request.user() } else { &named };
    if user.is_privileged() {
        return Ok(json!({ "allowed": true }));
    }
    let of_path = spec.get("nonResourceAttributes");
    let part = |name: &str| of_path.unwrap_or(&spec["resourceAttributes"])[name].text();
    let attributes = Attributes {
        verb: part("verb"),
        group: part("group"),
        resource: part("resource"),
        subresource: part("subresource"),
        namespace: part("namespace"),
        name: part("name"),
        path: of_path.map(|_| part("path")),
    };
    let grants = Grants::of(&storage.lock(), user, attributes.namespace);
    let grant: Option<&Grant> = grants.allowing(attributes);
    let mut status = json!({ "allowed": grant.is_some() });
    let reason = grant.map(explain).or_else(|| grants.missing_role());
    status.set("reason", reason.map(|reason| format!("RBAC: {reason}")));
    Ok(status)
}

/// `namespace` is that of a local review.
fn check_question(body: Field, is_about_self: bool, namespace: &str) {
    let spec = body.field("spec");
    let (of_objects, of_path) =
        (spec.field("resourceAttributes"), spec.field("nonResourceAttributes"));
    let exactly_one = "exactly one of resourceAttributes and nonResourceAttributes must be given";
    let blamed = if of_path.is_set() { of_path } else { of_objects };
    blamed.must(of_objects.is_set() != of_path.is_set(), exactly_one);
    let has_subject: bool = is_about_self || spec.get("user").or(spec.get("groups")).is_some();
    spec.field("user").must(has_subject, "a user or a group must be given");
    let is_bare = |(name, _): (&str, Field)| matches!(name, "namespace" | "managedFields");
    body.field("metadata").must(body.field("metadata").members().all(is_bare), "must be empty");
    if !namespace.is_empty() {
        of_path.must(!of_path.is_set(), "is not allowed in a local review");
        let is_local: bool = !of_objects.is_set() || of_objects["namespace"] == namespace;
        of_objects.field("namespace").must(is_local, "must match metadata.namespace");
    }
}

fn explain(Grant { binding, subject, .. }: &Grant) -> String {
    let qualified = |object: &Value, home: Option<&str>| match home {
        Some(namespace) => format!("{}/{namespace}", object["name"].text()),
        None => object["name"].text().to_owned(),
    };
    let home = binding.at("metadata.namespace").as_str();
    let account_home = subject["namespace"].as_str().or(home);
    format!(
        "allowed by {} {:?} of {} {} to {} {:?}",
        binding["kind"].text(),
        qualified(&binding["metadata"], home),
        binding.at("roleRef.kind").text(),
        binding.at("roleRef.name"),
        subject["kind"].text(),
        qualified(subject, account_home.filter(|_| subject["kind"] == "ServiceAccount")),
    )
}
