use std::fs;

use steadyloop::election::{FileLock, Lock, MemoryLock, Record, check_lock, check_lock_for_shards};
use steadyloop::{BoxError, Context};

use crate::secs;

fn claim(holder: &str) -> Record {
    let mut record = Record::default();
    (record.holder, record.duration, record.term) = (Some(holder.to_owned()), secs(15), 7);
    record
}

#[test]
fn the_file_lock_passes_the_suite() {
    let folder = tempfile::tempdir().unwrap();
    check_lock_for_shards(&Context::background(), || FileLock::new(folder.path().join("locks")))
        .unwrap();
}

#[test]
fn the_suite_catches_a_lock_that_ignores_revisions() {
    struct Careless(MemoryLock);
    impl Lock for Careless {
        fn read(&self, name: &str, cx: &Context) -> Result<Option<Record>, BoxError> {
            self.0.read(name, cx)
        }

        fn write(
            &self,
            name: &str,
            record: &Record,
            cx: &Context,
        ) -> Result<Option<Record>, BoxError> {
            let mut record = record.clone();
            record.revision = self.read(name, cx)?.unwrap_or_default().revision;
            self.0.write(name, &record, cx)
        }
    }
    let lock = MemoryLock::new();
    let error = check_lock(&Context::background(), || Careless(lock.clone())).unwrap_err();
    assert!(error.to_string().starts_with(r#"the lock breaks "a stale revision is refused""#));
}

#[test]
fn a_file_lock_is_free_as_soon_as_its_holder_is_gone_and_keeps_its_term() {
    let (folder, cx) = (tempfile::tempdir().unwrap(), Context::background());
    let (holder, other) = (FileLock::new(folder.path()), FileLock::new(folder.path()));
    let name = "../Any name/%";
    holder.write(name, &claim("two\nlines"), &cx).unwrap().unwrap();
    let listed = other.list("../", &cx).unwrap();
    assert_eq!((&*listed[0].0, listed[0].1.holder.as_deref()), (name, Some("two\nlines")));
    drop(holder);
    let record = other.read(name, &cx).unwrap().unwrap();
    assert_eq!((record.holder, record.term), (None, 7));
}

#[test]
fn a_stored_file_lock_opens_and_one_from_a_newer_release_is_left_alone() {
    let (folder, cx) = (tempfile::tempdir().unwrap(), Context::background());
    let (lock, path) = (FileLock::new(folder.path()), folder.path().join("work.lock"));
    fs::write(&path, "steadyloop-lock 1\n9f3a 12 15000 77c1\nhost_01").unwrap();
    let record = lock.read("work", &cx).unwrap().unwrap();
    assert_eq!((&*record.revision, record.term, record.duration), ("9f3a", 12, secs(15)));

    fs::write(&path, "steadyloop-lock 2\n").unwrap();
    let error = lock.write("work", &claim("me"), &cx).unwrap_err().to_string();
    assert!(error.ends_with("work.lock is damaged, or from a newer release"), "{error}");
    assert_eq!(fs::read_to_string(&path).unwrap(), "steadyloop-lock 2\n");
}
