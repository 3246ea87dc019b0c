//! Finished Jobs that have outlived their `ttlSecondsAfterFinished`.

use jiff::Timestamp;
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{Api, Client, Delete, Error, Informer, ObjectKey, Propagation, Result};

use crate::job::Job;
use crate::time::{after, look_again, now};
use crate::workload::excuse_conflict;

/// Deletes each finished Job, with its pods, once its time to live has passed.
pub struct TtlAfterFinishedController {
    jobs: Informer<Job>,
    api: Api<Job>,
}

impl TtlAfterFinishedController {
    /// The controller of the Jobs that `client` sees.
    pub fn new(client: &Client) -> Self {
        Self { jobs: client.informer(), api: client.api() }
    }
}

fn expiry(job: &Job) -> Option<Timestamp> {
    let end = job.ending().filter(|_| !job.meta.is_terminating())?.last_transition_time?;
    Some(after(end, job.spec.ttl_seconds_after_finished?))
}

impl Controller for TtlAfterFinishedController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.jobs.map(|job| expiry(job).map(|_| job.meta.key.clone())))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(job) = self.jobs.get(key)? else { return Ok(Action::Done) };
        let expiry = expiry(&job);
        if expiry.is_none_or(|time| time > now(cx)) {
            return Ok(look_again(cx, expiry));
        }
        // The version protects a job whose time to live has just been lengthened.
        let options =
            Delete::new().if_version(&job.meta.version).propagation(Propagation::Foreground);
        excuse_conflict(self.api.delete_with(cx, key, &options).map(|_| Action::Done))
    }
}
