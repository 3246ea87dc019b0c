//! Resource versions that go back, expire or are not numbers.

use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use steadyloop::{Context, Manager, ManualClock};
use steadyloop_kube::{Object, Patch};

use crate::caches::{PODS, manager_of, names, pod};
use crate::script::{Closures, Script, key, object, reconciled, status};

const FULL_LIST: &str = "GET /api/v1/pods?limit=500";
const PROBE: &str = "GET /api/v1/pods?limit=1";

fn page(version: &str, token: &str, items: &[Value]) -> Value {
    json!({ "metadata": { "resourceVersion": version, "continue": token }, "items": items })
}

fn pod_at(name: &str, version: &str) -> Value {
    object(name, 0, json!({ "resourceVersion": version }))
}

#[test]
fn a_restored_server_whose_watch_stays_silent_is_noticed() {
    let (script, client) = Script::with_client();
    script.list(100, &[pod("lost", 100)]);
    script.answer_stream(200, "");
    (0..100).for_each(|_| script.list(5, &[pod("restored", 5)]));
    let pods = client.informer();
    let manager = manager_of(&pods);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(reconciled(&stepper, 29), ["default/lost"]);
    assert_eq!(reconciled(&stepper, 20), ["default/lost", "default/restored"]);
    assert_eq!(names(pods.list().unwrap()), ["restored"]);
}

#[test]
fn one_lagging_server_changes_nothing() {
    let (script, client) = Script::with_client();
    script.list(100, &[pod("web", 100)]);
    script.answer_stream(200, "");
    (0..4).for_each(|_| script.list(5, &[pod("deleted-long-ago", 5)]));
    script.list(101, &[pod("web", 100)]);
    let pods = client.informer();
    let manager = manager_of(&pods);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(reconciled(&stepper, 120), ["default/web"]);
    assert_eq!(script.take_calls(), [FULL_LIST, PROBE, FULL_LIST, FULL_LIST, FULL_LIST, FULL_LIST]);
    assert_eq!(names(pods.list().unwrap()), ["web"]);
}

#[test]
fn a_broken_watch_costs_a_read_of_one_object_and_a_healthy_one_nothing() {
    let added = json!({ "type": "ADDED", "object": pod("web", 2) });
    for (code, stream, expected) in [
        (200, format!("{added}\n"), &[FULL_LIST][..]),
        (200, format!("{added}\n{{\"type"), &[FULL_LIST, PROBE]),
        (503, String::new(), &[FULL_LIST, PROBE]),
    ] {
        let (script, client) = Script::with_client();
        script.list(1, &[]);
        script.answer_stream(code, &stream);
        script.list(2, &[]);
        let pods = client.informer();
        reconciled(&manager_of(&pods).stepper(1, &ManualClock::new(), 1).unwrap(), 60);
        assert_eq!(script.take_calls(), expected, "{stream}");
    }
}

fn expire_a_token(script: &Script) {
    script.answer(200, page("2", "more", &[pod("deleted", 1), pod("kept", 2)]));
    script.answer(410, status(410, "Expired"));
    script.list(4, &[pod("kept", 2), pod("last", 3)]);
}

#[test]
fn a_list_whose_token_expires_is_read_in_one_piece() {
    let (script, client) = Script::with_client();
    script.list(1, &[pod("earlier", 1)]);
    expire_a_token(&script);
    let listed = client.api::<Pod>().within_each(["a", "b"]).list(&Context::background()).unwrap();
    let listed: Vec<_> = listed.iter().map(|pod| pod.key().name().to_owned()).collect();
    assert_eq!(listed, ["earlier", "kept", "last"]);
    assert_eq!(script.take_calls()[3], "GET /api/v1/namespaces/b/pods");
}

#[test]
fn an_informer_whose_token_expires_lists_in_one_piece_once() {
    let (script, client) = Script::with_client();
    expire_a_token(&script);
    let pods = client.informer();
    let manager = manager_of(&pods);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(reconciled(&stepper, 1), ["default/kept", "default/last"]);
    script.show(PODS, "ERROR", status(410, "Expired"));
    script.list(5, &[]);
    reconciled(&stepper, 1);
    assert_eq!(script.take_calls()[2..], ["GET /api/v1/pods", FULL_LIST]);
}

#[test]
fn an_informer_works_on_versions_that_are_not_numbers() {
    for [listed, first, second] in [["", "7", "3"], ["x", "z", "y"], ["", "", ""]] {
        let (script, client) = Script::with_client();
        script.answer(200, page(listed, "", &[pod_at("a", first), pod_at("b", first)]));
        let pods = client.informer();
        let manager = manager_of(&pods);
        let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
        assert_eq!(reconciled(&stepper, 0), ["default/a", "default/b"]);
        let watch = script.take_requests().pop().unwrap().uri().to_string();
        let from = watch.split_once("resourceVersion=").map_or("", |(_, rest)| &rest[..1]);
        assert_eq!(from, listed);

        script.show(PODS, "ADDED", pod_at("c", first));
        script.show(PODS, "DELETED", pod_at("b", second));
        assert_eq!(reconciled(&stepper, 0), ["default/b", "default/c"]);

        // No version says where the watch broke off, so it is followed by a list.
        script.show(PODS, "ERROR", status(500, "InternalError"));
        script.answer(200, page(listed, "", &[pod_at("a", first), pod_at("d", second)]));
        assert_eq!(reconciled(&stepper, 5), ["default/c", "default/d"]);
        assert_eq!(names(pods.list().unwrap()), ["a", "d"]);
    }
}

