//! What the controllers that run pods from a template have in common.

mod budget;
mod children;
mod choice;
mod history;
mod manifest;
mod names;
mod pods;
mod quantities;
mod rank;
mod status;
mod template;

use std::time::Duration;

use steadyloop::Action;
use steadyloop_kube::{Error, Kind, ObjectKey, Result, Subject};

pub(crate) use budget::{Portion, Strategy, saturated};
pub(crate) use children::{Children, controller_key};
pub(crate) use choice::Choice;
pub(crate) use history::{History, Present, REVISION_HASH, Revision, Revisions};
pub(crate) use manifest::Manifest;
pub(crate) use names::{LONGEST_PREFIX, Lane, PodNames};
pub(crate) use pods::{MOST_AT_ONCE, PodWriter, is_refusal, threads_for};
pub(crate) use rank::{Standing, least_valuable};
pub(crate) use status::{Condition, Conditions, Status, write_annotated_status, write_status};
pub(crate) use template::{TEMPLATE_HASH, Template, hashed_name};

use crate::view::{Meta, OwnerReference};

/// An object that controls others.
#[derive(Clone, Copy)]
pub(crate) struct Parent<'a> {
    pub(crate) kind: &'a Kind,
    pub(crate) meta: &'a Meta,
}

impl Parent<'_> {
    /// The reference by which a child names it as its controller.
    pub(crate) fn reference(self) -> OwnerReference {
        OwnerReference {
            api_version: self.kind.api_version().into(),
            kind: self.kind.name().into(),
            name: self.meta.name().into(),
            uid: self.meta.uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }
}

impl From<Parent<'_>> for Subject {
    fn from(parent: Parent<'_>) -> Self {
        Self::new(parent.kind, &parent.meta.key, &parent.meta.uid)
    }
}

/// A conflict is no failure: a cache was behind, and the change that it lacked will queue the key.
pub(crate) fn excuse_conflict(outcome: Result<Action>) -> Result<Action> {
    match outcome {
        Err(error) if error.is_conflict() => Ok(Action::RequeueAfter(Duration::from_secs(1))),
        other => other,
    }
}

/// The conflict of having acted on a cache that is behind on the object with `key`.
pub(crate) fn outdated(key: &ObjectKey) -> Error {
    let message = format!("{key} is not as the cache shows it");
    steadyloop_kube::Status::failure(&message, "Conflict").with_code(409).into()
}

/// A number of objects, as the API counts them.
pub(crate) fn count<T>(items: impl IntoIterator<Item = T>) -> i32 {
    i32::try_from(items.into_iter().count()).unwrap_or(i32::MAX)
}

/// A number from the API as a length, where anything below zero is zero.
pub(crate) fn length(number: i32) -> usize {
    usize::try_from(number).unwrap_or(0)
}

/// The wait after so many `failures` in a row, which starts at `first` and doubles up to `cap`.
pub(crate) fn backoff_seconds(failures: i32, first: i64, cap: i64) -> i64 {
    if failures <= 0 { 0 } else { (first << (failures - 1).min(30)).min(cap) }
}
