//! Failed requests, as the `Status` objects that clients match on.

use std::fmt::Display;

use crate::model::{Resource, Value, json};

/// Room for any name or label key. An answer repeats a name for each of a hundred faults.
const LONGEST_QUOTE: usize = 1000;

/// As much of a client's text as a refusal repeats.
pub(crate) fn quote(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_QUOTE)]
}

pub(crate) type Result<T, E = StatusError> = std::result::Result<T, E>;

/// Why a request failed.
#[derive(Clone, Debug)]
pub(crate) struct StatusError {
    pub(crate) code: u16,
    reason: &'static str,
    pub(crate) message: String,
    details: Value,
}

/// What is wrong with one field.
#[derive(Clone, Debug)]
pub(crate) struct Cause {
    pub(crate) reason: &'static str,
    pub(crate) field: String,
    pub(crate) message: String,
}

impl StatusError {
    pub(crate) fn new(code: u16, reason: &'static str, message: impl Display) -> Self {
        Self { code, reason, message: message.to_string(), details: Value::Null }
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub(crate) fn not_served(message: impl Display) -> Self {
        Self::new(404, "NotFound", message)
    }

    pub(crate) fn not_allowed(message: impl Display) -> Self {
        Self::new(405, "MethodNotAllowed", message)
    }

    pub(crate) fn too_large(message: impl Display) -> Self {
        Self::new(413, "RequestEntityTooLarge", message)
    }

    pub(crate) fn expired(asked: u64, oldest: u64) -> Self {
        Self::new(410, "Expired", format!("too old resource version: {asked} ({oldest})"))
    }

    pub(crate) fn from_the_future(asked: u64, current: u64) -> Self {
        // Older clients recognize this refusal by its words.
        let message = "Too large resource version";
        let cause = Cause {
            reason: "ResourceVersionTooLarge",
            field: String::new(),
            message: message.into(),
        };
        Self::new(504, "Timeout", format!("{message}: {asked}, current: {current}"))
            .caused_by(&[cause])
    }

    pub(crate) fn not_found(resource: &Resource, name: &str) -> Self {
        Self::not_served(format!("{} {name:?} not found", resource.id)).about(resource, name)
    }

    pub(crate) fn already_exists(resource: &Resource, name: &str) -> Self {
        let message = format!("{} {name:?} already exists", resource.id);
        Self::new(409, "AlreadyExists", message).about(resource, name)
    }

    pub(crate) fn conflict(resource: &Resource, name: &str, why: impl Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {} {name:?}: {why}", resource.id);
        Self::new(409, "Conflict", message).about(resource, name)
    }

    pub(crate) fn forbidden(resource: &Resource, name: &str, why: impl Display) -> Self {
        let message = format!("{} {name:?} is forbidden: {why}", resource.id);
        Self::new(403, "Forbidden", message).about(resource, name)
    }

    /// For a user without the right. The resource need not be served, and `name` may be empty.
    pub(crate) fn unauthorized_for(group: &str, plural: &str, name: &str, why: &str) -> Self {
        let dot = if group.is_empty() { "" } else { "." };
        let quoted = if name.is_empty() { String::new() } else { format!(" {name:?}") };
        let mut error = Self::new(
            403,
            "Forbidden",
            format!("{plural}{dot}{group}{quoted} is forbidden: {why}"),
        );
        for (field, text) in [("group", group), ("kind", plural), ("name", name)] {
            error.details.set(field, Some(text).filter(|text| !text.is_empty()));
        }
        error
    }

    pub(crate) fn invalid(resource: &Resource, name: &str, causes: &[Cause]) -> Self {
        let name = quote(name);
        let dot = if resource.group.is_empty() { "" } else { "." };
        let subject = format_args!("{}{dot}{} {name:?}", resource.kind, resource.group);
        let message = format!("{subject} is invalid: {}", listed(causes));
        let mut error = Self::new(422, "Invalid", message).about(resource, name);
        error.details.set("kind", &*resource.kind);
        error.caused_by(causes)
    }

    /// An option of a request that is wrong. `options` is their kind, such as `ListOptions`.
    pub(crate) fn invalid_option(options: &str, cause: Cause) -> Self {
        let causes = [cause];
        let message = format!("{options}.meta.k8s.io \"\" is invalid: {}", listed(&causes));
        let details = json!({ "group": "meta.k8s.io", "kind": options });
        Self { details, ..Self::new(422, "Invalid", message) }.caused_by(&causes)
    }

    /// A real server has no status for some mistakes of a client, and answers 500 with no reason.
    pub(crate) fn unclassified(message: impl Display) -> Self {
        Self::new(500, "", message)
    }

    pub(crate) fn caused_by(mut self, causes: &[Cause]) -> Self {
        for Cause { reason, field, message } in causes {
            let mut cause = json!({ "reason": reason, "message": message });
            cause.set("field", (!field.is_empty()).then_some(&**field));
            self.details.append("causes", cause);
        }
        self
    }

    pub(crate) fn with_details(self, details: Value) -> Self {
        Self { details, ..self }
    }

    fn about(self, resource: &Resource, name: &str) -> Self {
        Self { details: details(resource, name), ..self }
    }

    pub(crate) fn to_status(&self) -> Value {
        let mut status = status("Failure", self.details.clone());
        status.set("code", u32::from(self.code));
        status.set("reason", Some(self.reason).filter(|reason| !reason.is_empty()));
        status.set("message", &*self.message);
        status
    }
}

/// Faults as a message lists them.
pub(crate) fn listed(causes: &[Cause]) -> String {
    let each: Vec<_> =
        causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message)).collect();
    if let [only] = &each[..] { only.clone() } else { format!("[{}]", each.join(", ")) }
}

/// The `details` of a `Status` about one object.
pub(crate) fn details(resource: &Resource, name: &str) -> Value {
    let mut details = json!({ "name": name, "kind": resource.plural });
    details.set("group", (!resource.group.is_empty()).then_some(&*resource.group));
    details
}

pub(crate) fn status(outcome: &str, details: Value) -> Value {
    let mut status =
        json!({ "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": outcome });
    status.set("details", details);
    status
}
