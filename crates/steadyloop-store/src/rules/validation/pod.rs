//! The rules of pods that a table cannot say.

use std::collections::BTreeSet;

use steadyloop_types::Name;

use super::Site;
use crate::model::{Value, edit_containers};
use crate::rules::Field;

const VARIABLE_FIELDS: &str = "metadata.name metadata.namespace metadata.uid spec.nodeName \
    spec.host spec.serviceAccountName status.hostIP status.hostIPs status.podIP status.podIPs";
const FILE_FIELDS: &str =
    "metadata.name metadata.namespace metadata.uid metadata.labels metadata.annotations";

pub(super) fn variable_field(path: Field, _: &Site) {
    downward_field(path, VARIABLE_FIELDS);
}

pub(super) fn file_field(path: Field, _: &Site) {
    downward_field(path, FILE_FIELDS);
}

fn downward_field(path: Field, whole_fields: &str) {
    match path.text().strip_suffix("']").and_then(|text| text.split_once("['")) {
        Some(("metadata.labels", key)) => path.spells(key, Name::Qualified),
        Some(("metadata.annotations", key)) => {
            path.spells(&key.to_ascii_lowercase(), Name::Qualified);
        }
        _ if path.required() => path.one_of(&whole_fields.split(' ').collect::<Vec<_>>()),
        _ => {}
    }
}

pub(super) fn one_source_each(list: Field, _: &Site) {
    let has_one =
        |item: &Value| item.get("configMapRef").is_some() != item.get("secretRef").is_some();
    list.must(
        list.items().iter().all(has_one),
        "must specify one of: `configMapRef` or `secretRef`",
    );
}

pub(super) fn host_network_port(port: Field, _: &Site) {
    let host_port = port.field("hostPort");
    let fits = host_port.is_null() || host_port.value == port.at("containerPort");
    host_port.must(fits, "must match `containerPort` when `hostNetwork` is true");
}

/// Only a sidecar goes on running, so only it can be probed or have hooks.
pub(super) fn init_container(container: Field, _: &Site) {
    if container.at("restartPolicy") == "Always" {
        return;
    }
    for name in ["lifecycle", "livenessProbe", "readinessProbe", "startupProbe"] {
        if container.get(name).is_some() {
            let why = "may not be set for init containers without restartPolicy=Always";
            container.field(name).forbidden(why);
        }
    }
}

pub(super) fn block_devices(spec: Field, site: &Site) {
    let volumes = spec.at("volumes").items().iter();
    let claims = volumes
        .filter(|volume| volume.get("persistentVolumeClaim").or(volume.get("ephemeral")).is_some());
    let templates = site.scope.root.at("spec.volumeClaimTemplates").items().iter();
    let names: BTreeSet<&str> = (claims.chain(templates.map(|template| &template["metadata"])))
        .map(|named| named["name"].text())
        .collect();
    for list in ["containers", "initContainers"] {
        for container in spec.field(list).each() {
            for device in container.field("volumeDevices").each() {
                let why = "must name a volume whose source is a claim, or is ephemeral";
                device.field("name").must(names.contains(device.at("name").text()), why);
            }
        }
    }
}

/// A pod cannot set a parameter of a namespace that it shares with its node.
pub(super) fn host_sysctl(name: Field, site: &Site) {
    let dotted = name.text().replace('/', ".");
    let namespaces: [(&str, &[&str]); 2] = [
        ("hostNetwork", &["net."]),
        ("hostIPC", &["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."]),
    ];
    for (shared, prefixes) in namespaces {
        let is_inside = prefixes.iter().any(|prefix| dotted.starts_with(prefix));
        let why = format_args!("may not be specified when '{shared}' is true");
        name.must(!is_inside || !site.scope.this[shared].is_true(), why);
    }
}

pub(super) fn windows_context(context: Field, _: &Site) {
    for (name, field) in context.members() {
        if !matches!(name, "windowsOptions" | "runAsNonRoot") {
            field.forbidden("cannot be set for a windows pod");
        }
    }
}

pub(super) fn update(spec: Field, site: &Site) {
    let old = &site.scope.old["spec"];
    if fixed_part(spec.value, old) != fixed_part(old, old) {
        spec.forbidden(
            "pod updates may not change fields other than `spec.containers[*].image`,\
             `spec.initContainers[*].image`,`spec.activeDeadlineSeconds`,`spec.tolerations` \
             (only additions to existing tolerations),`spec.terminationGracePeriodSeconds` \
             (allow it to be set to 1 if it was previously negative)",
        );
    }
    let (tolerations, selector) = (spec.field("tolerations"), spec.field("nodeSelector"));
    if !tolerated(&old["tolerations"]).is_subset(&tolerated(tolerations.value)) {
        tolerations
            .forbidden("existing toleration can not be modified except its tolerationSeconds");
    }
    let kept = old["nodeSelector"].entries().all(|(key, value)| selector.value[key] == *value);
    selector.must(kept, "only additions to spec.nodeSelector are allowed");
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
        let mut affinity = fixed.remove("affinity").unwrap_or_else(Value::empty_object);
        affinity.remove("nodeAffinity");
        fixed.set("affinity", affinity);
    }
    fixed
}

fn tolerated(tolerations: &Value) -> BTreeSet<[&str; 4]> {
    let fields = ["key", "operator", "value", "effect"];
    tolerations.items().iter().map(|each| fields.map(|field| each[field].text())).collect()
}
