//! The controller. A key is one folder, so one that fails holds up no other.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use steadyloop::service::DeadlineCalls;
use steadyloop::{Action, BoxError, Context, Controller, Sources, Stopped, source};

use crate::entry::{Entry, list};

const COPIES_AT_ONCE: usize = 4;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Mirror {
    from: PathBuf,
    to: PathBuf,
    period: Duration,
    subfolders: source::Handle<PathBuf>,
    /// The original may be on a network mount, where a call can hang for ever.
    listings: DeadlineCalls,
}

impl Mirror {
    pub(crate) fn new(from: &Path, to: &Path, period: Duration) -> Result<Self, BoxError> {
        let from = fs::read_dir(from).and_then(|_| from.canonicalize()).map_err(about(from))?;
        let to = resolve(to).map_err(about(to))?;
        if from.starts_with(&to) || to.starts_with(&from) {
            return Err(format!("{} and {} overlap", from.display(), to.display()).into());
        }
        fs::create_dir_all(&to).map_err(about(&to))?;
        let (subfolders, listings) = (source::Handle::new(), DeadlineCalls::new("list", 8));
        Ok(Self { from, to, period, subfolders, listings })
    }
}

impl Controller for Mirror {
    /// A folder's path below the top.
    type Key = PathBuf;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, PathBuf> {
        Sources::new()
            .with(source::every(self.period, PathBuf::new()))
            .with(self.subfolders.source())
    }

    fn reconcile(&self, folder: &PathBuf, cx: &Context) -> Result<Action, BoxError> {
        let (from, to) = (self.from.join(folder), self.to.join(folder));
        if *folder != PathBuf::new() && !(to.is_dir() && to.canonicalize()? == to) {
            // It has gone, or a link has taken its place. Either is for its parent to settle.
            return Ok(Action::Done);
        }
        // A listing that fails ends the reconcile, and so deletes nothing.
        let original = from.clone();
        let wanted = self
            .listings
            .call(cx, LIST_TIMEOUT, move || list(&original).map_err(about(&original)))?;
        let found = list(&to).map_err(about(&to))?;

        let names: BTreeSet<_> = wanted.keys().chain(found.keys()).collect();
        let differing = names.into_iter().filter(|name| wanted.get(*name) != found.get(*name));
        let outcomes = cx.fan_out(differing, COPIES_AT_ONCE, |name, cx| {
            let (from, to) = (from.join(name), to.join(name));
            let outcome = mend(wanted.get(name), found.get(name), &from, &to, cx);
            // Inside `Ok`, so that one unreadable file does not stop the rest.
            Ok::<_, Stopped>(outcome.map_err(about(&to)))
        })?;

        let subfolders = wanted.iter().filter(|(_, entry)| matches!(entry, Entry::Folder { .. }));
        subfolders.for_each(|(name, _)| self.subfolders.add(folder.join(name)));
        outcomes.into_iter().collect::<Result<(), _>>().map(|()| Action::Done)
    }
}

fn mend(
    wanted: Option<&Entry>,
    found: Option<&Entry>,
    from: &Path,
    to: &Path,
    cx: &Context,
) -> io::Result<()> {
    if let Some(found) = found.filter(|found| !wanted.is_some_and(|it| found.can_become(it))) {
        found.remove(to)?;
    }
    wanted.map_or(Ok(()), |wanted| wanted.copy(from, to, cx))
}

/// The real path of a folder that need not exist yet, though its parent must.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if !path.exists() => Ok(parent.canonicalize()?.join(name)),
        _ => path.canonicalize(),
    }
}

fn about(path: &Path) -> impl FnOnce(io::Error) -> BoxError {
    move |error| format!("{}: {error}", path.display()).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn scratch() -> (tempfile::TempDir, Mirror) {
        let scratch = tempfile::tempdir().unwrap();
        let (from, to) = (scratch.path().join("from"), scratch.path().join("to"));
        fs::create_dir_all(from.join("inner")).unwrap();
        fs::write(from.join("inner/file"), "text").unwrap();
        (scratch, Mirror::new(&from, &to, Duration::MAX).unwrap())
    }

    fn reconcile(mirror: &Mirror, folder: &str) -> Result<Action, BoxError> {
        mirror.reconcile(&folder.into(), &Context::background())
    }

    #[test]
    fn folders_that_overlap_are_refused_before_anything_is_made() {
        let (scratch, mirror) = scratch();
        for to in [mirror.from.clone(), mirror.from.join("copy"), scratch.path().into()] {
            assert!(Mirror::new(&mirror.from, &to, Duration::MAX).is_err());
        }
        assert!(!mirror.from.join("copy").exists());
    }

    #[test]
    fn an_original_that_cannot_be_listed_deletes_nothing() {
        let (_scratch, mirror) = scratch();
        reconcile(&mirror, "").unwrap();
        fs::remove_dir_all(&mirror.from).unwrap();
        assert!(reconcile(&mirror, "").is_err());
        assert!(mirror.to.join("inner").is_dir());
    }

    #[test]
    fn a_link_in_the_copy_is_replaced_and_not_followed() {
        let (scratch, mirror) = scratch();
        let outside = scratch.path().join("outside");
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("precious"), "").unwrap();
        symlink(&outside, mirror.to.join("inner")).unwrap();
        for folder in ["inner", "", "inner"] {
            reconcile(&mirror, folder).unwrap();
        }
        assert_eq!(list(&outside).unwrap().into_keys().collect::<Vec<_>>(), ["precious"]);
        assert_eq!(fs::read_to_string(mirror.to.join("inner/file")).unwrap(), "text");
    }
}
