//! Counting each ended pod exactly once.
//!
//! A pod's UID is first written to the status as uncounted. Then its finalizer comes off. Once that
//! is seen, the UID gives way to a higher counter. A crash between any two steps loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ended::{Failures, Verdict, has_failed, index_of, is_tracked, verdict};
use super::indexes::Indexes;
use super::view::{Job, JobSpec, JobStatus};
use crate::pod::{Phase, Pod};
use crate::workload::{MOST_AT_ONCE, count};

/// How a job stands, with the pods that its status does not show yet.
pub(super) struct Tally {
    pub(super) succeeded: i32,
    pub(super) failed: i32,
    pub(super) completed_indexes: Indexes,
    pub(super) failed_indexes: Indexes,
    /// Why the pod failure policy ends the job, if it does.
    pub(super) fatal_failure: Option<String>,
    /// With a backoff limit per index, the failed pod of each open index that has no successor. It
    /// is kept, since it alone knows how often the index has failed.
    pub(super) awaiting_retry: BTreeMap<i32, Arc<Pod>>,
}

/// Whether the job goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Course {
    Running,
    /// Pods that still run are let go without being counted.
    Closing,
    /// Pods that still run count as failed.
    Failing,
}

impl Tally {
    pub(super) fn of(job: &Job, pods: &[Arc<Pod>]) -> Self {
        let (spec, status) = (&job.spec, &job.status);
        let uncounted = &status.uncounted_terminated_pods;
        let completions = spec.completions.unwrap_or(0);
        let failed_indexes = status.failed_indexes.as_deref().unwrap_or_default();
        let mut tally = Self {
            succeeded: status.succeeded.saturating_add(count(&uncounted.succeeded)),
            failed: status.failed.saturating_add(count(&uncounted.failed)),
            completed_indexes: Indexes::parse(&status.completed_indexes, completions),
            failed_indexes: Indexes::parse(failed_indexes, completions),
            fatal_failure: None,
            awaiting_retry: BTreeMap::new(),
        };
        let listed = listed(status);
        let fresh =
            || pods.iter().filter(|pod| is_tracked(pod) && !listed.contains(&*pod.meta.uid));
        fresh()
            .filter(|pod| pod.status.phase == Phase::Succeeded)
            .for_each(|pod| tally.add_success(spec, pod));
        fresh().filter(|pod| has_failed(spec, pod)).for_each(|pod| tally.add_failure(spec, pod));
        if spec.is_indexed() {
            tally.succeeded = tally.completed_indexes.len();
        }
        if spec.backoff_limit_per_index.is_some() {
            tally.find_awaiting_retry(spec, pods);
        }
        tally
    }

    pub(super) fn is_open(&self, index: i32) -> bool {
        !self.completed_indexes.contains(index) && !self.failed_indexes.contains(index)
    }

    fn add_success(&mut self, spec: &JobSpec, pod: &Pod) {
        self.succeeded = self.succeeded.saturating_add(1);
        if let Some(index) = index_of(spec, pod).filter(|index| self.is_open(*index)) {
            self.completed_indexes.insert(index..=index);
        }
    }

    fn add_failure(&mut self, spec: &JobSpec, pod: &Pod) {
        if !counts_as_failure(spec, pod) {
            return;
        }
        self.failed = self.failed.saturating_add(1);
        let verdict = verdict(spec, pod);
        if let Some(limit) = spec.backoff_limit_per_index
            && let Some(index) = index_of(spec, pod).filter(|index| self.is_open(*index))
            && (verdict == Verdict::FailIndex || Failures::before(pod).counted >= limit)
        {
            self.failed_indexes.insert(index..=index);
        }
        if let Verdict::FailJob(message) = verdict {
            self.fatal_failure.get_or_insert(message);
        }
    }

    fn find_awaiting_retry(&mut self, spec: &JobSpec, pods: &[Arc<Pod>]) {
        let mut by_age: Vec<_> = pods.iter().filter(|pod| is_tracked(pod)).collect();
        by_age.sort_by_key(|pod| (Failures::before(pod).total(), !has_failed(spec, pod)));
        for pod in by_age {
            let Some(index) = index_of(spec, pod).filter(|index| self.is_open(*index)) else {
                continue;
            };
            match has_failed(spec, pod) {
                true => self.awaiting_retry.insert(index, pod.clone()),
                false => self.awaiting_retry.remove(&index),
            };
        }
    }

    /// Takes the counters of `status` one step on, and returns the pods whose finalizers can come
    /// off once it is stored.
    pub(super) fn record(
        &self,
        spec: &JobSpec,
        pods: &[Arc<Pod>],
        course: Course,
        status: &mut JobStatus,
    ) -> Vec<Arc<Pod>> {
        let tracked: Vec<_> = pods.iter().filter(|pod| is_tracked(pod)).collect();
        count_untracked(status, &tracked.iter().map(|pod| &*pod.meta.uid).collect());
        if spec.is_indexed() {
            status.succeeded = self.succeeded;
            status.completed_indexes = self.completed_indexes.to_string();
            status.failed_indexes =
                spec.backoff_limit_per_index.map(|_| self.failed_indexes.to_string());
        }

        let listed = listed(status);
        let (mut done, fresh): (Vec<_>, Vec<_>) =
            tracked.into_iter().cloned().partition(|pod| listed.contains(&*pod.meta.uid));
        let mut fresh: Vec<_> = fresh
            .into_iter()
            .filter(|pod| course != Course::Running || self.can_let_go(spec, pod))
            .collect();
        fresh.truncate(MOST_AT_ONCE.saturating_sub(done.len()));
        let uncounted = &mut status.uncounted_terminated_pods;
        for pod in &fresh {
            if pod.status.phase == Phase::Succeeded {
                uncounted.succeeded.extend((!spec.is_indexed()).then(|| pod.meta.uid.clone()));
            } else if (course == Course::Failing || has_failed(spec, pod))
                && counts_as_failure(spec, pod)
            {
                uncounted.failed.push(pod.meta.uid.clone());
            }
        }
        done.extend(fresh);
        done
    }

    fn can_let_go(&self, spec: &JobSpec, pod: &Arc<Pod>) -> bool {
        let kept = index_of(spec, pod).and_then(|index| self.awaiting_retry.get(&index));
        pod.status.phase == Phase::Succeeded
            || has_failed(spec, pod) && !kept.is_some_and(|kept| Arc::ptr_eq(kept, pod))
    }
}

fn counts_as_failure(spec: &JobSpec, pod: &Pod) -> bool {
    (!spec.is_indexed() || index_of(spec, pod).is_some()) && verdict(spec, pod) != Verdict::Ignore
}

fn listed(status: &JobStatus) -> BTreeSet<&str> {
    let uncounted = &status.uncounted_terminated_pods;
    uncounted.succeeded.iter().chain(&uncounted.failed).map(|uid| &**uid).collect()
}

fn count_untracked(status: &mut JobStatus, tracked: &BTreeSet<&str>) {
    let JobStatus { succeeded, failed, uncounted_terminated_pods: uncounted, .. } = status;
    for (counter, uids) in [(succeeded, &mut uncounted.succeeded), (failed, &mut uncounted.failed)]
    {
        *counter =
            counter.saturating_add(count(uids.extract_if(.., |uid| !tracked.contains(&**uid))));
    }
}
