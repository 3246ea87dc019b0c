use std::collections::VecDeque;

use http::Request;
use parking_lot::Mutex;
use serde_json::json;
use steadyloop::ManualClock;

use super::*;
use crate::call::Target;

const DEAD_WEBHOOK: &str = r#"Internal error occurred: failed calling webhook "a.example": EOF"#;
const DENIAL: &str = r#"admission webhook "a.example" denied the request: busy"#;

/// Gives its answers in order, and then refuses to connect.
struct Answers(Mutex<VecDeque<Response<Vec<u8>>>>);

impl Transport for Answers {
    fn send(&self, _: &Context, _: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        self.0.lock().pop_front().ok_or_else(|| io::ErrorKind::ConnectionRefused.into())
    }

    fn stream(&self, _: &Context, _: Request<Vec<u8>>) -> io::Result<Response<Box<dyn Lines>>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn status(code: u16, message: &str) -> Response<Vec<u8>> {
    let body = json!({ "kind": "Status", "status": "Failure", "message": message });
    Response::builder().status(code).body(body.to_string().into()).unwrap()
}

fn try_later(code: u16) -> Response<Vec<u8>> {
    let mut response = status(code, "try later");
    response.headers_mut().insert(RETRY_AFTER, 1.into());
    response
}

fn is_in_doubt(verb: Verb, answers: impl Into<VecDeque<Response<Vec<u8>>>>) -> bool {
    let time = ManualClock::new();
    time.skip_sleeps();
    let cx = Context::background().with_clock(time.clock());
    let transport = Arc::new(Answers(Mutex::new(answers.into())));
    let connection = Connection { transport: transport.clone(), limiter: None };
    let failure = connection.send(&cx, &Call::new(verb, Target::Path("/"))).unwrap_err();
    assert!(transport.0.lock().is_empty(), "an answer was not asked for");
    failure.is_in_doubt
}

#[test]
fn a_5xx_is_in_doubt_unless_admission_stopped_the_write() {
    for (code, message, expected) in [
        (500, DEAD_WEBHOOK, false),
        (500, DENIAL, false),
        (503, DENIAL, false),
        (500, "Internal error occurred: resource quota evaluation timed out", false),
        (500, "conversion webhook for example.com/v1, Kind=Dial failed: EOF", true),
        (500, &format!("conversion webhook for example.com/v1 failed: {DEAD_WEBHOOK}"), true),
        (500, "Internal error occurred: etcdserver: leader changed", true),
        (500, "etcdserver: request timed out", true),
        (504, "Timeout: request did not complete within requested timeout", true),
        (502, "", true),
        (403, "forbidden", false),
    ] {
        for verb in [Verb::Create, Verb::Update, Verb::Patch] {
            assert_eq!(is_in_doubt(verb, [status(code, message)]), expected, "{verb:?} {message}");
        }
    }
    assert!(is_in_doubt(Verb::Delete, [status(500, DEAD_WEBHOOK)]));
}

#[test]
fn an_earlier_attempt_in_doubt_keeps_the_call_in_doubt() {
    assert!(is_in_doubt(Verb::Update, [try_later(503), status(409, "conflict")]));
    assert!(is_in_doubt(Verb::Delete, [try_later(503), try_later(429), status(404, "gone")]));
    assert!(is_in_doubt(Verb::Patch, [try_later(503), status(500, DEAD_WEBHOOK)]));
    assert!(is_in_doubt(Verb::Patch, [try_later(503)]));
    assert!(!is_in_doubt(Verb::Update, [try_later(429), status(409, "conflict")]));
}
