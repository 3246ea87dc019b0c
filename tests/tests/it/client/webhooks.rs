//! Which of a real server's 5xx answers leave a write in doubt.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, from_slice, from_value, json};
use steadyloop::crossbeam_channel::{Sender, unbounded};
use steadyloop::{Action, Context, Controller, Manager, Sources, Stop, Trigger, source};
use steadyloop_http::{Identity, Server};
use steadyloop_kube::transport::http::{Method, Request, Response};
use steadyloop_kube::transport::{Lines, Transport};
use steadyloop_kube::{Client, DynamicObject, Error, Informer, Kind, ObjectKey, Result};
use steadyloop_tests::{ControlPlane, Running, eventually, free_port};

use super::{key, pod};

/// A webhook on loopback, which answers each review's `request` with a `response`.
struct Webhook {
    client_config: Value,
    _running: (Trigger, JoinHandle<io::Result<()>>),
}

impl Webhook {
    fn start(
        plane: &ControlPlane,
        respond: impl Fn(&Value) -> Value + Send + Sync + 'static,
    ) -> Self {
        let issued = plane.authority().issue("webhook");
        let identity = Identity::from_pem(issued.pem.as_bytes(), issued.key.as_bytes()).unwrap();
        let server = Server::bind("127.0.0.1:0").unwrap().tls(identity);
        let client_config = client_config(plane, server.local_addr().port());
        let (trigger, stop) = Stop::new();
        let serving = thread::Builder::new().spawn(move || {
            server.serve(&stop, |request, _| {
                let mut review: Value = from_slice(request.body()).unwrap();
                review["response"] = respond(&review["request"]);
                review["response"]["uid"] = review["request"]["uid"].clone();
                let response = Response::builder().header("content-type", "application/json");
                response.body(review.to_string().into()).unwrap()
            })
        });
        Self { client_config, _running: (trigger, serving.unwrap()) }
    }
}

pub(super) fn client_config(plane: &ControlPlane, port: u16) -> Value {
    let authority = ByteString(plane.authority().pem().into());
    json!({ "url": format!("https://127.0.0.1:{port}"), "caBundle": authority })
}

fn create(client: &Client, kind: &Kind, mut object: Value, cx: &Context) -> Result<()> {
    object["apiVersion"] = kind.api_version().into();
    object["kind"] = kind.name().into();
    client.dynamic::<DynamicObject>(kind).create(cx, &from_value(object).unwrap()).map(drop)
}

/// Sends `operation` on the pods that are labelled `case: NAME` to a webhook.
pub(super) fn admit_pods(
    plane: &ControlPlane,
    phase: &str,
    name: &str,
    operation: &str,
    webhook: &Value,
) {
    let kind = format!("{phase}WebhookConfiguration");
    let plural = format!("{}s", kind.to_lowercase());
    let kind = Kind::cluster("admissionregistration.k8s.io/v1", &kind, &plural);
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": [operation],
    });
    let configuration = json!({
        "metadata": { "name": name },
        "webhooks": [{
            "name": "check.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": webhook,
            "objectSelector": { "matchLabels": { "case": name } },
            "rules": [rule],
        }],
    });
    create(&plane.client(), &kind, configuration, &Context::background()).unwrap();
}

pub(super) fn labelled_pod(name: &str, case: &str) -> Pod {
    let mut pod = pod(name);
    pod.metadata.labels = Some([("case".to_owned(), case.to_owned())].into());
    pod
}

/// Repeats `write` on pods of new names until a webhook has come into force.
pub(super) fn until_refused(write: impl Fn(&str) -> Result<()>) {
    let mut probes = (0..).map(|number| format!("probe-{number}"));
    eventually("the webhook is called", || write(&probes.next()?).err());
}

enum Step {
    Failed(Error),
    Read,
    RanAgain,
}

struct ReportsReads(Client, Sender<Step>);

impl Transport for ReportsReads {
    fn send(&self, cx: &Context, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        if request.method() == Method::GET {
            let _ = self.1.send(Step::Read);
        }
        self.0.transport().send(cx, request)
    }

    fn stream(
        &self,
        cx: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        self.0.transport().stream(cx, request)
    }
}

struct WritesOnce<W> {
    client: Client,
    cache: Informer<DynamicObject>,
    write: W,
    steps: Sender<Step>,
}

impl<W: Fn(&Client, &Context) -> Result<()> + Send + Sync> Controller for WritesOnce<W> {
    type Key = ();
    type Error = Error;

    fn sources(&self) -> Sources<'_, ()> {
        let once = source::every(Duration::from_secs(3600), ());
        Sources::new().with(once).with(self.cache.read_only())
    }

    fn reconcile(&self, _: &(), cx: &Context) -> Result<Action> {
        if cx.attempt() > 1 {
            let _ = self.steps.send(Step::RanAgain);
            return Ok(Action::Done);
        }
        let _ = self.steps.send(Step::Failed((self.write)(&self.client, cx).unwrap_err()));
        Err(Error::other("the write failed"))
    }
}

