//! One mutation of one sample, and how it is sent.

use serde_json::{Value, json};
use steadyloop::{Context, Random};
use steadyloop_kube::transport::http::Request;
use steadyloop_kube::{Client, documents};
use steadyloop_store::Store;

use super::mutation::{Edit, Mutator, Vocabulary, places};
use crate::conformance::session::{APPLY, JSON, JSON_PATCH, MERGE, STRATEGIC};

/// Once stored, a mutation of these could change the answer to a later case, or make the server
/// call some address. They are sent as dry runs.
const DRY_RUN_KINDS: &str = "MutatingWebhookConfiguration ValidatingWebhookConfiguration \
    Namespace PriorityClass StorageClass IngressClass RuntimeClass LimitRange ResourceQuota";

struct Sample {
    object: Value,
    schema: Value,
    collection: String,
}

pub(super) struct Samples {
    all: Vec<Sample>,
    /// Each sample's index, once for each of its values, so that every value is as likely to change.
    tickets: Vec<usize>,
    vocabulary: Vocabulary,
}

#[derive(Debug)]
enum Write {
    Create,
    /// The edits are made to the object that the server returned.
    Replace,
    /// A media type and a body.
    Patch(&'static str, Value),
}

#[derive(Debug)]
pub(super) struct Case {
    pub(super) kind: String,
    collection: String,
    object: Value,
    status: Value,
    edits: Vec<Edit>,
    write: Write,
    subresource: &'static str,
    /// Whether the object is deleted first, and kept by a finalizer.
    deleted: bool,
}

impl Samples {
    pub(super) fn load() -> Self {
        let resources = Store::new(Default::default()).resources();
        let mut samples =
            Self { all: Vec::new(), tickets: Vec::new(), vocabulary: Vocabulary::default() };
        for document in documents::parse(include_bytes!("samples.yaml")).unwrap() {
            let object: Value = document.value;
            let resource = (resources.iter())
                .find(|each| {
                    object["kind"] == each.kind() && object["apiVersion"] == each.api_version()
                })
                .unwrap();
            let root = if resource.api_version() == "v1" { "api" } else { "apis" };
            let namespace = match resource.is_namespaced() {
                true => format!("namespaces/{}/", resource.kind().to_lowercase()),
                false => String::new(),
            };
            let collection =
                format!("/{root}/{}/{namespace}{}", resource.api_version(), resource.plural());
            let schema = resource.openapi();
            samples.vocabulary.learn(&object, &schema);
            samples.tickets.extend(places(&object, &schema).iter().map(|_| samples.all.len()));
            samples.all.push(Sample { object, schema, collection });
        }
        samples
    }

    /// Each kind has a namespace of its own, so that a quota's sample does not limit a pod's.
    pub(super) fn create_namespaces(&self, client: &Client) {
        for sample in &self.all {
            let name = sample.object["kind"].as_str().unwrap().to_lowercase();
            send(
                client,
                "POST",
                "/api/v1/namespaces",
                JSON,
                &json!({ "metadata": { "name": name } }),
            );
        }
    }

    pub(super) fn case(&self, seed: u64) -> Case {
        let mutator = Mutator { random: &Random::seeded(seed), vocabulary: &self.vocabulary };
        let Sample { object, schema, collection } = &self.all[*mutator.pick(&self.tickets)];
        let mut object = object.clone();
        object["metadata"]["name"] = format!("case-{seed}").into();
        let of_status = object.get("status").is_some() && mutator.one_in(8);
        let deleted = !of_status && mutator.one_in(25);
        if deleted {
            object["metadata"]["finalizers"] = json!(["example.com/a", "example.com/b"]);
        }
        let status = object.get("status").cloned().unwrap_or_default();
        if !of_status {
            object.as_object_mut().unwrap().remove("status");
        }
        let within = if of_status {
            "/status"
        } else if deleted {
            "/metadata"
        } else {
            ""
        };
        let (mut edits, mut edited) = (Vec::new(), object.clone());
        while edits.is_empty() || edits.len() < 3 && mutator.one_in(4) {
            let edit = mutator.edit(&edited, schema, within);
            edit.apply(&mut edited);
            edits.push(edit);
        }
        let write = match mutator.random.below(if within.is_empty() { 14 } else { 8 }) {
            0 | 1 => Write::Replace,
            2 => Write::Patch(MERGE, mutator.difference(&Value::Null, &object, &edited)),
            3 | 4 => Write::Patch(STRATEGIC, mutator.difference(schema, &object, &edited)),
            5 | 6 => Write::Patch(JSON_PATCH, mutator.json_patch(&edits, &object)),
            7 => Write::Patch(APPLY, edited),
            _ => Write::Create,
        };
        let kind = object["kind"].as_str().unwrap().to_owned();
        let subresource = if of_status { "/status" } else { "" };
        Case {
            kind,
            collection: collection.clone(),
            object,
            status,
            edits,
            write,
            subresource,
            deleted,
        }
    }
}

impl Case {
    /// What was sent, without the sample.
    pub(super) fn summary(&self) -> String {
        let deleted = if self.deleted { " deleted" } else { "" };
        let edits = self.edits.iter().map(|edit| match edit {
            Edit::Set(pointer, value) => format!("{pointer}={value}"),
            Edit::Insert(pointer, value) => format!("{pointer}+={value}"),
            Edit::Remove(pointer) => format!("-{pointer}"),
        });
        let edits = Vec::from_iter(edits).join(" ");
        let write = match &self.write {
            Write::Patch(APPLY, _) => format!("Apply {edits}"),
            Write::Patch(media_type, body) => {
                format!("{} {body}", media_type.trim_start_matches("application/"))
            }
            write => format!("{write:?} {edits}"),
        };
        format!("{}{}{deleted} {write}", self.kind, self.subresource)
    }

