//! Keys for the files of a folder.
//!
//! - Keys come from comparing one scan with the last. Events bring the next scan forward, so losing
//!   them loses no change, and no removal.
//! - What cannot be read is not taken for removed.

mod events;
mod files;

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use steadyloop::source::{self, PollCall};
use steadyloop::{BoxError, Context, Source};

use events::Events;
use files::Files;

/// A folder that is missing cannot be watched, and costs little to look for.
const MISSING_PERIOD: Duration = Duration::from_secs(1);

/// A source that queues each file of a folder at the start, and when it is made, changed or removed.
/// A rename queues both names.
///
/// Only regular files count. Links are followed, and a broken link is ignored. A folder that is
/// missing is reported, and counts as empty until it is there.
///
/// ```
/// use steadyloop_daemon::Folder;
///
/// let every_file = Folder::new("inbox").recursive().source();
/// let sites = Folder::new("sites").keys(|path| Some(path.to_str()?.strip_suffix(".toml")?.to_owned()));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Folder {
    path: PathBuf,
    is_recursive: bool,
    includes_hidden: bool,
    uses_events: bool,
    period: Duration,
}

impl Folder {
    /// The files directly in `path`. Nothing is read until the controller starts.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            is_recursive: false,
            includes_hidden: false,
            uses_events: true,
            period: Duration::from_secs(10),
        }
    }

    /// Includes its subfolders too. On Linux each costs one of the user's inotify watches.
    pub fn recursive(self) -> Self {
        Self { is_recursive: true, ..self }
    }

    /// Includes names that begin with `.` or end with `~`, as editors' scratch files do. Those that
    /// begin with `..`, where Kubernetes keeps a volume's versions, are always left out.
    pub fn include_hidden(self) -> Self {
        Self { includes_hidden: true, ..self }
    }

    /// How often it is scanned when no event comes. By default every 10 seconds.
    pub fn rescan(self, period: Duration) -> Self {
        Self { period, ..self }
    }

    /// Turns off file system events, and relies on [`rescan`](Self::rescan). A simulation needs
    /// this to replay, since events come in real time.
    pub fn without_events(self) -> Self {
        Self { uses_events: false, ..self }
    }

    /// The source whose keys are the files' paths below the folder.
    pub fn source<'a>(self) -> Source<'a, PathBuf> {
        self.keys(|path| Some(path.to_owned()))
    }

    /// The source whose keys `key_of` makes from those paths. `None` leaves a file out. Files may
    /// share a key, which a change to any of them queues.
    pub fn keys<'a, K>(self, key_of: impl Fn(&Path) -> Option<K> + Send + 'a) -> Source<'a, K>
    where
        K: Clone + Eq + Hash + Debug + Send + Sync + 'static,
    {
        let name = format!("folder {}", self.path.display());
        let mut files = Files::default();
        let mut events = self.uses_events.then(|| Events::new(self.is_recursive));
        source::poll_with(self.period, move |call, cx| {
            self.refresh(&mut files, events.as_mut(), call, cx)
                .map_err(|error| format!("cannot read {:?}: {error}", self.path))?;
            Ok::<_, BoxError>(versions_by_key(&files, &key_of))
        })
        .named(&name)
    }

    fn refresh<K>(
        &self,
        files: &mut Files,
        mut events: Option<&mut Events>,
        call: &mut PollCall<'_, K>,
        cx: &Context,
    ) -> io::Result<()> {
        let root = match Root::at(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                call.report(format_args!("{:?} is missing", self.path));
                call.again_within(MISSING_PERIOD);
                *files = Files::default();
                return Ok(());
            }
            root => root?,
        };
        // The watch comes first, so that no change falls between it and the scan.
        if let Some(events) = &mut events {
            events.take_touched().iter().for_each(|path| files.touch(path));
            if let Err(problem) = events.watch(&root, call.waker(), cx.now()) {
                let Self { path, period, .. } = self;
                call.report(format_args!(
                    "cannot watch {path:?}, so it is only scanned every {period:?}: {problem}"
                ));
            }
        }
        let began = cx.now();
        let scanned = files.scan(self, &root.path, cx);
        if let Some(events) = events {
            events.pace(cx.now() - began);
        }
        if let Some(unreadable) = scanned? {
            call.report(unreadable);
        }
        Ok(())
    }
}

/// The folder that a path leads to now.
#[derive(Clone, PartialEq, Eq)]
struct Root {
    path: PathBuf,
    device_and_inode: (u64, u64),
}

impl Root {
    fn at(path: &Path) -> io::Result<Self> {
        let path = fs::canonicalize(path)?;
        let metadata = fs::metadata(&path)?;
        if !metadata.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        Ok(Self { path, device_and_inode: (metadata.dev(), metadata.ino()) })
    }
}

/// In the order of the paths. A key's version covers all its files, so it changes when one goes.
fn versions_by_key<K: Clone + Eq + Hash>(
    files: &Files,
    key_of: impl Fn(&Path) -> Option<K>,
) -> Vec<(K, u64)> {
    let mut listed: Vec<(K, u64)> = Vec::new();
    let mut positions: HashMap<K, usize> = HashMap::new();
    for (path, version) in files.versions() {
        let Some(key) = key_of(path) else {
            continue;
        };
        let position = *positions.entry(key).or_insert_with_key(|key| {
            listed.push((key.clone(), 0));
            listed.len() - 1
        });
        listed[position].1 ^= version;
    }
    listed
}
