//! The standard conditions of a custom resource's status.

use std::borrow::Cow;
use std::ops::Deref;
use std::time::SystemTime;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use steadyloop::Context;

use crate::object::Object;

/// The `conditions` of a status. Its schema is a list-map keyed by `type`, so the server refuses two
/// of one type, and several field managers can each apply their own.
///
/// ```
/// use steadyloop::Context;
/// use steadyloop_kube::Conditions;
/// use steadyloop_kube::k8s_openapi::api::core::v1::Service;
///
/// let (cx, service) = (Context::background(), Service::default());
/// let mut conditions = Conditions::default();
/// conditions.set(&cx, &service, "Ready", None, "Probing", "no port has answered yet");
/// assert_eq!(conditions.find("Ready").unwrap().status, "Unknown");
/// assert!(conditions.set(&cx, &service, "Ready", true, "Serving", "all ports answer"));
/// assert!(conditions.is_true("Ready"));
/// assert!(conditions.remove("Ready") && conditions.is_empty());
/// ```
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    /// Sets a condition about `object` at its present generation, and returns whether anything
    /// changed. `holds` is `true`, `false`, or `None` for `Unknown`.
    ///
    /// `lastTransitionTime` changes only with the status.
    pub fn set(
        &mut self,
        cx: &Context,
        object: &impl Object,
        type_: &str,
        holds: impl Into<Option<bool>>,
        reason: &str,
        message: impl Into<String>,
    ) -> bool {
        let holds = holds.into();
        let mut new = condition(cx, object, type_, holds == Some(true), reason, message);
        if holds.is_none() {
            new.status = "Unknown".to_owned();
        }
        set_condition(&mut self.0, new)
    }

    /// The condition of this type.
    #[doc(alias = "FindStatusCondition")]
    pub fn find(&self, type_: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.type_ == type_)
    }

    /// Whether there is a condition of this type, and its status is `True`.
    pub fn is_true(&self, type_: &str) -> bool {
        self.find(type_).is_some_and(|condition| condition.status == "True")
    }

    /// Removes the condition of this type, and returns whether there was one.
    #[doc(alias = "RemoveStatusCondition")]
    pub fn remove(&mut self, type_: &str) -> bool {
        self.0.extract_if(.., |condition| condition.type_ == type_).count() > 0
    }
}

impl Deref for Conditions {
    type Target = [Condition];

    fn deref(&self) -> &[Condition] {
        &self.0
    }
}

impl From<Vec<Condition>> for Conditions {
    fn from(conditions: Vec<Condition>) -> Self {
        Self(conditions)
    }
}

impl From<Conditions> for Vec<Condition> {
    fn from(conditions: Conditions) -> Self {
        conditions.0
    }
}

impl JsonSchema for Conditions {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Conditions".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "array",
            "items": generator.subschema_for::<Condition>(),
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        })
    }
}

/// The present time on `cx`'s clock, in the whole seconds that Kubernetes stores.
pub fn now(cx: &Context) -> Time {
    let seconds = cx.wall().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let seconds = i64::try_from(seconds).unwrap_or(i64::MAX);
    Time(jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX))
}

/// A condition about `object` as it is now, at its present generation, for [`set_condition`].
pub fn condition(
    cx: &Context,
    object: &impl Object,
    type_: &str,
    holds: bool,
    reason: &str,
    message: impl Into<String>,
) -> Condition {
    Condition {
        type_: type_.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: reason.to_owned(),
        message: message.into(),
        observed_generation: object.generation(),
        last_transition_time: now(cx),
    }
}

/// Adds `condition` or replaces the one of its type, and returns whether anything changed.
///
/// `lastTransitionTime` changes only with the status, so setting the same condition again is a no-op.
///
/// ```
/// use steadyloop::Context;
/// use steadyloop_kube::k8s_openapi::api::core::v1::Service;
/// use steadyloop_kube::{condition, set_condition};
///
/// let (cx, service, mut conditions) = (Context::background(), Service::default(), Vec::new());
/// let ready = || condition(&cx, &service, "Ready", true, "Serving", "all ports answer");
/// assert!(set_condition(&mut conditions, ready()));
/// assert!(!set_condition(&mut conditions, ready()));
/// ```
#[doc(alias = "SetStatusCondition")]
pub fn set_condition(conditions: &mut Vec<Condition>, mut condition: Condition) -> bool {
    let Some(old) = conditions.iter_mut().find(|old| old.type_ == condition.type_) else {
        conditions.push(condition);
        return true;
    };
    if old.status == condition.status {
        condition.last_transition_time = old.last_transition_time.clone();
    }
    std::mem::replace(old, condition) != *old
}
