use std::io;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::{from_value, json};
use steadyloop::{Context, Rate};
use steadyloop_kube::{ErrorKind, Logs, ObjectKey, condition, set_condition};

use crate::script::{Script, key, object, response, status, virtual_time};

fn ask_for_pause(script: &Script, code: u16, seconds: u32) {
    let mut answer = response(code, "busy");
    answer.headers_mut().insert("retry-after", seconds.into());
    script.answer_with(Ok(answer));
}

fn pod() -> Pod {
    from_value(object("web", 1, json!({}))).unwrap()
}

#[test]
fn retry_after_is_obeyed_stoppably_and_not_for_ever() {
    let ((script, client), (time, cx)) = (Script::with_client(), virtual_time());
    let get = |cx| client.api::<Pod>().get(cx, &key("web"));
    ask_for_pause(&script, 429, 3);
    ask_for_pause(&script, 503, 4);
    script.answer(200, json!(pod()));
    assert_eq!((get(&cx).unwrap(), time.elapsed().as_secs()), (Some(pod()), 7));

    ask_for_pause(&script, 429, 30);
    let impatient = cx.with_timeout(Duration::from_secs(1));
    assert_eq!(
        (get(&impatient).unwrap_err().kind(), time.elapsed().as_secs()),
        (ErrorKind::Stopped, 8)
    );

    ask_for_pause(&script, 429, 3600);
    assert_eq!(get(&cx).unwrap_err().retry_after(), Some(Duration::from_secs(3600)));
    (0..20).for_each(|_| ask_for_pause(&script, 429, 0));
    assert_eq!(get(&cx).unwrap_err().kind(), ErrorKind::TooManyRequests);
}

#[test]
fn retry_after_is_obeyed_on_any_5xx_except_for_a_version_that_is_too_new() {
    let ((script, client), (time, cx)) = (Script::with_client(), virtual_time());
    for code in [500, 502, 504] {
        ask_for_pause(&script, code, 1);
    }
    script.answer(200, json!(pod()));
    client.api().update(&cx, &pod()).unwrap();
    assert_eq!((script.take_calls().len(), time.elapsed().as_secs()), (4, 3));

    let mut too_new = status(504, "Timeout");
    too_new["details"] =
        json!({ "causes": [{ "reason": "ResourceVersionTooLarge" }], "retryAfterSeconds": 1 });
    script.answer(504, too_new);
    assert_eq!(client.api::<Pod>().list(&cx).unwrap_err().kind(), ErrorKind::Expired);
}

#[test]
fn a_json_patch_that_is_in_doubt_is_not_sent_again() {
    let ((script, client), (_, cx)) = (Script::with_client(), virtual_time());
    ask_for_pause(&script, 504, 1);
    let append = json!([{ "op": "add", "path": "/metadata/finalizers/-", "value": "a/b" }]);
    let patch = steadyloop_kube::Patch::Json(append);
    client.api::<Pod>().patch(&cx, &key("web"), patch).unwrap_err();
    assert_eq!(script.take_calls().len(), 1);
}

#[test]
fn a_create_is_sent_again_only_if_it_was_turned_away() {
    let ((script, client), (_, cx)) = (Script::with_client(), virtual_time());
    let create = || {
        let outcome = client.api().create(&cx, &pod());
        (outcome.err().map(|error| error.kind()), script.take_calls().len())
    };
    ask_for_pause(&script, 429, 1);
    script.answer(201, json!(pod()));
    assert_eq!(create(), (None, 2));
    for code in [500, 503, 504] {
        ask_for_pause(&script, code, 1);
        assert_eq!(create(), (Some(ErrorKind::Server), 1));
    }
    script.answer_with(Err(io::ErrorKind::TimedOut.into()));
    assert_eq!(create(), (Some(ErrorKind::Connection), 1));
}

#[test]
fn no_name_leads_to_another_path() {
    let ((script, client), (_, cx)) = (Script::with_client(), virtual_time());
    for bad in ["", ".", "..", "a/b", "%2e%2e", "a\0b"] {
        let error = client.api::<Pod>().delete(&cx, &key(bad)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{bad:?}");
    }
    assert!(client.api::<Pod>().within("../secrets").list(&cx).is_err());
    assert_eq!(script.take_calls(), [""; 0]);

    let _ = client.api::<Node>().get(&cx, &ObjectKey::cluster("a b?c#d"));
    let _ = client.with_namespace("shop").api::<Pod>().get(&cx, &ObjectKey::cluster("web"));
    let _ = client.api::<Pod>().fields("a=b&watch=1").list(&cx);
    let expected = [
        "GET /api/v1/nodes/a%20b%3Fc%23d",
        "GET /api/v1/namespaces/shop/pods/web",
        "GET /api/v1/pods?fieldSelector=a%3Db%26watch%3D1&limit=500",
    ];
    assert_eq!(script.take_calls(), expected);
}

#[test]
fn clones_share_one_rate_limit() {
    let ((_, client), (time, cx)) = (Script::with_client(), virtual_time());
    let client = client.with_rate(Rate::per_second(1.0).burst(2));
    for _ in 0..5 {
        let _ = client.clone().api::<Pod>().get(&cx, &key("web"));
    }
    assert_eq!(time.elapsed(), Duration::from_secs(3));
}

#[test]
fn an_answer_that_is_not_kubernetes_is_a_clear_error() {
    let ((script, client), (_, cx)) = (Script::with_client(), virtual_time());
    let get = || client.api::<Pod>().get(&cx, &key("web")).unwrap_err();
    script.answer_with(Ok(response(502, "<h1>Bad Gateway</h1>")));
    let expected =
        r#"cannot get pods default/web: the server answered 502: "<h1>Bad Gateway</h1>""#;
    assert_eq!(get().to_string(), expected);
    script.answer_with(Ok(response(200, "<h1>Sign in</h1>")));
    assert_eq!(get().kind(), ErrorKind::Decode);
}

#[test]
fn logs_come_line_by_line() {
    let ((script, client), (_, cx)) = (Script::with_client(), virtual_time());
    script.answer_stream(200, "one\n\ntwo");
    let which = Logs::new().container("main").follow();
    let lines = client.api().logs(&cx, &key("web"), &which).unwrap().map(Result::unwrap);
    assert_eq!(lines.collect::<Vec<_>>(), ["one", "", "two"]);
    let call = "GET /api/v1/namespaces/default/pods/web/log?container=main&follow=true";
    assert_eq!(script.take_calls(), [call]);
}

#[test]
fn a_transition_time_moves_only_with_the_status() {
    let (time, cx) = virtual_time();
    let mut conditions: Vec<Condition> = Vec::new();
    let mut set = |holds, reason| {
        time.advance(Duration::from_secs(10));
        let changed =
            set_condition(&mut conditions, condition(&cx, &pod(), "Ready", holds, reason, ""));
        (changed, conditions[0].last_transition_time.0.as_second() % 3600)
    };
    assert_eq!(set(false, "Starting"), (true, 10));
    assert_eq!(set(false, "Starting"), (false, 10));
    assert_eq!(set(false, "Waiting"), (true, 10));
    assert_eq!(set(true, "Up"), (true, 40));
}

#[test]
fn a_page_that_points_to_itself_ends_the_list() {
    let (script, client) = Script::with_client();
    (0..3).for_each(|_| {
        script.answer(200, json!({ "metadata": { "continue": "again" }, "items": [] }))
    });
    let error = client.api::<Pod>().list(&Context::background()).unwrap_err();
    assert!(error.to_string().starts_with("cannot list pods: a page points to itself"), "{error}");
    assert_eq!(script.take_calls().len(), 2);
}
