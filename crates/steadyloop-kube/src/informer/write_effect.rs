//! Works out, from the answer to a write, what a watch will show of it.

use std::collections::BTreeMap;

use serde_json::Value;
use steadyloop::informer::Wrote;

use super::list_watch::Scope;
use super::versions::Versions;
use crate::call::{Call, Target, Verb};
use crate::error::Result;
use crate::key::ObjectKey;
use crate::wire::{self, RawMeta};

pub(super) enum WriteEffect<'a> {
    /// The server returned the object: its present state, or its last if `is_gone`.
    Stored { object: &'a str, meta: RawMeta<'a>, is_gone: bool },
    /// The object was deleted, and the server did not say at which version.
    Removed { key: ObjectKey, uid: Option<String> },
    /// The write may or may not have been stored, and a read of this object can tell.
    InDoubt(ObjectKey),
    /// The same, but the server was to choose the name, so only a list can tell.
    Unknown,
}

impl<'a> WriteEffect<'a> {
    pub(super) fn in_doubt(call: &Call<'_>) -> Self {
        let key = call.key();
        if key.name().is_empty() { Self::Unknown } else { Self::InDoubt(key) }
    }

    /// `None` if the answer is not about the object itself, as with a binding or a scale.
    pub(super) fn of_answer(call: &Call<'_>, answer: &'a [u8]) -> Option<Self> {
        let Target::Objects { subresource, .. } = call.target else { return None };
        if !matches!(subresource, "" | "status" | "finalize") {
            return None;
        }
        let stored = Self::stored(call, answer);
        if stored.is_some() || call.verb != Verb::Delete {
            return stored;
        }
        let status = serde_json::from_slice::<kube_core::Status>(answer);
        let uid = status.ok()?.details.map(|details| details.uid).filter(|uid| !uid.is_empty());
        Some(Self::Removed { key: call.key(), uid })
    }

    pub(super) fn of_read_back(call: &Call<'_>, answer: &'a Result<Vec<u8>>) -> Self {
        match answer {
            Ok(object) => {
                Self::stored(&call.read_back(), object).unwrap_or_else(|| Self::in_doubt(call))
            }
            Err(error) if error.is_not_found() => Self::Removed { key: call.key(), uid: None },
            Err(_) => Self::in_doubt(call),
        }
    }

    fn stored(call: &Call<'_>, answer: &'a [u8]) -> Option<Self> {
        let object = wire::text(answer).ok()?;
        let meta = RawMeta::of(object).ok().filter(|meta| !meta.name.is_empty())?;
        // A write that removes a terminating object's last finalizer also deletes it.
        let is_gone = match meta.deletion_timestamp {
            None => call.verb == Verb::Delete,
            Some(_) => call.verb.writes() && !is_held(call, &meta, object),
        };
        Some(Self::Stored { object, meta, is_gone })
    }

    pub(super) fn as_seen_in(
        &self,
        scope: &Scope,
        versions: &Versions,
    ) -> impl Iterator<Item = Wrote<ObjectKey>> {
        let (shown, absent) = match self {
            Self::InDoubt(key) => (Some(Wrote::in_doubt(key.clone())), None),
            Self::Unknown => (Some(Wrote::unknown()), None),
            Self::Removed { key, uid: None } => (None, Some(Wrote::deleted(key.clone()))),
            Self::Removed { key, uid: Some(uid) } => {
                (None, Some(Wrote::deleted_uid(key.clone(), uid)))
            }
            // A watch never shows the version of an object that its selectors leave out. All that
            // there is to wait for is that the cache does not have it.
            Self::Stored { object, meta, is_gone } => {
                let is_selected = selects(scope, meta, object);
                let version = || {
                    versions
                        .numeric(&meta.resource_version)
                        .map_or(Wrote::unknown(), Wrote::version)
                };
                let absent = || Wrote::deleted_uid(meta.key(), &*meta.uid);
                (is_selected.then(version), (*is_gone || !is_selected).then(absent))
            }
        };
        shown.into_iter().chain(absent)
    }
}

/// Whether a finalizer or a grace period keeps a terminating object from being removed.
fn is_held(call: &Call<'_>, meta: &RawMeta<'_>, object: &str) -> bool {
    let is_namespace =
        matches!(call.target, Target::Objects { kind, .. } if kind.is("v1", "Namespace"));
    let has_spec_finalizers = || {
        let namespace: Value = serde_json::from_str(object).unwrap_or_default();
        namespace["spec"].is_null() || namespace.pointer("/spec/finalizers/0").is_some()
    };
    meta.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty())
        || meta.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0)
        || is_namespace && has_spec_finalizers()
}

pub(super) fn selects(scope: &Scope, meta: &RawMeta<'_>, object: &str) -> bool {
    let labels = || -> BTreeMap<String, String> {
        meta.labels.and_then(|labels| serde_json::from_str(labels.get()).ok()).unwrap_or_default()
    };
    let (selector, fields) = (&scope.filter.labels, &scope.filter.fields);
    (selector.is_empty() || selector.matches(&labels()))
        && (fields.is_empty() || fields_may_match(fields, object))
}

/// Evaluates a field selector. If it cannot, it assumes a match, which at worst costs a short wait
/// and a list.
fn fields_may_match(selector: &str, object: &str) -> bool {
    let Ok(object) = serde_json::from_str::<Value>(object) else { return true };
    selector.contains('\\')
        || selector.split(',').filter_map(|term| term.split_once('=')).all(|(path, wanted)| {
            let (path, negated) = path.strip_suffix('!').map_or((path, false), |path| (path, true));
            let (path, wanted) = (path.trim(), wanted.strip_prefix('=').unwrap_or(wanted));
            let is_section_sent =
                path.split('.').next().is_some_and(|name| object.get(name).is_some());
            let is_equal = match path.split('.').fold(&object, |value, name| &value[name]) {
                Value::Null if !is_section_sent => return true,
                Value::Null => matches!(wanted, "" | "false" | "0"),
                Value::String(text) => text == wanted,
                Value::Bool(flag) => wanted.parse() == Ok(*flag),
                Value::Number(number) => {
                    wanted.parse().is_ok_and(|wanted: serde_json::Number| wanted == *number)
                }
                _ => return true,
            };
            is_equal != negated
        })
}
