//! PostgreSQL, over `postgres-protocol` and rustls.
//!
//! Only the listener keeps anything in a session. All else uses unnamed statements and settings
//! that end with their transaction, and so works behind a transaction pooler.

mod authentication;
mod connection;
mod conninfo;
mod dial;
mod listener;
mod password_file;
mod settings;
mod tls;
mod trigger;
mod wire;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use steadyloop::Context;

use crate::backend::{Backend, Connection, Dialect, Purpose, Trigger};
use crate::error::Error;
use connection::PostgresConnection;
use settings::Settings;

const DIALECT: Dialect = Dialect {
    // Not `to_regclass`, whose cache can miss a table that was made while we waited for the lock.
    find_format: "SELECT 1 FROM pg_catalog.pg_class
        WHERE relname = 'steadyloop_format' AND pg_catalog.pg_table_is_visible(oid)",
    prepare: "",
    // The number is "steadylp" in ASCII.
    exclude_schema_changes: "SELECT pg_catalog.pg_advisory_xact_lock(8319385945189477488)",
    migrations: &[include_str!("format-1.sql")],
    next_number: "SELECT nextval('steadyloop_numbers')",
    now: "CAST(date_part('epoch', clock_timestamp()) * 1000000 AS bigint)",
    json_texts: "json_array_elements_text",
    json_arrays: "jsonb_array_elements",
    one_of: ["= ANY(ARRAY(", "))"],
    row_id: "ctid",
    skip_locked: "FOR UPDATE SKIP LOCKED",
    keep_terms: "FOR KEY SHARE",
    commit_lazily: "SET LOCAL synchronous_commit = off",
};

pub(crate) struct Postgres(Arc<Settings>);

impl Postgres {
    pub(crate) fn new(location: &str) -> Result<Self, Error> {
        let settings = Settings::new(location, |variable| env::var(variable).ok());
        let settings = settings.map_err(|problem| Error::permanent(problem).at("the database URL"));
        Ok(Self(Arc::new(settings?)))
    }
}

impl Backend for Postgres {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn connect(&self, purpose: Purpose, cx: &Context) -> Result<Box<dyn Connection>, Error> {
        Ok(Box::new(PostgresConnection::open(&self.0, purpose, cx)?))
    }

    fn create_trigger(
        &self,
        connection: &mut dyn Connection,
        trigger: &Trigger<'_>,
        cx: &Context,
    ) -> Result<bool, Error> {
        trigger::create(connection, trigger, cx)
    }

    fn poll_period(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn listen(
        &self,
        queue: &str,
        hint: Arc<dyn Fn() + Send + Sync>,
        cx: &Context,
    ) -> Box<dyn Any + Send> {
        Box::new(listener::start(Arc::clone(&self.0), queue.to_owned(), hint, cx))
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<String> = self.0.hosts.iter().map(ToString::to_string).collect();
        write!(f, "PostgreSQL at {}", hosts.join(","))
    }
}
