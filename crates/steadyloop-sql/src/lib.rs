//! [Durable keys](steadyloop::durable), elections and shared limiters on SQLite and PostgreSQL.
//!
//! A [`Database`] is both a [`Store`](steadyloop::durable::Store) and a
//! [`Lock`](steadyloop::election::Lock). Any program enqueues a key with plain SQL, inside its own
//! transaction:
//!
//! ```sql
//! INSERT INTO steadyloop_changes (queue, key) VALUES ('tenants', 'acme');
//! ```
//!
//! [`Database::install_trigger`] adds a trigger that does so for every write to a table. The
//! features `sqlite` and `postgres` choose the back ends, and both are on by default.

mod backend;
mod database;
mod error;
mod lock;
#[cfg(feature = "postgres")]
mod postgres;
mod row;
mod schema;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;

pub use database::Database;
pub use error::Error;
pub use row::Row;