    /// The server's answer, as its code and its body. The server is left as it was.
    pub(super) fn run(&self, client: &Client) -> (u16, Value) {
        let is_dry = DRY_RUN_KINDS.split(' ').any(|kind| kind == self.kind);
        let query = if is_dry { "?dryRun=All" } else { "?" };
        let edited = |mut object: Value| {
            self.edits.iter().for_each(|edit| edit.apply(&mut object));
            object
        };
        if let Some(address) = self.object["spec"]["clusterIP"].as_str() {
            // A real server sometimes holds an address for a minute after its Service has gone.
            let record = format!("/apis/networking.k8s.io/v1/ipaddresses/{address}");
            send(client, "DELETE", &record, JSON, &Value::Null);
        }
        if let Write::Create = self.write {
            let uri = format!("{}{query}", self.collection);
            let answer = send(client, "POST", &uri, JSON, &edited(self.object.clone()));
            if answer.0 == 201 && !is_dry {
                self.remove(client, &answer.1);
            }
            return answer;
        }
        let stored = self.prepare(client);
        let uri = format!("{}{}{query}", self.path(&stored), self.subresource);
        let answer = match &self.write {
            Write::Patch(APPLY, body) => send(
                client,
                "PATCH",
                &format!("{uri}&fieldManager=applier&force=true"),
                APPLY,
                body,
            ),
            Write::Patch(media_type, body) => send(client, "PATCH", &uri, media_type, body),
            _ => send(client, "PUT", &uri, JSON, &edited(stored.clone())),
        };
        self.remove(client, &stored);
        answer
    }

    /// Stores the sample as it is.
    fn prepare(&self, client: &Client) -> Value {
        let succeed = |method: &str, uri: &str, media_type: &str, body: &Value| {
            let (code, answer) = send(client, method, uri, media_type, body);
            assert!(super::is_success(code), "a sample of {} is refused: {answer}", self.kind);
            answer
        };
        let mut stored = succeed("POST", &self.collection, JSON, &self.object);
        let path = self.path(&stored);
        if !self.status.is_null() {
            stored = succeed(
                "PATCH",
                &format!("{path}/status"),
                MERGE,
                &json!({ "status": self.status }),
            );
        }
        if self.deleted {
            succeed("DELETE", &path, JSON, &json!({ "propagationPolicy": "Background" }));
            stored = succeed("GET", &path, JSON, &Value::Null);
        }
        stored
    }

    fn remove(&self, client: &Client, object: &Value) {
        let path = self.path(object);
        let options = json!({ "gracePeriodSeconds": 0, "propagationPolicy": "Background" });
        if send(client, "DELETE", &path, JSON, &options).1["metadata"]["finalizers"].is_array() {
            send(client, "PATCH", &path, MERGE, &json!({ "metadata": { "finalizers": null } }));
        }
    }

    fn path(&self, object: &Value) -> String {
        let name = object["metadata"]["name"].as_str().unwrap().bytes();
        format!(
            "{}/{}",
            self.collection,
            String::from_iter(name.map(|byte| format!("%{byte:02X}")))
        )
    }
}

fn send(client: &Client, method: &str, uri: &str, media_type: &str, body: &Value) -> (u16, Value) {
    let request = Request::builder().method(method).uri(uri);
    let request = request.header("content-type", media_type).header("user-agent", "mutator/1");
    let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
    // A few patches make the real server's handler panic, and it hangs up. That is a difference too.
    let Ok(response) = client.transport().send(&Context::background(), request.body(body).unwrap())
    else {
        return (0, json!({ "message": "no answer" }));
    };
    (response.status().as_u16(), serde_json::from_slice(response.body()).unwrap_or_default())
}
