//! What differs between the databases. All else is written once, over these.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use steadyloop::Context;

use crate::error::Error;
use crate::row::Row;

/// The values of `$1`, `$2`…, which are sent as text.
pub(crate) type Params<'a> = &'a [&'a dyn Display];

/// Where a database is. It prints as its name in errors, which holds no secret.
pub(crate) trait Backend: Display + Send + Sync {
    fn dialect(&self) -> &'static Dialect;

    fn connect(&self, purpose: Purpose, cx: &Context) -> Result<Box<dyn Connection>, Error>;

    /// Creates `trigger` unless it exists, and returns whether it did. A transaction is open.
    fn create_trigger(
        &self,
        connection: &mut dyn Connection,
        trigger: &Trigger<'_>,
        cx: &Context,
    ) -> Result<bool, Error>;

    fn poll_period(&self) -> Duration;

    /// Calls `hint` when any program enqueues to `queue`, if the database can tell.
    fn listen(
        &self,
        _queue: &str,
        _hint: Arc<dyn Fn() + Send + Sync>,
        _cx: &Context,
    ) -> Box<dyn Any + Send> {
        Box::new(())
    }
}

/// Whose statements a connection runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// This crate's, under settings that suit them.
    Own,
    /// The user's, under the database's own settings.
    User,
}

/// Every call ends at `cx.cutoff()`.
pub(crate) trait Connection: Send {
    /// Runs one statement.
    fn run(&mut self, sql: &str, params: Params<'_>, cx: &Context) -> Result<Answer, Error>;

    /// Runs any number of statements that have no parameters.
    fn script(&mut self, sql: &str, cx: &Context) -> Result<(), Error>;

    /// Opens a transaction that will write.
    fn begin(&mut self, cx: &Context) -> Result<(), Error>;

    fn is_in_transaction(&self) -> bool;

    /// Whether it is in step with the database, and not known to be closed.
    fn is_usable(&self) -> bool;
}

#[derive(Default)]
pub(crate) struct Answer {
    pub(crate) rows: Vec<Row>,
    /// How many rows a `DELETE` removed. It means nothing after other statements.
    pub(crate) deleted: usize,
}

pub(crate) struct Trigger<'a> {
    /// Needs no quoting.
    pub(crate) name: String,
    pub(crate) queue: &'a str,
    pub(crate) table: &'a str,
    pub(crate) column: &'a str,
}

/// Pieces of SQL.
pub(crate) struct Dialect {
    /// Gives a row if `steadyloop_format` exists.
    pub(crate) find_format: &'static str,
    /// Runs outside a transaction, once the format is known to be ours.
    pub(crate) prepare: &'static str,
    /// Makes other transactions that change our tables or triggers wait for this one.
    pub(crate) exclude_schema_changes: &'static str,
    /// Entry N turns format N into format N + 1. A released entry never changes.
    pub(crate) migrations: &'static [&'static str],
    /// Gives a number that is higher than all before it.
    pub(crate) next_number: &'static str,
    /// Microseconds since 1970, on the database's clock.
    pub(crate) now: &'static str,
    /// Turn a JSON array into rows whose `value` is text, and JSON.
    pub(crate) json_texts: &'static str,
    pub(crate) json_arrays: &'static str,
    /// Goes before and after a query, to compare with its rows by looking each one up.
    pub(crate) one_of: [&'static str; 2],
    pub(crate) row_id: &'static str,
    /// Ends a query, to lock its rows and leave out those that others hold.
    pub(crate) skip_locked: &'static str,
    /// Ends a query of locks, to keep their terms from changing while they can still be renewed.
    pub(crate) keep_terms: &'static str,
    /// Lets the open transaction commit without waiting for the disk.
    pub(crate) commit_lazily: &'static str,
}

impl Dialect {
    /// A comparison with the values of a JSON array.
    pub(crate) fn in_array(&self, param: &str, sql_type: &str) -> String {
        let Self { one_of: [open, close], json_texts, .. } = self;
        format!("{open}SELECT CAST(value AS {sql_type}) FROM {json_texts}({param}){close}")
    }
}

impl dyn Connection + '_ {
    pub(crate) fn rows(
        &mut self,
        sql: &str,
        params: Params<'_>,
        cx: &Context,
    ) -> Result<Vec<Row>, Error> {
        Ok(self.run(sql, params, cx)?.rows)
    }

    /// The first row of a statement that must give one.
    pub(crate) fn row(
        &mut self,
        sql: &str,
        params: Params<'_>,
        cx: &Context,
    ) -> Result<Row, Error> {
        let first = self.rows(sql, params, cx)?.into_iter().next();
        first.ok_or_else(|| Error::permanent(format!("`{sql}` gave no row")))
    }

    /// After an error the transaction stays open, and ends when the connection is dropped.
    pub(crate) fn transaction<T>(
        &mut self,
        cx: &Context,
        work: impl FnOnce(&mut dyn Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.begin(cx)?;
        let result = work(self)?;
        self.script("COMMIT", cx)?;
        Ok(result)
    }
}

/// A name, quoted as both databases read it.
pub(crate) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
