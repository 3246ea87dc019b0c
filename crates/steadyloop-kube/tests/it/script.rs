//! A server that says only what a test has told it to, and a controller made of closures.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use steadyloop::step::Stepper;
use steadyloop::{Action, Context, Controller, ManualClock, Source, Sources};
use steadyloop_kube::transport::http::{Request, Response};
use steadyloop_kube::transport::{Lines, Transport, lines_of};
use steadyloop_kube::{Client, Error, ObjectKey, Result};

type Answer = io::Result<Response<Vec<u8>>>;

#[derive(Clone, Default)]
pub(crate) struct Script(Arc<Mutex<ScriptState>>);

#[derive(Default)]
struct ScriptState {
    answers: VecDeque<Answer>,
    stream_answers: VecDeque<Response<Vec<u8>>>,
    /// By the path of the watch that is to show them.
    events: BTreeMap<String, VecDeque<Vec<u8>>>,
    requests: Vec<Request<Vec<u8>>>,
}

impl Script {
    pub(crate) fn with_client() -> (Self, Client) {
        let script = Self::default();
        (script.clone(), Client::new(script))
    }

    pub(crate) fn answer(&self, code: u16, body: Value) {
        self.answer_with(Ok(response(code, &body.to_string())));
    }

    pub(crate) fn answer_with(&self, answer: Answer) {
        self.0.lock().answers.push_back(answer);
    }

    pub(crate) fn list(&self, version: u64, items: &[Value]) {
        let metadata = json!({ "resourceVersion": version.to_string() });
        self.answer(200, json!({ "metadata": metadata, "items": items }));
    }

    /// The next stream gets this whole answer, and not events.
    pub(crate) fn answer_stream(&self, code: u16, body: &str) {
        self.0.lock().stream_answers.push_back(response(code, body));
    }

    pub(crate) fn show(&self, path: &str, change: &str, object: Value) {
        let line = json!({ "type": change, "object": object }).to_string();
        self.0.lock().events.entry(path.to_owned()).or_default().push_back(line.into());
    }

    /// The requests since the last call.
    pub(crate) fn take_requests(&self) -> Vec<Request<Vec<u8>>> {
        std::mem::take(&mut self.0.lock().requests)
    }

    /// The same as `METHOD URI`, without the watches.
    pub(crate) fn take_calls(&self) -> Vec<String> {
        let calls =
            self.take_requests().into_iter().map(|it| format!("{} {}", it.method(), it.uri()));
        calls.filter(|call| !call.contains("watch=true")).collect()
    }

    pub(crate) fn take_bodies(&self) -> Vec<Value> {
        self.take_requests().iter().map(|it| serde_json::from_slice(it.body()).unwrap()).collect()
    }
}

impl Transport for Script {
    fn send(&self, _: &Context, request: Request<Vec<u8>>) -> Answer {
        let mut state = self.0.lock();
        state.requests.push(request);
        state.answers.pop_front().unwrap_or_else(|| Err(io::ErrorKind::ConnectionRefused.into()))
    }

    fn stream(
        &self,
        _: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        let path = request.uri().path().to_owned();
        let mut state = self.0.lock();
        state.requests.push(request);
        Ok(match state.stream_answers.pop_front() {
            Some(answer) => answer.map(lines_of),
            None => Response::new(Box::new(Events { script: self.clone(), path, line: None })),
        })
    }
}

struct Events {
    script: Script,
    path: String,
    line: Option<Vec<u8>>,
}

impl Lines for Events {
    fn next(&mut self, _: &Context) -> io::Result<Option<&[u8]>> {
        self.line = self.script.0.lock().events.get_mut(&self.path).and_then(VecDeque::pop_front);
        Ok(self.line.as_deref())
    }

    fn is_ready(&mut self, _: &Context) -> bool {
        self.script.0.lock().events.get(&self.path).is_some_and(|lines| !lines.is_empty())
    }
}

pub(crate) fn response(code: u16, body: &str) -> Response<Vec<u8>> {
    Response::builder().status(code).body(body.into()).unwrap()
}

pub(crate) fn status(code: u16, reason: &str) -> Value {
    json!({ "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason })
}

/// An object in `default` whose UID is its name, with `more` merged into its metadata.
pub(crate) fn object(name: &str, version: u64, more: Value) -> Value {
    let mut metadata = json!({
        "namespace": "default", "name": name, "uid": name, "resourceVersion": version.to_string(),
    });
    metadata.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({ "metadata": metadata })
}

pub(crate) fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

/// A clock whose sleeps take no time, and a context on it.
pub(crate) fn virtual_time() -> (ManualClock, Context) {
    let time = ManualClock::new();
    time.skip_sleeps();
    let cx = Context::background().with_clock(time.clock());
    (time, cx)
}

/// The keys that are reconciled within `seconds`, sorted.
pub(crate) fn reconciled(stepper: &Stepper<'_>, seconds: u64) -> Vec<String> {
    let records = stepper.run_for(Duration::from_secs(seconds)).unwrap();
    let mut keys: Vec<_> = records.into_iter().map(|record| record.key).collect();
    keys.sort();
    keys
}

pub(crate) struct Closures<S, R>(pub(crate) S, pub(crate) R);

pub(crate) fn idle(_: &Context) -> Result<()> {
    Ok(())
}

impl<S, R> Controller for Closures<S, R>
where
    S: Fn() -> Source<'static, ObjectKey> + Send + Sync,
    R: Fn(&Context) -> Result<()> + Send + Sync,
{
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.0())
    }

    fn reconcile(&self, _: &ObjectKey, cx: &Context) -> Result<Action> {
        self.1(cx).map(|()| Action::Done)
    }
}
