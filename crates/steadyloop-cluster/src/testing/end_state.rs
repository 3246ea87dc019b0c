//! The cluster's objects as a state to compare, without what may rightly differ between two runs.
//!
//! A generated name, a UID or an address is replaced by what it stands for, wherever it appears. So
//! a copy of one that has gone stale still shows as a difference.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use steadyloop_sim::StateTree;
use steadyloop_store::{Object, Store};
use steadyloop_types::tree::{Value, plain};

use super::TestCluster;
use super::harm::Harm;
use super::transport::touch;

/// The fields that record how a state was reached, by kind or for any. A list's items have their list's path.
const HISTORY_FIELDS: [(&str, &str); 20] = [
    ("", "metadata.creationTimestamp"),
    ("", "metadata.deletionGracePeriodSeconds"),
    ("", "metadata.generation"),
    ("", "metadata.managedFields"),
    ("", "metadata.resourceVersion"),
    ("", "metadata.uid"),
    ("", "metadata.annotations.steadyloop/touched"),
    ("", "metadata.annotations.deployment.kubernetes.io/revision"),
    ("", "status.collisionCount"),
    ("CronJob", "status"),
    ("DaemonSet", "metadata.annotations.deprecated.daemonset.template.generation"),
    ("Job", "status.failed"),
    ("Node", "status.volumesAttached"),
    ("Node", "status.volumesInUse"),
    ("Pod", "metadata.labels.pod-template-generation"),
    ("Pod", "status.containerStatuses.lastState"),
    ("Pod", "status.containerStatuses.restartCount"),
    ("ReplicaSet", "metadata.annotations.deployment.kubernetes.io/revision-history"),
    ("Endpoints", "metadata.annotations.endpoints.kubernetes.io/last-change-trigger-time"),
    ("EndpointSlice", "metadata.annotations.endpoints.kubernetes.io/last-change-trigger-time"),
];
const MAX_NAME_LENGTH: usize = 253;

/// What each generated word stands for, such as `web-*` for `web-x7k2p`.
#[derive(Default)]
struct Aliases(HashMap<String, String>);

struct Describer<'a> {
    aliases: &'a Aliases,
    object: &'a Value,
    history_fields: Vec<&'static str>,
    /// Of the value that is being described.
    path: String,
}

impl TestCluster {
    pub(super) fn offer_objects(&self, harm: &Harm) {
        let (store, harm) = (self.store.clone(), harm.clone());
        self.sim.offer_state_tree(move || (!harm.is_lasting()).then(|| state_of(&store)));
    }

    /// Gives each variant other resource versions, so that a copy of one is seen to differ rightly.
    pub(super) fn vary_versions(&self) {
        for _ in 0..self.sim.variant() {
            touch(&self.store, "/api/v1/namespaces/kube-public");
        }
    }
}

/// Each object under its kind and its name.
fn state_of(store: &Store) -> StateTree {
    let stored: Vec<Arc<Object>> = store.objects();
    let mut objects: Vec<&Value> = stored.iter().map(|object| object.tree()).collect();
    // These record how a state was reached, and by whom.
    objects.retain(|object| !["Event", "Lease"].contains(&object["kind"].text()));
    let aliases = Aliases::of(&objects);
    let is_scheduled_job = |object: &&&Value| owner(object)["kind"] == "CronJob";
    let scheduled_jobs: HashSet<&str> =
        objects.iter().filter(is_scheduled_job).map(|job| job["metadata"]["uid"].text()).collect();
    let mut state = StateTree::default();
    for object in objects.iter().filter(|object| !is_history(object, &scheduled_jobs)) {
        let kind: &str = object["kind"].text();
        let history = HISTORY_FIELDS.iter().filter(|(only, _)| only.is_empty() || *only == kind);
        let history_fields: Vec<&str> = history.map(|(_, path)| *path).collect();
        let mut describer =
            Describer { aliases: &aliases, object, history_fields, path: String::new() };
        let children = vec![(aliases.label(object), describer.describe(object))];
        state.children.push((kind.to_owned(), StateTree { children }));
    }
    state
}

fn owner(object: &Value) -> &Value {
    let owners: &[Value] = object["metadata"]["ownerReferences"].items();
    owners.iter().find(|owner| owner["controller"].is_true()).unwrap_or(&Value::Null)
}

