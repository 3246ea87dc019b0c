//! What a folder held when it was last scanned.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io;
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use steadyloop::Context;
use walkdir::WalkDir;

use super::Folder;

/// Links to folders can multiply a small tree without end.
const MOST_ENTRIES: usize = 1_000_000;

/// By their paths below the folder.
#[derive(Default)]
pub(super) struct Files(BTreeMap<PathBuf, FileState>);

#[derive(Clone, Copy, Hash)]
struct FileState {
    metadata_digest: u64,
    /// How often events have named it. Two writes can leave the same size and timestamps.
    touches: u64,
}

impl Files {
    pub(super) fn versions(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.0.iter().map(|(path, state)| (path.as_path(), digest((path, state))))
    }

    /// Gives a new version to the file at `path`, or to all below it.
    pub(super) fn touch(&mut self, path: &Path) {
        let from_path = self.0.range_mut::<Path, _>((Bound::Included(path), Bound::Unbounded));
        for (_, state) in from_path.take_while(|(file, _)| file.starts_with(path)) {
            state.touches += 1;
        }
    }

    /// Reads the folder afresh. A part that cannot be read stays as it was, and the first is named.
    pub(super) fn scan(
        &mut self,
        folder: &Folder,
        root: &Path,
        cx: &Context,
    ) -> io::Result<Option<String>> {
        let is_wanted = |name: &OsStr| match name.as_encoded_bytes() {
            [b'.', b'.', ..] => false,
            [b'.', ..] | [.., b'~'] => folder.includes_hidden,
            _ => true,
        };
        let walk = WalkDir::new(root)
            .follow_links(true)
            .max_depth(if folder.is_recursive { usize::MAX } else { 1 })
            .into_iter()
            .filter_entry(|entry| entry.depth() == 0 || is_wanted(entry.file_name()));
        let below_root = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
        let mut found: BTreeMap<PathBuf, FileState> = BTreeMap::new();
        let mut unreadable: Option<String> = None;
        for (count, entry) in walk.enumerate() {
            cx.stop().check()?;
            if count > MOST_ENTRIES {
                return Err(io::Error::other(format!("it has over {MOST_ENTRIES} entries")));
            }
            match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok((metadata, entry)) if metadata.is_file() => {
                    let path = below_root(entry.path());
                    let touches = self.0.get(&path).map_or(0, |known| known.touches);
                    let metadata_digest = metadata_digest(&metadata);
                    found.insert(path, FileState { metadata_digest, touches });
                }
                Ok(_) => {}
                Err(error) if is_no_file(&error) => {}
                Err(error) if error.depth() == 0 => return Err(error.into()),
                Err(error) => {
                    let part = below_root(error.path().unwrap_or(root));
                    let kept = self.0.range(part.clone()..);
                    for (path, state) in kept.take_while(|(path, _)| path.starts_with(&part)) {
                        found.entry(path.clone()).or_insert(*state);
                    }
                    unreadable.get_or_insert_with(|| error.to_string());
                }
            }
        }
        self.0 = found;
        Ok(unreadable)
    }
}

/// It went during the scan, or it is a link to nothing or to a folder above it.
fn is_no_file(error: &walkdir::Error) -> bool {
    error.io_error().is_none_or(|error| {
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
    })
}

/// The inode and its change time show a file that was replaced by one of the same size and age.
fn metadata_digest(metadata: &Metadata) -> u64 {
    let times = [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
    digest((metadata.dev(), metadata.ino(), metadata.len(), times))
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
