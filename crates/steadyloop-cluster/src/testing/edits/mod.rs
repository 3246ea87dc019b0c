//! A generated scenario for a custom resource: seeded edits, deletions and re-creations.

mod mutation;

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use steadyloop::Random;
use steadyloop_sim::{Call, Sim, StateTree};
use steadyloop_store::http::header::CONTENT_TYPE;
use steadyloop_store::http::{Method, Request};

use super::TestCluster;
use super::objects::manifests_of;
use crate::progress::Progress;
use crate::rest;
use mutation::Mutator;

const STEPS: usize = 8;
/// How many edits are drawn for a step before it is given up, if the cluster refuses them all.
const MAX_DRAWS: usize = 30;
/// The seconds between two steps: some land before the last was seen, some after it is done.
const PAUSES: [u64; 5] = [0, 0, 1, 5, 40];
/// How many times a spec is created anew to learn what may rightly differ.
const MAX_REFERENCES: usize = 12;

/// Plays seeded edits, deletions and re-creations of one custom resource. Made by
/// [`TestCluster::edits`].
///
/// | [`play`](Self::play) fails the run unless | as when a controller |
/// |---|---|
/// | nothing panics or loops | unwraps an optional field |
/// | a deletion leaves nothing | forgets an owner reference |
/// | a spec that was reached by edits gives what creating it gives | never updates a child, or never removes one |
/// | the sample gives what it first gave, after any other spec | gives up for good on a bad value |
///
/// A spec is bad, and is only recovered from, if creating it leaves keys failing, a workload short,
/// or a `status.phase`, `status.state` or condition other than the sample's.
#[derive(Debug)]
#[must_use = "the edits are made by `play`"]
pub struct Edits<'a> {
    cluster: &'a TestCluster,
    sample: Value,
    fixed: Vec<String>,
    may_stay: Vec<String>,
}

struct Player<'a> {
    edits: &'a Edits<'a>,
    sim: &'a Sim,
    /// Such as `websites default/hello`.
    target: String,
    collection: String,
    path: String,
}

impl TestCluster {
    /// Generates a scenario from `sample`, one valid object that is not yet applied, and from the
    /// schema of its installed definition. It is given as to [`apply`](Self::apply).
    #[track_caller]
    pub fn edits(&self, sample: impl Serialize) -> Edits<'_> {
        let sample: Value = match &manifests_of(sample).into_values()[..] {
            [only] => only.clone(),
            several => panic!("the sample must be one object, and not {}", several.len()),
        };
        Edits { cluster: self, sample, fixed: Vec::new(), may_stay: Vec::new() }
    }
}

