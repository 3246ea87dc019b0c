//! The defaults of built-in kinds that their schemas do not state.

mod pod;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::model::{Value, json};

/// Fills in a conformed object, which may share parts with `old`, the stored one.
pub(crate) fn fill(kind: &str, object: &mut Value, old: &Value) {
    match kind {
        // These have all their defaults in the spec, and most of their writes leave that alone.
        "Pod" | "ReplicaSet" | "Deployment" | "StatefulSet" | "DaemonSet" | "Job"
            if object["spec"].is_same(&old["spec"]) => {}
        "Pod" => pod::pod(&mut object["spec"]),
        "PodTemplate" => pod::template(&mut object["template"]),
        "ReplicationController" => replication_controller(object),
        "ReplicaSet" => replicated(&mut object["spec"]),
        "Deployment" => deployment(&mut object["spec"]),
        "StatefulSet" => stateful_set(&mut object["spec"]),
        "DaemonSet" => daemon_set(&mut object["spec"]),
        "Job" => job(&mut object["spec"]),
        "CronJob" => cron_job(&mut object["spec"]),
        "Service" => service(&mut object["spec"]),
        "Endpoints" => object.items_in("subsets").iter_mut().for_each(tcp_ports),
        "EndpointSlice" => {
            tcp_ports(object);
            object.items_in("ports").iter_mut().for_each(|port| port.set_default("name", ""));
        }
        "Secret" => secret(object),
        "Namespace" => object["status"].set_default("phase", "Active"),
        "Node" => {
            let capacity = object.at("status.capacity").clone();
            object["status"].set_default("allocatable", capacity);
        }
        "PersistentVolume" => {
            volume(object);
            object["spec"].set_default("persistentVolumeReclaimPolicy", "Retain");
        }
        "PersistentVolumeClaim" => volume(object),
        "StorageClass" => {
            object.set_default("reclaimPolicy", "Delete");
            object.set_default("volumeBindingMode", "Immediate");
        }
        "CSIDriver" => csi_driver(&mut object["spec"]),
        "LimitRange" => object["spec"].items_in("limits").iter_mut().for_each(limit),
        "PriorityClass" => object.set_default("preemptionPolicy", "PreemptLowerPriority"),
        "RoleBinding" | "ClusterRoleBinding" => role_binding(object),
        "NetworkPolicy" => network_policy(&mut object["spec"]),
        "HorizontalPodAutoscaler" => object["spec"].set_default("minReplicas", 1),
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
            object.items_in("webhooks").iter_mut().for_each(webhook);
        }
        "CustomResourceDefinition" => definition(&mut object["spec"]),
        _ => {}
    }
}

/// The `status.phase` of a new object.
pub(crate) fn first_phase(kind: &str) -> Option<&'static str> {
    match kind {
        "Namespace" => Some("Active"),
        "Pod" | "PersistentVolume" | "PersistentVolumeClaim" => Some("Pending"),
        _ => None,
    }
}

fn replicated(spec: &mut Value) {
    spec.set_default("replicas", 1);
    if let Some(template) = spec.get_mut("template") {
        pod::template(template);
    }
}

fn replication_controller(object: &mut Value) {
    let labels = object.at("spec.template.metadata.labels").clone();
    object["spec"].set_default("selector", labels.clone());
    object["metadata"].set_default("labels", labels);
    replicated(&mut object["spec"]);
}

fn deployment(spec: &mut Value) {
    replicated(spec);
    spec.set_default("revisionHistoryLimit", 10);
    spec.set_default("progressDeadlineSeconds", 600);
    rolling_update(&mut spec["strategy"], "25%".into(), "25%".into());
}

fn daemon_set(spec: &mut Value) {
    pod::template(&mut spec["template"]);
    spec.set_default("revisionHistoryLimit", 10);
    rolling_update(&mut spec["updateStrategy"], 0.into(), 1.into());
}

fn rolling_update(strategy: &mut Value, surge: Value, unavailable: Value) {
    strategy.set_default("type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        strategy["rollingUpdate"].set_default("maxSurge", surge);
        strategy["rollingUpdate"].set_default("maxUnavailable", unavailable);
    }
}

fn stateful_set(spec: &mut Value) {
    replicated(spec);
    spec.set_default("revisionHistoryLimit", 10);
    spec.set_default("podManagementPolicy", "OrderedReady");
    for when in ["whenDeleted", "whenScaled"] {
        spec["persistentVolumeClaimRetentionPolicy"].set_default(when, "Retain");
    }
    let strategy = &mut spec["updateStrategy"];
    if strategy.get("type").is_none() {
        strategy.set("type", "RollingUpdate");
        strategy.set_default("rollingUpdate", Value::empty_object());
    }
    if let Some(rolling) = strategy.get_mut("rollingUpdate") {
        rolling.set_default("partition", 0);
    }
    for claim in spec.items_in("volumeClaimTemplates") {
        claim.set("apiVersion", "v1");
        claim.set("kind", "PersistentVolumeClaim");
        volume(claim);
    }
}

