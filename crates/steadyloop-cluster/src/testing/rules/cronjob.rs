//! CronJobs and expiry: no start happens twice or beside a forbidden one, and no job expires early.

use std::collections::BTreeSet;

use steadyloop_kube::k8s_openapi::jiff::Timestamp;
use steadyloop_sim::{Verdict, ensure};
use steadyloop_types::tree::Value;

use super::Rules;
use super::world::{Object, World, Write, count, items, text};

/// The owner's UID and the name of each job so far.
#[derive(Default)]
pub(super) struct Starts(BTreeSet<(String, String)>);

impl Rules for Starts {
    fn after_write(&mut self, write: &Write, world: &World) -> Verdict {
        let job = &write.object;
        let owner =
            world.all("cronjobs.batch").find(|cron| Some(cron.uid()) == job.controller_uid());
        let Some(cron) = owner.filter(|_| write.resource == "jobs.batch" && write.before.is_none())
        else {
            return Ok(());
        };
        ensure!(
            self.0.insert((cron.uid().to_owned(), job.name().to_owned())),
            "{job} was started twice"
        );
        let own =
            world.all("jobs.batch").filter(|other| other.controller_uid() == Some(cron.uid()));
        let running = own.filter(|job| end_of(job).is_none()).count();
        ensure!(
            running == 1 || cron["spec"]["concurrencyPolicy"] == "Allow",
            "{cron} runs {running} jobs"
        );
        Ok(())
    }
}

pub(super) struct Expiry;

impl Rules for Expiry {
    fn after_write(&mut self, write: &Write, _: &World) -> Verdict {
        let (job, ttl) = (&write.object, &write.object["spec"]["ttlSecondsAfterFinished"]);
        // Only expiry deletes a job in the foreground.
        let is_expired =
            items(&job["metadata"]["finalizers"]).contains(&"foregroundDeletion".into());
        if write.resource == "jobs.batch" && is_expired && !ttl.is_null() {
            let due = end_of(job).map(|end| end + count(ttl) as i64);
            let deleted = second(&job["metadata"]["deletionTimestamp"]);
            ensure!(due.is_some() && due <= deleted, "{job} expired early");
        }
        Ok(())
    }
}

fn end_of(job: &Object) -> Option<i64> {
    let mut conditions = items(&job["status"]["conditions"]).iter();
    second(
        &conditions.find(|it| matches!(text(&it["type"]), "Complete" | "Failed"))?["lastTransitionTime"],
    )
}

fn second(time: &Value) -> Option<i64> {
    text(time).parse().ok().map(Timestamp::as_second)
}
