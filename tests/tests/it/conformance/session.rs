//! Requests and expectations in few words.
//!
//! A path is a plural with what follows it, such as `pods/web/status`, or starts with `/`. Bodies
//! and expectations are YAML, in which `$NS` stands for the case's own namespace.

use std::cell::RefCell;
use std::time::Duration;

use serde_json::Value;
use steadyloop::Context;
use steadyloop_kube::transport::Lines;
use steadyloop_kube::transport::http::Request;
use steadyloop_kube::{Client, documents};
use steadyloop_tests::eventually;

use super::transcript::Exchange;

pub(super) const MERGE: &str = "application/merge-patch+json";
pub(super) const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub(super) const JSON_PATCH: &str = "application/json-patch+json";
pub(super) const APPLY: &str = "application/apply-patch+yaml";
pub(super) const JSON: &str = "application/json";

pub(super) const POD_SPEC: &str = "{containers: [{name: web, image: 'web:1'}]}";

/// Each API version with its resources, of which those marked `*` have no namespace.
const RESOURCES: &str = "
    v1 *namespaces *nodes *persistentvolumes configmaps endpoints events limitranges pods secrets
    v1 persistentvolumeclaims replicationcontrollers resourcequotas serviceaccounts services
    apps/v1 controllerrevisions daemonsets deployments replicasets statefulsets
    batch/v1 cronjobs jobs
    apiextensions.k8s.io/v1 *customresourcedefinitions
    autoscaling/v2 horizontalpodautoscalers
    certificates.k8s.io/v1 *certificatesigningrequests
    coordination.k8s.io/v1 leases
    discovery.k8s.io/v1 endpointslices
    networking.k8s.io/v1 ingresses networkpolicies
    policy/v1 poddisruptionbudgets
    rbac.authorization.k8s.io/v1 rolebindings roles
    scheduling.k8s.io/v1 *priorityclasses
    storage.k8s.io/v1 *csidrivers *storageclasses *volumeattachments
    $NS.example.com/v1 widgets";

/// One case's dealings with a cluster.
pub(super) struct Session {
    client: Client,
    cx: Context,
    pub(super) namespace: String,
    transcript: RefCell<Vec<Exchange>>,
    /// Who is impersonated, unless this is empty.
    user: RefCell<String>,
}

pub(super) struct Answer {
    pub(super) code: u16,
    pub(super) media_type: String,
    pub(super) body: Value,
    pub(super) warnings: Vec<String>,
    namespace: String,
}

pub(super) struct Events {
    lines: Box<dyn Lines>,
    cx: Context,
}

/// A pod with one container.
pub(super) fn pod(name: &str) -> String {
    format!("{{metadata: {{name: {name}}}, spec: {POD_SPEC}}}")
}

/// A workload called `web`, with more fields in its spec.
pub(super) fn workload(more: &str) -> String {
    let template = format!("{{metadata: {{labels: {{app: web}}}}, spec: {POD_SPEC}}}");
    let spec = format!("selector: {{matchLabels: {{app: web}}}}, template: {template}, {more}");
    format!("{{metadata: {{name: web}}, spec: {{{spec}}}}}")
}

/// A Job called `web`, with more fields in its spec.
pub(super) fn job(more: &str) -> String {
    let template = "{spec: {restartPolicy: Never, containers: [{name: web, image: 'web:1'}]}}";
    format!("{{metadata: {{name: web}}, spec: {{template: {template}, {more}}}}}")
}

fn yaml(text: &str, namespace: &str) -> Value {
    let parsed = documents::parse(text.replace("$NS", namespace).as_bytes());
    let mut documents = parsed.unwrap_or_else(|error| panic!("{error}: {text}"));
    documents.pop().map_or(Value::Null, |document| document.value)
}

impl Session {
    pub(super) fn new(client: &Client, number: usize) -> Self {
        let session = Self {
            client: client.clone(),
            cx: Context::background().with_timeout(Duration::from_secs(300)),
            namespace: format!("case-{number}"),
            transcript: RefCell::default(),
            user: RefCell::default(),
        };
        session.create("namespaces", "{metadata: {name: $NS}}");
        session
    }

    pub(super) fn into_transcript(self) -> Vec<Exchange> {
        self.transcript.into_inner()
    }

    /// Makes the later requests as `user`, or as the administrator if that is empty.
    pub(super) fn act_as(&self, user: &str) {
        self.user.replace(user.replace("$NS", &self.namespace));
    }

    fn uri(&self, path: &str) -> String {
        let plural = path.split(['/', '?']).next().unwrap();
        let uri = RESOURCES.lines().find_map(|line| {
            let (version, plurals) = line.trim().split_once(' ')?;
            let found = plurals.split(' ').find(|each| each.trim_start_matches('*') == plural)?;
            let root = if version == "v1" { "api" } else { "apis" };
            let namespace = if found.starts_with('*') { "" } else { "namespaces/$NS/" };
            Some(format!("/{root}/{version}/{namespace}{path}"))
        });
        uri.unwrap_or_else(|| path.to_owned()).replace("$NS", &self.namespace)
    }

    /// A request whose answer is not compared between back ends. `media_type` is that of the body,
    /// or for a GET that of the answer.
    pub(super) fn unrecorded(
        &self,
        method: &str,
        path: &str,
        media_type: &str,
        body: &str,
    ) -> Answer {
        let body = Some(yaml(body, &self.namespace)).filter(|body| !body.is_null());
        self.verbatim(
            method,
            path,
            media_type,
            &body.map(|body| body.to_string()).unwrap_or_default(),
        )
    }

