//! What one node's conditions, taints and labels should be.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Map, Value, json};

use super::monitor::Eviction;
use crate::node::{NOT_READY, Node, UNREACHABLE, UNSCHEDULABLE};
use crate::placement::{NO_EXECUTE, NO_SCHEDULE};
use crate::pod::Pod;

/// A condition, the status that keeps new pods away, and the taint that does so.
const CONDITION_TAINTS: [(&str, &str, &str); 6] = [
    ("Ready", "False", NOT_READY),
    ("Ready", "Unknown", UNREACHABLE),
    ("MemoryPressure", "True", "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", "True", "node.kubernetes.io/disk-pressure"),
    ("PIDPressure", "True", "node.kubernetes.io/pid-pressure"),
    ("NetworkUnavailable", "True", "node.kubernetes.io/network-unavailable"),
];

pub(super) fn is_for_a_node_that_is_down(taint: &Taint) -> bool {
    taint.effect == NO_EXECUTE && [NOT_READY, UNREACHABLE].contains(&&*taint.key)
}

/// The conditions of a silent node that do not say `Unknown` yet.
pub(super) fn unknown_conditions(node: &Node, now: Timestamp) -> Vec<Value> {
    let unknown = |type_: &str| {
        let (reason, message, heard) = match node.condition(type_) {
            Some(old) if old.status == "Unknown" => return None,
            Some(old) => (
                "NodeStatusUnknown",
                "Kubelet stopped posting node status.",
                old.last_heartbeat_time,
            ),
            None => (
                "NodeStatusNeverUpdated",
                "Kubelet never posted node status.",
                Some(node.meta.created),
            ),
        };
        Some(json!({
            "type": type_, "status": "Unknown", "reason": reason, "message": message,
            "lastHeartbeatTime": heard, "lastTransitionTime": now,
        }))
    };
    ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"]
        .into_iter()
        .filter_map(unknown)
        .collect()
}

/// All the taints that the node should have. Those that stay keep their place and their time.
pub(super) fn taints(node: &Node, eviction: Eviction, now: Timestamp) -> Vec<Taint> {
    let holding =
        CONDITION_TAINTS.iter().filter(|(type_, status, _)| node.status_of(type_) == *status);
    let keys =
        holding.map(|(.., key)| *key).chain(node.spec.unschedulable.then_some(UNSCHEDULABLE));
    let mut wanted: Vec<_> = keys.map(|key| (key, NO_SCHEDULE)).collect();
    let evicts = match eviction {
        Eviction::Begin => true,
        Eviction::CallOff => false,
        Eviction::AsItIs => node.spec.taints.iter().any(is_for_a_node_that_is_down),
    };
    match node.status_of("Ready") {
        "False" if evicts => wanted.push((NOT_READY, NO_EXECUTE)),
        "Unknown" if evicts => wanted.push((UNREACHABLE, NO_EXECUTE)),
        _ => {}
    }

    let is_ours = |taint: &Taint| {
        let has_our_key =
            taint.key == UNSCHEDULABLE || CONDITION_TAINTS.iter().any(|it| it.2 == taint.key);
        is_for_a_node_that_is_down(taint) || taint.effect == NO_SCHEDULE && has_our_key
    };
    let mut taints = node.spec.taints.clone();
    taints.retain(|it| !is_ours(it) || wanted.contains(&(&it.key, &it.effect)));
    for (key, effect) in wanted {
        if !taints.iter().any(|it| it.key == key && it.effect == effect) {
            taints.push(Taint {
                key: key.into(),
                effect: effect.into(),
                time_added: Some(Time(now)),
                value: None,
            });
        }
    }
    taints
}

/// The beta labels that differ from the stable ones that they mirror.
pub(super) fn stale_labels(node: &Node) -> Map<String, Value> {
    let stale = |stable| {
        let (beta, value) = (format!("beta.{stable}"), node.meta.labels.get(stable)?);
        (node.meta.labels.get(&beta) != Some(value)).then(|| (beta, value.into()))
    };
    ["kubernetes.io/os", "kubernetes.io/arch"].into_iter().filter_map(stale).collect()
}

/// A kubelet that still speaks has the last word on a pod that it has called ready since.
pub(super) fn is_wrongly_ready(pod: &Pod, node: &Node) -> bool {
    let Some(ready) = node.condition("Ready").filter(|_| pod.is_ready()) else { return false };
    ready.status == "Unknown"
        || ready.status == "False" && pod.ready_since() < ready.last_transition_time
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::decoded;

    #[test]
    fn taints_follow_conditions_and_leave_the_users_alone() {
        let cases = [
            ("True", "not-ready:NoSchedule mine:NoExecute", Eviction::AsItIs, "mine:NoExecute"),
            ("True", "unreachable:NoExecute", Eviction::Begin, ""),
            ("False", "", Eviction::AsItIs, "not-ready:NoSchedule"),
            ("Unknown", "", Eviction::Begin, "unreachable:NoSchedule unreachable:NoExecute"),
            (
                "Unknown",
                "not-ready:NoExecute",
                Eviction::AsItIs,
                "unreachable:NoSchedule unreachable:NoExecute",
            ),
            ("Unknown", "unreachable:NoExecute", Eviction::CallOff, "unreachable:NoSchedule"),
        ];
        for (ready, present, eviction, expected) in cases {
            let parsed = present.split_whitespace().filter_map(|it| it.split_once(':'));
            let parsed = parsed.map(|(key, effect)| json!({ "key": format!("node.kubernetes.io/{key}"), "effect": effect }));
            let node = decoded(json!({
                "metadata": {},
                "spec": { "taints": Vec::from_iter(parsed) },
                "status": { "conditions": [{ "type": "Ready", "status": ready }] },
            }));
            let wanted = taints(&node, eviction, Timestamp::UNIX_EPOCH);
            let shown: Vec<_> =
                wanted.iter().map(|it| format!("{}:{}", it.key, it.effect)).collect();
            assert_eq!(
                shown.join(" ").replace("node.kubernetes.io/", ""),
                expected,
                "{ready} {present}"
            );
        }
    }
}
