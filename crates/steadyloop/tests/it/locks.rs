use std::fs;

use steadyloop::election::{FileLock, Lock, MemoryLock, Record, check_lock, check_lock_for_shards};
use steadyloop::{BoxError, Context, ManualClock};

use crate::{ms, secs};

pub(crate) fn claim(holder: &str) -> Record {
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

/// A lock that calls its closure, with the name of the call, on the way to its store.
pub(crate) struct Intercepted<F>(pub(crate) MemoryLock, pub(crate) F);

impl<F: Fn(&str, &str, &Context) -> Result<(), BoxError> + Send + Sync> Lock for Intercepted<F> {
    fn read(&self, name: &str, cx: &Context) -> Result<Option<Record>, BoxError> {
        self.1("read", name, cx).and_then(|()| self.0.read(name, cx))
    }

    fn write(&self, name: &str, record: &Record, cx: &Context) -> Result<Option<Record>, BoxError> {
        self.1("write", name, cx).and_then(|()| self.0.write(name, record, cx))
    }

    fn list(&self, prefix: &str, cx: &Context) -> Result<Vec<(String, Record)>, BoxError> {
        self.1("list", prefix, cx).and_then(|()| self.0.list(prefix, cx))
    }

    fn remove(&self, name: &str, revision: &str, cx: &Context) -> Result<(), BoxError> {
        self.1("removal", name, cx).and_then(|()| self.0.remove(name, revision, cx))
    }
}

fn check_with_delay(
    delay: impl Fn(&str, &str, &Context) -> Result<(), BoxError> + Send + Sync,
) -> Result<(), String> {
    let time = ManualClock::new();
    time.skip_sleeps();
    let lock = Intercepted(MemoryLock::new(), delay);
    check_lock_for_shards(&Context::background().with_clock(time.clock()), || &lock)
        .map_err(|error| error.to_string())
}

#[test]
fn the_suite_catches_a_call_that_ignores_its_cutoff() {
    for deaf in ["read", "write", "list", "removal"] {
        for looks_first in [false, true] {
            let checked = check_with_delay(|call, _, cx| {
                if looks_first {
                    cx.cutoff().check()?;
                }
                Ok(if call == deaf { cx.detached().sleep(secs(1)) } else { Ok(()) }?)
            });
            let error = checked.unwrap_err();
            assert!(error.contains(&format!("cutoff fires\": a {deaf} went on")), "{error}");
        }
    }
}

#[test]
fn the_suite_passes_a_lock_that_is_quick_or_that_heeds_its_cutoff() {
    assert_eq!(check_with_delay(|_, _, cx| Ok(cx.detached().sleep(ms(5))?)), Ok(()));
    assert_eq!(check_with_delay(|_, _, cx| Ok(cx.sleep(secs(1))?)), Ok(()));
}

#[test]
fn the_suite_ends_when_the_store_never_answers() {
    assert!(check_with_delay(|_, _, cx| Ok(cx.sleep(secs(86_400))?)).is_err());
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
