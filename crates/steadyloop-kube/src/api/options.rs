//! Patch types, and the options of deletes and log requests.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::DeleteOptions;
use serde_json::Value;

use crate::call::Call;

/// A change to part of an object, usually written with `json!`.
///
/// A `metadata.resourceVersion` in it is a precondition: if the object has changed, the patch
/// fails with a conflict.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Patch {
    /// A JSON merge patch: objects are merged, lists are replaced, and `null` removes a field.
    Merge(Value),
    /// A strategic merge patch, which also merges lists by their keys. Built-in kinds only.
    Strategic(Value),
    /// A JSON patch: a list of operations.
    Json(Value),
    /// Server-side apply of every field that this client cares about, taking over any that another
    /// manager set, as a controller should. `apiVersion`, `kind` and the name may be left out.
    /// A field that the kind does not have is an error.
    Apply(Value),
    /// Server-side apply that fails with a conflict rather than take a field over.
    ApplyUnforced(Value),
}

impl Patch {
    pub(crate) fn content_type(&self) -> &'static str {
        match self {
            Self::Merge(_) => "application/merge-patch+json",
            Self::Strategic(_) => "application/strategic-merge-patch+json",
            Self::Json(_) => crate::call::JSON_PATCH,
            Self::Apply(_) | Self::ApplyUnforced(_) => "application/apply-patch+yaml",
        }
    }
}

/// How to delete, for [`Api::delete_with`](crate::Api::delete_with).
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Delete(pub(crate) DeleteOptions);

/// The `propagationPolicy`: what becomes of the dependents of a deleted object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Propagation {
    /// They are deleted after it.
    Background,
    /// They are deleted first.
    Foreground,
    /// They stay, without that owner.
    Orphan,
}

impl Delete {
    /// No precondition, and the kind's own grace period and propagation.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails with a conflict if the name now belongs to another object.
    pub fn if_uid(mut self, uid: &str) -> Self {
        self.0.preconditions.get_or_insert_default().uid = Some(uid.to_owned());
        self
    }

    /// Fails with a conflict if the object has changed since this resource version.
    pub fn if_version(mut self, version: &str) -> Self {
        self.0.preconditions.get_or_insert_default().resource_version = Some(version.to_owned());
        self
    }

    /// How long a pod may take to end, in whole seconds. Zero removes it at once.
    pub fn grace(mut self, period: Duration) -> Self {
        self.0.grace_period_seconds = Some(i64::try_from(period.as_secs()).unwrap_or(i64::MAX));
        self
    }

    /// What becomes of the objects that it owns.
    pub fn propagation(mut self, propagation: Propagation) -> Self {
        let policy = match propagation {
            Propagation::Background => "Background",
            Propagation::Foreground => "Foreground",
            Propagation::Orphan => "Orphan",
        };
        self.0.propagation_policy = Some(policy.to_owned());
        self
    }
}

/// Which of a pod's logs to read, for [`Api::logs`](crate::Api::logs).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Logs(Vec<(&'static str, String)>);

impl Logs {
    /// All that the pod's only container has logged so far.
    pub fn new() -> Self {
        Self::default()
    }

    /// Of this container.
    pub fn container(self, name: &str) -> Self {
        self.with("container", name)
    }

    /// Goes on with new lines until the container ends.
    pub fn follow(self) -> Self {
        self.with("follow", true)
    }

    /// Of the container's run before its last restart.
    pub fn previous(self) -> Self {
        self.with("previous", true)
    }

    /// Starts this many lines from the end.
    pub fn tail(self, lines: u64) -> Self {
        self.with("tailLines", lines)
    }

    /// Starts this long ago.
    pub fn since(self, ago: Duration) -> Self {
        self.with("sinceSeconds", ago.as_secs().max(1))
    }

    /// Puts the time before each line.
    pub fn timestamps(self) -> Self {
        self.with("timestamps", true)
    }

    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.0.retain(|(other, _)| *other != name);
        self.0.push((name, value.to_string()));
        self
    }

    pub(crate) fn added_to<'a>(&self, call: Call<'a>) -> Call<'a> {
        self.0.iter().fold(call, |call, (name, value)| call.query(name, value))
    }
}
