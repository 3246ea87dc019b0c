//! Reading and writing the entries of one folder. Links are copied, and never followed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirEntry, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use steadyloop::Context;
use tempfile::NamedTempFile;

/// How much is copied between looks at the stop signal.
const CHUNK: u64 = 4 << 20;

/// What is compared. Two files with the same size, time and mode are taken to be equal.
#[derive(Debug, PartialEq)]
pub(crate) enum Entry {
    Folder {
        mode: u32,
    },
    File {
        size: u64,
        modified: SystemTime,
        mode: u32,
    },
    Link(PathBuf),
    /// A socket, a pipe or a device, which is not copied.
    Special,
}

pub(crate) fn list(folder: &Path) -> io::Result<BTreeMap<OsString, Entry>> {
    let mut entries = BTreeMap::new();
    for found in fs::read_dir(folder)? {
        let found = found?;
        match Entry::read(&found) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            entry => _ = entries.insert(found.file_name(), entry?),
        }
    }
    Ok(entries)
}

impl Entry {
    fn read(found: &DirEntry) -> io::Result<Self> {
        let metadata = found.metadata()?;
        let mode = metadata.permissions().mode() & 0o777;
        Ok(if metadata.is_dir() {
            // The copy of a read-only folder must still be filled.
            Self::Folder { mode: mode | 0o700 }
        } else if metadata.is_file() {
            Self::File { size: metadata.len(), modified: metadata.modified()?, mode }
        } else if metadata.is_symlink() {
            Self::Link(fs::read_link(found.path())?)
        } else {
            Self::Special
        })
    }

    /// Whether `newer` can be written over this without removing it first.
    pub(crate) fn can_become(&self, newer: &Self) -> bool {
        matches!(
            (self, newer),
            (Self::Folder { .. }, Self::Folder { .. }) | (Self::File { .. }, Self::File { .. })
        )
    }

    pub(crate) fn remove(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Folder { .. } => fs::remove_dir_all(path),
            _ => fs::remove_file(path),
        }
    }

    /// A reader of `to` sees a file's old content or its new, never a part.
    pub(crate) fn copy(&self, from: &Path, to: &Path, cx: &Context) -> io::Result<()> {
        match self {
            Self::Folder { mode } => {
                fs::create_dir_all(to)?;
                fs::set_permissions(to, Permissions::from_mode(*mode))
            }
            Self::File { modified, mode, .. } => {
                let original = File::open(from)?;
                let mut draft = NamedTempFile::new_in(to.parent().unwrap_or(to))?;
                while io::copy(&mut (&original).take(CHUNK), draft.as_file_mut())? > 0 {
                    cx.stop().check()?;
                }
                // The time from before the copy, so that a write during it is noticed next time.
                draft.as_file().set_modified(*modified)?;
                draft.as_file().set_permissions(Permissions::from_mode(*mode))?;
                Ok(draft.persist(to).map(drop)?)
            }
            Self::Link(target) => symlink(target, to),
            Self::Special => Ok(()),
        }
    }
}
