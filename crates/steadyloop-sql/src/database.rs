//! The handle that users hold, and its connections.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use steadyloop::election::shard_of;
use steadyloop::service::Pool;
use steadyloop::{Context, Stopped};

use crate::backend::{Backend, Connection, Dialect, Purpose, Trigger, identifier};
use crate::error::Error;
use crate::row::Row;
use crate::schema;

type Connections = Pool<'static, Box<dyn Connection>, Error>;

/// A SQLite file or a PostgreSQL database. Clones share their connections.
///
/// It connects when it is first used, and again after any failure. Each new connection creates or
/// migrates the `steadyloop_*` tables, and refuses those of a newer format. Every call ends at
/// [`cx.cutoff()`](Context::cutoff).
///
/// ```
/// use steadyloop::Context;
/// use steadyloop_sql::Database;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("app.db").display().to_string();
/// let (database, cx) = (Database::new(&path)?, Context::background());
/// database.query(&cx, "CREATE TABLE tenants (name text PRIMARY KEY, seats integer)", &[])?;
/// database.install_trigger(&cx, "tenants", "tenants", "name")?;
/// database.query(&cx, "INSERT INTO tenants VALUES ($1, $2)", &[&"acme", &20])?;
///
/// let owed = database.query(&cx, "SELECT key FROM steadyloop_changes", &[])?;
/// assert_eq!(owed[0].get::<String>(0)?, "acme");
/// # Ok::<(), steadyloop::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Database {
    pub(crate) backend: Arc<dyn Backend>,
    /// Three pools, so that neither slow queries nor many keys can keep a lock from being renewed.
    pools: Arc<[Connections; 3]>,
    /// Set when the user asked for polling alone.
    pub(crate) only_poll_every: Option<Duration>,
}

/// Which pool a call uses.
#[derive(Clone, Copy)]
pub(crate) enum Caller {
    Locks,
    Keys,
    User,
}

impl Database {
    /// The database at `location`, which is validated here without connecting.
    ///
    /// A `postgres://` or `postgresql://` URL, or settings such as `host=db dbname=app`, are read
    /// as libpq reads them, with its `PG*` variables. Anything else is the path of a SQLite file,
    /// which is created if need be and put in WAL mode.
    pub fn new(location: &str) -> Result<Self, Error> {
        let backend = backend_at(location)?;
        let pool = |size: usize, purpose: Purpose| {
            let backend = Arc::clone(&backend);
            Pool::new(size, move |cx| {
                let mut connection = backend.connect(purpose, cx)?;
                schema::migrate(&mut *connection, backend.dialect(), cx)?;
                Ok(connection)
            })
        };
        let pools = [pool(2, Purpose::Own), pool(6, Purpose::Own), pool(8, Purpose::User)];
        Ok(Self { backend, pools: Arc::new(pools), only_poll_every: None })
    }

    /// Polls for keys once per `period`, a millisecond at least, and does not `LISTEN`. Use it
    /// behind a transaction pooler, which delivers no notifications.
    ///
    /// By default it uses `LISTEN` on PostgreSQL and also polls once a second, and it polls SQLite
    /// every 50 ms.
    #[must_use]
    pub fn poll_every(self, period: Duration) -> Self {
        Self { only_poll_every: Some(period.max(Duration::from_millis(1))), ..self }
    }

