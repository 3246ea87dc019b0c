//! The mistakes that a real server refuses, as far as people commonly make them.

mod data;
mod definition;
mod job;
mod metadata;
mod network;
mod pod;
mod workload;

use std::collections::BTreeSet;

use steadyloop_types::Name;

use crate::model::{Options, Resource, Result, StatusError, Value};
use crate::rules::{Field, inspect};

/// The label by which a Job selects its pods.
pub(crate) const JOB_UID: &str = "batch.kubernetes.io/controller-uid";

/// Checks a conformed and defaulted object, which replaces `old` unless it is new.
pub(crate) fn validate(
    resource: &Resource,
    options: &Options,
    old: Option<&Value>,
    new: &Value,
) -> Result<()> {
    let kind = resource.builtin_kind();
    let changed = |field: &str| old.is_none_or(|old| old[field] != new[field]);
    let causes = inspect(new, |object| {
        if changed("metadata") {
            metadata::check(object.field("metadata"), resource, old);
        }
        if resource.custom {
            resource.schema().check(object);
            resource.schema().check_unique(object);
            return;
        }
        let fields = new.entries().chain(old.into_iter().flat_map(Value::entries));
        let content =
            fields.map(|(name, _)| &**name).filter(|name| !matches!(*name, "metadata" | "status"));
        let content: BTreeSet<_> = content.filter(|name| changed(name)).collect();
        for name in &content {
            resource.schema().field(name).check(object.field(name));
        }
        if !content.is_empty() {
            check_content(kind, object, options);
            old.into_iter().for_each(|old| check_change(kind, object, old));
        }
        if let Some(old) = old.filter(|_| changed("status")) {
            check_status(kind, object, old);
        }
    });
    if causes.is_empty() {
        return Ok(());
    }
    Err(StatusError::invalid(resource, new["metadata"]["name"].text(), &causes))
}

fn check_content(kind: &str, object: Field, options: &Options) {
    let spec = object.field("spec");
    let loopback = options.service_range.0.is_loopback();
    match kind {
        "Pod" => pod::pod(spec),
        "PodTemplate" => pod::template(object.field("template")),
        "ReplicationController" | "ReplicaSet" | "Deployment" | "StatefulSet" | "DaemonSet" => {
            workload::spec(kind, spec);
        }
        "Job" => job::job(object),
        "CronJob" => job::cron_job(object),
        "Service" => network::service(spec),
        "Endpoints" => network::endpoints(object, loopback),
        "EndpointSlice" => network::endpoint_slice(object, loopback),
        "Ingress" => network::ingress(spec),
        "ConfigMap" | "Secret" => data::files(object),
        "PersistentVolume" => data::volume(spec),
        "PersistentVolumeClaim" => data::claim(spec),
        "StorageClass" => drop(object.field("provisioner").required()),
        "ResourceQuota" => data::quota(spec),
        "Node" => data::node(spec),
        "Event" => data::event(object),
        "Lease" => spec.field("leaseDurationSeconds").within(1..=i32::MAX.into()),
        "RoleBinding" | "ClusterRoleBinding" => data::role_binding(object),
        "PodDisruptionBudget" => workload::disruption_budget(spec),
        "HorizontalPodAutoscaler" => workload::autoscaler(spec),
        "CustomResourceDefinition" => definition::check(object),
        _ => {}
    }
}

fn check_change(kind: &str, object: Field, old: &Value) {
    match kind {
        "Pod" => pod::change(object.field("spec"), &old["spec"]),
        "StatefulSet" => workload::stateful_set_change(object.field("spec"), &old["spec"]),
        "Job" => job::change(object, old),
        "Service" => network::service_change(object, old),
        "PersistentVolumeClaim" => data::claim_change(object, old),
        _ => {}
    }
    let frozen = old["immutable"].is_true();
    let fixed: &[&str] = match kind {
        "ReplicaSet" | "Deployment" | "DaemonSet" => &["spec.selector"],
        "ConfigMap" | "Secret" if frozen => &["immutable", "type", "data", "binaryData"],
        "Secret" => &["type"],
        "ControllerRevision" => &["data"],
        "EndpointSlice" => &["addressType"],
        "RoleBinding" | "ClusterRoleBinding" => &["roleRef"],
        "StorageClass" => &["provisioner", "parameters", "reclaimPolicy", "volumeBindingMode"],
        "PriorityClass" => &["value", "preemptionPolicy"],
        "VolumeAttachment" => &["spec"],
        "ResourceQuota" => &["spec.scopes"],
        "CustomResourceDefinition" => &["spec.scope", "spec.names.kind"],
        _ => &[],
    };
    object.immutable(old, fixed);
}

fn check_status(kind: &str, object: Field, old: &Value) {
    match kind {
        "Job" => job::status(object, old),
        "ReplicationController" | "ReplicaSet" | "Deployment" | "StatefulSet" => {
            workload::status(object.field("status"));
        }
        "Namespace" => {
            let deleted = !object.at("metadata.deletionTimestamp").is_null();
            object.field("status.phase").one_of(&[if deleted { "Terminating" } else { "Active" }]);
        }
        _ => {}
    }
}

/// Reports each item of a list whose `key` field repeats an earlier one's.
fn unique<'a>(list: Field<'a>, key: &str, seen: &mut BTreeSet<&'a str>) {
    for (item, value) in list.each().zip(list.value.items()) {
        if item.field(key).is_set() && !seen.insert(value[key].text()) {
            item.field(key).duplicate();
        }
    }
}

/// Checks a required port, given by number or by name.
fn port(field: Field) {
    field.required();
    field.within(1..=65535);
    if let Some(name) = field.as_str().filter(|name| !name.is_empty()) {
        let fits = Name::DnsLabel.check(name).is_ok()
            && name.len() <= 15
            && !name.contains("--")
            && name.contains(|c: char| c.is_ascii_lowercase());
        field.must(fits, "a port's name must be at most 15 lower-case letters, digits and '-', with a letter among them");
    }
}

/// Checks a count or a percentage, and gives its number.
fn count_or_percent(field: Field) -> i64 {
    field.not_negative();
    let Some(text) = field.as_str() else { return field.int() };
    let percent = text.strip_suffix('%').and_then(|number| number.parse::<u32>().ok());
    field.must(percent.is_some(), "must be an integer or a percentage such as 25%");
    percent.map_or(1, i64::from)
}
