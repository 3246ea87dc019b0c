//! The defaults of pods and their templates.

use crate::model::{Value, edit_containers};

pub(super) fn template(template: &mut Value) {
    spec(&mut template["spec"]);
}

/// A pod gets a few defaults that a template does not.
pub(super) fn pod(pod_spec: &mut Value) {
    spec(pod_spec);
    pod_spec.set_default("enableServiceLinks", true);
    let host_network = pod_spec.at("hostNetwork").is_true();
    edit_containers(pod_spec, |container| {
        let limits = container.at("resources.limits").clone();
        container["resources"].fill_map("requests", &limits);
        for port in container.items_in("ports").iter_mut().filter(|_| host_network) {
            port.set_default("hostPort", port.at("containerPort").clone());
        }
    });
}

fn spec(spec: &mut Value) {
    spec.set_default("dnsPolicy", "ClusterFirst");
    spec.set_default("restartPolicy", "Always");
    spec.set_default("schedulerName", "default-scheduler");
    spec.set_default("securityContext", Value::empty_object());
    spec.set_default("terminationGracePeriodSeconds", 30);
    if let Some(account) = spec.get("serviceAccountName").or(spec.get("serviceAccount")).cloned() {
        spec.set("serviceAccountName", account.clone());
        spec.set("serviceAccount", account);
    }
    edit_containers(spec, container);
    spec.items_in("volumes").iter_mut().for_each(volume);
}

fn container(container: &mut Value) {
    container.set_default("imagePullPolicy", pull_policy(container.at("image").text()));
    container.set_default("terminationMessagePath", "/dev/termination-log");
    container.set_default("terminationMessagePolicy", "File");
    for variable in container.items_in("env") {
        variable.get_mut("valueFrom").into_iter().for_each(downward_reference);
    }
    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        container.get_mut(name).into_iter().for_each(probe);
    }
    if let Some(hooks) = container.get_mut("lifecycle") {
        hooks.entries_mut().for_each(|(_, hook)| handler(hook));
    }
}

/// An image with no tag and no digest means `latest`, which moves.
fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    match name.rsplit('/').next().and_then(|last| last.split_once(':')) {
        Some((_, "latest")) => "Always",
        None if digest.is_empty() && !image.is_empty() => "Always",
        _ => "IfNotPresent",
    }
}

fn probe(probe: &mut Value) {
    probe.set_default("timeoutSeconds", 1);
    probe.set_default("periodSeconds", 10);
    probe.set_default("successThreshold", 1);
    probe.set_default("failureThreshold", 3);
    handler(probe);
}

fn handler(handler: &mut Value) {
    if let Some(request) = handler.get_mut("httpGet") {
        request.set_default("path", "/");
        request.set_default("scheme", "HTTP");
    }
}

fn downward_reference(source: &mut Value) {
    if let Some(reference) = source.get_mut("fieldRef") {
        reference.set_default("apiVersion", "v1");
    }
    if let Some(reference) = source.get_mut("resourceFieldRef") {
        reference.set_default("divisor", "0");
    }
}

fn volume(volume: &mut Value) {
    if volume.entries().all(|(field, _)| field == "name") {
        volume.set("emptyDir", Value::empty_object());
    }
    for (kind, source) in volume.entries_mut() {
        match &**kind {
            "configMap" | "secret" | "downwardAPI" | "projected" => files(source),
            "hostPath" => source.set_default("type", ""),
            "ephemeral" => {
                source["volumeClaimTemplate"]["spec"].set_default("volumeMode", "Filesystem")
            }
            _ => {}
        }
    }
}

fn files(source: &mut Value) {
    source.set_default("defaultMode", 0o644);
    source.items_in("items").iter_mut().for_each(downward_reference);
    for projection in source.items_in("sources") {
        if let Some(token) = projection.get_mut("serviceAccountToken") {
            token.set_default("expirationSeconds", 3600);
        }
        if let Some(downward) = projection.get_mut("downwardAPI") {
            downward.items_in("items").iter_mut().for_each(downward_reference);
        }
    }
}
