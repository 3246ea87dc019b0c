//! CronJobs: a Job for each start of a schedule.

mod plan;
mod schedule;
mod view;

use std::sync::Arc;

use jiff::Timestamp;
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{
    Api, Client, Delete, Error, Informer, Kind, ObjectKey, Propagation, Recorder, Result,
};

use crate::job::Job;
use crate::time::{look_again, now};
use crate::workload::{Manifest, Parent, excuse_conflict, is_refusal, write_status};
use plan::{Start, job_name, plan};
use schedule::Schedule;
use view::{CronJob, CronJobStatus, SCHEDULED_AT};

/// Starts each CronJob's jobs on time, and deletes the old ones.
pub struct CronJobController {
    crons: Informer<CronJob>,
    api: Api<Manifest>,
    jobs: Informer<Job>,
    job_api: Api<Manifest>,
    recorder: Recorder,
}

impl CronJobController {
    /// The controller of the CronJobs that `client` sees.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        Self {
            crons: client.informer(),
            api: client.dynamic(&Kind::of::<CronJob>()),
            jobs: client.informer(),
            job_api: client.dynamic(&Kind::of::<Job>()),
            recorder: recorder.named("cronjob-controller"),
        }
    }

    fn sync(&self, cx: &Context, cron: &CronJob) -> Result<Action> {
        let schedule = Schedule::parse(&cron.spec.schedule, cron.spec.time_zone.as_deref());
        let schedule =
            schedule.map_err(|why| self.recorder.warning(cx, cron, why.reason, why.message)).ok();
        let jobs = self.jobs.owned_by(cron)?;
        let plan = plan(cron, schedule.as_ref(), &jobs, now(cx));

        // First, since a job may be the only record of its start.
        write_status(cx, &self.api, &cron.meta, (&cron.status, &plan.status))?;
        self.announce_ends(cx, cron, &plan.status, &jobs);
        plan.delete.iter().try_for_each(|job| self.delete(cx, cron, job))?;
        match (plan.start, &schedule) {
            (Start::Now(time), Some(schedule)) => self.start(cx, cron, time, schedule)?,
            (Start::TooLate(time), Some(schedule)) => {
                let message = format_args!("Missed the start at {}", schedule.format(time));
                self.recorder.warning(cx, cron, "MissSchedule", message);
            }
            (Start::Forbidden, _) => {
                let message = "The last job still runs, and the concurrency policy is Forbid";
                self.recorder.normal(cx, cron, "JobAlreadyActive", message);
            }
            _ => {}
        }
        Ok(look_again(cx, plan.look_again))
    }

    fn announce_ends(&self, cx: &Context, cron: &CronJob, next: &CronJobStatus, jobs: &[Arc<Job>]) {
        for entry in cron.status.active.iter().filter(|entry| !next.active.contains(entry)) {
            let name = entry.name.as_deref().unwrap_or_default();
            let (reason, message) = match jobs
                .iter()
                .find(|job| job.meta.name() == name)
                .and_then(|job| job.ending())
            {
                Some(end) => (
                    "SawCompletedJob",
                    format!("Saw completed job: {name}, condition: {}", end.type_),
                ),
                None => ("MissingJob", format!("Active job went missing: {name}")),
            };
            self.recorder.normal(cx, cron, reason, message);
        }
    }

    fn start(
        &self,
        cx: &Context,
        cron: &CronJob,
        time: Timestamp,
        schedule: &Schedule,
    ) -> Result<()> {
        let (name, parent) =
            (job_name(cron, time), Parent { kind: self.api.kind(), meta: &cron.meta });
        let job = cron.spec.job_template.instance(self.job_api.kind(), parent);
        match self
            .job_api
            .create(cx, &job.named(&name).annotated(SCHEDULED_AT, schedule.format(time)))
        {
            Ok(_) => self.recorder.normal(
                cx,
                cron,
                "SuccessfulCreate",
                format_args!("Created job {name}"),
            ),
            // This start has its job, whoever made it.
            Err(error) if error.is_already_exists() => {}
            Err(error) => {
                if is_refusal(&error) {
                    let message = format_args!("Error creating job: {}", error.message());
                    self.recorder.warning(cx, cron, "FailedCreate", message);
                }
                return Err(error);
            }
        }
        Ok(())
    }

    fn delete(&self, cx: &Context, cron: &CronJob, job: &Job) -> Result<()> {
        let options = Delete::new().if_uid(&job.meta.uid).propagation(Propagation::Background);
        if self.job_api.delete_with(cx, &job.meta.key, &options)? {
            self.recorder.normal(
                cx,
                cron,
                "SuccessfulDelete",
                format_args!("Deleted job {}", job.meta.name()),
            );
        }
        Ok(())
    }
}

impl Controller for CronJobController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.crons.keys()).with(self.jobs.owners::<CronJob>())
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(cron) = self.crons.get(key)? else { return Ok(Action::Done) };
        excuse_conflict(self.sync(cx, &cron))
    }
}
