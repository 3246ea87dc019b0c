//! The cells that take more than a look-up.

use super::{Row, between, json_path};
use crate::model::{Value, plain, selector_text, true_condition};

pub(super) const NONE: &str = "<none>";

fn or_none(text: String) -> String {
    if text.is_empty() { NONE.into() } else { text }
}

fn commas(items: impl Iterator<Item = impl Into<String>>) -> String {
    items.map(Into::into).collect::<Vec<_>>().join(",")
}

/// The first three, and how many more there are.
fn abridged(items: Vec<String>) -> String {
    let shown = commas(items.iter().take(3));
    if items.len() > 3 { format!("{shown} + {} more...", items.len() - 3) } else { shown }
}

fn is_deleted(row: Row) -> bool {
    !row.object["metadata"]["deletionTimestamp"].is_null()
}

pub(super) fn selector(selector: &Value) -> String {
    or_none(selector_text(selector))
}

/// The size of the lists or maps at `paths`.
pub(super) fn count(row: Row, paths: &[&str]) -> String {
    let sizes = paths.iter().map(|path| row.object.at(path));
    sizes.map(|each| each.items().len() + each.entries().count()).sum::<usize>().to_string()
}

pub(super) fn phase(row: Row) -> String {
    if is_deleted(row) { "Terminating".into() } else { plain(row.object.at("status.phase")) }
}

fn is_sidecar(pod: &Value, name: &Value) -> bool {
    let mut init = pod["spec"]["initContainers"].items().iter();
    init.any(|each| each["name"] == *name && each["restartPolicy"] == "Always")
}

/// The statuses of the containers that run for as long as the pod does.
fn lasting_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    let init = pod["status"]["initContainerStatuses"].items().iter();
    init.filter(|each| is_sidecar(pod, &each["name"]))
        .chain(pod["status"]["containerStatuses"].items())
}

pub(super) fn pod_readiness(Row { object: pod, .. }: Row) -> String {
    let sidecars =
        pod["spec"]["initContainers"].items().iter().filter(|it| is_sidecar(pod, &it["name"]));
    let ready = lasting_statuses(pod).filter(|status| status["ready"].is_true()).count();
    format!("{ready}/{}", pod["spec"]["containers"].items().len() + sidecars.count())
}

/// Why a container is not running.
fn trouble(status: &Value) -> Option<String> {
    let (waiting, ended) = (&status["state"]["waiting"], &status["state"]["terminated"]);
    let reason = waiting["reason"].as_str().or(ended["reason"].as_str()).map(String::from);
    reason.or_else(|| ended["exitCode"].as_i64().map(|code| format!("ExitCode:{code}")))
}

pub(super) fn pod_status(row: Row) -> String {
    let (pod, status) = (row.object, &row.object["status"]);
    if is_deleted(row) && !matches!(status["phase"].text(), "Succeeded" | "Failed") {
        return "Terminating".into();
    }
    let init = status["initContainerStatuses"].items();
    let unfinished = init.iter().position(|each| {
        each["state"]["terminated"]["exitCode"].as_i64() != Some(0)
            && !(is_sidecar(pod, &each["name"]) && each["started"].is_true())
    });
    if let Some(index) = unfinished.filter(|_| true_condition(pod, "Initialized").is_none()) {
        let progress = format!("{index}/{}", pod["spec"]["initContainers"].items().len());
        let trouble = trouble(&init[index]).filter(|reason| reason != "PodInitializing");
        return format!("Init:{}", trouble.unwrap_or(progress));
    }
    let containers = status["containerStatuses"].items();
    let running = containers.iter().any(|each| each["state"]["running"].is_object());
    let gated = status["conditions"].items().iter().any(|it| it["reason"] == "SchedulingGated");
    match containers.iter().filter_map(trouble).min_by_key(|reason| reason == "Completed") {
        Some(reason) if reason != "Completed" || !running => reason,
        Some(_) if true_condition(pod, "Ready").is_none() => "NotReady".into(),
        _ if gated => "SchedulingGated".into(),
        _ => plain(status.get("reason").unwrap_or(&status["phase"])),
    }
}

pub(super) fn pod_restarts(row: Row) -> String {
    let restarts = lasting_statuses(row.object).map(|status| status["restartCount"].int());
    let restarts: i64 = restarts.sum();
    let ends = lasting_statuses(row.object).map(|it| it.at("lastState.terminated.finishedAt"));
    match ends.max_by_key(|end| end.text()).and_then(|end| between(end, row.now)) {
        Some(ago) if restarts > 0 => format!("{restarts} ({ago} ago)"),
        _ => restarts.to_string(),
    }
}

pub(super) fn readiness_gates(Row { object: pod, .. }: Row) -> String {
    let gates = pod["spec"]["readinessGates"].items();
    let open = gates.iter().filter_map(|gate| true_condition(pod, gate["conditionType"].text()));
    if gates.is_empty() { NONE.into() } else { format!("{}/{}", open.count(), gates.len()) }
}

pub(super) fn job_status(row: Row) -> String {
    let first = |kinds: &[&'static str]| {
        kinds.iter().copied().find(|kind| true_condition(row.object, kind).is_some())
    };
    let status = first(&["Complete", "Failed"]).or(is_deleted(row).then_some("Terminating"));
    status
        .or(first(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]))
        .unwrap_or("Running")
        .into()
}

pub(super) fn job_completions(Row { object: job, .. }: Row) -> String {
    let succeeded = job["status"]["succeeded"].int();
    match (job["spec"]["completions"].as_i64(), job["spec"]["parallelism"].int()) {
        (None, parallelism @ 2..) => format!("{succeeded}/1 of {parallelism}"),
        (completions, _) => format!("{succeeded}/{}", completions.unwrap_or(1)),
    }
}

