//! The table. A row is a message that has not been delivered yet, and nothing else is remembered.

use std::path::PathBuf;

use rusqlite::{Connection, OptionalExtension};
use steadyloop::service::Pool;
use steadyloop::{BoxError, Context};

/// AUTOINCREMENT never gives an id twice, so the receiver can use it to drop repeats.
const SET_UP: &str = "
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        tenant TEXT NOT NULL,
        body TEXT NOT NULL
    );";

pub(crate) struct Outbox(Pool<'static, Connection, BoxError>);

impl Outbox {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(Pool::new(4, move |_| {
            let connection = Connection::open(&path)?;
            connection.execute_batch(SET_UP)?;
            Ok(connection)
        }))
    }

    /// Returns once the row is on disk.
    pub(crate) fn insert(&self, cx: &Context, tenant: &str, body: &str) -> Result<(), BoxError> {
        let sql = "INSERT INTO outbox (tenant, body) VALUES (?1, ?2)";
        self.0.with(cx, |db| Ok(db.execute(sql, [tenant, body]).map(drop)?))
    }

    pub(crate) fn tenants(&self, cx: &Context) -> Result<Vec<String>, BoxError> {
        self.0.with(cx, |db| {
            let mut query = db.prepare_cached("SELECT DISTINCT tenant FROM outbox")?;
            Ok(query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
    }

    pub(crate) fn ids(&self, cx: &Context, tenant: &str) -> Result<Vec<i64>, BoxError> {
        self.0.with(cx, |db| {
            let mut query = db.prepare_cached("SELECT id FROM outbox WHERE tenant = ?1")?;
            Ok(query.query_map([tenant], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
    }

    pub(crate) fn body(&self, cx: &Context, id: i64) -> Result<Option<String>, BoxError> {
        let sql = "SELECT body FROM outbox WHERE id = ?1";
        self.0.with(cx, |db| Ok(db.query_row(sql, [id], |row| row.get(0)).optional()?))
    }

    pub(crate) fn delete(&self, cx: &Context, id: i64) -> Result<(), BoxError> {
        self.0.with(cx, |db| Ok(db.execute("DELETE FROM outbox WHERE id = ?1", [id]).map(drop)?))
    }
}