/// The status code of a failing `write`, and whether the client read anything to learn its outcome.
fn code_and_doubt(
    plane: &ControlPlane,
    cached: &Kind,
    write: impl Fn(&Client, &Context) -> Result<()> + Send + Sync + 'static,
) -> (u16, bool) {
    let (steps, seen) = unbounded();
    let client = Client::new(ReportsReads(plane.client(), steps.clone()));
    let cache = client.dynamic::<DynamicObject>(cached).informer();
    let _running =
        Running::start(Manager::new().controller(WritesOnce { client, cache, write, steps }));
    let next = || seen.recv_timeout(Duration::from_secs(120)).unwrap();
    assert!(matches!(next(), Step::Read), "the informer lists first");
    match [next(), next()] {
        [Step::Failed(error), Step::RanAgain] => (error.status().unwrap().code, false),
        [Step::Failed(error), Step::Read] | [Step::Read, Step::Failed(error)] => {
            (error.status().unwrap().code, true)
        }
        _ => panic!("the write was not reported"),
    }
}

#[test]
#[ignore = "needs a real control plane"]
fn a_create_that_admission_stops_with_a_5xx_is_not_stored_and_not_in_doubt() {
    let (plane, cx) = (ControlPlane::start(), Context::background());
    let pods = plane.client().api::<Pod>();
    let dead = client_config(&plane, free_port());
    let denying =
        Webhook::start(&plane, |_| json!({ "allowed": false, "status": { "code": 503 } }));
    for (phase, case, webhook, code) in [
        ("Validating", "dead-validator", &dead, 500),
        ("Mutating", "dead-mutator", &dead, 500),
        ("Validating", "denying-validator", &denying.client_config, 503),
        ("Mutating", "denying-mutator", &denying.client_config, 503),
    ] {
        admit_pods(&plane, phase, case, "CREATE", webhook);
        until_refused(|name| {
            pods.create(&cx, &labelled_pod(&format!("{case}-{name}"), case)).map(drop)
        });
        let write = |client: &Client, cx: &Context| {
            client.api().create(cx, &labelled_pod(case, case)).map(drop)
        };
        assert_eq!(code_and_doubt(&plane, &Kind::of::<Pod>(), write), (code, false), "{case}");
        assert_eq!(pods.get(&cx, &key(case)).unwrap(), None, "{case}");
    }
}

#[test]
#[ignore = "needs a real control plane"]
fn a_delete_that_admission_stops_may_be_half_stored_and_is_in_doubt() {
    let (plane, cx) = (ControlPlane::start(), Context::background());
    let pods = plane.client().api::<Pod>();
    let is_first = AtomicBool::new(true);
    let webhook = Webhook::start(&plane, move |request| {
        let allowed = request["name"] == "web" && is_first.swap(false, Ordering::Relaxed);
        json!({ "allowed": allowed, "status": { "code": 500 } })
    });
    admit_pods(&plane, "Validating", "flaky", "DELETE", &webhook.client_config);
    until_refused(|name| {
        pods.create(&cx, &labelled_pod(name, "flaky")).unwrap();
        pods.delete(&cx, &key(name)).map(drop)
    });
    pods.create(&cx, &labelled_pod("web", "flaky")).unwrap();
    let write =
        |client: &Client, cx: &Context| client.api::<Pod>().delete(cx, &key("web")).map(drop);
    assert_eq!(code_and_doubt(&plane, &Kind::of::<Pod>(), write), (500, true));
    assert!(pods.get(&cx, &key("web")).unwrap().unwrap().metadata.deletion_timestamp.is_some());
}

#[test]
#[ignore = "needs a real control plane"]
fn a_create_whose_conversion_fails_may_be_stored_and_is_in_doubt() {
    let (plane, cx) = (ControlPlane::start(), Context::background());
    let client = plane.client();
    let only_to_v1 = Webhook::start(&plane, |request| {
        let mut object = request["objects"][0].clone();
        object["apiVersion"] = "example.com/v1".into();
        let works = request["desiredAPIVersion"] == "example.com/v1";
        let status = if works { "Success" } else { "Failure" };
        json!({ "convertedObjects": [object], "result": { "status": status } })
    });
    let version = |name: &str| {
        let schema = json!({ "openAPIV3Schema": { "type": "object" } });
        json!({ "name": name, "served": true, "storage": name == "v1", "schema": schema })
    };
    let webhook =
        json!({ "conversionReviewVersions": ["v1"], "clientConfig": only_to_v1.client_config });
    let definition = json!({
        "metadata": { "name": "dials.example.com" },
        "spec": {
            "group": "example.com",
            "scope": "Cluster",
            "names": { "kind": "Dial", "plural": "dials" },
            "versions": [version("v1"), version("v2")],
            "conversion": { "strategy": "Webhook", "webhook": webhook },
        },
    });
    let definitions =
        client.discover_kind(&cx, "apiextensions.k8s.io/v1", "CustomResourceDefinition").unwrap();
    create(&client, &definitions, definition, &cx).unwrap();
    let [v1, v2] = ["example.com/v1", "example.com/v2"].map(|api_version| {
        let kind = Kind::cluster(api_version, "Dial", "dials");
        eventually("it is served", || client.dynamic::<DynamicObject>(&kind).list(&cx).ok());
        kind
    });
    let write = move |client: &Client, cx: &Context| {
        create(client, &v2, json!({ "metadata": { "name": "volume" } }), cx)
    };
    assert_eq!(code_and_doubt(&plane, &v1, write), (500, true));
    let stored = client.dynamic::<DynamicObject>(&v1).get(&cx, &ObjectKey::cluster("volume"));
    assert!(stored.unwrap().is_some());
}
