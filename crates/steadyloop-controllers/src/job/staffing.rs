//! Which pods a running job starts, and which it has no use for.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::ended::{Failures, end_of, has_failed, index_of, is_tracked};
use super::tally::Tally;
use super::view::JobSpec;
use crate::pod::{Phase, Pod};
use crate::time::after;
use crate::workload::{MOST_AT_ONCE, Standing, backoff_seconds, count, least_valuable, length};

#[derive(Debug, Default)]
pub(super) struct Staffing {
    pub(super) create: Vec<NewPod>,
    /// Pods to delete without counting them as failed.
    pub(super) dismiss: Vec<Arc<Pod>>,
    /// When a backoff that holds some pod back ends.
    pub(super) resume_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct NewPod {
    pub(super) index: Option<i32>,
    /// Only with a backoff limit per index.
    pub(super) failures: Option<Failures>,
}

pub(super) fn staffing(
    spec: &JobSpec,
    tally: &Tally,
    pods: &[Arc<Pod>],
    now: Timestamp,
) -> Staffing {
    let active: Vec<_> = pods.iter().filter(|pod| pod.is_active()).cloned().collect();
    let parallelism = spec.parallelism.unwrap_or(1);
    let wanted = length(match spec.completions {
        _ if spec.suspend => 0,
        Some(completions) => parallelism.min(completions.saturating_sub(tally.succeeded)),
        // The first success says that the work has run out, and the others finish theirs.
        None if tally.succeeded > 0 => count(&active),
        None => parallelism,
    });
    let dismiss = surplus(spec, &active, wanted);
    if !dismiss.is_empty() {
        return Staffing { dismiss, ..Staffing::default() };
    }

    let holds_a_place =
        |pod: &&Arc<Pod>| pod.is_active() || pod.is_stopping() && spec.waits_for_stopping_pods();
    let placed: Vec<_> = pods.iter().filter(holds_a_place).collect();
    let vacancies = wanted.saturating_sub(placed.len()).min(MOST_AT_ONCE);
    let resume_at = backoff_end(spec, pods).filter(|time| *time > now && vacancies > 0);
    if resume_at.is_some() {
        Staffing { resume_at, ..Staffing::default() }
    } else if spec.is_indexed() {
        let taken = placed.iter().filter_map(|pod| index_of(spec, pod)).collect();
        fill_indexes(spec, tally, &taken, vacancies, now)
    } else {
        Staffing { create: vec![NewPod::default(); vacancies], ..Staffing::default() }
    }
}

fn surplus(spec: &JobSpec, active: &[Arc<Pod>], wanted: usize) -> Vec<Arc<Pod>> {
    if !spec.is_indexed() && active.len() <= wanted {
        return Vec::new();
    }
    let mut ranked = least_valuable(active.to_vec(), active.len(), |_| Standing::default());
    // A pod without the finalizer was being dismissed already.
    ranked.sort_by_key(|pod| is_tracked(pod));
    let (mut kept, mut indexes) = (0, BTreeSet::new());
    let mut keeps = |pod: &Pod| {
        let has_own_work =
            !spec.is_indexed() || index_of(spec, pod).is_some_and(|it| indexes.insert(it));
        kept += usize::from(has_own_work);
        has_own_work && kept <= wanted
    };
    ranked.into_iter().rev().filter(|pod| !keeps(pod)).take(MOST_AT_ONCE).collect()
}

fn fill_indexes(
    spec: &JobSpec,
    tally: &Tally,
    taken: &BTreeSet<i32>,
    vacancies: usize,
    now: Timestamp,
) -> Staffing {
    let mut staffing = Staffing::default();
    let open = tally.completed_indexes.gaps(spec.completions.unwrap_or(0));
    for index in open.filter(|index| tally.is_open(*index) && !taken.contains(index)) {
        if staffing.create.len() == vacancies {
            break;
        }
        let last = tally.awaiting_retry.get(&index);
        let failures = last.map(|pod| Failures::including(spec, pod)).unwrap_or_default();
        match last.map(|pod| retry_time(end_of(pod), failures.total())).filter(|time| *time > now) {
            Some(time) => {
                staffing.resume_at = Some(staffing.resume_at.map_or(time, |it| it.min(time)))
            }
            None => {
                let failures = spec.backoff_limit_per_index.map(|_| failures);
                staffing.create.push(NewPod { index: Some(index), failures });
            }
        }
    }
    staffing
}

/// The end of the whole job's backoff, which grows with each failure since the last success.
fn backoff_end(spec: &JobSpec, pods: &[Arc<Pod>]) -> Option<Timestamp> {
    if spec.backoff_limit_per_index.is_some() {
        return None;
    }
    let succeeded = pods.iter().filter(|pod| pod.status.phase == Phase::Succeeded);
    let last_success = succeeded.map(|pod| end_of(pod)).max();
    // A pod that was dismissed has not failed, however it ends.
    let failed = pods.iter().filter(|pod| has_failed(spec, pod) && !pod.meta.is_terminating());
    let ends: Vec<_> =
        failed.map(|pod| end_of(pod)).filter(|end| Some(*end) > last_success).collect();
    Some(retry_time(*ends.iter().max()?, count(&ends)))
}

fn retry_time(last_failure: Timestamp, failures: i32) -> Timestamp {
    after(last_failure, backoff_seconds(failures, 10, 600))
}
