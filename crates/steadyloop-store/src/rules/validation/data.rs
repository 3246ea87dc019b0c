//! Configuration, storage, and other kinds with few rules.

use steadyloop_types::{Amount, Name};

use crate::model::Value;
use crate::rules::Field;

const MAX_DATA_BYTES: usize = 1 << 20;

/// A ConfigMap or a Secret, whose keys become file names.
pub(super) fn files(object: Field) {
    let secret = object.at("kind") == "Secret";
    let mut bytes = 0;
    for (map, encoded) in [(object.field("data"), secret), (object.field("binaryData"), true)] {
        for (key, content) in map.each_entry() {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            let fits = (1..=253).contains(&key.len()) && key != "." && !key.starts_with("..");
            let why = "a key must be at most 253 letters, digits, '-', '_' and '.', and not start with '..'";
            content.holding(&Value::Null).must(fits && key.chars().all(allowed), why);
            let length = content.text().len();
            bytes +=
                if encoded { content.text().trim_end_matches('=').len() * 3 / 4 } else { length };
        }
    }
    if bytes > MAX_DATA_BYTES {
        let message = format!("Too long: may not be more than {MAX_DATA_BYTES} bytes");
        object.field("data").report("FieldValueTooLong", message);
    }
    let needed: &[&str] = match object.at("type").text() {
        "kubernetes.io/tls" => &["tls.crt", "tls.key"],
        "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
        "kubernetes.io/ssh-auth" => &["ssh-privatekey"],
        _ => &[],
    };
    for key in needed.iter().filter(|key| object.at("data").get(key).is_none()) {
        object.field(&format!("data[{key}]")).missing("for this type of Secret");
    }
}

pub(super) fn volume(spec: Field) {
    spec.field("accessModes").required();
    spec.field("capacity").required();
}

pub(super) fn claim(spec: Field) {
    spec.field("accessModes").required();
    let storage = spec.field("resources[storage]");
    let storage = storage.holding(spec.at("resources.requests.storage"));
    if storage.required() {
        storage.must(storage.amount() > Amount::ZERO, "must be greater than zero");
    }
}

pub(super) fn claim_change(claim: Field, old: &Value) {
    let (spec, before) = (claim.field("spec"), &old["spec"]);
    let bound = old["status"]["phase"] == "Bound";
    let may_change = |name: &str| match name {
        "volumeName" | "storageClassName" => before[name].is_null(),
        "resources" | "volumeAttributesClassName" => bound,
        _ => false,
    };
    let mut names = spec.entries().chain(before.entries()).map(|(name, _)| name);
    if let Some(name) = names.find(|name| !may_change(name) && *spec.at(name) != before[name]) {
        spec.forbidden(format_args!("{name} is immutable; only a bound claim's size may change"));
    }
}

pub(super) fn quota(spec: Field) {
    let hard = spec.field("hard");
    for (name, amount) in hard.each_entry() {
        amount.spells(name, Name::Qualified);
        amount.must(amount.amount() >= Amount::ZERO, "must be greater than or equal to 0");
    }
}

pub(super) fn node(spec: Field) {
    for taint in spec.field("taints").each() {
        taint.field("key").spells(taint.at("key").text(), Name::Qualified);
        taint.field("value").named(Name::LabelValue);
        taint.field("effect").required();
    }
}

pub(super) fn event(event: Field) {
    let namespace = event.at("metadata.namespace").text();
    if event.at("apiVersion") == "v1" && !event.field("eventTime").is_set() {
        let about = event.field("involvedObject.namespace");
        let expected = if about.is_set() { about.text() } else { "default" };
        about.must(namespace == expected, "does not match the event's namespace");
        return;
    }
    let core = event.at("apiVersion") == "v1";
    let reporter = if core { "reportingComponent" } else { "reportingController" };
    for name in ["eventTime", reporter, "reportingInstance", "action", "reason"] {
        event.field(name).required();
    }
    let text = event.field(if core { "message" } else { "note" });
    text.must(text.text().len() <= 1024, "can have at most 1024 characters");
}

pub(super) fn role_binding(binding: Field) {
    binding.field("roleRef.name").required();
    let cluster_wide = binding.at("kind") == "ClusterRoleBinding";
    let kinds = ["ClusterRole", "Role"];
    binding.field("roleRef.kind").one_of(&kinds[..if cluster_wide { 1 } else { 2 }]);
    for subject in binding.field("subjects").each() {
        subject.field("name").required();
        subject.field("kind").one_of(&["ServiceAccount", "User", "Group"]);
        if cluster_wide && subject.at("kind") == "ServiceAccount" {
            subject.field("namespace").required();
        }
    }
}
