//! The view of CronJobs.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use serde::{Deserialize, Serialize};
use steadyloop_kube::Kind;

use crate::view::{Spec, View, Word};
use crate::workload::{Status, Template};

/// The annotation by which a job tells the start that it stands for.
pub(super) const SCHEDULED_AT: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";

pub(super) type CronJob = View<CronJobSpec, CronJobStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct CronJobSpec {
    pub(super) schedule: Box<str>,
    pub(super) time_zone: Option<Box<str>>,
    pub(super) suspend: bool,
    pub(super) concurrency_policy: Word,
    pub(super) starting_deadline_seconds: Option<i64>,
    pub(super) successful_jobs_history_limit: Option<i32>,
    pub(super) failed_jobs_history_limit: Option<i32>,
    pub(super) job_template: Template,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct CronJobStatus {
    pub(super) active: Vec<ObjectReference>,
    pub(super) last_schedule_time: Option<Timestamp>,
    pub(super) last_successful_time: Option<Timestamp>,
}

impl Spec for CronJobSpec {
    fn kind() -> Kind {
        Kind::namespaced("batch/v1", "CronJob", "cronjobs")
    }
}

impl Status for CronJobStatus {}
