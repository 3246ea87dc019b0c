//! The two built-in kinds that are served in two shapes.

use crate::model::{Resource, Value, builtin, json};
use crate::rules::Pass;

/// Each field of a core Event, with its name in `events.k8s.io`.
const EVENT_FIELDS: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("source", "deprecatedSource"),
    ("count", "deprecatedCount"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
];

/// Carries what version 1 of an autoscaler cannot say, so that an update through it loses nothing.
const NEWER_FIELDS: &str = "autoscaling.steadyloop.dev/v2-fields";

impl Resource {
    pub(crate) fn to_served(&self, mut object: Value) -> Value {
        self.convert(&mut object, &self.api_version);
        object
    }

    pub(crate) fn to_stored(&self, mut object: Value) -> Value {
        self.convert(&mut object, &self.stored_version);
        object
    }

    fn convert(&self, object: &mut Value, to: &str) {
        if self.custom { self.convert_custom(object, to) } else { convert(&self.kind, object, to) }
    }
}

fn convert(kind: &str, object: &mut Value, to: &str) {
    match (kind, to) {
        _ if object["apiVersion"] == to => return,
        ("Event", "v1") => EVENT_FIELDS.iter().for_each(|(core, new)| rename(object, new, core)),
        ("Event", _) => EVENT_FIELDS.iter().for_each(|(core, new)| rename(object, core, new)),
        ("HorizontalPodAutoscaler", "autoscaling/v1") => autoscaler_to_v1(object),
        ("HorizontalPodAutoscaler", _) => autoscaler_to_v2(object),
        _ => {}
    }
    object.set("apiVersion", to);
}

fn rename(object: &mut Value, from: &str, to: &str) {
    let value = object.remove(from).filter(|value| value != "");
    object.set(to, value);
}

fn cpu_target(metric: &Value) -> Option<i64> {
    let is_cpu = metric["resource"]["name"] == "cpu";
    metric["resource"]["target"]["averageUtilization"].as_i64().filter(|_| is_cpu)
}

fn autoscaler_to_v1(object: &mut Value) {
    let spec = &mut object["spec"];
    spec.set(
        "targetCPUUtilizationPercentage",
        spec.at("metrics").items().iter().find_map(cpu_target),
    );
    spec.retain_in("metrics", |metric| cpu_target(metric).is_none());
    let mut newer = Value::Null;
    for field in ["metrics", "behavior"] {
        newer.set(field, spec.remove(field));
    }
    if !newer.is_null() {
        object["metadata"]["annotations"].set(NEWER_FIELDS, newer.to_string());
    }
    let status = &mut object["status"];
    status.remove("conditions");
    status.remove("currentMetrics");
    status.set_default("currentReplicas", 0);
}

fn autoscaler_to_v2(object: &mut Value) {
    let newer = take_newer_fields(&mut object["metadata"]).unwrap_or_default();
    object["status"].remove("currentCPUUtilizationPercentage");
    if object.at("status.currentReplicas").int() == 0 {
        object["status"].remove("currentReplicas");
    }
    let spec = &mut object["spec"];
    for field in ["metrics", "behavior"] {
        spec.copy(field, &newer);
    }
    if let Some(percent) = spec.remove("targetCPUUtilizationPercentage") {
        let target = json!({ "type": "Utilization", "averageUtilization": percent });
        let resource = json!({ "name": "cpu", "target": target });
        spec.append("metrics", json!({ "type": "Resource", "resource": resource }));
    }
}

/// The client may have edited the annotation, so it is checked like any other input.
fn take_newer_fields(metadata: &mut Value) -> Option<Value> {
    let text = metadata.get_mut("annotations")?.remove(NEWER_FIELDS)?;
    if metadata["annotations"].entries().next().is_none() {
        metadata.remove("annotations");
    }
    let mut newer = serde_json::from_str(text.text()).ok()?;
    let schema = builtin("HorizontalPodAutoscaler").schema().field("spec");
    schema.conform(&mut newer, &Value::Null, Pass::Object).mistyped.is_empty().then_some(newer)
}
