//! The memory, disk and time that the store spends have bounds.

use std::process::Command;
use std::task::Poll;
use std::time::Duration;
use std::{env, io, iter};

use serde_json::{Value, json};
use steadyloop::{ManualClock, Random};
use steadyloop_store::http::Request;
use steadyloop_store::{Options, Store, StreamingBody};

use crate::rest::{MAPS, Rest, config_map, drain, options};

const EVENTS: &str = "/api/v1/namespaces/default/events";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const BOXES: &str = "/apis/a.io/v1/boxes";

fn large_map(name: &str) -> Value {
    json!({ "metadata": { "name": name }, "data": { "k": "v".repeat(1_000_000) } })
}

#[test]
fn a_watcher_that_falls_behind_holds_a_bounded_number_of_bytes() {
    let store = Store::new(options());
    store.ok("POST", MAPS, &large_map("a"));
    let (mut slow, mut quick) = (store.watch(MAPS, ""), store.watch(MAPS, ""));
    for round in 0..40 {
        let patch = json!({ "data": { "round": round.to_string() } }).to_string();
        store.raw("PATCH", &format!("{MAPS}/a"), "application/merge-patch+json", patch.into());
        assert!(matches!(quick.try_next(), Poll::Ready(Some(_))));
    }
    let lines = iter::from_fn(|| match slow.try_next() {
        Poll::Ready(line) => line,
        Poll::Pending => panic!("the watch goes on"),
    });
    assert!((30..36).contains(&lines.count()));
}

#[test]
fn the_history_of_all_kinds_together_has_a_limit_in_bytes() {
    let store = Store::new(options());
    let start = store.version();
    store.ok("POST", "/api/v1/namespaces/default/serviceaccounts", &config_map("quiet"));
    let text = "x".repeat(250_000);
    for plural in ["configmaps", "secrets", "endpoints", "limitranges"].repeat(20) {
        let path = format!("/api/v1/namespaces/default/{plural}");
        let body = format!(r#"{{"metadata":{{"name":"a","annotations":{{"a":"{text}"}}}}}}"#);
        assert_eq!(store.raw("POST", &path, "", body.into()).status(), 201);
        store.ok("DELETE", &format!("{path}/a"), &Value::Null);
    }
    assert!(store.changes_since(start).is_none(), "20 MB of deleted objects are still held");
    assert_eq!(store.changes_since(store.version() - 80).unwrap().len(), 80);
    let mut quiet = store.watch("/api/v1/serviceaccounts", &format!("resourceVersion={start}"));
    assert_eq!(drain(&mut quiet), ["ADDED quiet"], "a quiet kind pays nothing for the others");
}

#[test]
fn a_large_list_is_printed_in_pieces_as_of_one_moment() {
    struct Pieces(Vec<Vec<u8>>);
    impl io::Write for Pieces {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.push(bytes.to_vec());
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let store = Store::new(options());
    for name in ["a", "b", "c"] {
        store.ok("POST", MAPS, &large_map(name));
    }
    let whole = store.get(MAPS);
    let answer = store.handle_streaming(&Request::get(MAPS).body(Vec::new()).unwrap());
    let StreamingBody::List(list) = answer.into_body() else { panic!("it was printed whole") };
    store.ok("DELETE", &format!("{MAPS}/c"), &Value::Null);
    let mut pieces = Pieces(Vec::new());
    list.write_to(&mut pieces).unwrap();
    assert!(pieces.0.iter().all(|piece| piece.len() < 1_100_000));
    assert!(serde_json::from_slice::<Value>(&pieces.0.concat()).unwrap() == whole);
}

#[test]
fn an_event_goes_an_hour_after_its_last_write() {
    let time = ManualClock::new();
    let store = Store::new(Options::new(time.clock(), Random::seeded(1)));
    let create = |name: &str| store.ok("POST", EVENTS, &json!({ "metadata": { "name": name } }));
    create("old");
    create("repeated");
    let mut watch = store.watch(EVENTS, &format!("resourceVersion={}", store.version()));
    time.advance(Duration::from_secs(3599));
    store.ok("PATCH", &format!("{EVENTS}/repeated"), &json!({ "count": 2 }));
    time.advance(Duration::from_secs(1));
    create("new");
    assert_eq!(drain(&mut watch), ["MODIFIED repeated", "DELETED old", "ADDED new"]);
    time.advance(Duration::from_secs(3600));
    assert_eq!(store.get("/apis/events.k8s.io/v1/events")["items"], json!([]));
}

/// The test runs itself as a process that may not add a byte to any file.
#[cfg(unix)]
#[test]
fn a_restart_on_a_full_disk_opens_and_serves_reads() {
    const FOLDER: &str = "STEADYLOOP_TEST_FULL_FOLDER";
    if let Some(folder) = env::var_os(FOLDER) {
        let store = Store::open(folder, options()).unwrap();
        store.set_credentials(b"as before").unwrap();
        assert_eq!(store.get(MAPS)["items"].as_array().unwrap().len(), 5);
        assert_eq!(store.send("POST", MAPS, &config_map("refused")).0, 500);
        return assert_eq!(store.get(&format!("{MAPS}/e"))["metadata"]["name"], "e");
    }
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), options()).unwrap();
    store.set_credentials(b"as before").unwrap();
    for name in ["a", "b", "c", "d", "e"] {
        store.ok("POST", MAPS, &large_map(name));
    }
    drop(store);
    let run = Command::new("sh")
        .args(["-c", r#"trap '' XFSZ; ulimit -f 0; exec "$0" a_restart_on_a_full_disk"#])
        .arg(env::current_exe().unwrap())
        .env(FOLDER, folder.path())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&run.stdout);
    assert!(run.status.success() && printed.contains("1 passed"), "{printed}");
}

pub(crate) fn definition(field: Value) -> Value {
    let schema = json!({ "type": "object", "properties": { "field": field } });
    let version = json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema } });
    let names = json!({ "plural": "boxes", "kind": "Box" });
    let spec =
        json!({ "group": "a.io", "scope": "Cluster", "names": names, "versions": [version] });
    json!({ "metadata": { "name": "boxes.a.io" }, "spec": spec })
}

