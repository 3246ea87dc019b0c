//! A new pod's limits, priority, tolerations and first status.

use steadyloop_types::Amount;

use super::Admission;
use crate::model::{Result, Value, containers, edit_containers, json, key};

const PRIORITY_CLASSES: &str = "priorityclasses.scheduling.k8s.io";

impl Admission<'_> {
    pub(super) fn create_pod(&self, pod: &mut Value) -> Result<()> {
        self.limit(pod).map_err(|why| self.forbidden(pod, why))?;
        self.prioritize(&mut pod["spec"]).map_err(|why| self.forbidden(pod, why))?;
        tolerate_outages(&mut pod["spec"]);
        let class = quality_of_service(&pod["spec"]);
        pod.set("status", json!({ "phase": "Pending", "qosClass": class }));
        if pod["spec"].get("schedulingGates").is_some() {
            let gated = json!({
                "type": "PodScheduled", "status": "False", "reason": "SchedulingGated",
                "message": "The pod has scheduling gates", "lastTransitionTime": self.now,
            });
            pod["status"].append("conditions", gated);
        }
        Ok(())
    }

    /// Applies the namespace's LimitRanges to each container.
    fn limit(&self, pod: &mut Value) -> Result<(), String> {
        let namespace = pod.at("metadata.namespace").text().to_owned();
        for range in self.transaction.list("limitranges", &namespace) {
            for limit in
                range["spec"]["limits"].items().iter().filter(|it| it["type"] == "Container")
            {
                edit_containers(&mut pod["spec"], |container| {
                    container["resources"].fill_map("limits", &limit["default"]);
                    container["resources"].fill_map("requests", &limit["defaultRequest"]);
                });
                containers(&pod["spec"])
                    .try_for_each(|each| check_limit(&each["resources"], limit))?;
            }
        }
        Ok(())
    }

    fn prioritize(&self, spec: &mut Value) -> Result<(), String> {
        let class = match spec.at("priorityClassName").text() {
            "" => (self.transaction.list(PRIORITY_CLASSES, "").into_iter())
                .filter(|class| class["globalDefault"].is_true())
                .min_by_key(|class| class["value"].int())
                .unwrap_or_default(),
            "system-cluster-critical" => json!({ "value": 2_000_000_000 }),
            "system-node-critical" => json!({ "value": 2_000_001_000 }),
            name => (self.transaction.get(PRIORITY_CLASSES, key("", name)))
                .ok_or_else(|| format!("no PriorityClass with name {name} was found"))?,
        };
        let priority = class["value"].int();
        if spec.get("priority").is_some_and(|given| given.int() != priority) {
            return Err("spec.priority comes from the PriorityClass, and may not be given".into());
        }
        spec.set("priority", priority);
        spec.set_default("priorityClassName", class["metadata"]["name"].clone());
        let policy = class["preemptionPolicy"].as_str();
        spec.set_default("preemptionPolicy", policy.unwrap_or("PreemptLowerPriority"));
        Ok(())
    }
}

fn check_limit(resources: &Value, limit: &Value) -> Result<(), String> {
    for (name, least) in limit["min"].entries() {
        if resources["requests"][name].amount() < least.amount() {
            return Err(format!("minimum {name} usage per Container is {}", least.text()));
        }
    }
    for (name, most) in limit["max"].entries() {
        if resources["limits"][name].amount() > most.amount() {
            return Err(format!("maximum {name} usage per Container is {}", most.text()));
        }
    }
    Ok(())
}

/// An update may leave out what admission added when the pod was made.
pub(super) fn keep_admitted(old: &Value, new: &mut Value) {
    for field in ["priority", "preemptionPolicy"] {
        new.set_default(field, old[field].clone());
    }
    tolerate_outages(new);
}

/// Gives a node five minutes to come back before its pods are evicted.
fn tolerate_outages(spec: &mut Value) {
    for taint in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let covers = |toleration: &Value| {
            [taint, ""].contains(&toleration["key"].text())
                && matches!(toleration["effect"].text(), "NoExecute" | "")
        };
        if !spec.at("tolerations").items().iter().any(covers) {
            let toleration = json!({
                "key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300,
            });
            spec.append("tolerations", toleration);
        }
    }
}

fn quality_of_service(spec: &Value) -> &'static str {
    let amounts = || {
        containers(spec).map(|container| &container["resources"]).flat_map(|resources| {
            ["cpu", "memory"]
                .map(|name| ["requests", "limits"].map(|map| resources[map][name].amount()))
        })
    };
    if amounts().flatten().all(|amount| amount == Amount::ZERO) {
        "BestEffort"
    } else if amounts().all(|[request, limit]| limit > Amount::ZERO && request == limit) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}
