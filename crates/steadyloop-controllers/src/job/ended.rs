//! What the end of one pod means for its job.

use jiff::Timestamp;

use super::view::{JobSpec, PodFailurePolicyRule};
use crate::pod::{COMPLETION_INDEX, INDEX_FAILURES, INDEX_IGNORED_FAILURES, Phase, Pod};
use crate::time::after;

/// Keeps a pod from going away before it is counted.
pub(super) const TRACKING: &str = "batch.kubernetes.io/job-tracking";

/// What the pod failure policy makes of a failed pod.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Count,
    Ignore,
    FailIndex,
    FailJob(String),
}

/// How often an index has failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Failures {
    pub(super) counted: i32,
    pub(super) ignored: i32,
}

impl Failures {
    /// Those before `pod` was made, which it carries as annotations.
    pub(super) fn before(pod: &Pod) -> Self {
        let read = |name| number(pod, name).unwrap_or(0);
        Self { counted: read(INDEX_FAILURES), ignored: read(INDEX_IGNORED_FAILURES) }
    }

    /// Those up to and including the failure of `pod`.
    pub(super) fn including(spec: &JobSpec, pod: &Pod) -> Self {
        let Self { counted, ignored } = Self::before(pod);
        match verdict(spec, pod) {
            Verdict::Ignore => Self { counted, ignored: ignored.saturating_add(1) },
            _ => Self { counted: counted.saturating_add(1), ignored },
        }
    }

    pub(super) fn total(self) -> i32 {
        self.counted.saturating_add(self.ignored)
    }
}

fn number(pod: &Pod, annotation: &str) -> Option<i32> {
    pod.meta.annotations.get(annotation)?.parse().ok().filter(|number| *number >= 0)
}

pub(super) fn is_tracked(pod: &Pod) -> bool {
    pod.meta.has_finalizer(TRACKING)
}

/// The pod's completion index, if it has one that the job asks for.
pub(super) fn index_of(spec: &JobSpec, pod: &Pod) -> Option<i32> {
    number(pod, COMPLETION_INDEX)
        .filter(|index| spec.is_indexed() && Some(*index) < spec.completions)
}

pub(super) fn has_failed(spec: &JobSpec, pod: &Pod) -> bool {
    pod.status.phase == Phase::Failed || pod.is_stopping() && !spec.waits_for_stopping_pods()
}

/// When the pod ended, as nearly as it tells.
pub(super) fn end_of(pod: &Pod) -> Timestamp {
    let exits = pod.status.containers().filter_map(|it| it.state.terminated.as_ref()?.finished_at);
    let unready = || pod.condition("Ready").filter(|it| !it.is_true())?.last_transition_time;
    let grace = pod.meta.grace_seconds.unwrap_or(0).saturating_neg();
    let deleted = || Some(after(pod.meta.deleted?, grace));
    exits.max().or_else(unready).or_else(deleted).unwrap_or(pod.meta.created)
}

/// The first rule that matches decides.
pub(super) fn verdict(spec: &JobSpec, pod: &Pod) -> Verdict {
    let rules = spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    let mut verdicts = rules.enumerate().filter_map(|(position, rule)| {
        let cause = matching_exit(rule, pod).or_else(|| matching_condition(rule, pod))?;
        match rule.action.as_str() {
            "Count" => Some(Verdict::Count),
            "Ignore" => Some(Verdict::Ignore),
            "FailIndex" => Some(Verdict::FailIndex),
            "FailJob" => {
                Some(Verdict::FailJob(format!("{cause} matching FailJob rule at index {position}")))
            }
            _ => None,
        }
    });
    verdicts.next().unwrap_or(Verdict::Count)
}

fn matching_exit(rule: &PodFailurePolicyRule, pod: &Pod) -> Option<String> {
    let wanted = rule.on_exit_codes.as_ref()?;
    pod.status.containers().find_map(|container| {
        let (name, code) = (&*container.name, container.state.terminated.as_ref()?.exit_code);
        let matches = code != 0
            && wanted.container_name.as_deref().is_none_or(|wanted| wanted == name)
            && wanted.values.contains(&code) == (wanted.operator == "In");
        matches.then(|| {
            format!("Container {name} for pod {} failed with exit code {code}", pod.meta.key)
        })
    })
}

fn matching_condition(rule: &PodFailurePolicyRule, pod: &Pod) -> Option<String> {
    rule.on_pod_conditions.iter().flatten().find_map(|wanted| {
        let condition = pod.condition(&wanted.type_)?;
        let matches = condition.status == wanted.status.as_deref().unwrap_or("True");
        matches.then(|| format!("Pod {} has condition {}", pod.meta.key, wanted.type_))
    })
}
