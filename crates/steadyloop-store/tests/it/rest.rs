//! Requests in few words.

use std::task::Poll;

use serde_json::{Value, json};
use steadyloop::{ManualClock, Random};
use steadyloop_store::http::{Request, Response};
use steadyloop_store::{Body, Options, Store, Watch};

pub(crate) const MAPS: &str = "/api/v1/namespaces/default/configmaps";

pub(crate) fn options() -> Options {
    Options::new(ManualClock::new().clock(), Random::seeded(1))
}

pub(crate) fn config_map(name: &str) -> Value {
    json!({ "metadata": { "name": name, "labels": { "name": name } } })
}

pub(crate) trait Rest {
    fn raw(&self, method: &str, path: &str, media_type: &str, body: Vec<u8>) -> Response<Body>;

    fn send(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let media_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        decode(self.raw(method, path, media_type, body.to_string().into()))
    }

    #[track_caller]
    fn ok(&self, method: &str, path: &str, body: &Value) -> Value {
        let (code, answer) = self.send(method, path, body);
        assert!(code < 300, "{method} {path}: {answer}");
        answer
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.ok("GET", path, &Value::Null)
    }

    fn watch(&self, path: &str, query: &str) -> Watch {
        match self.raw("GET", &format!("{path}?watch=1&{query}"), "", Vec::new()).into_body() {
            Body::Watch(watch) => watch,
            Body::Bytes(bytes) => panic!("{}", String::from_utf8_lossy(&bytes)),
        }
    }
}

impl Rest for Store {
    fn raw(&self, method: &str, path: &str, media_type: &str, body: Vec<u8>) -> Response<Body> {
        let header = if method == "GET" { "accept" } else { "content-type" };
        let request = Request::builder().method(method).uri(path).header(header, media_type);
        self.handle(&request.body(body).unwrap())
    }
}

pub(crate) fn decode(response: Response<Body>) -> (u16, Value) {
    let Body::Bytes(bytes) = response.body() else { panic!("the answer is a watch") };
    (response.status().as_u16(), serde_json::from_slice(bytes).unwrap())
}

/// The events that are ready, each as its type and the object's name, version or code.
pub(crate) fn drain(watch: &mut Watch) -> Vec<String> {
    let mut events = Vec::new();
    while let Poll::Ready(Some(line)) = watch.try_next() {
        let event: Value = serde_json::from_slice(&line).unwrap();
        let (object, metadata) = (&event["object"], &event["object"]["metadata"]);
        let subject = metadata["name"].as_str().or(metadata["resourceVersion"].as_str());
        let subject = subject.map_or_else(|| object["code"].to_string(), String::from);
        events.push(format!("{} {subject}", event["type"].as_str().unwrap()));
    }
    events
}
