use std::task::Poll;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use steadyloop::{ManualClock, Random, Stop, Stopped};
use steadyloop_store::{Options, Store};

use crate::rest::{MAPS, Rest, config_map, drain, options};

#[test]
fn a_watch_is_ready_only_for_writes_that_concern_it() {
    let store = Store::new(options());
    let mut watch = store.watch(MAPS, "labelSelector=name%3Da");
    store.ok("POST", MAPS, &config_map("b"));
    store.ok("POST", "/api/v1/namespaces/default/secrets", &config_map("a"));
    assert!(!watch.is_ready());
    store.ok("POST", MAPS, &config_map("a"));
    store.ok("PATCH", &format!("{MAPS}/a"), &json!({ "data": { "k": "v" } }));
    store.ok("DELETE", &format!("{MAPS}/a"), &Value::Null);
    assert!(watch.is_ready());
    assert_eq!(drain(&mut watch), ["ADDED a", "MODIFIED a", "DELETED a"]);
}

#[test]
fn a_blocked_watch_wakes_for_a_write_and_for_a_stop() {
    let store = Store::new(options());
    let mut watch = store.watch(MAPS, "");
    let (trigger, stop) = Stop::new();
    thread::scope(|scope| {
        let reader = scope.spawn(|| watch.next(&stop));
        store.ok("POST", MAPS, &config_map("a"));
        assert!(reader.join().unwrap().unwrap().unwrap().ends_with(b"}\n"));
    });
    thread::scope(|scope| {
        let reader = scope.spawn(|| watch.next(&stop));
        trigger.stop();
        assert_eq!(reader.join().unwrap(), Err(Stopped));
    });
}

#[test]
fn a_version_that_left_the_history_is_gone_for_watches_and_pages() {
    let store = Store::new(options().history(2));
    store.ok("POST", MAPS, &config_map("a"));
    store.ok("POST", MAPS, &config_map("b"));
    let from = format!("resourceVersion={}", store.version());
    let token = store.get(&format!("{MAPS}?limit=1"))["metadata"]["continue"].take();
    let next_page = format!("{MAPS}?limit=1&continue={}", token.as_str().unwrap());
    store.ok("POST", MAPS, &config_map("c"));
    store.ok("POST", MAPS, &config_map("d"));
    assert_eq!(drain(&mut store.watch(MAPS, &from)), ["ADDED c", "ADDED d"]);
    assert_eq!(store.get(&next_page)["items"][0]["metadata"]["name"], "b");

    store.ok("POST", MAPS, &config_map("e"));
    let mut watch = store.watch(MAPS, &from);
    assert_eq!(drain(&mut watch), ["ERROR 410"]);
    assert_eq!(watch.try_next(), Poll::Ready(None));
    assert_eq!(store.send("GET", &next_page, &Value::Null).0, 410);
    assert!(!store.watch("/api/v1/pods", &from).is_ready(), "an idle kind loses no history");
}

#[test]
fn bookmarks_keep_an_idle_watcher_close_to_the_present() {
    let store = Store::new(options().history(4));
    let mut asking = store.watch("/api/v1/pods", "allowWatchBookmarks=true");
    let mut silent = store.watch("/api/v1/pods", "");
    for name in ["a", "b", "c", "d"] {
        store.ok("POST", MAPS, &config_map(name));
    }
    assert_eq!(drain(&mut asking).pop(), Some(format!("BOOKMARK {}", store.version())));
    assert!(!silent.is_ready());
}

#[test]
fn a_watch_ends_at_its_time_out_and_with_the_store() {
    let time = ManualClock::new();
    let store = Store::new(Options::new(time.clock(), Random::seeded(1)));
    let (mut timed, mut endless) = (store.watch(MAPS, "timeoutSeconds=5"), store.watch(MAPS, ""));
    time.advance(Duration::from_secs(5));
    assert_eq!((timed.try_next(), endless.try_next()), (Poll::Ready(None), Poll::Pending));
    drop(store);
    assert_eq!(endless.next(&Stop::never()), Ok(None));
}

#[test]
fn changes_of_all_kinds_come_in_order_until_a_compaction() {
    let store = Store::new(options());
    let start = store.version();
    store.ok("POST", "/api/v1/namespaces/default/secrets", &config_map("a"));
    store.ok("POST", MAPS, &config_map("b"));
    store.ok("DELETE", MAPS, &Value::Null);
    let changes = store.changes_since(start).unwrap();
    let seen: Vec<_> = changes.iter().map(|each| (each.resource(), each.is_deletion())).collect();
    assert_eq!(seen, [("secrets", false), ("configmaps", false), ("configmaps", true)]);
    store.compact();
    assert!(store.changes_since(start).is_none());
    assert_eq!(store.changes_since(store.version()).unwrap().len(), 0);
}

#[test]
fn a_trial_is_adopted_whole_unless_the_store_has_moved_on() {
    let store = Store::new(options());
    let mut watch = store.watch(MAPS, "");
    let [first, second] = [["a", "b"], ["c", "d"]].map(|names| {
        let trial = store.copy_in_memory();
        names.iter().for_each(|name| _ = trial.ok("POST", MAPS, &config_map(name)));
        trial
    });
    assert!(!watch.is_ready());
    assert_eq!((store.adopt(&first), store.adopt(&second)), (true, false));
    assert_eq!(drain(&mut watch), ["ADDED a", "ADDED b"]);
    assert_eq!(store.get(MAPS), first.get(MAPS));
}

#[test]
fn a_trial_that_has_forgotten_a_write_is_not_adopted() {
    let store = Store::new(options().history(1));
    let (trial, version) = (store.copy_in_memory(), store.version());
    trial.ok("POST", MAPS, &config_map("a"));
    trial.ok("POST", MAPS, &config_map("b"));
    assert_eq!((store.adopt(&trial), store.version()), (false, version));
}