fn job(spec: &mut Value) {
    if spec.get("parallelism").is_none() {
        spec.set_default("completions", 1);
    }
    spec.set_default("parallelism", 1);
    let per_index = spec.get("backoffLimitPerIndex").is_some();
    spec.set_default("backoffLimit", if per_index { i32::MAX } else { 6 });
    spec.set_default("completionMode", "NonIndexed");
    spec.set_default("suspend", false);
    spec.set_default("manualSelector", false);
    let mut replacement = "TerminatingOrFailed";
    if let Some(policy) = spec.get_mut("podFailurePolicy") {
        replacement = "Failed";
        let rules = policy.items_in("rules").iter_mut();
        for pattern in rules.flat_map(|rule| rule.items_in("onPodConditions")) {
            if pattern["status"].text().is_empty() {
                pattern.set("status", "True");
            }
        }
    }
    spec.set_default("podReplacementPolicy", replacement);
    pod::template(&mut spec["template"]);
}

fn cron_job(spec: &mut Value) {
    spec.set_default("concurrencyPolicy", "Allow");
    spec.set_default("suspend", false);
    spec.set_default("successfulJobsHistoryLimit", 3);
    spec.set_default("failedJobsHistoryLimit", 1);
    pod::template(&mut spec["jobTemplate"]["spec"]["template"]);
}

fn service(spec: &mut Value) {
    spec.set_default("type", "ClusterIP");
    spec.set_default("sessionAffinity", "None");
    if spec["sessionAffinity"] == "ClientIP" {
        spec["sessionAffinityConfig"]["clientIP"].set_default("timeoutSeconds", 10800);
    } else {
        spec.remove("sessionAffinityConfig");
    }
    for port in spec.items_in("ports") {
        if port.get("targetPort").is_none_or(|target| target.as_i64() == Some(0) || target == "") {
            port.set("targetPort", port["port"].clone());
        }
    }
    let kind = spec["type"].text().to_owned();
    if kind != "ExternalName" {
        spec.set_default("internalTrafficPolicy", "Cluster");
    }
    if matches!(&*kind, "NodePort" | "LoadBalancer") || spec.get("externalIPs").is_some() {
        spec.set_default("externalTrafficPolicy", "Cluster");
    }
    if kind == "LoadBalancer" {
        spec.set_default("allocateLoadBalancerNodePorts", true);
    }
}

fn tcp_ports(owner: &mut Value) {
    owner.items_in("ports").iter_mut().for_each(|port| port.set_default("protocol", "TCP"));
}

fn secret(object: &mut Value) {
    object.set_default("type", "Opaque");
    if let Some(texts) = object.remove("stringData") {
        let encoded = |text: &Value| Some(STANDARD.encode(text.text()).into());
        object["data"] =
            object["data"].edited(texts.entries().map(|(key, text)| (key.clone(), encoded(text))));
    }
}

fn volume(object: &mut Value) {
    object["spec"].set_default("volumeMode", "Filesystem");
    object["status"].set_default("phase", "Pending");
    if let Some(host_path) = object["spec"].get_mut("hostPath") {
        host_path.set_default("type", "");
    }
}

fn csi_driver(spec: &mut Value) {
    spec.set_default("attachRequired", true);
    for feature in ["podInfoOnMount", "requiresRepublish", "seLinuxMount", "storageCapacity"] {
        spec.set_default(feature, false);
    }
    spec.set_default("fsGroupPolicy", "ReadWriteOnceWithFSType");
    spec.set_default("volumeLifecycleModes", json!(["Persistent"]));
}

fn limit(item: &mut Value) {
    if item["type"] == "Container" {
        for (to, from) in
            [("default", "max"), ("defaultRequest", "default"), ("defaultRequest", "min")]
        {
            let from = item.at(from).clone();
            item.fill_map(to, &from);
        }
    }
}

fn role_binding(object: &mut Value) {
    const RBAC: &str = "rbac.authorization.k8s.io";
    if object["roleRef"]["apiGroup"].text().is_empty() {
        object["roleRef"].set("apiGroup", RBAC);
    }
    let subjects = object.items_in("subjects").iter_mut();
    let people = subjects.filter(|subject| subject["kind"] != "ServiceAccount");
    people.for_each(|subject| subject.set_default("apiGroup", RBAC));
}

fn network_policy(spec: &mut Value) {
    let egress = spec.get("egress").map(|_| "Egress");
    spec.set_default("policyTypes", ["Ingress"].into_iter().chain(egress).collect::<Value>());
    for direction in ["ingress", "egress"] {
        spec.items_in(direction).iter_mut().for_each(tcp_ports);
    }
}

fn webhook(hook: &mut Value) {
    hook.set_default("failurePolicy", "Fail");
    hook.set_default("matchPolicy", "Equivalent");
    hook.set_default("timeoutSeconds", 10);
    hook.set_default("namespaceSelector", Value::empty_object());
    hook.set_default("objectSelector", Value::empty_object());
    hook.items_in("rules").iter_mut().for_each(|rule| rule.set_default("scope", "*"));
}

fn definition(spec: &mut Value) {
    let kind = spec["names"]["kind"].text().to_owned();
    spec["names"].set_default("singular", kind.to_lowercase());
    spec["names"].set_default("listKind", kind + "List");
    spec.set_default("conversion", json!({ "strategy": "None" }));
}
