//! The pods that a job creates.

use serde_json::{Value, json};

use super::ended::{Failures, TRACKING};
use crate::pod::{COMPLETION_INDEX, INDEX_FAILURES, INDEX_IGNORED_FAILURES};
use crate::workload::{LONGEST_PREFIX, Manifest};

const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";

pub(super) fn tracked(mut pod: Manifest) -> Manifest {
    let finalizers = pod.list(&["metadata", "finalizers"]);
    if !finalizers.contains(&TRACKING.into()) {
        finalizers.push(TRACKING.into());
    }
    pod
}

/// Tells the pod its index by annotation, label, host name and environment.
pub(super) fn with_index(mut pod: Manifest, job: &str, index: i32) -> Manifest {
    let path = format!("metadata.labels['{COMPLETION_INDEX}']");
    let variable = json!({"name": INDEX_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in pod.0.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
        {
            let Some(container) = container.as_object_mut() else { continue };
            if let Value::Array(env) = container.entry("env").or_insert(json!([]))
                && !env.iter().any(|variable| variable["name"] == INDEX_VARIABLE)
            {
                env.push(variable.clone());
            }
        }
    }
    pod.annotated(COMPLETION_INDEX, index)
        .labelled(COMPLETION_INDEX, index)
        .with(&["spec", "hostname"], format!("{job}-{index}"))
}

pub(super) fn with_failures(pod: Manifest, failures: Failures) -> Manifest {
    let pod = pod.annotated(INDEX_FAILURES, failures.counted);
    if failures.ignored > 0 { pod.annotated(INDEX_IGNORED_FAILURES, failures.ignored) } else { pod }
}

/// A long job name is cut, and never the index.
pub(super) fn prefix(job: &str, index: i32) -> String {
    let tail = format!("-{index}-");
    format!("{}{tail}", &job[..job.floor_char_boundary(LONGEST_PREFIX - tail.len())])
}