/// Whether a stock controller keeps it only as a record of what has happened.
fn is_history(object: &Value, scheduled_jobs: &HashSet<&str>) -> bool {
    let owner: &Value = owner(object);
    let phase: &str = object["status"]["phase"].text();
    match (object["kind"].text(), owner["kind"].text()) {
        ("ControllerRevision", _) | ("Job", "CronJob") => true,
        ("Pod", "Job") if scheduled_jobs.contains(owner["uid"].text()) => true,
        ("Pod", "Job" | "ReplicaSet" | "ReplicationController") => {
            ["Failed", "Succeeded"].contains(&phase)
        }
        ("ReplicaSet", "Deployment") => object["spec"]["replicas"].int() == 0,
        _ => false,
    }
}

impl Aliases {
    fn of(objects: &[&Value]) -> Self {
        let mut aliases = Self::default();
        let mut objects: Vec<&Value> = objects.to_vec();
        // A name that is made from a generated one is longer than it.
        objects.sort_by_key(|object| object["metadata"]["name"].text().len());
        for object in &objects {
            aliases.add_names(object);
        }
        for object in &objects {
            let name = format!(
                "{} {}",
                object["kind"].text(),
                aliases.replaced(object["metadata"]["name"].text())
            );
            let addresses =
                object["spec"]["clusterIPs"].items().iter().chain([&object["status"]["podIP"]]);
            for address in addresses.filter(|address| address.text().contains(['.', ':'])) {
                aliases.add(address, format!("<address of {name}>"));
            }
            aliases.add(&object["metadata"]["uid"], format!("<UID of {name}>"));
        }
        aliases
    }

    fn add_names(&mut self, object: &Value) {
        let (name, prefix) = (&object["metadata"]["name"], &object["metadata"]["generateName"]);
        match object["kind"].text() {
            "Node" => {
                self.add(name, "<node>".to_owned());
                self.add(
                    &object["metadata"]["labels"]["topology.kubernetes.io/zone"],
                    "<zone>".to_owned(),
                );
                for address in object["status"]["addresses"].items() {
                    self.add(&address["address"], "<address of a node>".to_owned());
                }
            }
            // A collision with the revision of a deleted namesake changes the hash.
            "ReplicaSet" | "ControllerRevision" if !owner(object).is_null() && prefix.is_null() => {
                for label in [
                    "pod-template-hash",
                    "controller-revision-hash",
                    "controller.kubernetes.io/hash",
                ] {
                    self.add(&object["metadata"]["labels"][label], "<hash>".to_owned());
                }
            }
            // It is named by a hash of its node.
            "VolumeAttachment" => self.add(name, "*".to_owned()),
            // A StatefulSet's pod has a prefix too, but its name is its identity.
            _ if prefix.is_null() || owner(object)["kind"] == "StatefulSet" => {}
            _ => self.add(name, self.replaced(prefix.text()) + "*"),
        }
    }

    fn add(&mut self, word: &Value, alias: String) {
        if !word.text().is_empty() {
            self.0.entry(word.text().to_owned()).or_insert(alias);
        }
    }

    fn label(&self, object: &Value) -> String {
        let (namespace, name) =
            (object["metadata"]["namespace"].text(), object["metadata"]["name"].text());
        match namespace {
            _ if object["kind"] == "Node" => name.to_owned(),
            "" => self.replaced(name),
            _ => format!("{}/{}", self.replaced(namespace), self.replaced(name)),
        }
    }

    /// `text` with every generated word and every timestamp in it replaced.
    fn replaced(&self, text: &str) -> String {
        let mut replaced = String::with_capacity(text.len());
        let mut rest: &str = text;
        while !rest.is_empty() {
            let found = timestamp_length(rest)
                .map(|length| (length, "<time>"))
                .or_else(|| self.longest_at_start(rest));
            let (length, alias) = found.unwrap_or_else(|| {
                let mut separators =
                    rest.match_indices(|character: char| !character.is_ascii_alphanumeric());
                let length: usize =
                    separators.next().map_or(rest.len(), |(at, separator)| at + separator.len());
                (length, &rest[..length])
            });
            replaced.push_str(alias);
            rest = &rest[length..];
        }
        replaced
    }

