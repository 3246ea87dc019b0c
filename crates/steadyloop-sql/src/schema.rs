//! Creating our tables, and bringing them up to this release's format.

use steadyloop::Context;

use crate::backend::{Connection, Dialect};
use crate::error::Error;

/// Safe when replicas race, and needs no right to create anything once the format is current.
pub(crate) fn migrate(
    connection: &mut dyn Connection,
    dialect: &Dialect,
    cx: &Context,
) -> Result<(), Error> {
    let current = dialect.migrations.len();
    let found = stored_format(connection, dialect, cx)?;
    connection.script(dialect.prepare, cx)?;
    if found == current {
        return Ok(());
    }
    connection.transaction(cx, |connection| {
        connection.script(dialect.exclude_schema_changes, cx)?;
        for migration in &dialect.migrations[stored_format(connection, dialect, cx)?..] {
            connection.script(migration, cx)?;
        }
        connection.run("UPDATE steadyloop_format SET version = $1", &[&current], cx).map(drop)
    })
}

/// 0 if there are no tables yet. A newer format is an error.
fn stored_format(
    connection: &mut dyn Connection,
    dialect: &Dialect,
    cx: &Context,
) -> Result<usize, Error> {
    if connection.rows(dialect.find_format, &[], cx)?.is_empty() {
        return Ok(0);
    }
    known_format(connection, dialect, cx)
}

/// Writes ask too, since a newer replica may migrate the tables while this connection is open.
pub(crate) fn known_format(
    connection: &mut dyn Connection,
    dialect: &Dialect,
    cx: &Context,
) -> Result<usize, Error> {
    let found: usize = connection.row("SELECT version FROM steadyloop_format", &[], cx)?.get(0)?;
    let current = dialect.migrations.len();
    if found > current {
        return Err(Error::permanent(format!(
            "steadyloop's tables have format {found}, and this program knows only up to format \
             {current}; run a newer program"
        )));
    }
    Ok(found)
}
