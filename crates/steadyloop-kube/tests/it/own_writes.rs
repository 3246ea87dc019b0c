//! After a write, a key runs again only once the cache shows it.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use steadyloop::crossbeam_channel::unbounded;
use steadyloop::{Context, Manager, ManualClock, Source, source};
use steadyloop_kube::{Api, Metadata, Patch};

use crate::script::{Closures, Script, key, object, reconciled, status};

#[derive(Debug, PartialEq)]
enum NextRun {
    AtOnce,
    AfterTheWatch,
    AfterAList,
}

/// One reconcile makes `write`, with a cache of `narrowed` that has the pod `old`. The server gives
/// `answers`, and its watch later shows `shown`.
struct Case {
    narrowed: fn(Api<Metadata<Pod>>) -> Api<Metadata<Pod>>,
    write: fn(&Api<Pod>, &Context),
    answers: Vec<io::Result<(u16, Value)>>,
    shown: Vec<(&'static str, Value)>,
}

impl Default for Case {
    fn default() -> Self {
        Self {
            narrowed: |all| all.within("default"),
            write: |pods, cx| drop(pods.patch(cx, &key("old"), Patch::Merge(json!({})))),
            answers: Vec::new(),
            shown: Vec::new(),
        }
    }
}

impl Case {
    fn next_run(self) -> NextRun {
        let (script, client) = Script::with_client();
        script.list(1, &[old(1, json!({}))]);
        for answer in self.answers {
            script.answer_with(
                answer.map(|(code, it)| crate::script::response(code, &it.to_string())),
            );
        }
        script.list(1, &[]);
        let (cache, (poke, pokes)) = ((self.narrowed)(client.api()).informer(), unbounded());
        let has_written = AtomicBool::new(false);
        let sources = || Source::from_iter([cache.read_only(), source::channel(pokes.clone())]);
        let manager = Manager::new().controller(Closures(sources, |cx: &Context| {
            if !has_written.swap(true, Ordering::Relaxed) {
                (self.write)(&client.api(), cx);
                poke.send(key("owner")).unwrap();
            }
            Ok(())
        }));
        let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
        poke.send(key("owner")).unwrap();
        let ran_again = reconciled(&stepper, 1).len() == 2;
        if script.take_calls().iter().filter(|call| call.contains("limit=")).count() > 1 {
            assert!(ran_again);
            return NextRun::AfterAList;
        }
        if ran_again {
            return NextRun::AtOnce;
        }
        let count = self.shown.len();
        for (index, (change, object)) in self.shown.into_iter().enumerate() {
            script.show("/api/v1/namespaces/default/pods", change, object);
            assert_eq!(reconciled(&stepper, 0).len(), usize::from(index + 1 == count));
        }
        assert!(count > 0, "the key is still parked");
        NextRun::AfterTheWatch
    }
}

fn old(version: u64, more: Value) -> Value {
    object("old", version, more)
}

fn delete(pods: &Api<Pod>, cx: &Context) {
    pods.delete(cx, &key("old")).unwrap();
}

#[test]
fn a_lagging_watch_holds_the_key_until_it_reaches_the_write() {
    let answers = vec![Ok((200, old(3, json!({}))))];
    let shown = vec![("MODIFIED", old(2, json!({}))), ("MODIFIED", old(3, json!({})))];
    assert_eq!(Case { answers, shown, ..Case::default() }.next_run(), NextRun::AfterTheWatch);
}

#[test]
fn a_deletion_that_returns_no_version_is_waited_for() {
    let success = json!({ "status": "Success", "metadata": {}, "details": { "uid": "old" } });
    for answer in [success, old(1, json!({}))] {
        let shown = vec![("MODIFIED", old(2, json!({}))), ("DELETED", old(3, json!({})))];
        let case =
            Case { write: delete, answers: vec![Ok((200, answer))], shown, ..Case::default() };
        assert_eq!(case.next_run(), NextRun::AfterTheWatch);
    }
}

#[test]
fn an_object_that_is_only_marked_is_not_expected_to_go() {
    for holder in [json!({ "finalizers": ["a"] }), json!({ "deletionGracePeriodSeconds": 30 })] {
        let mut marked = old(2, holder);
        marked["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        let (answers, shown) = (vec![Ok((200, marked.clone()))], vec![("MODIFIED", marked)]);
        let case = Case { write: delete, answers, shown, ..Case::default() };
        assert_eq!(case.next_run(), NextRun::AfterTheWatch);
    }
}

#[test]
fn removing_the_last_finalizer_is_a_deletion() {
    let answers = vec![Ok((200, old(1, json!({ "deletionTimestamp": "2026-01-01T00:00:00Z" }))))];
    let shown = vec![("DELETED", old(2, json!({})))];
    assert_eq!(Case { answers, shown, ..Case::default() }.next_run(), NextRun::AfterTheWatch);
}

#[test]
fn a_write_that_the_informer_filters_out_is_not_waited_for() {
    let narrowings: [fn(Api<_>) -> Api<_>; 3] = [
        |all| all.within("other"),
        |all| all.labels("app=web".parse().unwrap()),
        |all| all.fields("metadata.namespace==default,spec.nodeName!="),
    ];
    for narrowed in narrowings {
        let mut created = object("new", 2, json!({}));
        created["spec"] = json!({});
        let write = |pods: &Api<Pod>, cx: &Context| drop(pods.create(cx, &Pod::default()));
        let case = Case { narrowed, write, answers: vec![Ok((201, created))], shown: vec![] };
        assert_eq!(case.next_run(), NextRun::AtOnce);
    }
}

#[test]
fn a_write_that_takes_an_object_out_of_the_filter_waits_for_it_to_leave() {
    let case = Case {
        narrowed: |all| all.within("default").labels("!released".parse().unwrap()),
        answers: vec![Ok((200, old(2, json!({ "labels": { "released": "" } }))))],
        shown: vec![("DELETED", old(2, json!({})))],
        ..Case::default()
    };
    assert_eq!(case.next_run(), NextRun::AfterTheWatch);
}

#[test]
fn a_binding_is_read_back_rather_than_listed() {
    let case = Case {
        write: |pods, cx| drop(pods.create_subresource(cx, &key("old"), "binding", &json!({}))),
        answers: vec![Ok((201, json!({ "status": "Success" }))), Ok((200, old(2, json!({}))))],
        shown: vec![("MODIFIED", old(2, json!({})))],
        ..Case::default()
    };
    assert_eq!(case.next_run(), NextRun::AfterTheWatch);
}

fn timed_out() -> io::Result<(u16, Value)> {
    Err(io::ErrorKind::TimedOut.into())
}

#[test]
fn a_failure_that_stored_nothing_is_not_waited_for() {
    for answer in [Err(io::ErrorKind::ConnectionRefused.into()), Ok((409, status(409, "Conflict")))]
    {
        assert_eq!(Case { answers: vec![answer], ..Case::default() }.next_run(), NextRun::AtOnce);
    }
}

#[test]
fn a_named_write_in_doubt_waits_for_the_version_that_a_read_finds() {
    let create = |pods: &Api<Pod>, cx: &Context| {
        drop(pods.create(cx, &serde_json::from_value(old(0, json!({}))).unwrap()));
    };
    for write in [Case::default().write, create] {
        for failure in [timed_out(), Ok((504, status(504, "Timeout")))] {
            let answers = vec![failure, Ok((200, old(3, json!({}))))];
            let shown = vec![("MODIFIED", old(2, json!({}))), ("MODIFIED", old(3, json!({})))];
            let case = Case { write, answers, shown, ..Case::default() };
            assert_eq!(case.next_run(), NextRun::AfterTheWatch);
        }
    }
}

#[test]
fn a_write_in_doubt_that_was_not_stored_is_retried_after_one_read() {
    let answers = vec![timed_out(), Ok((200, old(1, json!({}))))];
    assert_eq!(Case { answers, ..Case::default() }.next_run(), NextRun::AtOnce);
}

#[test]
fn an_object_that_a_read_finds_gone_or_not_selected_must_leave_the_cache() {
    let mut bound = old(9, json!({}));
    bound["spec"] = json!({ "nodeName": "a" });
    let released = old(9, json!({ "labels": { "released": "" } }));
    for found in [(404, status(404, "NotFound")), (200, released), (200, bound)] {
        let case = Case {
            narrowed: |all| {
                all.within("default").labels("!released".parse().unwrap()).fields("spec.nodeName=")
            },
            answers: vec![timed_out(), Ok(found)],
            shown: vec![("DELETED", old(2, json!({})))],
            ..Case::default()
        };
        assert_eq!(case.next_run(), NextRun::AfterTheWatch);
    }
}

#[test]
fn a_read_back_that_fails_is_repeated_rather_than_listed() {
    let bound = Ok((201, json!({ "status": "Success" })));
    let case = Case {
        write: |pods, cx| drop(pods.create_subresource(cx, &key("old"), "binding", &json!({}))),
        answers: vec![bound, timed_out(), timed_out(), Ok((200, old(2, json!({}))))],
        shown: vec![("MODIFIED", old(2, json!({})))],
        ..Case::default()
    };
    assert_eq!(case.next_run(), NextRun::AfterTheWatch);
}

#[test]
fn a_list_settles_a_write_that_has_no_name_or_may_not_be_read() {
    let write = |pods: &Api<Pod>, cx: &Context| drop(pods.create(cx, &Pod::default()));
    let unnamed = Case { write, answers: vec![timed_out()], ..Case::default() };
    assert_eq!(unnamed.next_run(), NextRun::AfterAList);
    for code in [403, 405] {
        let answers = vec![timed_out(), Ok((code, status(code, "Refused")))];
        assert_eq!(Case { answers, ..Case::default() }.next_run(), NextRun::AfterAList);
    }
}

#[test]
fn a_source_hears_of_writes_after_its_informer_was_dropped() {
    let (script, client) = Script::with_client();
    script.list(1, &[]);
    script.answer(200, old(2, json!({})));
    let (poke, pokes) = unbounded();
    let sources = || {
        Source::from_iter([client.informer::<Pod>().read_only(), source::channel(pokes.clone())])
    };
    let manager = Manager::new().controller(Closures(sources, |cx: &Context| {
        (Case::default().write)(&client.api(), cx);
        Ok(())
    }));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    for runs in [1, 0] {
        poke.send(key("owner")).unwrap();
        assert_eq!(reconciled(&stepper, 0).len(), runs);
    }
    script.show("/api/v1/pods", "ADDED", old(2, json!({})));
    assert_eq!(reconciled(&stepper, 0).len(), 1);
    assert!(client.informer::<Pod>().get(&key("old")).unwrap().is_some());
}
