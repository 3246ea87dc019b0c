//! The time limit of one reconcile.

use std::sync::Arc;

use super::state::ControllerState;
use crate::action::{Action, Retry};
use crate::context::Context;
use crate::key::{Key, key_text};
use crate::observe::NoticeKind;
use crate::stop::Stop;

type ReconcileResult = Result<Action, (Retry, Arc<str>)>;

/// Calls `reconcile` with a context that ends at the controller's limit, if it has one, and turns an
/// overrun into a failure.
pub(super) fn within_time_limit<K: Key>(
    state: &ControllerState<K>,
    key: &K,
    cx: &Context,
    reconcile: impl FnOnce(&Context) -> ReconcileResult,
) -> ReconcileResult {
    let Some(limit) = state.config.reconcile_timeout else {
        return reconcile(cx);
    };
    let deadline = cx.clock.deadline(limit);
    let expired = Stop::never();
    // Unlike `with_timeout`, this ends with the reconcile, and spares the work that it leaves running.
    let alarm = cx.clock.stop_alarm(&expired);
    alarm.fire_by(deadline);
    let result = reconcile(&cx.with_stop(&expired));
    drop(alarm);
    if cx.now() < deadline {
        return result;
    }
    state.reporter.tell(NoticeKind::TimedOut, &state.name, vec![key_text(key)]);
    let overran = format!("ran past its time limit of {limit:?}");
    let Err((retry, error)) = result else {
        return Err((Retry::Backoff, overran.into()));
    };
    // The limit may have caused the error, so it is no reason to give up.
    let retry = if matches!(retry, Retry::OnChange) { Retry::Backoff } else { retry };
    Err((retry, format!("{overran}: {error}").into()))
}
