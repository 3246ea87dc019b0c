//! Whether a job has succeeded or failed.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;

use super::indexes::Indexes;
use super::tally::Tally;
use super::view::{FAILURE_TARGET, JobSpec, JobStatus, SUCCESS_CRITERIA_MET};
use crate::pod::Pod;
use crate::time::after;
use crate::view::Word;
use crate::workload::Condition;

/// The `SuccessCriteriaMet` or `FailureTarget` condition that the job has, or has earned.
pub(super) fn outcome(
    spec: &JobSpec,
    status: &JobStatus,
    tally: &Tally,
    pods: &[Arc<Pod>],
    now: Timestamp,
) -> Option<Condition> {
    let conditions = &status.conditions;
    let settled = conditions.holding(SUCCESS_CRITERIA_MET).or(conditions.holding(FAILURE_TARGET));
    let failed = || {
        let (reason, message) = failure(spec, status, tally, pods, now)?;
        Some(condition(FAILURE_TARGET, true, reason, message, now))
    };
    let succeeded = || {
        let (reason, message) = success(spec, status, tally)?;
        Some(condition(SUCCESS_CRITERIA_MET, true, reason, &message, now))
    };
    settled.cloned().or_else(failed).or_else(succeeded)
}

pub(super) fn condition(
    type_: &str,
    holds: bool,
    reason: &str,
    message: &str,
    now: Timestamp,
) -> Condition {
    Condition { last_probe_time: Some(now), ..Condition::new(type_, holds, reason, message, now) }
}

pub(super) fn deadline(spec: &JobSpec, status: &JobStatus) -> Option<Timestamp> {
    Some(after(status.start_time?, spec.active_deadline_seconds?)).filter(|_| !spec.suspend)
}

fn failure<'a>(
    spec: &JobSpec,
    status: &JobStatus,
    tally: &'a Tally,
    pods: &[Arc<Pod>],
    now: Timestamp,
) -> Option<(&'static str, &'a str)> {
    let limit = spec.backoff_limit.unwrap_or(6);
    let failed_indexes = tally.failed_indexes.len();
    if let Some(message) = &tally.fatal_failure {
        Some(("PodFailurePolicy", message))
    } else if tally.failed > limit || has_restarted_too_often(spec, pods, limit) {
        Some(("BackoffLimitExceeded", "Job has reached the specified backoff limit"))
    } else if deadline(spec, status).is_some_and(|deadline| deadline <= now) {
        Some(("DeadlineExceeded", "Job was active longer than specified deadline"))
    } else if spec.max_failed_indexes.is_some_and(|most| failed_indexes > most) {
        let message = "Job has exceeded the specified maximal number of failed indexes";
        Some(("MaxFailedIndexesExceeded", message))
    } else if failed_indexes > 0 && Some(failed_indexes + tally.succeeded) >= spec.completions {
        Some(("FailedIndexes", "Job has failed indexes"))
    } else {
        None
    }
}

/// Under `restartPolicy: OnFailure` a pod does not fail: its containers are started again.
fn has_restarted_too_often(spec: &JobSpec, pods: &[Arc<Pod>], limit: i32) -> bool {
    #[derive(Default, Deserialize)]
    struct Template {
        spec: PodSpec,
    }
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct PodSpec {
        restart_policy: Word,
    }
    let containers =
        pods.iter().filter(|pod| !pod.is_finished()).flat_map(|pod| pod.status.containers());
    let restarts: i64 = containers.map(|container| i64::from(container.restart_count)).sum();
    restarts >= limit.max(1).into()
        && spec.template.decode::<Template>().spec.restart_policy == "OnFailure"
}

fn success(spec: &JobSpec, status: &JobStatus, tally: &Tally) -> Option<(&'static str, String)> {
    let mut rules = spec.success_policy.iter().flat_map(|policy| &policy.rules);
    let matched = rules.position(|rule| {
        let completions = spec.completions.unwrap_or(0);
        let among = rule.succeeded_indexes.as_ref().map(|text| Indexes::parse(text, completions));
        let have =
            among.as_ref().map_or(tally.succeeded, |it| it.shared_with(&tally.completed_indexes));
        let needed = rule.succeeded_count.or(among.as_ref().map(Indexes::len));
        have > 0 && needed.is_some_and(|needed| have >= needed)
    });
    if let Some(position) = matched {
        return Some(("SuccessPolicy", format!("Matched rules at index {position}")));
    }
    let is_done = tally.succeeded >= spec.completions.unwrap_or(1) && status.active == 0;
    is_done.then(|| ("CompletionsReached", "Reached expected number of succeeded pods".to_owned()))
}
