use std::sync::atomic::{AtomicU32, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use steadyloop::election::Lock;
use steadyloop::{Context, Stop, report};
use steadyloop_etcd::{Client, ErrorKind, LeaseLock};
use steadyloop_http::http::Response;

use crate::member::*;

fn healthy() -> Member {
    Member::start(|_| reply(at(7, json!({ "succeeded": true }))))
}

#[test]
fn a_write_moves_on_only_when_it_certainly_had_no_effect() {
    let cx = Context::background();
    for (message, moves_on) in [("no leader", true), ("request timed out", false)] {
        let (sick, well) = (Member::start(move |_| refuse(14, message)), healthy());
        let keys = client(&[&sick, &well]).build().unwrap().prefix("/");
        let outcome = keys.put(&cx, "a", "1").map_err(|error| error.is_outcome_unknown());
        assert_eq!(outcome, if moves_on { Ok(7) } else { Err(true) });
        assert_eq!(well.paths().len(), usize::from(moves_on));

        assert_eq!(keys.put(&cx, "a", "2").unwrap(), 7);
        assert_eq!(sick.paths().len(), 1, "the sick member was asked again");
    }
}

#[test]
fn a_read_passes_over_answers_that_are_not_etcds() {
    let page = Member::start(|_| Response::builder().status(502).body("<html>".into()).unwrap());
    let (stranger, well) = (Member::start(|_| reply(json!({}))), healthy());
    let get =
        |members| client(members).build().unwrap().prefix("/").get(&Context::background(), "a");
    let (all, bad) = ([&page, &stranger, &well], [&stranger, &page]);
    assert_eq!(get(&all).unwrap(), None);
    let error = get(&bad).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    let text = error.to_string();
    assert!(text.starts_with("cannot read \"/a\"") && text.contains(&page.url), "{text}");
}

#[test]
fn an_election_in_etcd_is_waited_for() {
    let asked = AtomicU32::new(0);
    let member = Member::start(move |_| match asked.fetch_add(1, Ordering::SeqCst) {
        0 | 1 => refuse(14, "no leader"),
        _ => reply(at(7, json!({ "succeeded": true }))),
    });
    let keys = client(&[&member]).build().unwrap().prefix("/");
    assert_eq!(keys.put(&Context::background(), "a", "1").unwrap(), 7);
}

#[test]
fn a_stop_ends_a_write_to_a_frozen_member_with_its_outcome_unknown() {
    let ((trigger, stop), (thaw, thawed)) = (Stop::new(), Stop::new());
    let member = Member::start(move |_| {
        trigger.stop();
        thawed.wait();
        Response::default()
    });
    let error = client(&[&member]).build().unwrap().prefix("/").delete(&Context::new(&stop), "a");
    thaw.stop();
    let error = error.unwrap_err();
    assert_eq!((error.kind(), error.is_outcome_unknown()), (ErrorKind::Stopped, true));
}

#[test]
fn an_expired_token_is_replaced_once_and_then_kept() {
    let logins = AtomicU32::new(0);
    let member = Member::start(move |call| match (&*call.path, call.token.as_deref()) {
        ("auth/authenticate", None) => {
            reply(json!({ "token": logins.fetch_add(1, Ordering::SeqCst).to_string() }))
        }
        (_, None) => refuse(3, "user name is empty"),
        ("kv/txn", Some("0")) => refuse(16, "invalid auth token"),
        _ => reply(at(7, json!({ "succeeded": true }))),
    });
    let keys = client(&[&member]).login("me", "secret").build().unwrap().prefix("/");
    let cx = Context::background();
    keys.get(&cx, "a").unwrap();
    assert_eq!(member.paths(), ["kv/range", "auth/authenticate", "kv/range"]);
    keys.put(&cx, "a", "1").unwrap();
    keys.put(&cx, "a", "2").unwrap();
    assert_eq!(member.paths(), ["kv/txn", "auth/authenticate", "kv/txn", "kv/txn"]);
}

#[test]
fn a_lock_of_format_1_keeps_opening() {
    let stored = |key: &str, value: &str| {
        let mut pair = pair(key, 7);
        pair["value"] = BASE64_STANDARD.encode(value).into();
        json!({ "response_range": at(7, json!({ "kvs": [pair] })) })
    };
    let term = stored("/locks/term/a", r#"{"format":1,"term":41,"durationMs":15000}"#);
    let ranges = [term, stored("/locks/holder/a", "first")];
    let member = Member::start(move |_| reply(at(7, json!({ "responses": ranges }))));
    let lock = LeaseLock::new(&client(&[&member]).build().unwrap(), "/locks/");
    let record = lock.read("a", &Context::background()).unwrap().unwrap();
    assert_eq!(record.holder.as_deref(), Some("first"));
    assert_eq!((record.term, record.duration.as_secs()), (41, 15));
}

#[test]
fn a_lock_in_another_format_is_an_error_that_names_its_key() {
    let range = |kvs| json!({ "response_range": at(7, json!({ "kvs": kvs })) });
    let ranges = [range(vec![pair("/locks/term/a", 7)]), range(vec![])];
    let member = Member::start(move |_| reply(at(7, json!({ "responses": ranges }))));
    let lock = LeaseLock::new(&client(&[&member]).build().unwrap(), "/locks/");
    let error = lock.read("a", &Context::background()).unwrap_err().to_string();
    assert!(error.contains("\"/locks/term/a\" is not a lock"), "{error}");
    assert_eq!(lock.list("", &Context::background()).unwrap(), []);
}

#[test]
fn bad_settings_are_refused_without_quoting_secrets() {
    let builder = |endpoint: &str| Client::builder([endpoint]).login("me", "secret");
    for (builder, complaint) in [
        (Client::builder(Vec::<String>::new()), "no etcd endpoint"),
        (builder(""), "number 1 is not"),
        (builder("unix://socket"), "number 1 is not"),
        (builder("http://127.0.0.1:99999"), "number 1 is not"),
        (builder("http://me:secret@127.0.0.1"), "holds a user name"),
        (builder("http://127.0.0.1").roots("x"), "TLS settings were given"),
        (builder("127.0.0.1:1").certificate("secret", "secret"), "BEGIN CERTIFICATE"),
    ] {
        let shown = format!("{builder:?}");
        let error = builder.build().unwrap_err();
        let shown = format!("{shown} {error:?} {}", report(&error));
        assert!(shown.contains(complaint) && !shown.contains("secret"), "{shown}");
    }
}

#[test]
fn a_write_passes_over_a_member_that_turns_it_away_unread() {
    for (code, message) in [
        (9, "rpc not supported for learner"),
        (14, "rpc not supported for learner"),
        (9, "not capable"),
        (14, "not capable"),
        (8, "too many requests"),
    ] {
        let (sick, well) = (Member::start(move |_| refuse(code, message)), healthy());
        let keys = client(&[&sick, &well]).build().unwrap().prefix("/");
        for value in ["1", "2"] {
            assert_eq!(keys.put(&Context::background(), "a", value).unwrap(), 7);
        }
        assert_eq!(sick.paths().len(), 1, "{code} {message}");
    }
}

#[test]
fn a_read_passes_over_a_member_that_is_shutting_down() {
    let closing = Member::start(|_| refuse(1, "grpc: the client connection is closing"));
    let well = healthy();
    let keys = client(&[&closing, &well]).build().unwrap().prefix("/");
    assert_eq!(keys.get(&Context::background(), "a").unwrap(), None);
}

#[test]
fn an_overloaded_cluster_is_waited_for() {
    let asked = AtomicU32::new(0);
    let member = Member::start(move |_| match asked.fetch_add(1, Ordering::SeqCst) {
        0 | 1 => refuse(8, "too many requests"),
        _ => reply(at(7, json!({ "succeeded": true }))),
    });
    let keys = client(&[&member]).build().unwrap().prefix("/");
    assert_eq!(keys.put(&Context::background(), "a", "1").unwrap(), 7);
}

#[test]
fn a_write_that_only_learners_refused_has_a_known_outcome() {
    let learner = Member::start(|_| refuse(9, "rpc not supported for learner"));
    let keys = client(&[&learner]).build().unwrap().prefix("/");
    let error = keys.put(&Context::background(), "a", "1").unwrap_err();
    assert_eq!((error.kind(), error.is_outcome_unknown()), (ErrorKind::Unavailable, false));
}

/// etcd stores the write that fills its database, and then reports the error.
#[test]
fn a_write_to_a_full_database_is_not_repeated() {
    let (full, well) = (Member::start(|_| refuse(8, "mvcc: database space exceeded")), healthy());
    let keys = client(&[&full, &well]).build().unwrap().prefix("/");
    assert!(keys.put(&Context::background(), "a", "1").unwrap_err().is_outcome_unknown());
    assert_eq!(well.paths().len(), 0);
}