impl Edits<'_> {
    /// Leaves a field, such as `spec.storage.class`, and all under it as the sample has them. A
    /// list's items have their list's path.
    pub fn fixed(mut self, field: &str) -> Self {
        self.fixed.push(field.to_owned());
        self
    }

    /// Allows something to be left over from an earlier spec or after a deletion, such as
    /// `PersistentVolumeClaim *`. It is written as for [`Sim::ignore_state`]. Claims keep their
    /// provisioned volumes.
    pub fn may_stay(mut self, path: &str) -> Self {
        self.may_stay.push(path.to_owned());
        if path.starts_with("PersistentVolumeClaim") {
            self.may_stay.push("PersistentVolume pvc-*".to_owned());
        }
        self
    }

    /// Plays the scenario that the run's seed decides, and ends with the sample applied and settled.
    ///
    /// # Panics
    ///
    /// If the sample is refused or has no definition, a fixed field is not in its schema, or no
    /// field is left to edit.
    #[track_caller]
    pub fn play(self) {
        let (plural, is_namespaced, schema) = self.definition();
        let mutator = Mutator::new(&schema, &self.sample["spec"], &self.fixed);
        let text = |pointer: &str| self.sample.pointer(pointer).and_then(Value::as_str);
        let namespace =
            if is_namespaced { text("/metadata/namespace").unwrap_or("default") } else { "" };
        let name: &str = text("/metadata/name").expect("the sample needs a name");
        let path = |name: &str| {
            rest::path(text("/apiVersion").unwrap_or_default(), namespace, &plural, name)
        };
        let target = format!("{plural} {}", [namespace, name].join("/").trim_start_matches('/'));
        Player {
            edits: &self,
            sim: &self.cluster.sim,
            target,
            collection: path(""),
            path: path(name),
        }
        .play(&mutator);
    }

    /// The sample's plural, whether it has a namespace, and the schema of its spec.
    #[track_caller]
    fn definition(&self) -> (String, bool, Value) {
        let (kind, api_version) = (&self.sample["kind"], self.sample["apiVersion"].as_str());
        let (group, version) =
            api_version.and_then(|text| text.split_once('/')).unwrap_or_default();
        let mut definitions =
            rest::list(&self.cluster.store, "apiextensions.k8s.io/v1", "customresourcedefinitions");
        let found = definitions.find_map(|definition: Value| {
            let spec: &Value = &definition["spec"];
            let served: &Value =
                spec["versions"].as_array()?.iter().find(|served| served["name"] == version)?;
            let schema: Value = served["schema"]["openAPIV3Schema"]["properties"]["spec"].clone();
            let plural: String = spec["names"]["plural"].as_str()?.to_owned();
            (spec["group"] == group && spec["names"]["kind"] == *kind)
                .then(|| (plural, spec["scope"] == "Namespaced", schema))
        });
        match found {
            Some(found) => found,
            None => panic!(
                "no custom resource {kind} is defined in {group}/{version}: install its definition first"
            ),
        }
    }
}

