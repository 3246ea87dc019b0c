//! Durable keys, as rows of `steadyloop_changes` and `steadyloop_keys`.
//!
//! Users' transactions only ever insert changes. So they wait for no lock of ours or of each
//! other's, and cannot deadlock or fail to serialize on our account.

mod columns;
mod settle;

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::json;
use steadyloop::durable::{Change, KeyState, Settled, Settlement, Store, Summary};
use steadyloop::{BoxError, Context};

use crate::backend::{Dialect, Params};
use crate::database::{Caller, Database};
use crate::error::Error;
use crate::row::Row;
use columns::{STATE, key_and_state, micros, state};

/// A century, so that no time overflows.
const LONGEST_DEBT: Duration = Duration::from_hours(100 * 365 * 24);

impl Database {
    fn key_rows(&self, sql: &str, params: Params<'_>, cx: &Context) -> Result<Vec<Row>, Error> {
        self.with(Caller::Keys, cx, |connection| connection.rows(sql, params, cx))
    }
}

impl Store for Database {
    fn enqueue(&self, queue: &str, keys: &[&str], cx: &Context) -> Result<(), BoxError> {
        let sql = format!(
            "INSERT INTO steadyloop_changes (queue, key) SELECT $1, value FROM {}($2)",
            self.dialect().json_texts
        );
        Ok(self.key_rows(&sql, &[&queue, &json!(keys)], cx).map(drop)?)
    }

    fn changes(
        &self,
        queue: &str,
        after: u64,
        limit: usize,
        cx: &Context,
    ) -> Result<Vec<Change>, BoxError> {
        let sql = format!(
            "SELECT {STATE}, changes.key, stamp FROM steadyloop_changes AS changes
             LEFT JOIN steadyloop_keys AS states
                 ON states.queue = changes.queue AND states.key = changes.key
             WHERE changes.queue = $1 AND stamp > $2 ORDER BY stamp LIMIT $3"
        );
        let change = |row: &Row| {
            let mut change = Change::default();
            change.state = state(row)?;
            change.key = row.get(5)?;
            change.stamp = row.get(6)?;
            Ok(change)
        };
        self.key_rows(&sql, &[&queue, &after, &limit], cx)?.iter().map(change).collect()
    }

    fn timers(
        &self,
        queue: &str,
        after: (SystemTime, &str),
        now: SystemTime,
        limit: usize,
        cx: &Context,
    ) -> Result<Vec<(String, KeyState)>, BoxError> {
        let select = format!("SELECT {STATE}, key FROM steadyloop_keys WHERE queue = $1");
        let sql = format!(
            "SELECT * FROM ({select} AND (due_at, key) > ($2, $3) AND due_at <= $4
                            ORDER BY due_at, key LIMIT $5) AS due
             UNION ALL
             SELECT * FROM ({select} AND due_at > $4 ORDER BY due_at, key LIMIT 1) AS upcoming"
        );
        let params: Params<'_> = &[&queue, &micros(after.0), &after.1, &micros(now), &limit];
        let rows = self.key_rows(&sql, params, cx)?;
        let mut timers = rows.iter().map(key_and_state).collect::<Result<Vec<_>, _>>()?;
        timers.sort_by(|a, b| (a.1.due, &a.0).cmp(&(b.1.due, &b.0)));
        timers.truncate(limit);
        Ok(timers)
    }

    fn state(&self, queue: &str, key: &str, cx: &Context) -> Result<Option<KeyState>, BoxError> {
        let sql = format!("SELECT {STATE} FROM steadyloop_keys WHERE queue = $1 AND key = $2");
        Ok(self.key_rows(&sql, &[&queue, &key], cx)?.first().map_or(Ok(None), state)?)
    }

    fn settle(
        &self,
        queue: &str,
        settlements: &[Settlement],
        cx: &Context,
    ) -> Result<Vec<Settled>, BoxError> {
        // The commit is sent only after the rest was answered, so a request that was given up on
        // cannot land after a later one.
        Ok(self.with(Caller::Keys, cx, |connection| {
            connection.transaction(cx, |connection| {
                settle::Batch { connection, dialect: self.dialect(), queue, cx }.settle(settlements)
            })
        })?)
    }

    fn summary(&self, queue: &str, limit: usize, cx: &Context) -> Result<Summary, BoxError> {
        let count = "SELECT (SELECT count(*) FROM steadyloop_changes WHERE queue = $1),
             (SELECT count(*) FROM steadyloop_keys WHERE queue = $1 AND due_at IS NOT NULL),
             (SELECT count(*) FROM steadyloop_keys WHERE queue = $1 AND failures > 0)";
        let list = format!(
            "SELECT {STATE}, key FROM steadyloop_keys WHERE queue = $1 AND failures > 0
             ORDER BY failing_since LIMIT $2"
        );
        Ok(self.with(Caller::Keys, cx, |connection| {
            let counts = connection.row(count, &[&queue], cx)?;
            let failing = connection.rows(&list, &[&queue, &limit], cx)?;
            let mut summary = Summary::default();
            summary.changes = counts.get(0)?;
            summary.timers = counts.get(1)?;
            summary.failing_count = counts.get(2)?;
            summary.failing = failing.iter().map(key_and_state).collect::<Result<_, _>>()?;
            Ok(summary)
        })?)
    }

    fn update_debt(
        &self,
        name: &str,
        update: &mut dyn FnMut(Duration) -> Duration,
        cx: &Context,
    ) -> Result<(), BoxError> {
        let Dialect { now, .. } = self.dialect();
        let lock = format!(
            "INSERT INTO steadyloop_limiters AS limiters (name, paid_at) VALUES ($1, 0)
             ON CONFLICT (name) DO UPDATE SET paid_at = limiters.paid_at RETURNING paid_at, {now}"
        );
        Ok(self.with(Caller::Keys, cx, |connection| {
            connection.transaction(cx, |connection| {
                let row = connection.row(&lock, &[&name], cx)?;
                let (paid_at, now): (u64, u64) = (row.get(0)?, row.get(1)?);
                let debt = update(Duration::from_micros(paid_at.saturating_sub(now)));
                let paid_at = u128::from(now) + debt.min(LONGEST_DEBT).as_micros();
                let store = "UPDATE steadyloop_limiters SET paid_at = $2 WHERE name = $1";
                connection.run(store, &[&name, &paid_at], cx).map(drop)
            })
        })?)
    }

    fn subscribe(
        &self,
        queue: &str,
        hint: Arc<dyn Fn() + Send + Sync>,
        cx: &Context,
    ) -> Box<dyn Any + Send> {
        match self.only_poll_every {
            Some(_) => Box::new(()),
            None => self.backend.listen(queue, hint, cx),
        }
    }

    fn poll_period(&self) -> Duration {
        self.only_poll_every.unwrap_or_else(|| self.backend.poll_period())
    }
}