    /// Adds a trigger that makes every insert, update, delete and `TRUNCATE` of `table` enqueue the
    /// row's `column`, as text, to `queue`. An update of that column enqueues both values, and a
    /// NULL is not enqueued.
    ///
    /// The first call also enqueues the existing rows, in the same transaction. Later calls do
    /// nothing, so call it at every start. `table` and `column` are exact names, not SQL.
    pub fn install_trigger(
        &self,
        cx: &Context,
        queue: &str,
        table: &str,
        column: &str,
    ) -> Result<(), Error> {
        let digest = shard_of([queue, table, column].join("\0").as_bytes(), u32::MAX as usize);
        let trigger = Trigger { name: format!("steadyloop_{digest:08x}"), queue, table, column };
        // Qualified, or SQLite would take the name of a missing column for a string.
        let key = format!("source.{}", identifier(column));
        let enqueue_all = format!(
            "INSERT INTO steadyloop_changes (queue, key)
             SELECT $1, CAST({key} AS text) FROM {} AS source WHERE {key} IS NOT NULL",
            identifier(table)
        );
        let install = |connection: &mut dyn Connection| {
            connection.script(self.dialect().exclude_schema_changes, cx)?;
            if self.backend.create_trigger(connection, &trigger, cx)? {
                connection.run(&enqueue_all, &[&queue], cx)?;
            }
            Ok(())
        };
        self.with(Caller::Keys, cx, |connection| connection.transaction(cx, install))
            .map_err(|error| error.at(format_args!("cannot install the trigger on {table:?}")))
    }

    /// Runs one statement of your own in a transaction of its own, and returns its rows. `params`
    /// are sent as text, for `$1`, `$2` and so on.
    ///
    /// It suits a reconcile's small reads and writes, since a stop cancels it. For transactions and
    /// typed values, use any other driver alongside it. At a cutoff PostgreSQL is asked to cancel
    /// the statement, but a write may still be committed.
    pub fn query(
        &self,
        cx: &Context,
        sql: &str,
        params: &[&dyn Display],
    ) -> Result<Vec<Row>, Error> {
        self.with(Caller::User, cx, |connection| {
            let rows = connection.rows(sql, params, cx)?;
            if connection.is_in_transaction() {
                return Err(Error::permanent("`query` cannot leave a transaction open"));
            }
            Ok(rows)
        })
    }

    pub(crate) fn dialect(&self) -> &'static Dialect {
        self.backend.dialect()
    }

    pub(crate) fn with<T>(
        &self,
        caller: Caller,
        cx: &Context,
        work: impl FnOnce(&mut dyn Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut work = Some(work);
        loop {
            // The pool drops a connection on the outer error, and keeps it on the inner one.
            let mut was_stale = false;
            let result = self.pools[caller as usize].with(cx, |connection| {
                let Some(work) = work.take_if(|_| connection.is_usable()) else {
                    was_stale = true;
                    // Seen only if the cutoff leaves no time for another connection.
                    return Err(Stopped.into());
                };
                match work(&mut **connection) {
                    Err(error) if connection.is_in_transaction() || !connection.is_usable() => {
                        Err(error)
                    }
                    result => Ok(result),
                }
            });
            if !was_stale || cx.cutoff().is_stopped() {
                return result.flatten().map_err(|error| error.at(&self.backend));
            }
        }
    }
}

fn backend_at(location: &str) -> Result<Arc<dyn Backend>, Error> {
    let is_word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "_+".contains(c));
    let starts_with_word_and =
        |mark: &str| location.split_once(mark).is_some_and(|(before, _)| is_word(before.trim()));
    if starts_with_word_and("://") || starts_with_word_and("=") {
        #[cfg(feature = "postgres")]
        return Ok(Arc::new(crate::postgres::Postgres::new(location)?));
        #[cfg(not(feature = "postgres"))]
        return Err(Error::permanent("a database URL needs steadyloop-sql's `postgres` feature"));
    }
    // It may be a URL with a typo, whose password must not become a file's name.
    if ["://", "postgres:", "postgresql:", "password="].iter().any(|mark| location.contains(mark)) {
        return Err(Error::permanent("a database URL must start with postgres://"));
    }
    #[cfg(feature = "sqlite")]
    return Ok(Arc::new(crate::sqlite::Sqlite::new(location)?));
    #[cfg(not(feature = "sqlite"))]
    return Err(Error::permanent("a database file needs steadyloop-sql's `sqlite` feature"));
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Database").field(&self.backend.to_string()).finish()
    }
}