impl Player<'_> {
    fn play(&self, mutator: &Mutator<'_>) {
        let sample: &Value = &self.edits.sample["spec"];
        self.sim.settle();
        let empty: Option<StateTree> = self.sim.state_tree();
        self.create(sample, "the sample");
        self.sim.settle();
        let (first, health) = (self.sim.state_tree(), self.health());
        let mut spec: Value = sample.clone();
        for _ in 0..STEPS {
            if let Some(random) = self.sim.optional_step() {
                self.step(&mut spec, mutator, &random);
                self.sim.advance(Duration::from_secs(PAUSES[random.below(PAUSES.len())]));
            }
        }
        // This step is never left out. It only keeps the later faults in their places.
        self.sim.optional_step();
        self.sim.try_settle();
        let edited: Option<StateTree> = self.sim.state_tree();

        self.delete();
        self.sim.settle();
        let deleted: Option<StateTree> = self.sim.state_tree();
        self.expect("the deletion left something behind", deleted, empty, || None);

        self.create(&spec, "the last spec");
        if self.sim.try_settle() && self.health() == health {
            let subject = "the edits did not give what creating the last spec gives";
            self.expect(subject, edited, self.sim.state_tree(), || self.state_when_created(&spec));
        }
        // A rule may forbid the way back, and then there is nothing to recover from.
        if !self.update(sample, "back to the sample") {
            self.delete();
            self.create(sample, "the sample");
        }
        self.sim.settle();
        let subject = "going back to the sample did not give what it first gave";
        self.expect(subject, self.sim.state_tree(), first, || self.state_when_created(sample));
    }

    fn step(&self, spec: &mut Value, mutator: &Mutator<'_>, random: &Random) {
        let sample: &Value = &self.edits.sample["spec"];
        match random.below(8) {
            0 => {
                self.delete();
                self.create(spec, "it again");
            }
            1 if spec != sample && self.update(sample, "back to the sample") => {
                spec.clone_from(sample)
            }
            _ => {
                let mut edits = (0..MAX_DRAWS).filter_map(|_| mutator.mutate(spec, random));
                if let Some((edited, _)) = edits.find(|(edited, what)| self.update(edited, what)) {
                    *spec = edited;
                }
            }
        }
    }

    /// Fails the run if `found` differs from `expected` where other states that should be the same
    /// do not. A state is `None` if a fault has made it incomparable.
    fn expect(
        &self,
        subject: &str,
        found: Option<StateTree>,
        expected: Option<StateTree>,
        mut another: impl FnMut() -> Option<StateTree>,
    ) {
        let (Some(found), Some(expected)) = (found, expected) else { return };
        let mut references: Vec<StateTree> = vec![expected];
        let compare = |references: &[StateTree]| {
            self.sim.differences(&found, references, &self.edits.may_stay)
        };
        let mut differences: String = compare(&references);
        if differences.is_empty() {
            return;
        }
        self.sim.without_record(|| {
            while !differences.is_empty() && references.len() < MAX_REFERENCES {
                let Some(reference) = another() else { break };
                references.push(reference);
                differences = compare(&references);
            }
        });
        if !differences.is_empty() {
            self.sim.fail_with_differences(subject, differences);
        }
    }

    fn state_when_created(&self, spec: &Value) -> Option<StateTree> {
        self.delete();
        self.sim.settle();
        self.create(spec, "it again");
        self.sim.try_settle().then(|| self.sim.state_tree())?
    }

    /// The object's phase and conditions, the keys that are failing, and whether every workload has what it asked for.
    fn health(&self) -> (Vec<String>, bool) {
        let object: Value = self.stored().unwrap_or_default();
        let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let mut conditions: Vec<String> = conditions
            .map(|condition| format!("{}={}", condition["type"], condition["status"]))
            .collect();
        conditions.sort();
        conditions.extend(self.sim.failing_keys());
        conditions.extend(["phase", "state"].map(|field| object["status"][field].to_string()));
        (conditions, Progress::of(&self.edits.cluster.store, &|_| true).converged)
    }

    fn stored(&self) -> Option<Value> {
        rest::get::<Value>(&self.edits.cluster.store, &self.path)
            .filter(|object| object["kind"] == self.edits.sample["kind"])
    }

    #[track_caller]
    fn create(&self, spec: &Value, what: &str) {
        let mut object: Value = self.edits.sample.clone();
        object["spec"] = spec.clone();
        if let Err(refusal) = self.send(
            Method::POST,
            &self.collection,
            &object,
            &format!("create {}: {what}", self.target),
        ) {
            panic!("cannot create {what}: {refusal}");
        }
    }

    /// Returns whether the cluster takes the new spec.
    fn update(&self, spec: &Value, what: &str) -> bool {
        let patch: Value = json!([{ "op": "add", "path": "/spec", "value": spec }]);
        self.send(Method::PATCH, &self.path, &patch, &format!("edit {}: {what}", self.target))
            .is_ok()
    }

    fn delete(&self) {
        let _ =
            self.send(Method::DELETE, &self.path, &json!({}), &format!("delete {}", self.target));
        self.sim.wait_until("the deleted object is gone", || self.stored().is_none());
    }

    fn send(&self, method: Method, path: &str, body: &Value, what: &str) -> Result<(), String> {
        let content_type = if method == Method::PATCH {
            "application/json-patch+json"
        } else {
            "application/json"
        };
        let request =
            Request::builder().method(method).uri(format!("{path}?fieldValidation=Strict"));
        let request =
            request.header(CONTENT_TYPE, content_type).body(body.to_string().into_bytes());
        let request: Request<Vec<u8>> = request.map_err(|error| error.to_string())?;
        let sent = self.sim.call(Call::write(what).step(), |call| {
            let response = rest::send(&self.edits.cluster.store, &request);
            if response.status().is_success() {
                return Ok(());
            }
            call.changed_nothing();
            let status: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            Err(status["message"].as_str().unwrap_or_default().to_owned())
        });
        sent.map_err(|injected| injected.to_string())?
    }
}
