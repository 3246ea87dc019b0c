//! Storing a batch of outcomes, in a fixed number of statements that wait for no row.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop::durable::{Settled, Settlement};

use super::columns::{STATE, to_json};
use crate::backend::{Answer, Connection, Dialect};
use crate::error::Error;
use crate::schema::known_format;

/// An open transaction.
pub(super) struct Batch<'a> {
    pub(super) connection: &'a mut dyn Connection,
    pub(super) dialect: &'a Dialect,
    pub(super) queue: &'a str,
    pub(super) cx: &'a Context,
}

/// The settlements, each with what has become of it so far.
struct Progress<'a>(Vec<(&'a Settlement, Settled)>);

impl<'a> Progress<'a> {
    fn remaining(&self) -> impl Iterator<Item = &'a Settlement> {
        self.0.iter().filter(|(_, result)| *result == Settled::Stored).map(|(going, _)| *going)
    }

    fn set_aside(&mut self, reason: Settled, applies: impl Fn(&Settlement) -> bool) {
        for (settlement, result) in &mut self.0 {
            if *result == Settled::Stored && applies(settlement) {
                *result = reason;
            }
        }
    }
}

impl Batch<'_> {
    pub(super) fn settle(mut self, settlements: &[Settlement]) -> Result<Vec<Settled>, Error> {
        let mut progress =
            Progress(settlements.iter().zip(std::iter::repeat(Settled::Stored)).collect());
        known_format(self.connection, self.dialect, self.cx)?;
        self.check_fences(&mut progress)?;
        self.lock_states(&mut progress)?;
        self.write_states(&progress)?;
        self.remove_changes(&mut progress)?;
        // A change that a server's crash brings back only repeats a reconcile. A state must stay.
        if settlements.iter().all(|settlement| settlement.state.is_none()) {
            self.connection.script(self.dialect.commit_lazily, self.cx)?;
        }
        Ok(progress.0.into_iter().map(|(_, result)| result).collect())
    }

    fn check_fences(&mut self, progress: &mut Progress<'_>) -> Result<(), Error> {
        let fences = progress.remaining().filter_map(|settlement| settlement.fence.as_ref());
        let locks: HashSet<&str> = fences.map(|(lock, _)| &**lock).collect();
        if locks.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "SELECT name, term FROM steadyloop_locks WHERE name {} {}",
            self.dialect.in_array("$1", "text"),
            self.dialect.keep_terms
        );
        let mut terms: HashMap<String, u64> = HashMap::new();
        for row in self.connection.rows(&sql, &[&json!(locks)], self.cx)? {
            terms.insert(row.get(0)?, row.get(1)?);
        }
        progress.set_aside(Settled::Fenced, |settlement| {
            settlement.fence.as_ref().is_some_and(|(lock, term)| terms.get(&**lock) > Some(term))
        });
        Ok(())
    }

    fn lock_states(&mut self, progress: &mut Progress<'_>) -> Result<(), Error> {
        let updating = progress.remaining().filter(|settlement| settlement.state.is_some());
        let keys: Vec<Value> = updating.map(|settlement| json!(settlement.key)).collect();
        let stored = format!("SELECT key {}", self.named_states());
        let skip_locked = self.dialect.skip_locked;
        let sql = format!("{stored} EXCEPT SELECT key FROM ({stored} {skip_locked}) AS locked");
        let rows = self.run(&sql, keys)?.rows;
        let held: HashSet<String> = rows.iter().map(|row| row.get(0)).collect::<Result<_, _>>()?;
        progress.set_aside(Settled::Held, |settlement| held.contains(&settlement.key));
        Ok(())
    }

    fn write_states(&mut self, progress: &Progress<'_>) -> Result<(), Error> {
        let mut written: Vec<Value> = Vec::new();
        let mut removed: Vec<Value> = Vec::new();
        for Settlement { key, state, .. } in progress.remaining() {
            match state {
                Some(Some(state)) => written.push(to_json(key, state)),
                Some(None) => removed.push(json!(key)),
                None => {}
            }
        }
        // SQLite needs the `WHERE` to tell this `ON` from a join's.
        let upsert = format!(
            "INSERT INTO steadyloop_keys (queue, {STATE}, key)
             SELECT $1, CAST(value ->> 0 AS bigint), CAST(value ->> 1 AS bigint),
                 CAST(value ->> 2 AS bigint), CAST(value ->> 3 AS bigint), value ->> 4, value ->> 5
             FROM {}($2) WHERE true
             ON CONFLICT (queue, key) DO UPDATE SET failures = excluded.failures,
                 due_at = excluded.due_at, not_before = excluded.not_before,
                 failing_since = excluded.failing_since, error = excluded.error",
            self.dialect.json_arrays
        );
        self.run(&upsert, written)?;
        self.run(&format!("DELETE {}", self.named_states()), removed).map(drop)
    }

    fn remove_changes(&mut self, progress: &mut Progress<'_>) -> Result<(), Error> {
        let stamps = || {
            let all = progress.remaining().flat_map(|settlement| &settlement.stamps);
            all.map(|stamp| json!(stamp)).collect::<Vec<Value>>()
        };
        let Dialect { row_id, one_of: [open, close], skip_locked, .. } = self.dialect;
        let named = self.dialect.in_array("$2", "bigint");
        let named = format!("FROM steadyloop_changes WHERE queue = $1 AND stamp {named}");
        let delete = format!(
            "DELETE FROM steadyloop_changes
             WHERE {row_id} {open}SELECT {row_id} {named} {skip_locked}{close}"
        );
        let wanted = stamps();
        if wanted.len() == self.run(&delete, wanted)?.deleted {
            return Ok(());
        }
        let rows = self.run(&format!("SELECT stamp {named}"), stamps())?.rows;
        let held: HashSet<u64> = rows.iter().map(|row| row.get(0)).collect::<Result<_, _>>()?;
        progress.set_aside(Settled::Held, |settlement| {
            settlement.stamps.iter().any(|stamp| held.contains(stamp))
        });
        Ok(())
    }

    fn named_states(&self) -> String {
        let named = self.dialect.in_array("$2", "text");
        format!("FROM steadyloop_keys WHERE queue = $1 AND key {named}")
    }

    /// Runs `sql` on the queue and `items`, unless there are none.
    fn run(&mut self, sql: &str, items: Vec<Value>) -> Result<Answer, Error> {
        if items.is_empty() {
            return Ok(Answer::default());
        }
        self.connection.run(sql, &[&self.queue, &Value::Array(items)], self.cx)
    }
}
