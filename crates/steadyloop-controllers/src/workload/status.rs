//! Writing a workload's status, and its conditions.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_kube::{Api, Patch, Result};

use super::Manifest;
use crate::view::{Meta, Word};

/// The fields of a status that one controller owns.
pub(crate) trait Status: Serialize + PartialEq {
    /// The fields that Kubernetes shows even when they are zero or empty.
    const SHOWN_WHEN_EMPTY: &[&str] = &[];

    /// Whether the next status builds on this one, so that it must not be written from a stale one.
    const IS_CUMULATIVE: bool = true;
}

/// Patches the status of the object with `meta`, unless nothing changed.
///
/// The object having gone is a conflict like any other.
pub(crate) fn write_status<S: Status>(
    cx: &Context,
    api: &Api<Manifest>,
    meta: &Meta,
    statuses: (&S, &S),
) -> Result<()> {
    write_annotated_status(cx, api, meta, statuses, None)
}

/// Also sets an annotation, which by this way does not count as a new generation.
pub(crate) fn write_annotated_status<S: Status>(
    cx: &Context,
    api: &Api<Manifest>,
    meta: &Meta,
    (old, new): (&S, &S),
    annotation: Option<(&str, String)>,
) -> Result<()> {
    if old == new && annotation.is_none() {
        return Ok(());
    }
    let mut status = serde_json::to_value(new)?;
    for (name, value) in status.as_object_mut().into_iter().flatten() {
        let is_empty = *value == 0 || *value == "" || value.as_array().is_some_and(Vec::is_empty);
        if is_empty && !S::SHOWN_WHEN_EMPTY.contains(&name.as_str()) {
            *value = Value::Null;
        }
    }
    let mut metadata = match S::IS_CUMULATIVE {
        true => json!({ "resourceVersion": meta.version }),
        false => json!({ "uid": meta.uid }),
    };
    if let Some((name, value)) = annotation {
        metadata["annotations"] = json!({ name: value });
    }
    let patch = Patch::Merge(json!({ "metadata": metadata, "status": status }));
    match api.patch_status(cx, &meta.key, patch) {
        Err(error) if error.is_not_found() => Err(super::outdated(&meta.key)),
        other => other.map(drop),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub(crate) type_: Word,
    pub(crate) status: Word,
    pub(crate) reason: Word,
    pub(crate) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_transition_time: Option<Timestamp>,
    /// Only a Deployment's have this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_update_time: Option<Timestamp>,
    /// Only a Job's have this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_probe_time: Option<Timestamp>,
    /// Only a disruption budget's have this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) observed_generation: Option<i64>,
}

impl Condition {
    pub(crate) fn new(
        type_: &str,
        holds: bool,
        reason: &str,
        message: &str,
        now: Timestamp,
    ) -> Self {
        Self {
            type_: type_.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.to_owned(),
            last_transition_time: Some(now),
            ..Self::default()
        }
    }

    pub(crate) fn is_true(&self) -> bool {
        self.status == "True"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Conditions(Vec<Condition>);

impl Conditions {
    pub(crate) fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    /// The condition of this type, if it is true.
    pub(crate) fn holding(&self, type_: &str) -> Option<&Condition> {
        self.get(type_).filter(|condition| condition.is_true())
    }

    /// Sets `condition` unless its status and reason are there already, and says whether it did.
    pub(crate) fn set(&mut self, condition: Condition) -> bool {
        let is_same =
            |old: &Condition| old.status == condition.status && old.reason == condition.reason;
        let is_new = !self.get(&condition.type_).is_some_and(is_same);
        if is_new {
            self.replace(condition);
        }
        is_new
    }

    /// Sets `condition`. Its transition time moves only if its status does.
    pub(crate) fn replace(&mut self, mut condition: Condition) {
        if let Some(old) = self.get(&condition.type_).filter(|old| old.status == condition.status) {
            condition.last_transition_time = old.last_transition_time;
        }
        self.remove(&condition.type_);
        self.0.push(condition);
    }

    pub(crate) fn remove(&mut self, type_: &str) {
        self.0.retain(|condition| condition.type_ != type_);
    }
}
