//! What a namespace holds, without what rightly differs from one run to the next.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;
use steadyloop::Context;
use steadyloop_tests::{Stage, eventually};

/// Every field that the comparison ignores, wherever it stands, and why. Besides these, hashes and
/// the generated parts of names are masked, and conditions are compared in any order.
#[rustfmt::skip]
const IGNORED: &[(&[&str], &str)] = &[
    (&["uid", "resourceVersion", "namespace"], "the server's identities"),
    (&["controller-uid", "batch.kubernetes.io/controller-uid"], "copies of a Job's UID"),
    (&["managedFields"], "each program writes under its own name"),
    (&["generation", "observedGeneration"], "they count the steps by which a rollout was made"),
    (&["creationTimestamp", "deletionTimestamp", "startTime", "completionTime", "lastSuccessfulTime"], "times"),
    (&["lastTransitionTime", "lastUpdateTime", "lastProbeTime"], "the times of conditions"),
    (&["nodeName"], "the scheduler's choice"),
    (&["containerStatuses", "hostIP", "hostIPs", "podIP", "podIPs"], "written by the nodes"),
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
        let copies = |lines: &Snapshot, line| lines.iter().filter(|it| *it == line).count();
        for line in BTreeSet::from_iter(actual.iter().chain(expected)) {
            let (have, wanted) = (copies(&actual, line), copies(expected, line));
            if have != wanted {
                report += &format!(
                    "{} has {have}, and should have {wanted}, of {line}\n",
                    stage.namespace()
                );
            }
        }
    }
    assert!(report.is_empty(), "the objects differ from kube-controller-manager's:\n{report}");
}

pub(super) fn take(stage: &Stage) -> Snapshot {
    let kinds = Stage::plurals().filter(|plural| *plural != "events");
    let objects: Vec<_> = kinds
        .flat_map(|plural| stage.list(plural).into_iter().map(move |it| (plural, it)))
        .collect();
    let mut masks: Vec<_> = objects.iter().flat_map(|(_, object)| masks(object)).collect();
    masks.push((stage.namespace().to_owned(), "NAMESPACE".to_owned()));
    masks.sort_by_key(|(text, _)| Reverse(text.len()));
    let line = |(plural, mut object): (&str, Value)| {
        strip(&mut object);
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

fn strip(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields
                .retain(|name, _| !IGNORED.iter().any(|(names, _)| names.contains(&name.as_str())));
            fields.values_mut().for_each(strip);
            if let Some(Value::Array(conditions)) = fields.get_mut("conditions") {
                conditions.sort_by_key(Value::to_string);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(strip),
        _ => {}
    }
}
