//! The folder source: its scans on a manual clock, and its events on threads.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use steadyloop::crossbeam_channel::unbounded;
use steadyloop::observe::NoticeKind;
use steadyloop::step::Stepper;
use steadyloop::{Manager, ManualClock, Stop};
use steadyloop_daemon::Folder;

use crate::{HOUR, recorder, source_error};

fn write(path: impl AsRef<Path>, text: &str) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn scanning(folder: Folder) -> Manager<'static> {
    Manager::new().controller(recorder(move || folder.clone().without_events().source()).0)
}

/// The keys that run within one period, sorted.
fn ran(stepper: &Stepper<'_>) -> String {
    let records = stepper.run_for(Duration::from_secs(10)).unwrap();
    let mut keys: Vec<_> = records.iter().map(|record| record.key.trim_matches('"')).collect();
    keys.sort_unstable();
    keys.join(" ")
}

/// Updates a ConfigMap volume as the kubelet does.
fn publish(volume: &Path, version: &str, files: &[&str]) {
    files.iter().for_each(|file| write(volume.join(version).join(file), "same size"));
    let old = fs::read_link(volume.join("..data"));
    symlink(version, volume.join("..data_tmp")).unwrap();
    fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
    for top in files.iter().map(|file| file.split('/').next().unwrap()) {
        symlink(Path::new("..data").join(top), volume.join(top)).ok();
    }
    old.into_iter().for_each(|old| fs::remove_dir_all(volume.join(old)).unwrap());
}

#[test]
fn files_are_queued_at_the_start_and_when_changed_renamed_or_removed() {
    let scratch = tempfile::tempdir().unwrap();
    let path = |name: &str| scratch.path().join(name);
    for name in ["edited", "gone", "old", "same", "saved", ".hidden", "sub/deep"] {
        write(path(name), "1");
    }
    let manager = scanning(Folder::new(scratch.path()));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(ran(&stepper), "edited gone old same saved");
    write(path("edited"), "22");
    fs::remove_file(path("gone")).unwrap();
    fs::rename(path("old"), path("new")).unwrap();
    write(path("saved.tmp"), "2");
    fs::rename(path("saved"), path("saved~")).unwrap();
    fs::rename(path("saved.tmp"), path("saved")).unwrap();
    assert_eq!(ran(&stepper), "edited gone new old saved");
    assert_eq!(ran(&stepper), "");
}

#[test]
#[cfg(target_os = "linux")]
fn a_name_need_not_be_utf_8() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    let scratch = tempfile::tempdir().unwrap();
    write(scratch.path().join(OsStr::from_bytes(b"caf\xe9")), "");
    let manager = scanning(Folder::new(scratch.path()));
    assert_eq!(ran(&manager.stepper(1, &ManualClock::new(), 1).unwrap()), r"caf\xE9");
}

#[test]
fn a_config_map_swap_queues_the_files_by_their_own_names() {
    let volume = tempfile::tempdir().unwrap();
    publish(volume.path(), "..1", &[".env", "dropped", "tls/key"]);
    let manager = scanning(Folder::new(volume.path()).recursive().include_hidden());
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(ran(&stepper), ".env dropped tls/key");
    publish(volume.path(), "..2", &[".env", "added", "tls/key"]);
    assert_eq!(ran(&stepper), ".env added dropped tls/key");
    assert_eq!(source_error(&manager), None);
}

#[test]
fn a_missing_folder_is_reported_and_counts_as_empty() {
    let scratch = tempfile::tempdir().unwrap();
    let inbox = scratch.path().join("inbox");
    let (tell, notices) = unbounded();
    let manager = scanning(Folder::new(&inbox).rescan(Duration::from_secs(5)));
    let manager = manager.on_notice(move |notice| drop(tell.send(notice.kind.clone())));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    let missing = format!("{inbox:?} is missing");
    for name in ["first", "second"] {
        assert_eq!((&*ran(&stepper), source_error(&manager).unwrap()), ("", missing.clone()));
        let told: Vec<_> = notices.try_iter().collect();
        assert_eq!(told, [NoticeKind::Failing(missing.as_str().into())]);
        write(inbox.join(name), "");
        assert_eq!((&*ran(&stepper), source_error(&manager)), (name, None));
        fs::remove_dir_all(&inbox).unwrap();
        assert_eq!(ran(&stepper), name);
    }
}

#[test]
fn what_cannot_be_read_is_reported_and_not_taken_for_removed() {
    let scratch = tempfile::tempdir().unwrap();
    let path = |name: &str| scratch.path().join(name);
    write(path("inbox/sub/kept"), "");
    symlink("..", path("inbox/sub/up")).unwrap();
    let manager = scanning(Folder::new(path("inbox")).recursive());
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!((&*ran(&stepper), source_error(&manager)), ("sub/kept", None));

    // Not even root can read through a link to itself.
    fs::rename(path("inbox/sub"), path("aside")).unwrap();
    symlink("sub", path("inbox/sub")).unwrap();
    write(path("inbox/other"), "");
    assert_eq!(ran(&stepper), "other");
    assert!(source_error(&manager).unwrap().contains("inbox/sub"));

    fs::remove_dir_all(path("inbox")).unwrap();
    write(path("inbox"), "a file");
    assert_eq!(ran(&stepper), "");
    assert!(source_error(&manager).unwrap().ends_with("not a directory"));

    fs::remove_file(path("inbox")).unwrap();
    fs::create_dir(path("inbox")).unwrap();
    assert_eq!((&*ran(&stepper), source_error(&manager)), ("other sub/kept", None));
}

#[test]
fn a_key_that_files_share_is_queued_when_one_of_them_goes() {
    let scratch = tempfile::tempdir().unwrap();
    for name in ["a.crt", "a.key", "b.crt", "readme"] {
        write(scratch.path().join(name), "");
    }
    let folder = Folder::new(scratch.path()).without_events();
    let host = |path: &Path| Some(path.to_str()?.split_once('.')?.0.to_owned());
    let manager = Manager::new().controller(recorder(move || folder.clone().keys(host)).0);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(ran(&stepper), "a b");
    fs::remove_file(scratch.path().join("a.key")).unwrap();
    assert_eq!(ran(&stepper), "a");
}

#[test]
fn events_need_no_rescan_even_after_the_folder_is_made_again() {
    let scratch = tempfile::tempdir().unwrap();
    let inbox = scratch.path().join("inbox");
    write(inbox.join("first"), "");
    let folder = Folder::new(&inbox).recursive().rescan(HOUR);
    let (job, runs) = recorder(move || folder.clone().source());
    let wait_for = |name: &str| {
        while runs.recv_timeout(Duration::from_secs(120)).expect(name).0 != Path::new(name) {}
    };
    let (trigger, stop) = Stop::new();
    thread::scope(|scope| {
        let _trigger = trigger;
        scope.spawn(|| Manager::new().controller(job).run_until(1, &stop).unwrap());
        wait_for("first");
        for name in ["new/deep/a", "new/deep/b"] {
            write(inbox.join(name), "");
            wait_for(name);
        }
        fs::remove_dir_all(&inbox).unwrap();
        for name in ["c", "d"] {
            write(inbox.join(name), "");
            wait_for(name);
        }
        fs::remove_dir_all(&inbox).unwrap();
        wait_for("c");
        publish(&inbox, "..1", &["config"]);
        wait_for("config");
        publish(&inbox, "..2", &["config"]);
        wait_for("config");
    });
}
