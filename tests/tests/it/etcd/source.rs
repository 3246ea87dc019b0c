use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use steadyloop::crossbeam_channel::bounded;
use steadyloop::{Action, BoxError, Context, Controller, Manager, Sources, Stop};
use steadyloop_etcd::{Entry, ErrorKind, Prefix};
use steadyloop_tests::{EtcdCluster, eventually};

use super::{insist, wait_cached};

#[test]
#[ignore = "needs etcd"]
fn a_prefix_is_listed_in_pages_watched_and_written_on_conditions() {
    let etcd = EtcdCluster::start(1);
    let (client, cx) = (etcd.client_of(0).page_size(2).build().unwrap(), Context::background());
    let (all, keys) = (client.prefix(""), client.prefix("/é/"));
    for key in ["/é", "/é/", "/é/a", "/é/a\0", "/é/b/c", "/é/d", "/é0"] {
        insist(&all, key, "1");
    }
    let _running = [&keys, &all].map(|it| it.informer().start(&cx).unwrap());
    wait_cached(&keys, &["=1", "a=1", "a\0=1", "b/c=1", "d=1"]);

    let revision = keys.get(&cx, "a").unwrap().unwrap().revision;
    let newer = keys.put_if(&cx, "a", revision, "").unwrap();
    for stale in [0, revision] {
        assert_eq!(keys.put_if(&cx, "a", stale, "x").unwrap_err().kind(), ErrorKind::Conflict);
    }
    assert_eq!(keys.delete_if(&cx, "d", newer).unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!([keys.delete(&cx, "d").unwrap(), keys.delete(&cx, "d").unwrap()], [true, false]);
    keys.put_if(&cx, "e", 0, [0xff]).unwrap();
    wait_cached(&keys, &["=1", "a=", "a\0=1", "b/c=1", "e=\\xff"]);
    etcd.etcdctl(&["del", "--prefix", "/é/"]);
    wait_cached(&keys, &[""; 0]);
    wait_cached(&all, &["/é=1", "/é0=1"]);

    for (key, size) in [("", 1), ("large", 1_600_000), ("huge", 5_000_000)] {
        let error = all.put(&cx, key, vec![0; size]).unwrap_err();
        assert_eq!(
            (error.kind(), error.is_outcome_unknown()),
            (ErrorKind::Invalid, false),
            "{error}"
        );
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_value_that_does_not_decode_does_not_hold_up_the_others() {
    let etcd = EtcdCluster::start(1);
    let client = etcd.client_of(0).build().unwrap();
    let raw = client.prefix("/");
    let numbers = client.prefix_with("/", |entry| serde_json::from_slice::<u32>(&entry.value));
    insist(&raw, "listed", "nonsense");
    insist(&raw, "spoiled", "1");
    let _running = numbers.informer().start(&Context::background()).unwrap();
    eventually("the cache is synced", || numbers.informer().list().ok());
    insist(&raw, "spoiled", "nonsense");
    insist(&raw, "watched", "2");
    eventually("the last key has come", || numbers.informer().get("watched").unwrap());
    assert_eq!(numbers.informer().list().unwrap(), [1.into(), 2.into()]);
}

#[test]
#[ignore = "needs etcd"]
fn compaction_between_pages_or_before_the_watch_hides_no_deletion() {
    // With one key a page, the list is held at its first page. With no paging, after its only one.
    for page_size in [1, 0] {
        let etcd = EtcdCluster::start(1);
        let client = etcd.client_of(0).page_size(page_size).build().unwrap();
        let (raw, cx) = (client.prefix("/"), Context::background());
        insist(&raw, "a", "1");
        let last = insist(&raw, "b", "1");
        let ((arrive, arrived), (resume, resumed)) = (bounded(1), Stop::new());
        let keys = client.prefix_with("/", move |entry: Entry| {
            let _ = arrive.try_send(());
            resumed.wait();
            Ok::<_, BoxError>(entry)
        });
        let _running = keys.informer().start(&cx).unwrap();
        // Dropped before the informer is joined, should the test fail.
        let resume = resume;
        arrived.recv().unwrap();
        raw.delete(&cx, "a").unwrap();
        etcd.etcdctl(&["compact", "--physical", &(last + 1).to_string()]);
        resume.stop();
        wait_cached(&keys, &["b=1"]);
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_watch_and_its_writer_leave_a_member_that_freezes() {
    let mut etcd = EtcdCluster::start(3);
    let client = || {
        let second = Duration::from_secs(1);
        etcd.client_of(0).timeout(2 * second).idle_timeout(second).build().unwrap()
    };
    let (keys, writer) = (client().prefix("/"), client().prefix("/"));
    let _running = keys.informer().start(&Context::background()).unwrap();
    insist(&writer, "a", "1");
    wait_cached(&keys, &["a=1"]);
    etcd.member(0).freeze();
    insist(&writer, "a", "2");
    wait_cached(&keys, &["a=2"]);
}

/// Counts each key up by reading the cache and writing without a condition, so that a stale read
/// shows as a step that was taken twice.
struct Counter {
    keys: Prefix,
    stale_reads: AtomicU32,
    written: [AtomicU32; 4],
    is_paused: AtomicBool,
}

impl Controller for Counter {
    type Key = usize;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, usize> {
        Sources::new().with(self.keys.informer().map(|_| 0..4))
    }

    fn reconcile(&self, key: &usize, cx: &Context) -> Result<Action, BoxError> {
        let cached = self.keys.informer().get(&key.to_string())?;
        let count: u32 = cached.map_or(Ok(0), |entry| serde_json::from_slice(&entry.value))?;
        if count < self.written[*key].load(Ordering::SeqCst) {
            self.stale_reads.fetch_add(1, Ordering::SeqCst);
        }
        if self.is_paused.load(Ordering::SeqCst) {
            return Ok(Action::Done);
        }
        self.keys.put(cx, &key.to_string(), (count + 1).to_string())?;
        self.written[*key].store(count + 1, Ordering::SeqCst);
        Ok(Action::RequeueAfter(Duration::ZERO))
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_controller_reads_its_writes_while_etcds_leaders_are_killed() {
    let mut etcd = EtcdCluster::start(3);
    let keys = etcd.client_of(etcd.leader()).build().unwrap().prefix("/");
    insist(&keys, "0", "0");
    let (stale_reads, written, is_paused) = Default::default();
    let counter = Counter { keys, stale_reads, written, is_paused };
    let counts = || counter.written.each_ref().map(|count| count.load(Ordering::SeqCst));
    let wait_for_progress = || {
        let before = counts();
        let has_moved = || counts().iter().zip(before).all(|(now, before)| *now >= before + 20);
        eventually("every key is counted up", || has_moved().then_some(()));
    };
    thread::scope(|scope| {
        let (_running, stop) = Stop::new();
        let manager = Manager::new().controller(&counter);
        scope.spawn(move || manager.run_until(4, &stop).unwrap());
        for _ in 0..2 {
            wait_for_progress();
            let leader = etcd.leader();
            etcd.kill(leader);
            wait_for_progress();
            etcd.restart(leader);
        }
        counter.is_paused.store(true, Ordering::SeqCst);
        eventually("the cache agrees with etcdctl", || {
            let cached = counter.keys.informer().list().ok()?;
            let cached = cached.iter().map(|entry| entry.value.escape_ascii().to_string());
            let stored = etcd.etcdctl(&["get", "--prefix", "/", "--print-value-only"]);
            cached.eq(stored.lines()).then_some(())
        });
    });
    assert_eq!(counter.stale_reads.into_inner(), 0);
}
