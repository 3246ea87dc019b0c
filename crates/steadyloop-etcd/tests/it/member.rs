//! A scripted member of a cluster.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use steadyloop::crossbeam_channel::{Receiver, unbounded};
use steadyloop::{Stop, Trigger};
use steadyloop_etcd::{Client, ClientBuilder};
use steadyloop_http::http::Response;
use steadyloop_http::{Reply, Server};

/// Longer than any test should take, on any machine.
pub(crate) const LONG: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) path: String,
    pub(crate) body: Value,
    pub(crate) token: Option<String>,
}

pub(crate) struct Member {
    pub(crate) url: String,
    pub(crate) calls: Receiver<Call>,
    trigger: Trigger,
    thread: Option<JoinHandle<()>>,
}

impl Member {
    pub(crate) fn start(script: impl Fn(&Call) -> Response<Reply> + Send + Sync + 'static) -> Self {
        let server = Server::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", server.local_addr());
        let ((trigger, stop), (record, calls)) = (Stop::new(), unbounded());
        let serve = move || {
            let served = server.serve(&stop, |request, _| {
                let token = request.headers().get("authorization");
                let call = Call {
                    path: request.uri().path().trim_start_matches("/v3/").to_owned(),
                    body: serde_json::from_slice(request.body()).unwrap(),
                    token: token.map(|token| token.to_str().unwrap().to_owned()),
                };
                let _ = record.send(call.clone());
                script(&call)
            });
            served.unwrap();
        };
        let thread = Some(thread::Builder::new().name("member".into()).spawn(serve).unwrap());
        Self { url, calls, trigger, thread }
    }

    pub(crate) fn paths(&self) -> Vec<String> {
        self.calls.try_iter().map(|call| call.path).collect()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.trigger.stop();
        self.thread.take().unwrap().join().unwrap();
    }
}

pub(crate) fn client(members: &[&Member]) -> ClientBuilder {
    Client::builder(members.iter().map(|member| &member.url)).timeout(LONG)
}

/// A success at `revision`, with `fields` beside the header.
pub(crate) fn at(revision: u64, mut fields: Value) -> Value {
    fields["header"] = json!({ "revision": revision.to_string() });
    fields
}

pub(crate) fn pair(key: &str, revision: u64) -> Value {
    let key = BASE64_STANDARD.encode(key);
    json!({ "key": key, "create_revision": "1", "mod_revision": revision.to_string() })
}

pub(crate) fn reply(body: Value) -> Response<Reply> {
    Response::new(body.to_string().into())
}

pub(crate) fn refuse(code: u32, message: &str) -> Response<Reply> {
    let body = json!({ "code": code, "message": format!("etcdserver: {message}") });
    Response::builder().status(400).body(body.to_string().into()).unwrap()
}

/// A watch that is confirmed at `revision`, sends `messages`, and then stays silent.
pub(crate) fn watch(revision: u64, messages: Vec<Value>) -> Response<Reply> {
    Response::new(Reply::stream(move |out, cx| {
        for message in [at(revision, json!({ "created": true }))].into_iter().chain(messages) {
            out.write_all(format!("{}\n", json!({ "result": message })).as_bytes())?;
        }
        cx.stop().wait();
        Ok(())
    }))
}
