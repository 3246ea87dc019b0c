//! A compare-and-swap on a file, among writers that may freeze at any instruction.
//!
//! No writer waits for another for long: it aborts the other instead. A writer
//!
//! 1. makes a folder of its own under `.writes`, with the new record in it;
//! 2. deletes the folders of all other writers of that record;
//! 3. compares the record's revision;
//! 4. commits with one rename out of its folder, or into it to remove the record.
//!
//! Of two writers, the later to finish step 1 finds the other's folder in step 2. Either it deletes
//! that folder, so that the other's rename fails, or the rename is done and step 3 sees it.
//!
//! Writers of the first release lock `.guard`, compare, create the file `.draft`, and rename it over
//! the record. So steps 2 to 4 run with `.guard` locked, if it can be had. If it cannot, the writer
//! raises a fence: it makes `.draft` a folder, which those writers can neither create as a file nor
//! rename over a record, and moves its own folder inside. The fence is lifted only with `.guard`
//! locked, when none of them is past its comparison, and that aborts every writer inside it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::{file_names, if_found};
use crate::clock::fresh_seed;
use crate::context::Context;
use crate::election::stable_hash;

const GUARD_RETRY: Duration = Duration::from_millis(1);
/// After this long the guard's holder is taken to be frozen. A wrong guess only fails its write.
const GUARD_TIMEOUT: Duration = Duration::from_millis(200);
const NEW_RECORD: &str = "new";
const OLD_RECORD: &str = "old";

#[derive(Debug)]
pub(super) struct Transactions {
    folder: PathBuf,
    guard: PathBuf,
    writes: PathBuf,
    fence: PathBuf,
    /// With the folder's time of change then. Kept between writes, so that a frozen holder costs one
    /// wait and not one for each record.
    guard_busy_since: Mutex<Option<(Instant, SystemTime)>>,
}

/// One write or removal. Its folder is called `RECORD-OWNER-ID`, and is deleted on drop.
pub(super) struct Transaction<'a> {
    shared: &'a Transactions,
    /// The start of the folder's name, which all writers of this record share.
    prefix: String,
    name: String,
    folder: PathBuf,
    is_removal: bool,
    guard: Option<Guard>,
}

struct Guard(File);

/// Whether `error` is what a writer meets when another deletes or fills a folder under it.
pub(super) fn was_aborted(error: &io::Error) -> bool {
    use ErrorKind::{DirectoryNotEmpty, IsADirectory, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | IsADirectory | DirectoryNotEmpty)
}

impl Transactions {
    pub(super) fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            guard: folder.join(".guard"),
            writes: folder.join(".writes"),
            fence: folder.join(".draft"),
            guard_busy_since: Mutex::default(),
        }
    }

    /// Step 1, for a write of `text` or else a removal. The slow sync is done with nothing locked.
    pub(super) fn begin(
        &self,
        record: &str,
        owner: u64,
        text: Option<String>,
    ) -> io::Result<Transaction<'_>> {
        let prefix = format!("{:x}-", stable_hash(record.as_bytes()));
        let name = format!("{prefix}{owner:x}-{:x}", fresh_seed());
        let folder = self.writes.join(&name);
        fs::create_dir_all(&folder)?;
        let is_removal = text.is_none();
        let transaction =
            Transaction { shared: self, prefix, name, folder, is_removal, guard: None };
        if let Some(text) = text {
            let mut file = File::create_new(transaction.folder.join(NEW_RECORD))?;
            file.write_all(text.as_bytes())?;
            // A record that a power cut left empty could not be read, and its term would be lost.
            file.sync_all()?;
        }
        Ok(transaction)
    }

    /// Lets first-release writers in again, if the guard's holder has moved on.
    pub(super) fn try_lift_fence(&self) {
        if self.fence.is_dir() {
            let _ = self.try_guard();
        }
    }

    /// Deletes the folders of dead writers, as far as it can.
    pub(super) fn sweep(&self, is_dead: impl Fn(u64) -> bool) {
        for name in file_names(&self.writes).unwrap_or_default() {
            let owner = name.split('-').nth(1).and_then(|id| u64::from_str_radix(id, 16).ok());
            if owner.is_some_and(&is_dead) {
                let _ = fs::remove_dir_all(self.writes.join(name));
            }
        }
    }

    /// Locks the guard if it is free, and then lifts the fence.
    fn try_guard(&self) -> io::Result<Option<Guard>> {
        let file = File::create(&self.guard)?;
        let guard = match file.try_lock() {
            Ok(()) => Guard(file),
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        };
        *self.guard_busy_since.lock() = None;
        if self.fence.is_dir() {
            // If a writer enters meanwhile, the fence stays for the next holder of the guard.
            let _ = fs::remove_dir_all(&self.fence);
        }
        Ok(Some(guard))
    }

    fn wait_for_guard(&self, cx: &Context) -> io::Result<Option<Guard>> {
        loop {
            let guard = self.try_guard()?;
            if guard.is_some() {
                return Ok(guard);
            }
            if self.guard_stalled_for(cx.now())? >= GUARD_TIMEOUT {
                return Ok(None);
            }
            cx.sleep(GUARD_RETRY)?;
        }
    }

    /// A guard that keeps changing hands is busy too, but then records keep changing. Behind a fence
    /// they change without it.
    fn guard_stalled_for(&self, now: Instant) -> io::Result<Duration> {
        let changed = fs::metadata(&self.folder)?.modified()?;
        let is_fenced = self.fence.is_dir();
        let mut busy_since = self.guard_busy_since.lock();
        busy_since.take_if(|(_, changed_then)| *changed_then != changed && !is_fenced);
        Ok(now.saturating_duration_since(busy_since.get_or_insert((now, changed)).0))
    }

    fn raise_fence(&self) -> io::Result<()> {
        // This deletes a first-release writer's draft, and fails on a fence that is up already.
        let _ = fs::remove_file(&self.fence);
        match fs::create_dir(&self.fence) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            created => created,
        }
    }
}

impl Transaction<'_> {
    /// Step 2. After it, either no other writer changes the record or this one's commit fails.
    pub(super) fn exclude_rivals(&mut self, cx: &Context) -> io::Result<()> {
        let Transactions { writes, fence, .. } = self.shared;
        self.guard = self.shared.wait_for_guard(cx)?;
        if self.guard.is_none() {
            self.shared.raise_fence()?;
            let inside = fence.join(&self.name);
            fs::rename(&self.folder, &inside)?;
            self.folder = inside;
        }
        for parent in [writes, fence].into_iter().filter(|parent| parent.is_dir()) {
            for name in file_names(parent)? {
                if name.starts_with(&self.prefix) && name != self.name {
                    if_found(fs::remove_dir_all(parent.join(name)))?;
                }
            }
        }
        Ok(())
    }

    /// Step 4.
    pub(super) fn commit(&self, record: &Path) -> io::Result<()> {
        // A file cannot be renamed over a misplaced fence.
        if self.is_removal || record.is_dir() {
            fs::rename(record, self.folder.join(OLD_RECORD))?;
        }
        if self.is_removal { Ok(()) } else { fs::rename(self.folder.join(NEW_RECORD), record) }
    }

    pub(super) fn has_guard(&self) -> bool {
        self.guard.is_some()
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.guard = None;
        let _ = fs::remove_dir_all(&self.folder);
        self.shared.try_lift_fence();
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being started shares the file.
        let _ = self.0.unlock();
    }
}
