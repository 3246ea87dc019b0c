//! Pods and their templates.

use std::collections::BTreeSet;

use steadyloop_types::{Amount, Name};

use super::{metadata, port, unique};
use crate::model::{Value, edit_containers};
use crate::rules::Field;

pub(super) fn template(template: Field) {
    metadata::labels_and_annotations(template.field("metadata"));
    pod(template.field("spec"));
}

pub(super) fn pod(spec: Field) {
    let mut volume_names = BTreeSet::new();
    let volumes = spec.field("volumes");
    unique(volumes, "name", &mut volume_names);
    volumes.each().for_each(volume);

    let lists = [spec.field("containers"), spec.field("initContainers")];
    lists[0].required();
    let mut names = BTreeSet::new();
    for list in lists {
        unique(list, "name", &mut names);
        list.each().for_each(|each| container(each, &volume_names));
    }
    metadata::labels(spec.field("nodeSelector"));
    for name in ["nodeName", "serviceAccountName", "priorityClassName"] {
        spec.field(name).named(Name::Subdomain);
    }
    for name in ["hostname", "subdomain"] {
        spec.field(name).named(Name::DnsLabel);
    }
    spec.field("activeDeadlineSeconds").within(1..=i32::MAX.into());
    spec.field("tolerations").each().for_each(toleration);
    if spec.field("nodeName").is_set() && spec.field("schedulingGates").is_set() {
        spec.field("nodeName")
            .forbidden("cannot be set until all schedulingGates have been cleared");
    }
}

fn label_name(owner: Field) {
    owner.field("name").required();
    owner.field("name").named(Name::DnsLabel);
}

fn volume(volume: Field) {
    label_name(volume);
    let mut sources = volume.entries().map(|(kind, _)| &**kind).filter(|kind| *kind != "name");
    let Some(kind) = sources.next() else { return };
    if let Some(second) = sources.next() {
        volume.field(second).forbidden("may not specify more than 1 volume type");
    }
    let source = volume.field(kind);
    let needed = match kind {
        "configMap" => Some("name"),
        "secret" => Some("secretName"),
        "persistentVolumeClaim" => Some("claimName"),
        "hostPath" => Some("path"),
        _ => None,
    };
    if let Some(needed) = needed {
        source.field(needed).required();
    }
    source.field("defaultMode").within(0..=0o777);
    for item in source.field("items").each() {
        item.field("path").required();
        relative_path(item.field("path"));
    }
}

fn relative_path(path: Field) {
    path.must(!path.text().starts_with('/'), "must be a relative path");
    path.must(path.text().split('/').all(|part| part != ".."), "must not contain '..'");
}

fn container(container: Field, volumes: &BTreeSet<&str>) {
    label_name(container);
    container.field("image").required();
    let ports = container.field("ports");
    unique(ports, "name", &mut BTreeSet::new());
    for each in ports.each() {
        port(each.field("containerPort"));
        for optional in ["name", "hostPort"].map(|name| each.field(name)) {
            if optional.is_set() {
                port(optional);
            }
        }
    }
    container.field("env").each().for_each(variable);
    for source in container.field("envFrom").each() {
        let references = ["configMapRef", "secretRef"].map(|name| source.field(name));
        let mut given = references.into_iter().filter(Field::is_set);
        match (given.next(), given.next()) {
            (Some(only), None) => drop(only.field("name").required()),
            _ => container
                .field("envFrom")
                .invalid("each item needs one of configMapRef and secretRef"),
        }
    }
    mounts(container.field("volumeMounts"), volumes);
    resources(container.field("resources"));
    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        if container.field(name).is_set() {
            probe(container.field(name), name);
        }
    }
}

fn variable(variable: Field) {
    let name = variable.field("name");
    name.required();
    name.must(!name.text().contains('='), "must not contain '='");
    let source = variable.field("valueFrom");
    if source.is_set() {
        source.must(
            !variable.field("value").is_set(),
            "may not be specified when `value` is not empty",
        );
        source.must(source.entries().count() == 1, "must have exactly one source");
        for reference in ["configMapKeyRef", "secretKeyRef"]
            .map(|name| source.field(name))
            .into_iter()
            .filter(Field::is_set)
        {
            reference.field("name").required();
            reference.field("key").required();
        }
    }
}

