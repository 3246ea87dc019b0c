//! What a namespace holds, without what rightly differs from one run to the next.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;
use steadyloop::Context;
use steadyloop_tests::{Stage, eventually};

/// The names of fields, and why they are ignored wherever they stand.
type Ignored = &'static [(&'static [&'static str], &'static str)];

#[rustfmt::skip]
const ALWAYS: Ignored = &[
    (&["uid", "resourceVersion"], "the server's identities"),
    (&["managedFields"], "each program writes under its own name"),
    (&["generation", "observedGeneration"], "they count the steps by which a change was made"),
    (&["creationTimestamp", "deletionTimestamp", "lastTransitionTime"], "times"),
];

/// Besides these, hashes and the generated parts of names are masked.
#[rustfmt::skip]
const IN_WORKLOADS: Ignored = &[
    (&["controller-uid", "batch.kubernetes.io/controller-uid"], "copies of a Job's UID"),
    (&["startTime", "completionTime", "lastSuccessfulTime", "lastUpdateTime", "lastProbeTime"], "times"),
    (&["nodeName"], "the scheduler's choice"),
    (&["containerStatuses", "hostIP", "hostIPs", "podIP", "podIPs"], "written by the nodes"),
];

#[rustfmt::skip]
pub(super) const IN_CONTROL_PLANE: Ignored = &[
    (&["annotations"], "only Kubernetes dates Endpoints, in an annotation"),
    (&["lastHeartbeatTime", "timeAdded"], "times"),
    (&["ip"], "chosen by the nodes"),
];

/// Lists that are compared in any order.
const UNORDERED: [&str; 4] = ["conditions", "ports", "subsets", "taints"];

const WORKLOAD_KINDS: [&str; 10] = [
    "controllerrevisions",
    "cronjobs",
    "daemonsets",
    "deployments",
    "jobs",
    "persistentvolumeclaims",
    "pods",
    "replicasets",
    "replicationcontrollers",
    "statefulsets",
];

const HASH_LABELS: [&str; 3] =
    ["pod-template-hash", "controller-revision-hash", "controller.kubernetes.io/hash"];

/// One line for each object, and one for each reason of a normal event.
pub(super) type Snapshot = Vec<String>;

/// The snapshots, once they have stayed the same for a second.
pub(super) fn when_quiet(stages: &[Stage]) -> Vec<Snapshot> {
    let mut last = Vec::new();
    eventually("the controllers are quiet", || {
        Context::background().sleep(Duration::from_secs(1)).unwrap();
        let now: Vec<_> = stages.iter().map(take).collect();
        (std::mem::replace(&mut last, now.clone()) == now).then_some(now)
    })
}

pub(super) fn compare(stages: &[Stage], expected: &[Snapshot]) {
    // The last steps, such as a deleted pod's going, may still be under way.
    let patience = Context::background().with_timeout(Duration::from_secs(20));
    let mut report = String::new();
    for (stage, expected) in stages.iter().zip(expected) {
        let mut actual = take(stage);
        while actual != *expected && patience.sleep(Duration::from_millis(200)).is_ok() {
            actual = take(stage);
        }
        report += &differences(stage.namespace(), &actual, expected);
    }
    assert!(report.is_empty(), "the objects differ from kube-controller-manager's:\n{report}");
}

/// Empty if there are none.
pub(super) fn differences(namespace: &str, actual: &Snapshot, expected: &Snapshot) -> String {
    let copies = |lines: &Snapshot, line| lines.iter().filter(|it| *it == line).count();
    let mut report = String::new();
    for line in BTreeSet::from_iter(actual.iter().chain(expected)) {
        let (have, wanted) = (copies(actual, line), copies(expected, line));
        if have != wanted {
            report += &format!("{namespace} has {have}, and should have {wanted}, of {line}\n");
        }
    }
    report
}

/// The workloads, with their children and events.
pub(super) fn take(stage: &Stage) -> Snapshot {
    let objects: Vec<_> = WORKLOAD_KINDS
        .into_iter()
        .flat_map(|plural| stage.list(plural).into_iter().map(move |it| (plural, it)))
        .collect();
    let mut masks: Vec<_> = objects.iter().flat_map(|(_, object)| masks(object)).collect();
    masks.push((stage.namespace().to_owned(), "NAMESPACE".to_owned()));
    masks.sort_by_key(|(text, _)| Reverse(text.len()));
    let line = |(plural, mut object): (&str, Value)| {
        strip(&mut object, IN_WORKLOADS);
        // A pod's masked name still has its set's hash in it.
        let passes = masks.iter().chain(&masks);
        passes.fold(format!("{plural} {object}"), |line, (text, mask)| line.replace(text, mask))
    };
    let mut lines: Vec<_> = objects.into_iter().map(line).chain(reasons(stage)).collect();
    lines.sort();
    lines
}

/// How often an event comes, and which warnings, depends on timing.
fn reasons(stage: &Stage) -> BTreeSet<String> {
    let normal = stage.list("events").into_iter().filter(|event| event["type"] == "Normal");
    let line = |it: Value| {
        format!(
            "event {} from {} on {}",
            it["reason"], it["source"]["component"], it["involvedObject"]["kind"]
        )
    };
    normal.map(line).filter(|line| line.contains("-controller")).collect()
}

fn masks(object: &Value) -> Vec<(String, String)> {
    let metadata = &object["metadata"];
    let hashes = HASH_LABELS
        .iter()
        .filter_map(|label| metadata["labels"][label].as_str()?.rsplit('-').next());
    let mut masks: Vec<_> = hashes.map(|hash| (hash.to_owned(), "HASH".to_owned())).collect();
    if let (Some(name), Some(prefix)) =
        (metadata["name"].as_str(), metadata["generateName"].as_str())
        && name.len() == prefix.len() + 5
    {
        masks.push((name.to_owned(), format!("{prefix}*")));
    }
    masks
}

/// A list that is empty counts as absent.
pub(super) fn strip(value: &mut Value, ignored: Ignored) {
    match value {
        Value::Object(fields) => fields.retain(|name, field| {
            strip(field, ignored);
            if let Some(items) = field.as_array_mut().filter(|_| UNORDERED.contains(&&**name)) {
                items.sort_by_key(Value::to_string);
            }
            let is_absent = field.is_null() || field.as_array().is_some_and(Vec::is_empty);
            !is_absent && !ALWAYS.iter().chain(ignored).any(|(names, _)| names.contains(&&**name))
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| strip(item, ignored)),
        _ => {}
    }
}
