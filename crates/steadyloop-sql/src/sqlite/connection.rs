//! One connection to a SQLite file, whose waits and statements end at a cutoff.

use std::path::Path;
use std::time::Duration;

use rusqlite::ErrorCode;
use rusqlite::types::ValueRef;
use steadyloop::Context;

use crate::backend::{Answer, Connection, Params};
use crate::error::Error;
use crate::row::Row;

/// How long SQLite waits for another writer before the cutoff is looked at again.
const BUSY_SLICE: Duration = Duration::from_millis(10);
const BUSY_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct SqliteConnection(rusqlite::Connection);

impl SqliteConnection {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let connection = rusqlite::Connection::open(path).map_err(described)?;
        connection.busy_timeout(BUSY_SLICE).map_err(described)?;
        Ok(Self(connection))
    }

    /// Repeats `attempt` while another connection has the file locked.
    fn when_free<T>(
        &self,
        cx: &Context,
        attempt: impl Fn() -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        cx.cutoff().check()?;
        let handle = self.0.get_interrupt_handle();
        let _interrupt = cx.cutoff().on_stop(move || handle.interrupt());
        loop {
            match attempt() {
                Err(error) if is_busy(&error) && !cx.cutoff().is_stopped() => {
                    // In real time, since the other writer is real. SQLite does not always wait.
                    let _ = cx.cutoff().receiver().recv_timeout(BUSY_PAUSE);
                }
                result => return result.map_err(described),
            }
        }
    }
}

impl Connection for SqliteConnection {
    fn run(&mut self, sql: &str, params: Params<'_>, cx: &Context) -> Result<Answer, Error> {
        self.when_free(cx, || {
            let mut statement = self.0.prepare_cached(sql)?;
            let wanted = statement.parameter_count();
            if params.len() != wanted {
                return Err(rusqlite::Error::InvalidParameterCount(params.len(), wanted));
            }
            // By name, since SQLite numbers them in the order in which they first appear.
            for (number, param) in (1..).zip(params) {
                statement.raw_bind_parameter(&*format!("${number}"), param.to_string())?;
            }
            let columns = statement.column_count();
            let read = |row: &rusqlite::Row<'_>| {
                (0..columns).map(|column| row.get_ref(column).map(text)).collect()
            };
            let rows = statement.raw_query().mapped(|row| read(row)).map(|row| row.map(Row));
            let rows: Vec<Row> = rows.collect::<Result<_, _>>()?;
            Ok(Answer { rows, deleted: self.0.changes() as usize })
        })
    }

    fn script(&mut self, sql: &str, cx: &Context) -> Result<(), Error> {
        self.when_free(cx, || self.0.execute_batch(sql))
    }

    fn begin(&mut self, cx: &Context) -> Result<(), Error> {
        self.script("BEGIN IMMEDIATE", cx)
    }

    fn is_in_transaction(&self) -> bool {
        !self.0.is_autocommit()
    }

    fn is_usable(&self) -> bool {
        true
    }
}

fn text(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            Some(String::from_utf8_lossy(bytes).into_owned())
        }
    }
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

fn described(error: rusqlite::Error) -> Error {
    use ErrorCode::*;
    let is_transient = matches!(
        error.sqlite_error_code(),
        Some(DatabaseBusy | DatabaseLocked | OperationInterrupted | DiskFull | SystemIoFailure)
    );
    Error::new(error, is_transient)
}
