//! The binding and eviction subresources of pods.

use serde_json::{Value, json};

use super::delete::Deletion;
use super::write::{Outcome, Write};
use crate::json::Json;
use crate::refusal::{self, Refusal};

impl Write<'_> {
    pub(super) fn bind(&mut self, binding: &Value) -> Result<Outcome, Refusal> {
        let node = binding["target"]["name"].text();
        if node.is_empty() {
            return Err(Refusal::bad_request("a binding needs target.name"));
        }
        let old = self.existing()?;
        self.check_preconditions(&binding["metadata"], &old)?;
        if let Some(why) = obstacle_to_binding(&old.value) {
            return Err(Refusal::conflict(self.resource, old.object.name(), why));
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

    pub(super) fn evict(&mut self, deletion: &Deletion) -> Result<Outcome, Refusal> {
        self.delete_existing(self.existing()?, deletion)?;
        Ok(created())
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
    let mut status = refusal::status("Success", Value::Null);
    status.set("code", 201);
    Outcome::Other(201, status)
}
