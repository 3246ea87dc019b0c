//! The SQLite file. Its format is described in `docs/store.md`, and must keep opening.

use std::fmt::Display;
use std::fs::{DirBuilder, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};

use crate::model::Change;
use crate::storage::ClusterState;

const FILE: &str = "cluster.db";
/// "stdl", so that another program's database is never taken for ours.
const APPLICATION_ID: i32 = 0x7374_646c;
const FORMAT: i32 = 1;
const TABLES: &str = "
    CREATE TABLE objects (
        resource TEXT NOT NULL,
        key TEXT NOT NULL,
        json BLOB NOT NULL,
        crc32 INTEGER NOT NULL,
        PRIMARY KEY (resource, key)
    );
    CREATE TABLE cluster (version INTEGER NOT NULL, credentials BLOB);
    INSERT INTO cluster VALUES (0, NULL);
";

/// A data folder cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiskError {
    /// Another store has the folder open.
    #[error("{} is in use by another process; stop that one, or choose another folder", .0.display())]
    InUse(PathBuf),
    /// The file has this format, which is newer than this build's.
    #[error("{} has format {}, and this steadyloop reads format {FORMAT}; use a newer one", .0.display(), .1)]
    Newer(PathBuf, i32),
    /// The file is not a sound database of ours, for this reason.
    #[error("{} is damaged ({}) and was left as it is; restore it, or move its folder away", .0.display(), .1)]
    Damaged(PathBuf, String),
    /// There is no room to write the file.
    #[error("cannot write {}: the disk is full; free some space", .0.display())]
    Full(PathBuf),
    /// The system refused for another reason.
    #[error("cannot use {}: {}", .0.display(), .1)]
    Io(PathBuf, String),
}

pub(crate) struct Database {
    connection: Connection,
    path: PathBuf,
    /// Last, so that it is released after the connection has closed.
    _lock: Lock,
}

/// The system releases it when the process ends, however it ends.
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread is starting shares the descriptor.
        let _ = self.0.unlock();
    }
}

impl Database {
    pub(super) fn open(
        folder: &Path,
        state: &mut ClusterState,
        now: i64,
    ) -> Result<Self, DiskError> {
        let lock = lock(folder)?;
        let path = folder.join(FILE);
        match fs::metadata(&path) {
            // SQLite would take either of these for a new database, and drop the log.
            Ok(file) if file.len() == 0 => return Err(damaged(&path, "it is empty")),
            Err(_) if path.with_extension("db-wal").exists() => {
                return Err(damaged(&path, "only its log is left"));
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => create(folder, &path)?,
            Err(error) => return Err(from_io(&path, &error)),
            Ok(_) => {}
        }
        let connection = Connection::open(&path).map_err(|error| from_sqlite(&path, &error))?;
        let database = Self { connection, path, _lock: lock };
        // Closing folds the log into the file, which must not happen to one that we refuse.
        let fold_on_close = |fold: bool| {
            database.run(|db| db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, !fold))
        };
        fold_on_close(false)?;
        // This keeps the log's index in memory. As a file it could not be made on a full disk.
        database.run(|db| db.execute_batch("PRAGMA locking_mode=EXCLUSIVE"))?;
        database.check()?;
        database.load(state, now)?;
        fold_on_close(true)?;
        database.run(|db| {
            db.execute_batch(
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON",
            )
        })?;
        Ok(database)
    }

    fn run<T>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, DiskError> {
        work(&self.connection).map_err(|error| from_sqlite(&self.path, &error))
    }

