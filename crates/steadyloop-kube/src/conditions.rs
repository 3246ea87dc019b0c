//! The standard conditions of a custom resource's status.

use std::time::SystemTime;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use steadyloop::Context;

use crate::object::Object;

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
