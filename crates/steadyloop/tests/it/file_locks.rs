//! `FileLock` among writers that freeze, die or run out of files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use steadyloop::Context;
use steadyloop::crossbeam_channel::{Receiver, unbounded};
use steadyloop::election::{FileLock, Lock};

use crate::locks::claim;
use crate::{PATIENT, secs};

const CHILD_FOLDER: &str = "STEADYLOOP_TEST_LOCK_FOLDER";

/// This program, running the child's half of one test with at most 64 open files.
struct Writer {
    process: Child,
    /// The terms that it has won.
    terms: Receiver<u64>,
}

impl Writer {
    fn start(test: &str, folder: &Path) -> Self {
        let mut process = Command::new("sh")
            .args(["-c", r#"ulimit -n 64 && exec "$@""#, "sh"])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", &format!("file_locks::{test}"), "--nocapture"])
            .env(CHILD_FOLDER, folder)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let (sender, terms) = unbounded();
        crate::spawn(move || {
            let term = |line: String| line.split_once("won ")?.1.parse().ok();
            lines.map_while(Result::ok).filter_map(term).try_for_each(|term| sender.send(term))
        });
        Self { process, terms }
    }

    fn signal(&self, signal: &str) {
        let id = self.process.id().to_string();
        let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &id]).status();
        assert!(sent.unwrap().success());
    }

    /// Returns the terms that have not been received yet.
    fn kill(mut self) -> Vec<u64> {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        self.terms.iter().collect()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Takes `name` at its next term, whoever holds it.
fn win(lock: &FileLock, name: &str, holder: &str) -> u64 {
    let cx = Context::background().with_timeout(secs(20));
    loop {
        let mut record = lock.read(name, &cx).unwrap().unwrap_or_default();
        record.holder = Some(holder.to_owned());
        record.term += 1;
        if lock.write(name, &record, &cx).unwrap().is_some() {
            return record.term;
        }
    }
}

/// Every file and folder but the records and the two that stay.
fn leftovers(folder: &Path) -> Vec<String> {
    let entries = [folder.to_owned(), folder.join(".writes")].into_iter().flat_map(fs::read_dir);
    let names = entries.flatten().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| !name.ends_with(".lock") && name != ".guard" && name != ".writes").collect()
}

#[test]
fn a_frozen_writer_holds_nobody_up_and_no_term_is_won_twice() {
    if let Some(folder) = std::env::var_os(CHILD_FOLDER) {
        let lock = FileLock::new(folder);
        loop {
            println!("won {}", win(&lock, "work", "child"));
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let test = "a_frozen_writer_holds_nobody_up_and_no_term_is_won_twice";
    let writers = [(); 2].map(|()| Writer::start(test, folder.path()));
    let lock = FileLock::new(folder.path());
    let mut won = Vec::new();
    for _ in 0..30 {
        for writer in &writers {
            won.extend(writer.terms.try_iter());
            won.push(writer.terms.recv_timeout(PATIENT).unwrap());
            writer.signal("STOP");
        }
        won.push(win(&lock, "work", "parent"));
        writers.iter().for_each(|writer| writer.signal("CONT"));
    }
    won.extend(writers.into_iter().flat_map(Writer::kill));
    won.sort_unstable();
    assert_eq!(won.windows(2).find(|pair| pair[0] == pair[1]), None);

    drop(lock);
    win(&FileLock::new(folder.path()), "work", "next");
    assert_eq!(leftovers(folder.path()), [""; 0]);
}

#[test]
fn a_thousand_locks_need_few_open_files_and_leave_none_after_a_kill() {
    if let Some(folder) = std::env::var_os(CHILD_FOLDER) {
        let lock = FileLock::new(folder);
        (0..1024).for_each(|shard| _ = win(&lock, &format!("shard-{shard}"), "child"));
        println!("won 1");
        Context::background().sleep(PATIENT).unwrap();
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let test = "a_thousand_locks_need_few_open_files_and_leave_none_after_a_kill";
    let writer = Writer::start(test, folder.path());
    writer.terms.recv_timeout(PATIENT).unwrap();
    let lock = FileLock::new(folder.path());
    let held = || {
        let records = lock.list("shard-", &Context::background()).unwrap();
        records.iter().filter(|(_, record)| record.holder.is_some()).count()
    };
    assert_eq!(held(), 1024);
    win(&FileLock::new(folder.path()), "shard-0", "passing");
    assert_eq!(held(), 1023, "losing one lock frees no other");
    writer.kill();
    assert_eq!(held(), 0);
    win(&FileLock::new(folder.path()), "shard-1", "next");
    assert_eq!(leftovers(folder.path()), [""; 0]);
}

#[test]
fn a_claim_that_fails_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let lock = FileLock::new(folder.path());
    // The guard cannot be opened, which a claim finds out after it has made its files.
    fs::create_dir(folder.path().join(".guard")).unwrap();
    for _ in 0..3 {
        lock.write("work", &claim("me"), &Context::background()).unwrap_err();
    }
    assert_eq!(leftovers(folder.path()).len(), 1, "only the process's own file");
    drop(lock);
    assert_eq!(leftovers(folder.path()), [""; 0]);
}

const FIRST_RELEASE_RECORD: &str = "steadyloop-lock 1\n9f3a 1 15000 77c1\nold";

fn lock_guard(folder: &Path) -> File {
    let guard = File::create(folder.join(".guard")).unwrap();
    guard.lock().unwrap();
    guard
}

#[test]
fn a_first_release_writer_that_froze_after_its_comparison_cannot_commit() {
    for has_draft in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let (draft, record) = (folder.path().join(".draft"), folder.path().join("work.lock"));
        let guard = lock_guard(folder.path());
        if has_draft {
            fs::write(&draft, FIRST_RELEASE_RECORD).unwrap();
        }
        let lock = FileLock::new(folder.path());
        win(&lock, "work", "new");

        let drafted = if has_draft { Ok(()) } else { fs::write(&draft, FIRST_RELEASE_RECORD) };
        drafted.and_then(|()| fs::rename(&draft, &record)).unwrap_err();
        guard.unlock().unwrap();
        let read = lock.read("work", &Context::background()).unwrap().unwrap();
        assert_eq!(read.holder.unwrap(), "new");
        fs::write(&draft, FIRST_RELEASE_RECORD).expect("its next write is let in");
    }
}

#[test]
fn a_first_release_writer_that_froze_while_it_created_a_record_is_taken_to_hold_it() {
    let (folder, cx) = (tempfile::tempdir().unwrap(), Context::background());
    let guard = lock_guard(folder.path());
    fs::write(folder.path().join(".draft"), FIRST_RELEASE_RECORD).unwrap();
    let lock = FileLock::new(folder.path());
    let mut other = claim("new");
    other.duration = secs(40);
    lock.write("other", &other, &cx.with_timeout(secs(20))).unwrap().unwrap();
    fs::rename(folder.path().join(".draft"), folder.path().join("work.lock")).unwrap();
    guard.unlock().unwrap();

    let record = lock.read("work", &cx).unwrap().unwrap();
    assert_eq!((record.holder.is_some(), record.duration), (true, secs(40)));
    assert_eq!(win(&lock, "work", "new"), 2);
    assert!(folder.path().join("work.lock").is_file());
}
