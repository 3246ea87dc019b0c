//! What objects of every kind have in common. As in Kubernetes, an absent field has its zero value.

use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub(super) namespace: Box<str>,
    pub(super) name: Box<str>,
    pub(super) uid: Box<str>,
    pub(super) generation: i64,
    deletion_timestamp: Option<IgnoredAny>,
    owner_references: Box<[Owner]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Owner {
    pub(super) kind: Box<str>,
    pub(super) uid: Box<str>,
    controller: bool,
}

#[derive(Default, Deserialize)]
pub(super) struct Conditions(Box<[Condition]>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Box<str>,
    status: Box<str>,
    reason: Box<str>,
    message: Box<str>,
}

impl Metadata {
    pub(super) fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub(super) fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

impl Conditions {
    pub(super) fn is_true(&self, name: &str) -> bool {
        self.find(name, "True").is_some()
    }

    /// What the condition of type `name` has to say, if it has this `status`.
    pub(super) fn explain(&self, name: &str, status: &str) -> Option<String> {
        let condition: &Condition = self.find(name, status)?;
        explanation(&condition.reason, &condition.message)
    }

    fn find(&self, name: &str, status: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| *condition.r#type == *name && *condition.status == *status)
    }
}

/// What a condition, an event or a container's state has to say.
pub(super) fn explanation(reason: &str, message: &str) -> Option<String> {
    match (reason, message) {
        ("", "") => None,
        ("", words) | (words, "") => Some(words.to_owned()),
        (reason, message) => Some(format!("{reason}: {message}")),
    }
}
