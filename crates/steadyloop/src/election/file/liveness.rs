//! Tells whether a record's holder is still running.
//!
//! A process keeps one file locked, its anchor, and the kernel unlocks it when the process dies.
//! Each record that it holds names a hard link to the anchor. Records cannot name the anchor itself,
//! because whoever replaces a record deletes the file that it names.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{file_names, if_found};
use crate::clock::fresh_seed;

#[derive(Debug)]
pub(super) struct Liveness {
    folder: PathBuf,
    anchor: Mutex<Option<AliveLink>>,
}

/// One name, `ID.alive`, of a file that this process has locked. It is deleted on drop.
#[derive(Debug)]
pub(super) struct AliveLink {
    id: u64,
    path: PathBuf,
    locked: Arc<File>,
}

impl Liveness {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), anchor: Mutex::default() }
    }

    /// An id that is alive for as long as this process is.
    pub(super) fn owner(&self) -> io::Result<u64> {
        self.with_anchor(|anchor| Ok(anchor.id))
    }

    pub(super) fn link(&self) -> io::Result<AliveLink> {
        self.with_anchor(|anchor| {
            let id = fresh_seed();
            let path = self.path(id);
            fs::hard_link(&anchor.path, &path)?;
            Ok(AliveLink { id, path, locked: Arc::clone(&anchor.locked) })
        })
    }

    pub(super) fn is_alive(&self, id: u64) -> io::Result<bool> {
        match if_found(File::open(self.path(id)))?.map(|file| file.try_lock_shared()) {
            None | Some(Ok(())) => Ok(false),
            Some(Err(TryLockError::WouldBlock)) => Ok(true),
            Some(Err(TryLockError::Error(error))) => Err(error),
        }
    }

    /// Returns whether there was such a file.
    pub(super) fn unlink(&self, id: u64) -> bool {
        fs::remove_file(self.path(id)).is_ok()
    }

    /// Deletes the files of dead processes, as far as it can.
    pub(super) fn sweep(&self) {
        let id = |file: &String| u64::from_str_radix(file.strip_suffix(".alive")?, 16).ok();
        for id in file_names(&self.folder).unwrap_or_default().iter().filter_map(id) {
            if matches!(self.is_alive(id), Ok(false)) {
                self.unlink(id);
            }
        }
    }

    fn path(&self, id: u64) -> PathBuf {
        self.folder.join(format!("{id:x}.alive"))
    }

    fn with_anchor<T>(&self, action: impl FnOnce(&AliveLink) -> io::Result<T>) -> io::Result<T> {
        let mut slot = self.anchor.lock();
        // A sweep can delete an anchor that it saw before it was locked.
        let anchor = match slot.take().filter(|anchor| anchor.path.exists()) {
            Some(anchor) => anchor,
            None => self.new_anchor()?,
        };
        action(slot.insert(anchor))
    }

    fn new_anchor(&self) -> io::Result<AliveLink> {
        fs::create_dir_all(&self.folder)?;
        let id = fresh_seed();
        let path = self.path(id);
        let anchor = AliveLink { id, locked: Arc::new(File::create_new(&path)?), path };
        match anchor.locked.try_lock() {
            Ok(()) => Ok(anchor),
            // A sweep has it open, and is about to delete it.
            Err(TryLockError::WouldBlock) => Err(ErrorKind::NotFound.into()),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl AliveLink {
    pub(super) fn id(&self) -> u64 {
        self.id
    }
}

impl Drop for AliveLink {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