    /// The same, with a body that is sent as it is.
    pub(super) fn verbatim(
        &self,
        method: &str,
        path: &str,
        media_type: &str,
        body: &str,
    ) -> Answer {
        let header = if method == "GET" { "accept" } else { "content-type" };
        let request =
            Request::builder().method(method).uri(self.uri(path)).header(header, media_type);
        let request = match self.user.borrow().as_str() {
            "" => request,
            user => request.header("impersonate-user", user),
        };
        let request = request.header("user-agent", "conformance/1.0 (linux)");
        let request = request.body(body.into());
        let response = self.client.transport().send(&self.cx, request.unwrap()).unwrap();
        let warnings = response.headers().get_all("warning").iter();
        Answer {
            code: response.status().as_u16(),
            media_type: response.headers()["content-type"].to_str().unwrap().to_owned(),
            warnings: warnings.map(|each| each.to_str().unwrap().replace("\\\"", "\"")).collect(),
            body: serde_json::from_slice(response.body()).unwrap_or_default(),
            namespace: self.namespace.clone(),
        }
    }

    pub(super) fn request(&self, method: &str, path: &str, media_type: &str, body: &str) -> Answer {
        let answer = self.unrecorded(method, path, media_type, body);
        self.transcript.borrow_mut().push(Exchange::new(method, path, &answer));
        answer
    }

    /// Adds something that the case worked out to what is compared between back ends.
    pub(super) fn note(&self, what: &str, answer: Value) {
        self.transcript.borrow_mut().push(Exchange { request: what.to_owned(), answer });
    }

    pub(super) fn get(&self, path: &str) -> Answer {
        self.request("GET", path, JSON, "")
    }

    pub(super) fn post(&self, path: &str, body: &str) -> Answer {
        self.request("POST", path, JSON, body)
    }

    /// A POST that must succeed.
    #[track_caller]
    pub(super) fn create(&self, path: &str, body: &str) -> Answer {
        self.post(path, body).is(201)
    }

    pub(super) fn put(&self, path: &str, body: &str) -> Answer {
        self.request("PUT", path, JSON, body)
    }

    pub(super) fn merge(&self, path: &str, body: &str) -> Answer {
        self.request("PATCH", path, MERGE, body)
    }

    pub(super) fn delete(&self, path: &str, options: &str) -> Answer {
        self.request("DELETE", path, JSON, options)
    }

    /// Repeats a request until its answer will do, where a real server's caches take a moment.
    #[track_caller]
    pub(super) fn until(
        &self,
        method: &str,
        path: &str,
        body: &str,
        done: impl Fn(&Answer) -> bool,
    ) {
        eventually(path, || done(&self.unrecorded(method, path, JSON, body)).then_some(()));
    }

    /// Watches a collection. `path` has a query.
    pub(super) fn watch(&self, path: &str) -> Events {
        let request = Request::get(self.uri(path) + "&watch=true").body(Vec::new()).unwrap();
        let lines = self.client.transport().stream(&self.cx, request).unwrap().into_body();
        Events { lines, cx: self.cx.clone() }
    }
}

impl Events {
    /// The object of the next event, which must have this type and name.
    #[track_caller]
    pub(super) fn expect(&mut self, kind: &str, name: &str) -> Value {
        let line = self.lines.next(&self.cx).unwrap().expect("the watch goes on");
        let mut event: Value = serde_json::from_slice(line).unwrap();
        assert!(event["type"] == kind && event["object"]["metadata"]["name"] == name, "{event}");
        event["object"].take()
    }
}

impl Answer {
    #[track_caller]
    pub(super) fn is(self, code: u16) -> Self {
        assert_eq!(self.code, code, "{}", self.body);
        self
    }

    /// Succeeded with these fields, among others. A null stands for a field that is absent.
    #[track_caller]
    pub(super) fn has(self, expected: &str) -> Self {
        let fits = self.code < 300 && contains(&self.body, &yaml(expected, &self.namespace));
        assert!(fits, "expected {expected}\nin {}", self.body);
        self
    }

    #[track_caller]
    pub(super) fn fails(self, code: u16, reason: &str) -> Self {
        assert_eq!((self.code, &self.body["reason"]), (code, &reason.into()), "{}", self.body);
        self
    }

    /// Was refused as invalid, with `field` among the causes.
    #[track_caller]
    pub(super) fn blames(self, field: &str) {
        let body = self.fails(422, "Invalid").body;
        let mut causes = body["details"]["causes"].as_array().into_iter().flatten();
        assert!(causes.any(|cause| cause["field"] == field), "expected {field} in {body}");
    }

    #[track_caller]
    pub(super) fn says(self, words: &str) -> Self {
        assert!(self.text("/message").contains(words), "expected {words:?} in {}", self.body);
        self
    }

    /// The string at a JSON pointer, or an empty one.
    pub(super) fn text(&self, pointer: &str) -> &str {
        self.body.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub(super) fn version(&self) -> u64 {
        self.text("/metadata/resourceVersion").parse().unwrap()
    }

    /// The names in a list, with spaces between.
    pub(super) fn names(&self) -> String {
        let items = self.body["items"].as_array().unwrap_or_else(|| panic!("{}", self.body));
        Vec::from_iter(items.iter().filter_map(|item| item["metadata"]["name"].as_str())).join(" ")
    }
}

fn contains(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, field)| contains(&actual[name], field))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual.iter().zip(expected).all(|(a, e)| contains(a, e))
        }
        _ => actual == expected,
    }
}
