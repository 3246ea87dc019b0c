//! The binding and eviction subresources of pods.

use serde_json::{Value, json};

use super::delete::DeleteOptions;
use super::write::{Outcome, Write};
use crate::model::filter::selector_in;
use crate::model::json::{Json, true_condition};
use crate::model::resources::builtin;
use crate::model::status::{self, StatusError};

impl Write<'_> {
    pub(super) fn bind(&mut self, binding: &Value) -> Result<Outcome, StatusError> {
        let node = binding["target"]["name"].text();
        if node.is_empty() {
            return Err(StatusError::bad_request("a binding needs target.name"));
        }
        let old = self.existing()?;
        self.check_preconditions(&binding["metadata"], &old)?;
        if let Some(why) = obstacle_to_binding(&old.value) {
            return Err(StatusError::conflict(self.resource, old.object.name(), why));
        }
        let mut pod = old.value;
        pod["spec"].set("nodeName", node);
        for (key, value) in binding["metadata"]["annotations"].entries() {
            pod["metadata"]["annotations"].set(key, value.text());
        }
        self.set_condition(&mut pod, json!({ "type": "PodScheduled", "status": "True" }));
        self.save(201, pod)?;
        Ok(created())
    }

    pub(super) fn evict(&mut self, deletion: &DeleteOptions) -> Result<Outcome, StatusError> {
        let old = self.existing()?;
        self.dry_run |= deletion.dry_run;
        self.check_preconditions(&deletion.preconditions, &old)?;
        if let Some(budget) = self.spend_budget(&old.value)? {
            self.on(builtin("PodDisruptionBudget")).store(budget, false);
        }
        let mut pod = old.value;
        if pod.at("metadata.deletionTimestamp").is_null() {
            let condition = json!({ "type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI" });
            self.set_condition(&mut pod, condition);
            self.store(pod, false);
        }
        self.delete_existing(self.existing()?, &deletion.unconditional())?;
        Ok(created())
    }

    /// The budget that covers a ready pod, with one disruption fewer. A budget that no controller has
    /// looked at is passed over, because the embedded cluster has no disruption controller.
    fn spend_budget(&self, pod: &Value) -> Result<Option<Value>, StatusError> {
        let metadata = &pod["metadata"];
        if true_condition(pod, "Ready").is_none() || !metadata["deletionTimestamp"].is_null() {
            return Ok(None);
        }
        let covers = |budget: &Value| {
            let selector = budget["spec"].get("selector").and_then(|it| selector_in(it).ok());
            budget["status"]["observedGeneration"].is_i64()
                && selector
                    .is_some_and(|it| it.matches_with(|key| metadata["labels"][key].as_str()))
        };
        let budgets =
            self.state.objects("poddisruptionbudgets.policy", metadata["namespace"].text());
        let Some(mut budget) = budgets.map(|budget| budget.value()).find(covers) else {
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

fn created() -> Outcome {
    let mut status = status::status("Success", Value::Null);
    status.set("code", 201);
    Outcome::Other(201, status)
}
