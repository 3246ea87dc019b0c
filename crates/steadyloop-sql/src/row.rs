//! Results, which both databases give as text.

use std::fmt::Display;
use std::str::FromStr;

use crate::error::Error;

/// One row from [`Database::query`](crate::Database::query). Its columns count from 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row(pub(crate) Vec<Option<String>>);

impl Row {
    /// Parses a column's text. A NULL is an error. True is `t` in PostgreSQL, and `1` in SQLite.
    pub fn get<T: FromStr<Err: Display>>(&self, column: usize) -> Result<T, Error> {
        self.optional(column)?.ok_or_else(|| Error::permanent(format!("column {column} is NULL")))
    }

    /// Like [`get`](Self::get), with `None` for a NULL.
    pub fn optional<T: FromStr<Err: Display>>(&self, column: usize) -> Result<Option<T>, Error> {
        let Some(text) = self.0.get(column) else {
            return Err(Error::permanent(format!("the row has no column {column}")));
        };
        let parsed = text.as_deref().map(str::parse).transpose();
        parsed.map_err(|error| Error::permanent(format!("column {column} does not parse: {error}")))
    }
}
