//! The view of Jobs, which the cronjob and ttl-after-finished controllers share.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{PodFailurePolicyOnExitCodesRequirement, SuccessPolicy};
use serde::{Deserialize, Serialize};
use steadyloop_kube::{Kind, Selector};

use crate::matching::Selects;
use crate::view::{Spec, View, Word};
use crate::workload::{Choice, Condition, Conditions, Status, Template};

pub(crate) const COMPLETE: &str = "Complete";
pub(crate) const FAILED: &str = "Failed";
pub(super) const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";
pub(super) const FAILURE_TARGET: &str = "FailureTarget";
pub(super) const SUSPENDED: &str = "Suspended";

pub(crate) type Job = View<JobSpec, JobStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct JobSpec {
    pub(super) parallelism: Option<i32>,
    pub(super) completions: Option<i32>,
    completion_mode: Word,
    pub(super) suspend: bool,
    pub(super) active_deadline_seconds: Option<i64>,
    pub(super) backoff_limit: Option<i32>,
    pub(super) backoff_limit_per_index: Option<i32>,
    pub(super) max_failed_indexes: Option<i32>,
    pub(super) pod_failure_policy: Option<PodFailurePolicy>,
    pub(super) success_policy: Option<SuccessPolicy>,
    pod_replacement_policy: Word,
    managed_by: Option<Box<str>>,
    pub(crate) ttl_seconds_after_finished: Option<i32>,
    selector: Choice,
    pub(super) template: Template,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct PodFailurePolicy {
    pub(super) rules: Vec<PodFailurePolicyRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodFailurePolicyRule {
    pub(super) action: String,
    pub(super) on_exit_codes: Option<PodFailurePolicyOnExitCodesRequirement>,
    pub(super) on_pod_conditions: Option<Vec<ConditionPattern>>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct ConditionPattern {
    #[serde(rename = "type")]
    pub(super) type_: String,
    pub(super) status: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct JobStatus {
    pub(super) start_time: Option<Timestamp>,
    pub(crate) completion_time: Option<Timestamp>,
    pub(super) active: i32,
    pub(super) ready: Option<i32>,
    pub(super) terminating: Option<i32>,
    pub(super) succeeded: i32,
    pub(super) failed: i32,
    pub(super) uncounted_terminated_pods: Uncounted,
    pub(super) completed_indexes: String,
    pub(super) failed_indexes: Option<String>,
    pub(super) conditions: Conditions,
}

/// The UIDs of the pods that have ended, and join the counters once their finalizers are off.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Uncounted {
    #[serde(serialize_with = "null_if_empty")]
    pub(super) succeeded: Vec<Box<str>>,
    #[serde(serialize_with = "null_if_empty")]
    pub(super) failed: Vec<Box<str>>,
}

fn null_if_empty<S: serde::Serializer>(uids: &[Box<str>], to: S) -> Result<S::Ok, S::Error> {
    Some(uids).filter(|uids| !uids.is_empty()).serialize(to)
}

impl Job {
    /// Its `Complete` or `Failed` condition.
    pub(crate) fn ending(&self) -> Option<&Condition> {
        self.status.ending()
    }

    pub(super) fn is_managed_elsewhere(&self) -> bool {
        self.spec.managed_by.as_deref().is_some_and(|name| name != "kubernetes.io/job-controller")
    }
}

impl JobSpec {
    pub(super) fn is_indexed(&self) -> bool {
        self.completion_mode == "Indexed"
    }

    /// Whether a pod that is being deleted keeps its place until it has really ended.
    pub(super) fn waits_for_stopping_pods(&self) -> bool {
        self.pod_replacement_policy == "Failed" || self.pod_failure_policy.is_some()
    }
}

impl JobStatus {
    pub(super) fn ending(&self) -> Option<&Condition> {
        self.conditions.holding(COMPLETE).or(self.conditions.holding(FAILED))
    }
}

impl Spec for JobSpec {
    fn kind() -> Kind {
        Kind::namespaced("batch/v1", "Job", "jobs")
    }
}

impl Status for JobStatus {
    const SHOWN_WHEN_EMPTY: &[&str] = &["ready", "terminating", "failedIndexes"];
}

impl Selects for Job {
    fn selector(&self) -> Option<&Selector> {
        self.spec.selector.selector()
    }
}
