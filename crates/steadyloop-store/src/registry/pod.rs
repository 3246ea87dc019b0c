//! The binding and eviction subresources of pods.

use super::Outcome;
use super::write::{Answer, Write};
use crate::model::{
    DeleteOptions, Result, StatusError, Value, builtin, json, selector_in, status, true_condition,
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

    /// The budget that covers a ready pod, with one disruption fewer. A budget that no controller has
    /// looked at is passed over, because the embedded cluster has no disruption controller.
    fn spend_budget(&self, pod: &Value) -> Result<Option<Value>> {
        let metadata = &pod["metadata"];
        if true_condition(pod, "Ready").is_none() || !metadata["deletionTimestamp"].is_null() {
            return Ok(None);
        }
        let covers = |budget: &Value| {
            let selector = budget["spec"].get("selector").and_then(|it| selector_in(it).ok());
            budget["status"]["observedGeneration"].as_i64().is_some()
                && selector
                    .is_some_and(|it| it.matches_with(|key| metadata["labels"][key].as_str()))
        };
        let budgets =
            self.transaction.list("poddisruptionbudgets.policy", metadata["namespace"].text());
        let Some(mut budget) = budgets.into_iter().find(covers) else {
            return Ok(None);
        };
        let allowed = budget.at("status.disruptionsAllowed").int();
        if allowed <= 0 {
            let message = format!(
                "the disruption budget {} allows no eviction now",
                budget.at("metadata.name")
            );
            return Err(StatusError::new(429, "TooManyRequests", message));
        }
        budget["status"].set("disruptionsAllowed", allowed - 1);
        budget["status"]["disruptedPods"].set(metadata["name"].text(), self.now);
        Ok(Some(budget))
    }

    fn set_condition(&self, pod: &mut Value, mut condition: Value) {
        condition.set("lastTransitionTime", self.now);
        pod["status"].retain_in("conditions", |each| each["type"] != condition["type"]);
        pod["status"].append("conditions", condition);
    }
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
