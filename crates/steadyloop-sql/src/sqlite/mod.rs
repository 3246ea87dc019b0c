//! SQLite, which is compiled in.

mod connection;

use std::fmt;
use std::path::{self, PathBuf};
use std::time::Duration;

use steadyloop::Context;

use crate::backend::{Backend, Connection, Dialect, Purpose, Trigger, identifier};
use crate::error::Error;
use connection::SqliteConnection;

/// One transaction writes at a time, so nothing here locks a row.
const DIALECT: Dialect = Dialect {
    find_format: "SELECT 1 FROM sqlite_schema WHERE name = 'steadyloop_format'",
    // In the default mode, each of our polls would make other programs' writes fail as busy.
    prepare: "PRAGMA journal_mode = WAL",
    exclude_schema_changes: "",
    migrations: &[include_str!("format-1.sql")],
    next_number: "UPDATE steadyloop_format SET last_number = last_number + 1 RETURNING last_number",
    now: "CAST(unixepoch('subsec') * 1000000 AS integer)",
    json_texts: "json_each",
    json_arrays: "json_each",
    one_of: ["IN (", ")"],
    row_id: "rowid",
    skip_locked: "",
    keep_terms: "",
    commit_lazily: "",
};

pub(crate) struct Sqlite(PathBuf);

impl Sqlite {
    pub(crate) fn new(path: &str) -> Result<Self, Error> {
        if path.is_empty() || path == ":memory:" {
            let problem = "a SQLite database needs a file's path; in memory, use `MemoryStore`";
            return Err(Error::permanent(problem));
        }
        // Later connections must find the same file, wherever the program has moved to by then.
        Ok(Self(path::absolute(path)?))
    }
}

impl Backend for Sqlite {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn connect(&self, _: Purpose, _: &Context) -> Result<Box<dyn Connection>, Error> {
        Ok(Box::new(SqliteConnection::open(&self.0)?))
    }

    fn create_trigger(
        &self,
        connection: &mut dyn Connection,
        trigger: &Trigger<'_>,
        cx: &Context,
    ) -> Result<bool, Error> {
        let Trigger { name, queue, table, column } = trigger;
        // A renamed table takes its triggers along, and another may have its name by now.
        let find = "SELECT 1 FROM sqlite_schema
             WHERE name IN ($1 || '_INSERT', $1 || '_UPDATE', $1 || '_DELETE')
                 AND tbl_name = $2 COLLATE NOCASE";
        if connection.rows(find, &[name, table], cx)?.len() == 3 {
            return Ok(false);
        }
        let (table, column) = (identifier(table), identifier(column));
        let queue = queue.replace('\'', "''");
        let events: [(&str, &[&str]); 3] =
            [("INSERT", &["NEW"]), ("UPDATE", &["OLD", "NEW"]), ("DELETE", &["OLD"])];
        for (event, versions) in events {
            let key_of = |version: &&str| {
                let key = format!("CAST({version}.{column} AS text) COLLATE BINARY");
                format!("SELECT '{queue}', {key} WHERE {key} IS NOT NULL")
            };
            let keys = versions.iter().map(key_of).collect::<Vec<_>>().join(" UNION ");
            let create = format!(
                "DROP TRIGGER IF EXISTS {name}_{event};
                 CREATE TRIGGER {name}_{event} AFTER {event} ON {table} BEGIN
                     INSERT INTO steadyloop_changes (queue, key) {keys};
                 END"
            );
            connection.script(&create, cx)?;
        }
        Ok(true)
    }

    fn poll_period(&self) -> Duration {
        Duration::from_millis(50)
    }
}

impl fmt::Display for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
