//! Keeping the store in a folder.
//!
//! A write changes memory first and joins the [`PendingWrites`]. No request is answered, and no watcher
//! told, until all that it saw is on disk. Whichever request finds the disk idle commits everything
//! that is waiting, so concurrent writes share one sync. If that fails, they are all taken back.

mod database;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::model::{Change, Result, StatusError};
use crate::storage::ClusterState;
use database::Database;
pub use database::DiskError;

/// How a group of writes ended.
type Verdict = Arc<OnceLock<Result<()>>>;

/// The writes that are in memory and not yet on disk.
#[derive(Default)]
pub(crate) struct PendingWrites {
    /// Oldest first.
    changes: Vec<Change>,
    /// How many of them are being committed now.
    committing: usize,
    /// That of the group which holds the newest change.
    verdict: Verdict,
}

impl PendingWrites {
    pub(crate) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub(crate) fn push(&mut self, change: Change) {
        if self.changes.len() == self.committing {
            self.verdict = Verdict::default();
        }
        self.changes.push(change);
    }
}

pub(crate) struct Disk {
    pub(crate) database: Mutex<Database>,
    idle: Condvar,
}

impl Disk {
    /// Opens the folder and puts its objects into an empty state.
    pub(crate) fn open(
        folder: &Path,
        state: &mut ClusterState,
        now: i64,
    ) -> Result<Self, DiskError> {
        let database = Database::open(folder, state, now)?;
        state.pending = Some(PendingWrites::default());
        Ok(Self { database: Mutex::new(database), idle: Condvar::new() })
    }

    /// Waits until every write that the state shows now is durable, or has been taken back.
    pub(crate) fn sync(&self, state: &mut MutexGuard<ClusterState>) -> Result<()> {
        if pending(state).is_empty() {
            return Ok(());
        }
        let verdict = Arc::clone(&pending(state).verdict);
        loop {
            match verdict.get() {
                Some(result) => return result.clone(),
                None if pending(state).committing > 0 => self.idle.wait(state),
                None => {
                    let _ = verdict.set(self.commit(state));
                    self.idle.notify_all();
                }
            }
        }
    }

    fn commit(&self, state: &mut MutexGuard<ClusterState>) -> Result<()> {
        let group = pending(state).changes.clone();
        pending(state).committing = group.len();
        let written = MutexGuard::unlocked(state, || self.database.lock().write(&group));
        pending(state).committing = 0;
        if let Err(error) = written {
            log::error!("{error}");
            let error = StatusError::new(500, "InternalError", error);
            // Writes that came meanwhile were built on the failed ones.
            let PendingWrites { changes, verdict, .. } = std::mem::take(pending(state));
            changes.iter().rev().for_each(|change| state.take_back(change));
            let _ = verdict.set(Err(error.clone()));
            return Err(error);
        }
        pending(state).changes.drain(..group.len());
        group.iter().for_each(|change| state.publish(change));
        Ok(())
    }
}

fn pending(state: &mut ClusterState) -> &mut PendingWrites {
    state.pending.get_or_insert_default()
}
