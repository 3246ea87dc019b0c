//! Calendar time as objects carry it.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use steadyloop::{Action, Context};

/// The present, in the whole seconds that Kubernetes stores.
pub(crate) fn now(cx: &Context) -> Timestamp {
    steadyloop_kube::now(cx).0
}

/// So many seconds after `time`, saturating.
pub(crate) fn after(time: Timestamp, seconds: impl Into<i64>) -> Timestamp {
    time.saturating_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
}

/// Asks for another look at `time`, if there is one.
pub(crate) fn look_again(cx: &Context, time: Option<Timestamp>) -> Action {
    let Some(time) = time else { return Action::Done };
    let now = Timestamp::try_from(cx.wall()).unwrap_or(Timestamp::MAX);
    Action::RequeueAfter(Duration::try_from(time.duration_since(now)).unwrap_or_default())
}
