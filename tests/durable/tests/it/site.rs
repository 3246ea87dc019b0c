//! A database of either kind, for one test.

use std::time::Duration;

use steadyloop::Context;
use steadyloop_durable_tests::{Postgres, Session};
use steadyloop_sql::Database;
use tempfile::TempDir;

/// Makes two tests of each function, one for each database.
macro_rules! on_both_databases {
    ($($name:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[test]
            fn $name() {
                super::$name(&crate::site::Site::sqlite());
            })*
        }

        mod on_postgres {
            $(#[test]
            #[ignore = "needs PostgreSQL"]
            fn $name() {
                super::$name(&crate::site::Site::postgres());
            })*
        }
    };
}

pub(crate) enum Site {
    Sqlite(TempDir),
    Postgres(Postgres),
}

impl Site {
    pub(crate) fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    pub(crate) fn postgres() -> Self {
        Self::Postgres(Postgres::start())
    }

    pub(crate) fn location(&self) -> String {
        match self {
            Self::Sqlite(folder) => folder.path().join("app.db").display().to_string(),
            Self::Postgres(server) => server.url(),
        }
    }

    /// One more replica's handle.
    pub(crate) fn database(&self) -> Database {
        Database::new(&self.location()).unwrap()
    }

    pub(crate) fn session(&self) -> Session {
        Session::new(&self.location())
    }
}

/// Only a failing test waits it out.
pub(crate) fn patient() -> Context {
    Context::background().with_timeout(Duration::from_mins(2))
}