pub(super) fn job_duration(row: Row) -> String {
    let status = &row.object["status"];
    let end = status["completionTime"].text().parse().unwrap_or(row.now);
    between(&status["startTime"], end).unwrap_or_default()
}

pub(super) fn suspended(row: Row) -> String {
    if row.object["spec"]["suspend"].is_true() { "True" } else { "False" }.into()
}

pub(super) fn last_schedule(row: Row) -> String {
    or_none(between(row.object.at("status.lastScheduleTime"), row.now).unwrap_or_default())
}

pub(super) fn controller(row: Row) -> String {
    let owners = row.object["metadata"]["ownerReferences"].items().iter();
    or_none(commas(owners.filter(|owner| owner["controller"].is_true()).map(|owner| {
        let group =
            owner["apiVersion"].text().split_once('/').map(|(group, _)| format!(".{group}"));
        let kind = owner["kind"].text().to_lowercase();
        format!("{kind}{}/{}", group.unwrap_or_default(), owner["name"].text())
    })))
}

pub(super) fn external_address(row: Row) -> String {
    let paths =
        [".spec.externalName", ".status.loadBalancer.ingress[*].ip", ".spec.externalIPs[*]"];
    match commas(paths.iter().filter_map(|path| row.joined(path))) {
        none if none.is_empty() && row.object["spec"]["type"] == "LoadBalancer" => {
            "<pending>".into()
        }
        addresses => or_none(addresses),
    }
}

pub(super) fn service_ports(row: Row) -> String {
    or_none(commas(row.object["spec"]["ports"].items().iter().map(|port| {
        let node_port = port.get("nodePort").map(|number| format!(":{number}")).unwrap_or_default();
        format!("{}{node_port}/{}", port["port"], port["protocol"].text())
    })))
}

pub(super) fn endpoints(row: Row) -> String {
    let mut all = Vec::new();
    for subset in row.object["subsets"].items() {
        let addresses = || subset["addresses"].items().iter().map(|address| address["ip"].text());
        if subset["ports"].is_null() {
            all.extend(addresses().map(String::from));
        }
        for port in subset["ports"].items() {
            all.extend(addresses().map(|address| format!("{address}:{}", port["port"])));
        }
    }
    or_none(abridged(all))
}

pub(super) fn slice_addresses(row: Row) -> String {
    let addresses = json_path::find(row.object, ".endpoints[*].addresses[*]");
    if addresses.is_empty() {
        "<unset>".into()
    } else {
        abridged(addresses.into_iter().map(plain).collect())
    }
}

pub(super) fn ingress_ports(row: Row) -> String {
    if row.object["spec"]["tls"].is_null() { "80" } else { "80, 443" }.into()
}

pub(super) fn access_modes(owner: &Value) -> String {
    commas(owner["accessModes"].items().iter().map(|mode| match mode.text() {
        "ReadWriteOnce" => "RWO",
        "ReadOnlyMany" => "ROX",
        "ReadWriteMany" => "RWX",
        "ReadWriteOncePod" => "RWOP",
        other => other,
    }))
}

pub(super) fn claim(row: Row) -> String {
    let claim = row.object["spec"].get("claimRef");
    claim.map(|it| format!("{}/{}", it["namespace"].text(), it["name"].text())).unwrap_or_default()
}

pub(super) fn node_status(Row { object: node, .. }: Row) -> String {
    let ready = node["status"]["conditions"].items().iter().find(|each| each["type"] == "Ready");
    let ready =
        ready.map_or("Unknown", |it| if it["status"] == "True" { "Ready" } else { "NotReady" });
    let cordoned = node["spec"]["unschedulable"].is_true().then_some("SchedulingDisabled");
    commas([ready].into_iter().chain(cordoned))
}

pub(super) fn node_roles(row: Row) -> String {
    let labels = row.object["metadata"]["labels"].entries();
    or_none(commas(labels.filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/"))))
}

pub(super) fn last_seen(row: Row) -> String {
    let paths = ["series.lastObservedTime", "lastTimestamp", "firstTimestamp", "eventTime"];
    row.age(
        paths
            .map(|path| row.object.at(path))
            .into_iter()
            .find(|it| !it.is_null())
            .unwrap_or(&Value::Null),
    )
}

pub(super) fn involved_object(row: Row) -> String {
    let object = &row.object["involvedObject"];
    format!("{}/{}", object["kind"].text().to_lowercase(), object["name"].text())
}

pub(super) fn quota(row: Row, limits: bool) -> String {
    let status = &row.object["status"];
    let chosen = status["hard"].entries().filter(|(name, _)| name.starts_with("limits.") == limits);
    let each = chosen
        .map(|(name, hard)| format!("{name}: {}/{}", status["used"][name].amount(), hard.text()));
    each.collect::<Vec<_>>().join(", ")
}

pub(super) fn reference(target: &Value) -> String {
    format!("{}/{}", target["kind"].text(), target["name"].text())
}

/// Nothing in the embedded cluster measures, so the present values are unknown.
pub(super) fn autoscaler_targets(row: Row) -> String {
    let metrics = row.object["spec"]["metrics"].items().iter().map(|metric| &metric["resource"]);
    or_none(commas(metrics.filter(|metric| metric.is_object()).map(|metric| {
        let percent = metric["target"].get("averageUtilization").map(|it| format!("{it}%"));
        let target = percent.unwrap_or_else(|| plain(&metric["target"]["averageValue"]));
        format!("{}: <unknown>/{target}", metric["name"].text())
    })))
}