    fn check(&self) -> Result<(), DiskError> {
        let number =
            |name| self.run(|db| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0)));
        match (number("application_id")?, number("user_version")?) {
            (APPLICATION_ID, FORMAT) => {}
            (APPLICATION_ID, format) if format > FORMAT => {
                return Err(DiskError::Newer(self.path.clone(), format));
            }
            _ => return Err(damaged(&self.path, "it is not a steadyloop database")),
        }
        let verdict: String =
            self.run(|db| db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0)))?;
        if verdict == "ok" { Ok(()) } else { Err(damaged(&self.path, verdict.replace('\n', " "))) }
    }

    fn load(&self, state: &mut ClusterState, now: i64) -> Result<(), DiskError> {
        let version: i64 =
            self.run(|db| db.query_row("SELECT version FROM cluster", [], |row| row.get(0)))?;
        state.start_at(version.try_into().map_err(|error| damaged(&self.path, error))?);
        let unreadable = self.run(|db| {
            // In no order, since a sort would need room on the disk.
            let mut query = db.prepare("SELECT resource, key, json, crc32 FROM objects")?;
            let mut rows = query.query([])?;
            while let Some(row) = rows.next()? {
                let (resource, key): (Arc<str>, String) = (row.get(0)?, row.get(1)?);
                let json: Vec<u8> = row.get(2)?;
                if crc32fast::hash(&json) != row.get::<_, u32>(3)?
                    || state.restore(&resource, &json, now).is_none()
                {
                    return Ok(Some(format!("{resource} {key} is not as it was written")));
                }
            }
            Ok(None)
        })?;
        unreadable.map_or(Ok(()), |why| Err(damaged(&self.path, why)))
    }

    /// Commits the changes as one transaction.
    pub(super) fn write(&mut self, changes: &[Change]) -> Result<(), DiskError> {
        self.run(|db| {
            let transaction = db.unchecked_transaction()?;
            for Change { resource, object, deleted, printed, .. } in changes {
                if *deleted {
                    let delete = "DELETE FROM objects WHERE resource = ?1 AND key = ?2";
                    db.prepare_cached(delete)?.execute([&**resource, &*object.key])?;
                } else {
                    let json: Arc<[u8]> =
                        printed.clone().unwrap_or_else(|| object.value.to_bytes().into());
                    db.prepare_cached("INSERT OR REPLACE INTO objects VALUES (?1, ?2, ?3, ?4)")?
                        .execute(params![
                            &**resource,
                            &*object.key,
                            &*json,
                            crc32fast::hash(&json)
                        ])?;
                }
            }
            if let Some(last) = changes.last() {
                db.prepare_cached("UPDATE cluster SET version = ?1")?
                    .execute([last.version() as i64])?;
            }
            transaction.commit()
        })
    }

    pub(crate) fn credentials(&self) -> Result<Option<Vec<u8>>, DiskError> {
        let query = "SELECT credentials FROM cluster WHERE credentials IS NOT NULL";
        self.run(|db| db.query_row(query, [], |row| row.get(0)).optional())
    }

    pub(crate) fn set_credentials(&self, credentials: &[u8]) -> Result<(), DiskError> {
        // A restart sets what is there already, and must not need room for that.
        let update = "UPDATE cluster SET credentials = ?1 WHERE credentials IS NOT ?1";
        self.run(|db| db.execute(update, [credentials]).map(drop))
    }

    /// Makes SQLite report a full disk once the file would have more pages than this.
    #[cfg(test)]
    pub(crate) fn limit_pages(&self, pages: u32) {
        self.connection.pragma_update(None, "max_page_count", pages).unwrap();
    }
}

fn lock(folder: &Path) -> Result<Lock, DiskError> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let file =
        builder.recursive(true).create(folder).and_then(|()| private_file(&folder.join("lock")));
    let file = file.map_err(|error| from_io(folder, &error))?;
    match file.try_lock() {
        Ok(()) => Ok(Lock(file)),
        Err(TryLockError::WouldBlock) => Err(DiskError::InUse(folder.to_owned())),
        Err(TryLockError::Error(error)) => Err(from_io(folder, &error)),
    }
}

/// An empty file that only its owner can read. SQLite gives its log the same mode.
fn private_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(path)
}

/// The file gets its name only when it is whole, so a crash cannot leave half of one.
fn create(folder: &Path, path: &Path) -> Result<(), DiskError> {
    let draft = path.with_extension("new");
    let file = private_file(&draft).map_err(|error| from_io(&draft, &error))?;
    let script = format!(
        "PRAGMA journal_mode=OFF; PRAGMA application_id={APPLICATION_ID}; \
         PRAGMA user_version={FORMAT}; BEGIN; {TABLES} COMMIT"
    );
    let written = Connection::open(&draft).and_then(|db| db.execute_batch(&script));
    written.map_err(|error| from_sqlite(&draft, &error))?;
    let named = file.sync_all().and_then(|()| fs::rename(&draft, path));
    let synced =
        named.and_then(|()| if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) });
    synced.map_err(|error| from_io(path, &error))
}

fn damaged(path: &Path, why: impl Display) -> DiskError {
    DiskError::Damaged(path.to_owned(), why.to_string())
}

fn from_io(path: &Path, error: &io::Error) -> DiskError {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            DiskError::Full(path.to_owned())
        }
        _ => DiskError::Io(path.to_owned(), error.to_string()),
    }
}

fn from_sqlite(path: &Path, error: &rusqlite::Error) -> DiskError {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => DiskError::Full(path.to_owned()),
        // Our statements are fixed, so only damage makes one unsound or its row unreadable.
        None | Some(ErrorCode::Unknown | ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            damaged(path, error)
        }
        Some(_) => DiskError::Io(path.to_owned(), error.to_string()),
    }
}
