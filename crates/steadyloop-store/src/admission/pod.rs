//! A new pod's limits, priority, tolerations and first status.

use std::collections::BTreeMap;

use steadyloop_types::Amount;

use super::Admission;
use crate::model::{Result, Value, containers, edit_containers, json, key};

const PRIORITY_CLASSES: &str = "priorityclasses.scheduling.k8s.io";
/// For one pod: its containers, times the amounts that its namespace's LimitRanges have.
const MAX_LIMITS: usize = 300_000;

impl Admission<'_> {
    pub(super) fn create_pod(&self, pod: &mut Value) -> Result<()> {
        self.limit(pod).map_err(|why| self.forbidden(pod, why))?;
        self.prioritize(&mut pod["spec"]).map_err(|why| self.forbidden(pod, why))?;
        self.apply_runtime_class(&mut pod["spec"]).map_err(|why| self.forbidden(pod, why))?;
        tolerate_outages(&mut pod["spec"]);
        select_by_own_labels(pod);
        let class = quality_of_service(&pod["spec"]);
        pod.set("status", json!({ "phase": "Pending", "qosClass": class }));
        if pod["spec"].get("schedulingGates").is_some() {
            let gated = json!({
                "type": "PodScheduled", "status": "False", "reason": "SchedulingGated",
                "message": "Scheduling is blocked due to non-empty scheduling gates",
                "lastTransitionTime": self.now,
            });
            pod["status"].append("conditions", gated);
        }
        Ok(())
    }

    /// Applies the namespace's LimitRanges to each container.
    fn limit(&self, pod: &mut Value) -> Result<(), String> {
        let namespace = pod.at("metadata.namespace").text().to_owned();
        let ranges = self.transaction.list("limitranges", &namespace);
        let limits = ranges.iter().flat_map(|range| range["spec"]["limits"].items());
        let limits: Vec<&Value> = limits.filter(|limit| limit["type"] == "Container").collect();
        if limits.is_empty() {
            return Ok(());
        }
        // Folded into one, so that the cost is not that of each limit for each container.
        let defaults = combined(&limits, "default", |_, _| false);
        let requests = combined(&limits, "defaultRequest", |_, _| false);
        let least = combined(&limits, "min", |kept, next| next > kept);
        let most = combined(&limits, "max", |kept, next| next < kept);
        let width: usize =
            [&defaults, &requests, &least, &most].map(|map| map.fields().len()).iter().sum();
        if width.saturating_mul(containers(&pod["spec"]).count()) > MAX_LIMITS {
            return Err(format!(
                "its containers would have over {MAX_LIMITS} limits from LimitRanges in all"
            ));
        }
        edit_containers(&mut pod["spec"], |container| {
            container["resources"].fill_map("limits", &defaults);
            container["resources"].fill_map("requests", &requests);
        });
        containers(&pod["spec"]).try_for_each(|each| check_limit(&each["resources"], &least, &most))
    }

    fn apply_runtime_class(&self, spec: &mut Value) -> Result<(), String> {
        let class = match spec.at("runtimeClassName").as_str() {
            None => Value::Null,
            Some(name) => (self.transaction.get("runtimeclasses.node.k8s.io", key("", name)))
                .ok_or_else(|| format!("pod rejected: RuntimeClass {name:?} not found"))?,
        };
        let overhead = class.at("overhead.podFixed");
        let amounts = |list: &Value| {
            Vec::from_iter(list.entries().map(|(name, each)| (name.clone(), each.amount())))
        };
        if spec.get("overhead").is_some_and(|given| amounts(given) != amounts(overhead)) {
            return Err(
                "pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead".into(),
            );
        }
        spec.set("overhead", overhead.clone());
        spec.fill_map("nodeSelector", class.at("scheduling.nodeSelector"));
        let own = spec.at("tolerations").items();
        let tolerations = own.iter().chain(class.at("scheduling.tolerations").items());
        if class.at("scheduling.tolerations").is_array() {
            let mut seen = hashbrown::HashSet::new();
            let merged: Value =
                tolerations.filter(|each| seen.insert(Value::clone(each))).cloned().collect();
            spec.set("tolerations", merged);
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
        let policy = policy.unwrap_or("PreemptLowerPriority");
        if spec.get("preemptionPolicy").is_some_and(|given| given != policy) {
            return Err(
                "spec.preemptionPolicy comes from the PriorityClass, and may not be given".into()
            );
        }
        spec.set("preemptionPolicy", policy);
        Ok(())
    }
}

/// One map of resources from the `field` of all `limits`. A later amount counts if it `replaces`.
fn combined(limits: &[&Value], field: &str, replaces: fn(Amount, Amount) -> bool) -> Value {
    let mut amounts = BTreeMap::new();
    for (name, amount) in limits.iter().flat_map(|limit| limit[field].entries()) {
        let kept: &mut &Value = amounts.entry(name).or_insert(amount);
        if replaces(kept.amount(), amount.amount()) {
            *kept = amount;
        }
    }
    amounts.into_iter().map(|(name, amount)| (name.clone(), amount.clone())).collect()
}

/// Turns `matchLabelKeys` and `mismatchLabelKeys` into requirements on the pod's own labels.
fn select_by_own_labels(pod: &mut Value) {
    let labels = pod.at("metadata.labels").clone();
    // Validation refuses a longer value, but only after each key would have had a copy of it.
    let label = |key: &Value| labels.get(key.text()).filter(|value| value.text().len() <= 63);
    let narrow = |term: &mut Value| {
        let keys = [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")].into_iter();
        let keys = keys.flat_map(|(list, operator)| {
            term.at(list).items().iter().map(move |key| (key, operator))
        });
        let added: Vec<Value> = keys
            .filter_map(|(key, operator)| {
                Some(json!({ "key": key, "operator": operator, "values": [label(key)?] }))
            })
            .collect();
        if let Some(selector) = term.get_mut("labelSelector").filter(|_| !added.is_empty()) {
            let all: Value =
                selector.at("matchExpressions").items().iter().cloned().chain(added).collect();
            selector.set("matchExpressions", all);
        }
    };
    let spec = &mut pod["spec"];
    spec.items_in("topologySpreadConstraints").iter_mut().for_each(narrow);
    let Some(affinity) = spec.get_mut("affinity") else { return };
    for (_, terms) in affinity.entries_mut().filter(|(kind, _)| *kind != "nodeAffinity") {
        terms
            .items_in("requiredDuringSchedulingIgnoredDuringExecution")
            .iter_mut()
            .for_each(narrow);
        for weighted in terms.items_in("preferredDuringSchedulingIgnoredDuringExecution") {
            narrow(&mut weighted["podAffinityTerm"]);
        }
    }
}

fn check_limit(resources: &Value, least: &Value, most: &Value) -> Result<(), String> {
    for (name, least) in least.entries() {
        if resources["requests"][name].amount() < least.amount() {
            return Err(format!("minimum {name} usage per Container is {}", least.text()));
        }
    }
    for (name, most) in most.entries() {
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
