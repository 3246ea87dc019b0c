//! Finds a key by its text, for a person who wants to see it or to have it run.

use std::sync::Arc;

use super::leader_gate::LeaderGate;
use super::state::ControllerState;
use crate::control_error::ControlError;
use crate::failure::safe_log;
use crate::key::{Key, KeyName, key_text};
use crate::observe::KeyStatus;

impl<K: Key> ControllerState<K> {
    pub(super) fn key_status(&self, text: &str) -> Option<KeyStatus> {
        let key = self.find_key(&KeyName::new(text))?;
        let now = self.clock.now();
        let [waiting_since, timer] = self.queue.schedule_of(&key);
        let is_standby = self.gate.as_ref().is_some_and(LeaderGate::is_standby);
        let stored_timer = || self.ledger.as_ref()?.next_run(&key);
        let stored_failures = self.ledger.as_ref().and_then(|ledger| ledger.failures(&key));
        let failures_here = || if is_standby { 0 } else { self.failures.in_a_row(&key) };
        Some(KeyStatus {
            key: key_text(&key),
            waiting_for: waiting_since.map(|since| now.saturating_duration_since(since)),
            next_run: timer.map(|at| at.saturating_duration_since(now)).or_else(stored_timer),
            failures: stored_failures.unwrap_or_else(failures_here),
            timeline: self.history.timeline(&key, now),
        })
    }

    pub(super) fn retry_now(&self, text: &str) -> Result<(), ControlError> {
        if let Some(reason) =
            self.gate.as_ref().and_then(|gate| gate.standby_reason(self.clock.now()))
        {
            return Err(ControlError::OtherReplica(reason));
        }
        let name = KeyName::new(text);
        // A store holds keys that no report names.
        let key = self.find_key(&name).or_else(|| self.ledger.as_ref()?.parse(&name));
        let key = key.ok_or(ControlError::UnknownKey)?;
        // A durable source takes the request to the key's holder.
        if let Some(gate) = self.gate.as_ref().filter(|_| self.ledger.is_none())
            && let Some(shard) = self.history.shard_of(&key, self.clock.now())
            && let Some(reason) = gate.other_holder(shard, self.clock.now())
        {
            return Err(ControlError::OtherReplica(reason));
        }
        safe_log!(log::Level::Info, controller = &*self.name, key:?; "retrying on request");
        if self.queue.add_first(key) { Ok(()) } else { Err(ControlError::NotRunning) }
    }

    /// Looks in the small tables first, since the queue may hold millions of keys.
    fn find_key(&self, name: &KeyName<'_>) -> Option<K> {
        let is_wanted = |key: &K| name.names(key);
        let among = |keys: Vec<Arc<K>>| {
            keys.into_iter().find(|key| is_wanted(key)).map(Arc::unwrap_or_clone)
        };
        among(self.history.timelines.keys())
            .or_else(|| self.history.find_recent(is_wanted))
            .or_else(|| self.ledger.as_ref()?.find(name))
            .or_else(|| among(self.failures.keys()))
            .or_else(|| self.queue.find(is_wanted))
    }
}
