//! Whether a CronJob starts a job now, and which of its jobs go.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;

use super::schedule::Schedule;
use super::view::{CronJob, CronJobStatus, SCHEDULED_AT};
use crate::job::{COMPLETE, Job};
use crate::time::after;
use crate::workload::length;

#[derive(Debug)]
pub(super) struct Plan {
    /// Read from the jobs, so that a start is on record even if it was never written down.
    pub(super) status: CronJobStatus,
    pub(super) start: Start,
    pub(super) delete: Vec<Arc<Job>>,
    pub(super) look_again: Option<Timestamp>,
}

/// What becomes of the latest start that is due. Any before it are passed over.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Start {
    NoneDue,
    Now(Timestamp),
    TooLate(Timestamp),
    /// It waits for the running job to end.
    Forbidden,
}

pub(super) fn plan(
    cron: &CronJob,
    schedule: Option<&Schedule>,
    jobs: &[Arc<Job>],
    now: Timestamp,
) -> Plan {
    let is_listed =
        |job: &Job| cron.status.active.iter().any(|it| it.uid.as_deref() == Some(&job.meta.uid));
    // A job that was started by hand is not one of the schedule's.
    let is_running = |job: &&Arc<Job>| {
        job.ending().is_none() && (is_listed(job) || scheduled_at(cron, job).is_some())
    };
    let running: Vec<_> = jobs.iter().filter(is_running).cloned().collect();
    let starts = jobs.iter().filter_map(|job| scheduled_at(cron, job));
    let successes = jobs.iter().filter_map(|job| job.status.completion_time);
    let status = CronJobStatus {
        active: running.iter().map(|job| reference(cron, job)).collect(),
        last_schedule_time: starts.chain(cron.status.last_schedule_time).max(),
        last_successful_time: successes.chain(cron.status.last_successful_time).max(),
    };

    let schedule = schedule.filter(|_| !cron.spec.suspend && !cron.meta.is_terminating());
    let since = status.last_schedule_time.unwrap_or(cron.meta.created);
    let (due, look_again) = schedule.map_or((None, None), |schedule| schedule.around(since, now));
    let start = match due {
        None => Start::NoneDue,
        Some(due) if cron.spec.starting_deadline_seconds.is_some_and(|it| after(due, it) < now) => {
            Start::TooLate(due)
        }
        Some(_) if cron.spec.concurrency_policy == "Forbid" && !running.is_empty() => {
            Start::Forbidden
        }
        Some(due) => Start::Now(due),
    };

    let mut delete = beyond_history(jobs, true, cron.spec.successful_jobs_history_limit);
    delete.extend(beyond_history(jobs, false, cron.spec.failed_jobs_history_limit));
    if matches!(start, Start::Now(_)) && cron.spec.concurrency_policy == "Replace" {
        delete.extend(running);
    }
    delete.retain(|job| !job.meta.is_terminating());
    Plan { status, start, delete, look_again }
}

/// One name for each start, so that no start happens twice.
pub(super) fn job_name(cron: &CronJob, start: Timestamp) -> String {
    format!("{}-{}", cron.meta.name(), start.as_second() / 60)
}

fn scheduled_at(cron: &CronJob, job: &Job) -> Option<Timestamp> {
    let start = job.meta.annotations.get(SCHEDULED_AT)?.parse().ok()?;
    (job_name(cron, start) == job.meta.name()).then_some(start)
}

/// An entry that is there already is kept, with the version at which the job was first seen.
fn reference(cron: &CronJob, job: &Job) -> ObjectReference {
    let listed = cron.status.active.iter().find(|it| it.uid.as_deref() == Some(&job.meta.uid));
    listed.cloned().unwrap_or_else(|| ObjectReference {
        api_version: Some("batch/v1".to_owned()),
        kind: Some("Job".to_owned()),
        namespace: Some(job.meta.namespace().to_owned()),
        name: Some(job.meta.name().to_owned()),
        uid: Some(job.meta.uid.to_string()),
        resource_version: Some(job.meta.version.to_string()),
        field_path: None,
    })
}

fn beyond_history(jobs: &[Arc<Job>], succeeded: bool, limit: Option<i32>) -> Vec<Arc<Job>> {
    let is_of_sort =
        |job: &&Arc<Job>| job.ending().is_some_and(|end| (end.type_ == COMPLETE) == succeeded);
    let mut ended: Vec<_> = jobs.iter().filter(is_of_sort).cloned().collect();
    ended.sort_by_key(|job| job.meta.created);
    ended.truncate(ended.len().saturating_sub(limit.map_or(usize::MAX, length)));
    ended
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::pod::sample::at;
    use crate::view::decoded;

    /// The job of the start at `minute`, with the condition `ending` unless that is empty.
    fn job(minute: i64, ending: &str) -> Arc<Job> {
        let (name, start) = (format!("report-{minute}"), at(minute * 60));
        Arc::new(decoded(json!({
            "metadata": {"name": name, "uid": name, "creationTimestamp": start, "annotations": {SCHEDULED_AT: start}},
            "status": {"conditions": [{"type": ending, "status": "True"}]},
        })))
    }

    #[test]
    fn only_the_latest_missed_start_is_made_up_for() {
        let policy = |name| json!({"concurrencyPolicy": name});
        let limits = json!({"successfulJobsHistoryLimit": 1, "failedJobsHistoryLimit": 0});
        let ended = vec![job(10, "Complete"), job(20, "Failed"), job(30, "Complete")];
        let now = || Start::Now(at(1800));
        let cases: [(Value, _, _, &[&str]); _] = [
            (json!({}), vec![], now(), &[]),
            (json!({}), vec![job(20, "")], now(), &[]),
            (json!({}), vec![job(30, "")], Start::NoneDue, &[]),
            (json!({"suspend": true}), vec![], Start::NoneDue, &[]),
            (json!({"startingDeadlineSeconds": 100}), vec![], now(), &[]),
            (json!({"startingDeadlineSeconds": 99}), vec![], Start::TooLate(at(1800)), &[]),
            (policy("Forbid"), vec![job(20, "")], Start::Forbidden, &[]),
            (policy("Forbid"), vec![job(20, "Failed")], now(), &[]),
            (policy("Replace"), vec![job(20, "")], now(), &["report-20"]),
            (limits, ended, Start::NoneDue, &["report-10", "report-20"]),
        ];
        let schedule = Schedule::parse("*/10 * * * *", None).unwrap();
        for (spec, jobs, start, delete) in cases {
            let cron = decoded(json!({"metadata": {"name": "report"}, "spec": spec}));
            let plan = plan(&cron, Some(&schedule), &jobs, at(1900));
            assert_eq!(plan.start, start, "{spec}");
            assert_eq!(
                Vec::from_iter(plan.delete.iter().map(|job| job.meta.name())),
                delete,
                "{spec}"
            );
        }
    }
}