#[test]
fn an_event_whose_version_is_not_a_number_is_not_lost() {
    let (script, client) = Script::with_client();
    script.list(9, &[]);
    script.show(PODS, "ADDED", pod_at("a", "x"));
    script.answer(200, page("9", "", &[pod_at("a", "x")]));
    let pods = client.informer();
    let manager = manager_of(&pods);
    assert_eq!(reconciled(&manager.stepper(1, &ManualClock::new(), 1).unwrap(), 1), ["default/a"]);
}

#[test]
fn a_write_waits_for_a_list_where_versions_are_not_numbers() {
    let (script, client) = Script::with_client();
    script.answer(200, page("", "", &[pod("a", 1)]));
    script.answer(200, pod("a", 2));
    script.answer(200, page("", "", &[pod("a", 2)]));
    let pods = client.informer::<Pod>();
    let has_written = AtomicBool::new(false);
    let write_once = |cx: &Context| {
        if !has_written.swap(true, Ordering::Relaxed) {
            client.api::<Pod>().patch(cx, &key("a"), Patch::Merge(json!({})))?;
        }
        Ok(())
    };
    let manager = Manager::new().controller(Closures(|| pods.keys(), write_once));
    assert_eq!(reconciled(&manager.stepper(1, &ManualClock::new(), 1).unwrap(), 0).len(), 2);
    assert_eq!(script.take_calls().last().unwrap(), FULL_LIST);
}

#[test]
fn an_answer_that_is_no_list_does_not_empty_the_cache() {
    let (script, client) = Script::with_client();
    script.list(1, &[pod("web", 1)]);
    script.show(PODS, "ERROR", status(410, "Expired"));
    script.answer(200, json!({ "status": "ok" }));
    let pods = client.informer();
    let manager = manager_of(&pods);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    reconciled(&stepper, 5);
    assert_eq!(names(pods.list().unwrap()), ["web"]);
}

#[test]
fn an_answer_that_is_no_list_is_no_empty_list() {
    let (script, client) = Script::with_client();
    script.answer(200, json!({ "status": "ok" }));
    let error = client.api::<Pod>().list(&Context::background()).unwrap_err();
    assert!(error.to_string().contains("not a list"), "{error}");
}

#[test]
fn one_answer_with_no_version_neither_empties_the_cache_nor_makes_versions_opaque() {
    let (script, client) = Script::with_client();
    script.list(1, &[pod("web", 1)]);
    script.show(PODS, "BOOKMARK", json!({ "metadata": {} }));
    script.show(PODS, "ERROR", status(410, "Expired"));
    script.answer(200, json!({ "items": [] }));
    script.list(7, &[pod("web", 1)]);
    let pods = client.informer();
    let manager = manager_of(&pods);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(reconciled(&stepper, 5), ["default/web"]);
    assert_eq!(names(pods.list().unwrap()), ["web"]);
}

#[test]
fn a_kind_with_no_version_and_no_watch_is_listed_again() {
    let (script, client) = Script::with_client();
    script.answer(200, page("", "", &[pod_at("a", "")]));
    script.answer_stream(405, "");
    script.answer(200, page("", "", &[pod_at("b", "")]));
    let pods = client.informer();
    let manager = manager_of(&pods);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    reconciled(&stepper, 5);
    assert_eq!(names(pods.list().unwrap()), ["b"]);
}

#[test]
fn a_watch_that_sends_the_listed_objects_again_queues_only_the_changed_ones() {
    let (script, client) = Script::with_client();
    script.answer(200, page("", "", &[pod_at("a", "1"), pod_at("b", "1")]));
    let pods = client.informer();
    let manager = manager_of(&pods);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    reconciled(&stepper, 0);
    script.show(PODS, "ADDED", pod_at("a", "1"));
    script.show(PODS, "ADDED", pod_at("b", "2"));
    assert_eq!(reconciled(&stepper, 0), ["default/b"]);
}

#[test]
fn a_forbidden_check_for_a_restore_gives_way_to_a_list() {
    let (script, client) = Script::with_client();
    script.list(1, &[]);
    script.answer_stream(503, "");
    script.answer(403, status(403, "Forbidden"));
    script.list(2, &[pod("web", 2)]);
    let pods = client.informer();
    let manager = manager_of(&pods);
    assert_eq!(
        reconciled(&manager.stepper(1, &ManualClock::new(), 1).unwrap(), 5),
        ["default/web"]
    );
    assert_eq!(script.take_calls(), [FULL_LIST, PROBE, FULL_LIST]);
}

#[test]
fn a_write_to_a_restored_server_before_the_watch_is_back_is_not_taken_as_seen() {
    let (script, client) = Script::with_client();
    script.list(100, &[pod("a", 100)]);
    script.answer_stream(503, "");
    script.answer(200, pod("a", 6));
    (0..100).for_each(|_| script.list(6, &[pod("a", 6)]));
    let pods = client.informer::<Pod>();
    let has_written = AtomicBool::new(false);
    let write_once = |cx: &Context| {
        if !has_written.swap(true, Ordering::Relaxed) {
            client.api::<Pod>().patch(cx, &key("a"), Patch::Merge(json!({})))?;
        }
        Ok(())
    };
    let manager = Manager::new().controller(Closures(|| pods.keys(), write_once));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    let parked = || manager.handle().snapshot().controllers[0].parked.len();
    assert_eq!((reconciled(&stepper, 20).len(), parked()), (1, 1));
    reconciled(&stepper, 60);
    assert_eq!(parked(), 0);
}
