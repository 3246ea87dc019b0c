//! A job's next status, and what is to happen to its pods.

use std::sync::Arc;

use jiff::Timestamp;

use super::ended::is_tracked;
use super::outcome::{condition, deadline, outcome};
use super::staffing::{Staffing, staffing};
use super::tally::{Course, Tally};
use super::view::{COMPLETE, FAILED, FAILURE_TARGET, Job, JobStatus, SUSPENDED};
use crate::pod::Pod;
use crate::workload::{Condition, MOST_AT_ONCE, count};

/// The status is stored first, and the rest relies on it.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) status: JobStatus,
    /// Pods that the status accounts for, whose finalizers come off.
    pub(super) let_go: Vec<Arc<Pod>>,
    /// Pods that still run though the job's outcome is settled.
    pub(super) stop: Vec<Arc<Pod>>,
    pub(super) staffing: Staffing,
    pub(super) look_again: Option<Timestamp>,
}

pub(super) fn plan(job: &Job, pods: &[Arc<Pod>], now: Timestamp) -> Plan {
    let spec = &job.spec;
    let active = || pods.iter().filter(|pod| pod.is_active());
    let mut status = JobStatus {
        active: count(active()),
        ready: Some(count(active().filter(|pod| pod.is_ready()))),
        terminating: Some(count(pods.iter().filter(|pod| pod.is_stopping()))),
        ..job.status.clone()
    };
    // The deadline starts again when the job is resumed.
    let is_resuming = status.conditions.holding(SUSPENDED).is_some();
    if !spec.suspend && (is_resuming || status.start_time.is_none()) {
        status.start_time = Some(now);
    }
    if !spec.suspend && is_resuming {
        status.conditions.set(condition(SUSPENDED, false, "JobResumed", "Job resumed", now));
    }

    let tally = Tally::of(job, pods);
    let outcome = outcome(spec, &status, &tally, pods, now);
    let course = match &outcome {
        Some(outcome) if outcome.type_ == FAILURE_TARGET => Course::Failing,
        None if !job.meta.is_terminating() => Course::Running,
        _ => Course::Closing,
    };
    let let_go = tally.record(spec, pods, course, &mut status);
    let mut plan =
        Plan { status, let_go, stop: Vec::new(), staffing: Staffing::default(), look_again: None };

    if let Some(outcome) = outcome {
        // Only a pod that has been let go: its end must not be counted a second way.
        let is_let_go =
            |pod: &&Arc<Pod>| !is_tracked(pod) || plan.let_go.iter().any(|it| Arc::ptr_eq(it, pod));
        plan.stop = active().filter(is_let_go).take(MOST_AT_ONCE).cloned().collect();
        let is_quiet = pods.iter().all(|pod| pod.is_finished() && !is_tracked(pod));
        conclude(&mut plan.status, outcome, is_quiet, now);
    } else if course == Course::Running {
        plan.staffing = staffing(spec, &tally, pods, now);
        plan.look_again =
            deadline(spec, &plan.status).into_iter().chain(plan.staffing.resume_at).min();
        if spec.suspend {
            plan.status.start_time = None;
            plan.status.conditions.set(condition(
                SUSPENDED,
                true,
                "JobSuspended",
                "Job suspended",
                now,
            ));
        }
    }
    plan
}

/// The final condition waits until no pod runs and every one is counted.
fn conclude(status: &mut JobStatus, outcome: Condition, is_quiet: bool, now: Timestamp) {
    let type_ = if outcome.type_ == FAILURE_TARGET { FAILED } else { COMPLETE };
    let ending = condition(type_, true, &outcome.reason, &outcome.message, now);
    status.conditions.set(outcome);
    if is_quiet {
        status.conditions.set(ending);
        let start = *status.start_time.get_or_insert(now);
        status.completion_time = (type_ == COMPLETE).then_some(now.max(start));
    }
}

#[cfg(test)]
mod tests;