#[test]
fn a_costly_schema_is_checked_within_a_budget() {
    let alternatives = vec![json!({ "enum": ["x".repeat(100_000), "a"] }); 10];
    let list = json!({ "type": "array", "items": { "type": "string", "allOf": alternatives } });
    let pattern = json!({ "type": "string", "pattern": "^(a{0,30}){0,30}$" });
    for (schema, cheap, costly) in [
        (list, json!(["a"]), json!(vec!["a"; 2000])),
        (pattern, json!("aaa"), json!("a".repeat(1_000_000))),
    ] {
        let store = Store::new(options());
        store.ok("POST", DEFINITIONS, &definition(schema));
        let object = |field| json!({ "metadata": { "generateName": "a" }, "field": field });
        store.ok("POST", BOXES, &object(cheap));
        let (code, status) = store.send("POST", BOXES, &object(costly));
        assert_eq!(code, 422);
        assert!(status["message"].as_str().unwrap().contains("too costly"), "{status}");
        assert!(
            status["details"]["causes"][0]["field"].as_str().unwrap().starts_with("field"),
            "{status}"
        );
    }
}

#[test]
fn a_definition_whose_patterns_are_huge_is_refused() {
    let alternatives = vec![json!({ "pattern": r"\pL{1,900}" }); 1000];
    let huge = definition(json!({ "type": "string", "anyOf": alternatives }));
    let (code, status) = Store::new(options()).send("POST", DEFINITIONS, &huge);
    assert!(code == 422 && status.to_string().contains("too costly"), "{code}");
}

#[test]
fn what_would_make_each_later_write_costly_is_refused_in_the_definition() {
    let keys: Vec<String> = (0..33).map(|number| format!("k{number}")).collect();
    let keyed = json!({
        "type": "array", "items": { "type": "object" },
        "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": keys,
    });
    let mut deep = definition(json!({ "type": "string" }));
    deep["spec"]["versions"][0]["subresources"] = json!({ "scale": {
        "specReplicasPath": format!(".spec{}", ".a".repeat(200)), "statusReplicasPath": ".status.a",
    }});
    for (refused, why) in [
        (
            definition(
                json!({ "type": "string", "pattern": format!("(?i){}", r"\pL".repeat(1000)) }),
            ),
            "too costly",
        ),
        (definition(keyed), "may have 32 keys"),
        (deep, "nested too deep"),
    ] {
        let (code, status) = Store::new(options()).send("POST", DEFINITIONS, &refused);
        assert!(code == 422 && status["message"].as_str().unwrap().contains(why), "{why}: {code}");
    }
}

#[test]
fn defaults_that_look_like_broken_patterns_cost_next_to_nothing() {
    let rule = json!({ "type": "object", "properties": { "pattern": { "type": "string" } } });
    let defaults = vec![json!({ "pattern": "*.log" }); 100];
    let rules = json!({ "type": "array", "items": rule, "default": defaults });
    Store::new(options()).ok("POST", DEFINITIONS, &definition(rules));
}

#[test]
fn a_strategic_patch_may_repeat_a_hundred_merge_keys() {
    let store = Store::new(options());
    store.ok("POST", MAPS, &config_map("a"));
    let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1" });
    for (count, code) in [(101, 200), (102, 413)] {
        let patch = json!({ "metadata": { "ownerReferences": vec![&owner; count] } }).to_string();
        let media_type = "application/strategic-merge-patch+json";
        assert_eq!(
            store.raw("PATCH", &format!("{MAPS}/a"), media_type, patch.into()).status(),
            code
        );
    }
}

#[test]
fn a_watchers_backlog_counts_the_memory_of_trees_with_short_json() {
    let store = Store::new(options());
    let list = json!({ "type": "array", "items": { "type": "integer" } });
    store.ok("POST", DEFINITIONS, &definition(list));
    let zeroes = |round: usize| [vec![round], vec![0; 100_000]].concat();
    store.ok("POST", BOXES, &json!({ "metadata": { "name": "a" }, "field": zeroes(0) }));
    let mut slow = store.watch(BOXES, "");
    for round in 1..20 {
        store.ok("PATCH", &format!("{BOXES}/a"), &json!({ "field": zeroes(round) }));
    }
    let mut polls = iter::repeat_with(|| slow.try_next()).take(18);
    assert!(polls.any(|poll| poll == Poll::Ready(None)), "45 MB are held for 4 MB of JSON");
}
