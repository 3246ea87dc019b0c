//! The agent's files.
//!
//! ```text
//! claims/CLAIM-UID/
//! nodes/NODE/lock
//! nodes/NODE/running/PID                     what to kill after a crash
//! nodes/NODE/pods/UID/volumes/VOLUME/
//! nodes/NODE/pods/UID/containers/CONTAINER/  where it starts, with links to its volumes
//! nodes/NODE/pods/UID/logs/CONTAINER/
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process_group};

use super::procfs::{self, Stat};

pub(super) struct NodeFolder {
    root: PathBuf,
    node: PathBuf,
    _lock: File,
}

/// Says on disk that a process runs, until it is dropped.
pub(super) struct Record(PathBuf);

impl NodeFolder {
    pub(super) fn open(root: &Path, node: &str) -> io::Result<Self> {
        Self::lock(root, node).map_err(|error| at(root, &error))
    }

    fn lock(root: &Path, node: &str) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        let folder = inside(&root.join("nodes"), node)?;
        for part in ["running", "pods", "trash"] {
            create_private(&folder.join(part))?;
        }
        let lock = File::create(folder.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => error,
            TryLockError::WouldBlock => {
                io::Error::other(format!("another agent is running node {node} from this folder"))
            }
        })?;
        kill_survivors(&folder.join("running"))?;
        Ok(Self { root, node: folder, _lock: lock })
    }

    pub(super) fn pod(&self, uid: &str) -> io::Result<PathBuf> {
        inside(&self.node.join("pods"), uid)
    }

    /// `part` is `volumes`, `containers` or `logs`.
    pub(super) fn in_pod(&self, uid: &str, part: &str, name: &str) -> io::Result<PathBuf> {
        inside(&self.pod(uid)?.join(part), name)
    }

    pub(super) fn trash(&self, uid: &str) -> io::Result<PathBuf> {
        inside(&self.node.join("trash"), uid)
    }

    pub(super) fn claim(&self, uid: &str) -> io::Result<PathBuf> {
        inside(&self.root.join("claims"), uid)
    }

    /// The UIDs of the pods that have files.
    pub(super) fn pods(&self) -> io::Result<Vec<String>> {
        let entries =
            fs::read_dir(self.node.join("pods"))?.chain(fs::read_dir(self.node.join("trash"))?);
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    /// `None` if the process cannot be told from a later one with its id, as when it has ended.
    pub(super) fn record(&self, process: u32) -> Option<Record> {
        let path = self.node.join("running").join(process.to_string());
        fs::write(&path, fingerprint(&Stat::of(process)?)?).ok()?;
        Some(Record(path))
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

/// Each group has a guard that kills it when the agent dies. This is for when the guard died too.
fn kill_survivors(records: &Path) -> io::Result<()> {
    for entry in fs::read_dir(records)? {
        let entry = entry?;
        let recorded = fs::read_to_string(entry.path()).ok();
        let process = entry.file_name().to_str().and_then(|name| Stat::of(name.parse().ok()?));
        let survivor = process.filter(|it| recorded.is_some() && fingerprint(it) == recorded);
        if let Some(group) = survivor.and_then(|it| Pid::from_raw(it.group.try_into().ok()?)) {
            kill_process_group(group, Signal::KILL).ok();
        }
        fs::remove_file(entry.path())?;
    }
    Ok(())
}

fn fingerprint(process: &Stat) -> Option<String> {
    Some(format!("v1 {} {} {}", procfs::boot_id()?, process.started, process.group))
}

/// `folder` joined with `path`, which must be relative and lead down from it.
pub(super) fn inside(folder: &Path, path: &str) -> io::Result<PathBuf> {
    let parts = || Path::new(path).components().filter(|part| *part != Component::CurDir);
    if parts().next().is_none() || parts().any(|part| !matches!(part, Component::Normal(_))) {
        let problem = format!("{path:?} does not name something inside the pod's folder");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
    }
    Ok(folder.components().chain(parts()).collect())
}

/// Creates a folder and its parents for their owner alone, since they may come to hold Secrets.
pub(super) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// `error`, saying which file it is about.
pub(super) fn at(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::Command;

    use super::*;

    #[test]
    fn no_path_leads_out_of_its_folder() {
        for path in ["", ".", "..", "../b", "b/../../c", "/b"] {
            assert!(inside(Path::new("/a"), path).is_err(), "{path}");
        }
        assert_eq!(inside(Path::new("/a"), "./b//c").unwrap(), Path::new("/a/b/c"));
    }

    #[test]
    fn a_node_has_one_agent_at_a_time() {
        let root = tempfile::tempdir().unwrap();
        let _first = NodeFolder::open(root.path(), "a").unwrap();
        let error = NodeFolder::open(root.path(), "a").err().unwrap();
        assert!(error.to_string().contains("another agent is running node a"), "{error}");
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_survivor_is_killed_and_a_process_that_only_has_its_id_is_not() {
        let root = tempfile::tempdir().unwrap();
        let sleeper = || Command::new("sleep").arg("60").process_group(0).spawn().unwrap();
        let (mut survivor, mut namesake) = (sleeper(), sleeper());
        let folder = NodeFolder::open(root.path(), "a").unwrap();
        let records = [&survivor, &namesake].map(|child| folder.record(child.id()).unwrap());
        fs::write(&records[1].0, "v1 another-boot 1 1").unwrap();

        kill_survivors(&folder.node.join("running")).unwrap();
        kill_process_group(Pid::from_child(&namesake), Signal::TERM).unwrap();
        assert_eq!(survivor.wait().unwrap().signal(), Some(9));
        assert_eq!(namesake.wait().unwrap().signal(), Some(15));
    }
}
