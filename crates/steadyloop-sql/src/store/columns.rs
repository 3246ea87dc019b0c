//! A key's state, to and from its columns.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use steadyloop::durable::KeyState;

use crate::error::Error;
use crate::row::Row;

/// The first five columns of every query of states.
pub(super) const STATE: &str = "failures, due_at, not_before, failing_since, error";

pub(super) fn micros(time: SystemTime) -> i64 {
    let since_1970 = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_1970.as_micros().try_into().unwrap_or(i64::MAX)
}

/// `None` if the columns are those of an outer join that found nothing.
pub(super) fn state(row: &Row) -> Result<Option<KeyState>, Error> {
    let Some(failures) = row.optional(0)? else {
        return Ok(None);
    };
    let time = |micros: u64| UNIX_EPOCH + Duration::from_micros(micros);
    let mut state = KeyState::default();
    state.failures = failures;
    state.due = row.optional(1)?.map(time);
    state.not_before = row.optional(2)?.map(time);
    state.failing_since = row.optional(3)?.map(time);
    state.error = row.optional::<String>(4)?.map(Into::into);
    Ok(Some(state))
}

pub(super) fn key_and_state(row: &Row) -> Result<(String, KeyState), Error> {
    Ok((row.get(5)?, state(row)?.unwrap_or_default()))
}

/// [`STATE`] and then the key, as a JSON array.
pub(super) fn to_json(key: &str, state: &KeyState) -> Value {
    let KeyState { failures, due, not_before, failing_since, error, .. } = state;
    let [due, not_before, since] = [due, not_before, failing_since].map(|time| time.map(micros));
    json!([failures, due, not_before, since, error.as_deref(), key])
}