fn mounts(mounts: Field, volumes: &BTreeSet<&str>) {
    let mut paths = BTreeSet::new();
    for mount in mounts.each() {
        let (name, path) = (mount.field("name"), mount.field("mountPath"));
        if name.required() && !volumes.contains(name.text()) {
            name.report("FieldValueNotFound", format_args!("Not found: {}", name.value));
        }
        if path.required() {
            path.must(paths.insert(path.text().to_owned()), "must be unique");
        }
        relative_path(mount.field("subPath"));
    }
}

fn resources(resources: Field) {
    let (requests, limits) = (resources.field("requests"), resources.field("limits"));
    for (name, amount) in requests.each_entry().chain(limits.each_entry()) {
        let standard = matches!(name, "cpu" | "memory" | "ephemeral-storage");
        let known = standard || name.starts_with("hugepages-") || name.contains('/');
        amount.must(known, "must be a standard resource for containers, or have a prefix");
        amount.must(amount.amount() >= Amount::ZERO, "must be greater than or equal to 0");
    }
    for (name, request) in requests.entries() {
        if let Some(limit) = limits.get(name) {
            let why = format_args!("{name} must be less than or equal to its limit of {limit}");
            requests.must(request.amount() <= limit.amount(), why);
        }
    }
}

fn probe(probe: Field, name: &str) {
    let handlers = ["exec", "httpGet", "tcpSocket", "grpc"].map(|name| probe.field(name));
    match handlers.into_iter().filter(Field::is_set).collect::<Vec<_>>()[..] {
        [] => probe.missing("must specify a handler type"),
        [only] if probe.field("exec").is_set() => drop(only.field("command").required()),
        [only] => port(only.field("port")),
        [_, second, ..] => second.forbidden("may not specify more than 1 handler type"),
    }
    probe.entries().for_each(|(name, _)| probe.field(name).not_negative());
    let threshold = probe.field("successThreshold");
    threshold.must(name == "readinessProbe" || threshold.int() == 1, "must be 1");
}

fn toleration(toleration: Field) {
    let (key, operator) = (toleration.field("key"), toleration.field("operator"));
    key.named(Name::Qualified);
    if operator.text() == "Exists" {
        operator.must(!toleration.field("value").is_set(), "value must be empty with Exists");
    } else {
        operator.must(key.is_set(), "must be Exists when the key is empty");
    }
    let (effect, timed) =
        (toleration.field("effect"), toleration.field("tolerationSeconds").is_set());
    effect.must(!timed || effect.text() == "NoExecute", "must be NoExecute with tolerationSeconds");
}

pub(super) fn change(spec: Field, old: &Value) {
    if fixed_part(spec.value, old) != fixed_part(old, old) {
        spec.forbidden(
            "pod updates may not change fields other than the containers' images, \
             activeDeadlineSeconds, tolerations (only additions) and schedulingGates (only removals)",
        );
    }
    let (tolerations, gates) = (spec.field("tolerations"), spec.field("schedulingGates"));
    let tolerated = |list| identities(list, &["key", "operator", "value", "effect"]);
    if !tolerated(&old["tolerations"]).is_subset(&tolerated(tolerations.value)) {
        tolerations.forbidden("an existing toleration may change only its tolerationSeconds");
    }
    if !identities(gates.value, &["name"])
        .is_subset(&identities(&old["schedulingGates"], &["name"]))
    {
        gates.forbidden("only deletion is allowed");
    }
    if let Some(before) = old["activeDeadlineSeconds"].as_i64() {
        let deadline = spec.field("activeDeadlineSeconds");
        deadline.must(deadline.is_set() && deadline.int() <= before, "may only be shortened");
    }
}

/// A pod's spec without what an update may change.
fn fixed_part(spec: &Value, old: &Value) -> Value {
    let mut fixed = spec.clone();
    edit_containers(&mut fixed, |container| drop(container.remove("image")));
    for field in ["activeDeadlineSeconds", "tolerations", "schedulingGates"] {
        fixed.remove(field);
    }
    if old.get("schedulingGates").is_some() {
        fixed.remove("nodeSelector");
        fixed.remove("affinity");
    }
    fixed
}

/// A list's items, each cut down to `fields`.
fn identities<'a>(list: &'a Value, fields: &[&str]) -> BTreeSet<Vec<&'a str>> {
    list.items()
        .iter()
        .map(|item| fields.iter().map(|field| item[field].text()).collect())
        .collect()
}
