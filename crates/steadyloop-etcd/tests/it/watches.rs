use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{iter, thread};

use serde_json::{Value, json};
use steadyloop::crossbeam_channel::{Sender, unbounded};
use steadyloop::{Action, BoxError, Context, Controller, Manager, Sources, Stop};
use steadyloop_etcd::Prefix;

use crate::member::*;

fn wait_for<T: Send + Sync + 'static>(keys: &Prefix<T>, key: &str) {
    let cx = Context::background().with_timeout(LONG);
    while !keys.informer().get(key).is_ok_and(|found| found.is_some()) {
        cx.sleep(Duration::from_millis(2)).expect("the key should have come");
    }
}

#[test]
fn a_silent_watch_is_reopened_and_passes_over_a_member_that_is_behind() {
    let opened = AtomicBool::new(false);
    let stale = Member::start(move |call| match &*call.path {
        "watch" if opened.swap(true, Ordering::SeqCst) => watch(4, vec![]),
        "watch" => watch(5, vec![at(8, json!({}))]),
        // A linearizable read waits for the member to catch up.
        _ if call.body["count_only"] == true => reply(at(9, json!({}))),
        _ => reply(at(5, json!({}))),
    });
    let events = json!({ "events": [{ "kv": pair("/old", 8) }, { "kv": pair("/new", 9) }] });
    let fresh = Member::start(move |_| watch(9, vec![at(9, events.clone())]));
    let etcd = client(&[&stale, &fresh]).idle_timeout(Duration::from_millis(50)).build().unwrap();
    let keys = etcd.prefix("/");
    let _running = keys.informer().start(&Context::background()).unwrap();
    wait_for(&keys, "new");
    // Progress moved the start on, and what the cache had passed was not delivered again.
    assert_eq!(fresh.calls.recv().unwrap().body["create_request"]["start_revision"], "8");
    assert_eq!(keys.informer().get("old").unwrap(), None);
}

#[test]
fn the_keys_of_a_transaction_reach_the_cache_together() {
    let events = json!({ "events": [{ "kv": pair("/a", 6) }, { "kv": pair("/b", 6) }] });
    let member = Member::start(move |call| match &*call.path {
        "watch" => watch(6, vec![at(6, events.clone())]),
        _ => reply(at(5, json!({}))),
    });
    let ((arrive, arrived), (resume, resumed)) = (unbounded(), Stop::new());
    let keys = client(&[&member]).build().unwrap().prefix_with("/", move |entry| {
        if entry.key == "b" {
            arrive.send(())?;
            resumed.wait();
        }
        Ok::<_, BoxError>(entry)
    });
    let _running = keys.informer().start(&Context::background()).unwrap();
    let half_way = arrived.recv_timeout(LONG).map(|()| keys.informer().list());
    resume.stop();
    assert_eq!(half_way, Ok(Ok(vec![])));
    wait_for(&keys, "a");
    assert_eq!(keys.informer().list().unwrap().len(), 2);
}

/// Creates `b` while the cache lacks it, and reports whether the cache had it.
struct Creator {
    keys: Prefix,
    saw: Sender<bool>,
}

impl Controller for Creator {
    type Key = String;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, String> {
        Sources::new().with(self.keys.informer().map(|_| ["only".to_owned()]))
    }

    fn reconcile(&self, _: &String, cx: &Context) -> Result<Action, BoxError> {
        let exists = self.keys.informer().get("b")?.is_some();
        self.saw.send(exists)?;
        if exists {
            return Ok(Action::Done);
        }
        self.keys.put(cx, "b", "")?;
        Ok(Action::RequeueAfter(Duration::ZERO))
    }
}

#[test]
fn a_reconcile_reads_its_write_though_the_watch_is_stuck_or_the_answer_is_lost() {
    for is_answer_lost in [false, true] {
        let written = AtomicBool::new(false);
        let member = Member::start(move |call| match &*call.path {
            "watch" => watch(6, vec![]),
            "kv/txn" => {
                written.store(true, Ordering::SeqCst);
                let stored = reply(at(6, json!({ "succeeded": true })));
                if is_answer_lost { refuse(14, "request timed out") } else { stored }
            }
            _ if call.body["range_end"].is_null() => {
                reply(at(6, json!({ "kvs": [pair("/b", 6)] })))
            }
            _ if written.load(Ordering::SeqCst) => {
                reply(at(6, json!({ "kvs": [pair("/a", 5), pair("/b", 6)] })))
            }
            _ => reply(at(5, json!({ "kvs": [pair("/a", 5)] }))),
        });
        let ((saw, seen), (trigger, stop)) = (unbounded(), Stop::new());
        let keys = client(&[&member]).build().unwrap().prefix("/");
        let manager = Manager::new().controller(Creator { keys, saw });
        let seen = thread::scope(|scope| {
            scope.spawn(|| manager.run_until(1, &stop).unwrap());
            let seen = [seen.recv_timeout(LONG), seen.recv_timeout(LONG)];
            trigger.stop();
            seen
        });
        assert_eq!(seen, [Ok(false), Ok(true)]);
    }
}

