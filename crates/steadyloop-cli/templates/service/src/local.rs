//! The real backend: tenants in SQLite, and a file for each.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use steadyloop::{BoxError, Context};
use steadyloop_sql::Database;

use crate::{Backend, QUEUE};

/// A tenant's name is also its file's, so it cannot be a path.
const TABLE: &str = "CREATE TABLE IF NOT EXISTS tenants (
    name text PRIMARY KEY NOT NULL
        CHECK (length(name) BETWEEN 1 AND 63 AND name NOT GLOB '*[^a-z0-9-]*'),
    plan text NOT NULL
)";

/// A folder with the database `service.db`, and a file for each tenant in `tenants`.
#[derive(Clone)]
pub struct Local {
    database: Database,
    files: PathBuf,
}

impl Local {
    /// Opens the folder, and creates what is missing.
    pub fn open(cx: &Context, folder: &Path) -> Result<Self, BoxError> {
        let folder = std::path::absolute(folder)?;
        let files = folder.join("tenants");
        fs::create_dir_all(&files).map_err(|error| format!("{}: {error}", files.display()))?;
        let path = folder.join("service.db");
        let database = Database::new(path.to_str().ok_or("the folder's name is not UTF-8")?)?;
        database.query(cx, TABLE, &[])?;
        // From here on, every write to the table enqueues its row in the same transaction.
        database.install_trigger(cx, QUEUE, "tenants", "name")?;
        Ok(Self { database, files })
    }

    /// The database, which is also the durable queue and the election's lock.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Sets a tenant's plan or, with `None`, removes the tenant.
    pub fn set_plan(&self, cx: &Context, tenant: &str, plan: Option<&str>) -> Result<(), BoxError> {
        let upsert = "INSERT INTO tenants VALUES ($1, $2) ON CONFLICT DO UPDATE SET plan = $2";
        let delete = "DELETE FROM tenants WHERE name = $1";
        match plan {
            Some(plan) => self.database.query(cx, upsert, &[&tenant, &plan])?,
            None => self.database.query(cx, delete, &[&tenant])?,
        };
        Ok(())
    }
}

impl Backend for Local {
    fn plan(&self, cx: &Context, tenant: &str) -> Result<Option<String>, BoxError> {
        let select = "SELECT plan FROM tenants WHERE name = $1";
        let row = self.database.query(cx, select, &[&tenant])?.pop();
        Ok(row.map(|row| row.get(0)).transpose()?)
    }

    fn provision(&self, _: &Context, tenant: &str, plan: &str) -> Result<(), BoxError> {
        let mut file = File::create(self.files.join(tenant))?;
        file.write_all(plan.as_bytes())?;
        Ok(file.sync_all()?)
    }

    fn release(&self, _: &Context, tenant: &str) -> Result<(), BoxError> {
        match fs::remove_file(self.files.join(tenant)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}