    /// The length and the alias of the longest known word that `text` begins with.
    fn longest_at_start(&self, text: &str) -> Option<(usize, &str)> {
        let bytes: &[u8] = text.as_bytes();
        let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-.".contains(byte);
        let longest: usize = bytes.iter().take(MAX_NAME_LENGTH).take_while(is_in_name).count();
        let ends = (1..=longest)
            .rev()
            .filter(|end| !bytes.get(*end).is_some_and(u8::is_ascii_alphanumeric));
        ends.into_iter().find_map(|end| Some((end, self.0.get(&text[..end])?.as_str())))
    }
}

/// The length of the RFC 3339 time that `text` begins with, if it does.
fn timestamp_length(text: &str) -> Option<usize> {
    const SHAPE: &[u8] = b"0000-00-00T00:00:00";
    let (start, rest) = text.as_bytes().split_at_checked(SHAPE.len())?;
    let fits = |(byte, shape): (&u8, &u8)| byte == shape || *shape == b'0' && byte.is_ascii_digit();
    let fraction =
        || rest.iter().take_while(|byte| byte.is_ascii_digit() || b".Z".contains(byte)).count();
    start.iter().zip(SHAPE).all(fits).then(|| SHAPE.len() + fraction())
}

impl Describer<'_> {
    fn describe(&mut self, value: &Value) -> StateTree {
        let mut tree = StateTree::default();
        match value {
            Value::Null => {}
            Value::Array(items) => {
                for item in items.iter() {
                    let name = ["name", "type"].iter().find_map(|field| item[field].as_str());
                    let described: StateTree = self.describe(item);
                    match name {
                        Some(name) => tree.children.push((self.aliases.replaced(name), described)),
                        None if item.is_object() => {
                            tree.children.push((StateTree::ITEM.to_owned(), described))
                        }
                        None => tree.children.extend(described.children),
                    }
                }
            }
            Value::Object(_) => {
                for (name, field) in value.entries() {
                    let described: StateTree = self.describe_field(name, field);
                    // An empty list or map means the same as none.
                    if !described.children.is_empty() {
                        tree.children.push((self.aliases.replaced(name), described));
                    }
                }
            }
            Value::String(text)
                if self.object["kind"] == "Secret" && self.path.starts_with("data.") =>
            {
                let mut hasher = DefaultHasher::new();
                let bytes: Vec<u8> = BASE64_STANDARD.decode(text.as_str()).unwrap_or_default();
                match str::from_utf8(&bytes) {
                    Ok(text) => self.aliases.replaced(text).hash(&mut hasher),
                    Err(_) => bytes.hash(&mut hasher),
                }
                tree.add_value(format!("\"<{:08x} hashed>\"", hasher.finish() as u32));
            }
            Value::String(text) => tree.add_value(format!("\"{}\"", self.aliases.replaced(text))),
            _ if self.path.ends_with(".observedGeneration") => {
                let is_latest: bool = *value == self.object["metadata"]["generation"];
                tree.add_value(if is_latest { "<the latest>" } else { "<an earlier one>" });
            }
            _ if self.path.ends_with(".nodePort")
                || self.path.ends_with(".healthCheckNodePort") =>
            {
                tree.add_value("<port>");
            }
            _ => tree.add_value(plain(value)),
        }
        tree
    }

    fn describe_field(&mut self, name: &str, field: &Value) -> StateTree {
        let parent_length: usize = self.path.len();
        if parent_length > 0 {
            self.path.push('.');
        }
        self.path.push_str(name);
        let is_history: bool = self.history_fields.contains(&self.path.as_str());
        let described: StateTree =
            if is_history { StateTree::default() } else { self.describe(field) };
        self.path.truncate(parent_length);
        described
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_and_times_are_replaced() {
        let aliases = [("web-x7k2p", "web-*"), ("10.0.0.1", "<a>")];
        let aliases = Aliases(aliases.map(|(word, alias)| (word.into(), alias.into())).into());
        assert_eq!(
            aliases.replaced("é web-x7k2p.svc,my-web-x7k2p web-x7k2pq 10.0.0.1:80 10.0.0.12 at 2026-01-01T00:00:07.5Z!"),
            "é web-*.svc,my-web-* web-x7k2pq <a>:80 10.0.0.12 at <time>!"
        );
    }
}
