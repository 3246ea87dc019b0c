//! A handler's refusal.

use std::fmt;

use serde_json::{Value, json};
use steadyloop::{Stopped, report};

/// Why a write is refused. Whoever made the write sees the message.
///
/// `?` makes one from a client's error, as a [failure](Self::failure).
#[derive(Clone, Debug)]
pub struct Denial(Cause);

#[derive(Clone, Debug)]
enum Cause {
    Forbidden(String),
    /// Each field, with what is wrong with it.
    Invalid(Vec<(String, String)>),
    Undecodable(String),
    Failure(String),
}

impl Denial {
    /// The write is not allowed: status 403.
    pub fn forbidden(why: impl fmt::Display) -> Self {
        Self(Cause::Forbidden(why.to_string()))
    }

    /// A field such as `spec.replicas` is wrong: status 422.
    pub fn invalid(field: &str, why: impl fmt::Display) -> Self {
        Self(Cause::Invalid(vec![(field.to_owned(), why.to_string())]))
    }

    /// Refuses as [`invalid`](Self::invalid) does, naming every field at fault, unless there is none.
    pub fn check_fields(
        faults: impl IntoIterator<Item = (impl Into<String>, impl fmt::Display)>,
    ) -> Result<(), Self> {
        let faults = faults.into_iter().map(|(field, why)| (field.into(), why.to_string()));
        let faults: Vec<(String, String)> = faults.collect();
        if faults.is_empty() { Ok(()) } else { Err(Self(Cause::Invalid(faults))) }
    }

    /// The handler could not decide: status 500, so that a client tries again. A hook that
    /// [fails open](crate::AdmissionHook::fail_open) lets the write through instead.
    pub fn failure(why: impl fmt::Display) -> Self {
        Self(Cause::Failure(why.to_string()))
    }

    pub(crate) fn undecodable(why: String) -> Self {
        Self(Cause::Undecodable(why))
    }

    /// Whether it is the handler's judgement of the write.
    pub(crate) fn is_verdict(&self) -> bool {
        matches!(self.0, Cause::Forbidden(_) | Cause::Invalid(_))
    }

    /// The `status` of the answer to `request`.
    pub(crate) fn status(&self, request: &Value) -> Value {
        let (code, reason) = match self.0 {
            Cause::Forbidden(_) => (403, "Forbidden"),
            Cause::Invalid(_) => (422, "Invalid"),
            Cause::Undecodable(_) => (400, "BadRequest"),
            Cause::Failure(_) => (500, "InternalError"),
        };
        let mut status = json!({ "status": "Failure", "code": code, "reason": reason, "message": self.to_string() });
        if let Cause::Invalid(faults) = &self.0 {
            let causes = faults.iter().map(|(field, why)| {
                json!({ "reason": "FieldValueInvalid", "field": field, "message": why })
            });
            status["details"] = json!({
                "group": request["kind"]["group"], "kind": request["kind"]["kind"],
                "name": request["name"].as_str().unwrap_or_default(), "causes": Value::from_iter(causes),
            });
        }
        status
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Forbidden(why) | Cause::Undecodable(why) | Cause::Failure(why) => {
                f.write_str(why)
            }
            Cause::Invalid(faults) => {
                let each = faults.iter().map(|(field, why)| format!("{field}: {why}"));
                f.write_str(&Vec::from_iter(each).join("; "))
            }
        }
    }
}

impl std::error::Error for Denial {}

impl From<steadyloop_kube::Error> for Denial {
    fn from(error: steadyloop_kube::Error) -> Self {
        Self::failure(report(&error))
    }
}

impl From<Stopped> for Denial {
    fn from(stopped: Stopped) -> Self {
        Self::failure(stopped)
    }
}
