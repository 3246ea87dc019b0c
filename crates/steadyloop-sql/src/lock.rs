//! Locks, as rows of `steadyloop_locks`.
//!
//! Terms come from one counter, so no two locks ever share one, and a term alone is a fence.

use std::time::Duration;

use steadyloop::election::{Lock, Record};
use steadyloop::{BoxError, Context};

use crate::backend::Params;
use crate::database::{Caller, Database};
use crate::error::Error;
use crate::row::Row;
use crate::schema::known_format;

const COLUMNS: &str = "holder, duration_ms, term, revision";

impl Database {
    fn lock_rows(&self, sql: &str, params: Params<'_>, cx: &Context) -> Result<Vec<Row>, Error> {
        self.with(Caller::Locks, cx, |connection| connection.rows(sql, params, cx))
    }
}

impl Lock for Database {
    fn read(&self, name: &str, cx: &Context) -> Result<Option<Record>, BoxError> {
        let sql = format!("SELECT {COLUMNS} FROM steadyloop_locks WHERE name = $1");
        Ok(self.lock_rows(&sql, &[&name], cx)?.first().map(record).transpose()?)
    }

    fn write(&self, name: &str, new: &Record, cx: &Context) -> Result<Option<Record>, BoxError> {
        let holder = new.holder.as_deref().unwrap_or_default();
        let duration_ms = new.duration.as_nanos().div_ceil(1_000_000);
        let rows = self.with(Caller::Locks, cx, |connection| {
            known_format(connection, self.dialect(), cx)?;
            let revision: u64 = connection.row(self.dialect().next_number, &[], cx)?.get(0)?;
            let next_term = revision.max(new.term);
            let params: Params<'_> =
                &[&name, &holder, &duration_ms, &next_term, &revision, &new.term, &new.revision];
            if new.revision.is_empty() {
                let sql = format!(
                    "INSERT INTO steadyloop_locks (name, {COLUMNS})
                     VALUES ($1, NULLIF($2, ''), $3, $4, $5)
                     ON CONFLICT DO NOTHING RETURNING {COLUMNS}"
                );
                return connection.rows(&sql, &params[..5], cx);
            }
            let sql = format!(
                "UPDATE steadyloop_locks
                 SET holder = NULLIF($2, ''), duration_ms = $3, revision = $5,
                     term = CASE WHEN term = $6 THEN term ELSE $4 END
                 WHERE name = $1 AND revision = $7 RETURNING {COLUMNS}"
            );
            connection.rows(&sql, params, cx)
        })?;
        Ok(rows.first().map(record).transpose()?)
    }

    fn list(&self, prefix: &str, cx: &Context) -> Result<Vec<(String, Record)>, BoxError> {
        let sql = format!(
            "SELECT {COLUMNS}, name FROM steadyloop_locks WHERE substr(name, 1, length($1)) = $1"
        );
        let rows = self.lock_rows(&sql, &[&prefix], cx)?;
        rows.iter().map(|row| Ok((row.get(4)?, record(row)?))).collect()
    }

    fn remove(&self, name: &str, revision: &str, cx: &Context) -> Result<(), BoxError> {
        let sql = "DELETE FROM steadyloop_locks WHERE name = $1 AND revision = $2";
        Ok(self.lock_rows(sql, &[&name, &revision], cx).map(drop)?)
    }
}

fn record(row: &Row) -> Result<Record, Error> {
    let mut record = Record::default();
    record.holder = row.optional(0)?;
    record.duration = Duration::from_millis(row.get(1)?);
    record.term = row.get(2)?;
    record.revision = row.get(3)?;
    Ok(record)
}