/// Where the second watch starts, when the list was at revision 5 and the first watch was confirmed
/// at 900 and stayed silent. The prefix then has `counts` keys, of which `rewritten` are newer than 5.
fn start_after_silence(counts: [u64; 2], rewritten: Vec<Value>) -> Value {
    let member = Member::start(move |call| {
        let count = counts[usize::from(call.body["revision"] == "900")].to_string();
        match (&*call.path, call.body["revision"].as_str()) {
            ("watch", _) => watch(900, vec![]),
            (_, Some("0")) => reply(at(5, json!({}))),
            _ if call.body["count_only"] == true => reply(at(950, json!({ "count": count }))),
            _ => reply(at(950, json!({ "count": count, "kvs": rewritten }))),
        }
    });
    let etcd = client(&[&member]).idle_timeout(Duration::from_millis(20)).build().unwrap();
    let keys = etcd.prefix("/");
    let _running = keys.informer().start(&Context::background()).unwrap();
    let calls = iter::from_fn(|| member.calls.recv_timeout(LONG).ok());
    let second = calls.filter(|call| call.path == "watch").nth(1).unwrap();
    second.body["create_request"]["start_revision"].clone()
}

#[test]
fn a_quiet_prefix_is_watched_again_from_a_later_revision() {
    assert_eq!(start_after_silence([2, 2], vec![]), "900");
}

#[test]
fn a_watch_that_was_silent_about_a_change_is_opened_again_where_it_was() {
    assert_eq!(start_after_silence([2, 1], vec![]), "5");
    assert_eq!(start_after_silence([2, 2], vec![pair("/a", 6)]), "5");
}

#[test]
fn a_large_prefix_is_not_read_to_skip_a_short_history() {
    assert_eq!(start_after_silence([50_000, 50_000], vec![]), "5");
}

#[test]
fn a_write_in_doubt_costs_a_read_of_its_key_and_no_list() {
    let member = Member::start(|call| match &*call.path {
        "watch" => watch(5, vec![]),
        "kv/txn" => refuse(14, "request timed out"),
        _ if call.body["range_end"].is_null() => reply(at(5, json!({}))),
        _ => reply(at(5, json!({ "kvs": [pair("/a", 5)] }))),
    });
    let ((saw, seen), (trigger, stop)) = (unbounded(), Stop::new());
    let keys = client(&[&member]).build().unwrap().prefix("/");
    let manager = Manager::new().controller(Creator { keys, saw });
    thread::scope(|scope| {
        scope.spawn(|| manager.run_until(1, &stop).unwrap());
        let tries = [seen.recv_timeout(LONG), seen.recv_timeout(LONG)];
        trigger.stop();
        assert_eq!(tries, [Ok(false), Ok(false)]);
    });
    let reads = member.calls.try_iter().filter(|call| call.path == "kv/range");
    let is_list: Vec<_> = reads.map(|call| call.body["range_end"].is_string()).collect();
    assert_eq!(is_list[..2], [true, false]);
    assert!(!is_list[2..].contains(&true));
}

#[test]
fn a_cluster_whose_revision_went_back_is_listed_again() {
    let is_restored = AtomicBool::new(false);
    let member = Member::start(move |call| match &*call.path {
        "watch" => watch(5, vec![]),
        _ if is_restored.swap(true, Ordering::SeqCst) => reply(at(5, json!({}))),
        _ => reply(at(100, json!({}))),
    });
    let keys = client(&[&member]).build().unwrap().prefix("/");
    let _running = keys.informer().start(&Context::background()).unwrap();
    let calls = iter::from_fn(|| member.calls.recv_timeout(LONG).ok()).take(4);
    assert_eq!(calls.filter(|call| call.body["range_end"].is_string()).count(), 2);
}
