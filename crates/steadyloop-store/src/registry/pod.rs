//! The binding and eviction subresources of pods.

use super::Outcome;
use super::write::{Answer, Write};
use crate::model::{
    Cause, DeleteOptions, Result, StatusError, Value, builtin, json, selector_in, status,
    true_condition,
};
use crate::storage::Operation;

impl Write<'_, '_> {
    pub(super) fn bind(&mut self, binding: &Value) -> Result<Answer> {
        let binding = &self.review_body(("v1", "Binding"), Value::default, binding.clone())?;
        let node = binding["target"]["name"].text();
        if node.is_empty() {
            return Err(StatusError::bad_request("a binding needs target.name"));
        }
        let old = self.existing()?;
        self.check_preconditions(&binding["metadata"], &old)?;
        if let Some(why) = obstacle_to_binding(&old) {
            return Err(StatusError::conflict(self.resource, &self.request.name, why));
        }
        let mut pod = old;
        pod["spec"].set("nodeName", node);
        let annotations = binding["metadata"]["annotations"].entries();
        let annotations: Vec<_> =
            annotations.map(|(key, it)| (key.clone(), Some(it.text().into()))).collect();
        if !annotations.is_empty() {
            pod["metadata"]["annotations"] = pod["metadata"]["annotations"].edited(annotations);
        }
        self.set_condition(&mut pod, json!({ "type": "PodScheduled", "status": "True" }));
        self.stage(Operation::Save, 201, pod)?;
        Ok(created())
    }

    pub(super) fn evict(&mut self, deletion: &DeleteOptions) -> Result<Answer> {
        let eviction = json!({ "metadata": { "namespace": self.request.namespace } });
        self.review_body(("policy/v1", "Eviction"), Value::default, eviction)?;
        let old = self.existing()?;

        self.check_preconditions(&deletion.preconditions, &old)?;
        if let Some(budget) = self.spend_budget(&old)? {
            self.on(builtin("PodDisruptionBudget")).stage(Operation::Edit, 200, budget)?;
        }
        let mut pod = old;
        if pod.at("metadata.deletionTimestamp").is_null() {
            let condition = json!({ "type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI" });
            self.set_condition(&mut pod, condition);
            self.stage(Operation::Edit, 200, pod.clone())?;
        }
        self.delete_existing(pod, deletion)?;
        Ok(created())
    }

    /// The budget that covers a pod, with one disruption fewer, if the eviction takes one.
    fn spend_budget(&self, pod: &Value) -> Result<Option<Value>> {
        let metadata = &pod["metadata"];
        let is_idle = matches!(pod.at("status.phase").text(), "Pending" | "Succeeded" | "Failed");
        if is_idle || !metadata["deletionTimestamp"].is_null() {
            return Ok(None);
        }
        // A budget that nothing will ever look at must not block evictions for good.
        let is_tended: bool = self.transaction.runs("disruption");
        let covers = |budget: &Value| {
            let selector = budget["spec"].get("selector").and_then(|given| selector_in(given).ok());
            (is_tended || !budget.at("status.observedGeneration").is_null())
                && selector.is_some_and(|selector| {
                    selector.matches_with(|key| metadata["labels"][key].as_str())
                })
        };
        let budgets =
            self.transaction.list("poddisruptionbudgets.policy", metadata["namespace"].text());
        let mut budgets = budgets.into_iter().filter(covers);
        let Some(mut budget) = budgets.next() else { return Ok(None) };
        if budgets.next().is_some() {
            let message = "This pod has more than one PodDisruptionBudget, which the eviction \
                           subresource does not support.";
            return Err(StatusError::new(500, "", message));
        }
        let [allowed, healthy, desired, observed] =
            ["disruptionsAllowed", "currentHealthy", "desiredHealthy", "observedGeneration"]
                .map(|name| budget["status"][name].int());
        let spares_unhealthy: bool = budget.at("spec.unhealthyPodEvictionPolicy") == "AlwaysAllow"
            || (1..=healthy).contains(&desired);
        if spares_unhealthy && true_condition(pod, "Ready").is_none() {
            return Ok(None);
        }
        let name: &str = budget.at("metadata.name").text();
        if observed < budget.at("metadata.generation").int() {
            return Err(over_budget(name, "is still being processed by the server."));
        } else if allowed <= 0 {
            return Err(over_budget(
                name,
                &format!("needs {desired} healthy pods and has {healthy} currently"),
            ));
        }
        if allowed == 1 {
            let condition = json!({
                "type": "DisruptionAllowed", "status": "False", "reason": "InsufficientPods", "message": "",
                "observedGeneration": observed,
            });
            self.set_condition(&mut budget, condition);
        }
        budget["status"].set("disruptionsAllowed", allowed - 1);
        budget["status"]["disruptedPods"].set(metadata["name"].text(), self.now);
        Ok(Some(budget))
    }

    fn set_condition(&self, object: &mut Value, mut condition: Value) {
        condition.set("lastTransitionTime", self.now);
        object["status"].retain_in("conditions", |each| each["type"] != condition["type"]);
        object["status"].append("conditions", condition);
    }
}

fn over_budget(name: &str, why: &str) -> StatusError {
    let message = format!("The disruption budget {name} {why}");
    let cause = Cause { reason: "DisruptionBudget", field: String::new(), message };
    let message = "Cannot evict pod as it would violate the pod's disruption budget.";
    StatusError::new(429, "TooManyRequests", message).caused_by(&[cause])
}

fn obstacle_to_binding(pod: &Value) -> Option<String> {
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        Some("it is being deleted".into())
    } else if let Some(node) = pod["spec"]["nodeName"].as_str() {
        Some(format!("it is already assigned to node {node:?}"))
    } else {
        pod["spec"].get("schedulingGates").map(|_| "it has scheduling gates".into())
    }
}

fn created() -> Answer {
    let mut status = status("Success", Value::Null);
    status.set("code", 201);
    Answer::Given(Outcome::Document(201, status))
}
