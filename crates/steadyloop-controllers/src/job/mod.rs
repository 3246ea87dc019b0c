//! Jobs: pods that run until enough of them have succeeded.

mod ended;
mod indexes;
mod new_pod;
mod outcome;
mod plan;
mod staffing;
mod tally;
mod view;

use std::fmt;
use std::iter::repeat_n;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use steadyloop::informer::Change;
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{Api, Client, Error, Informer, Kind, ObjectKey, Patch, Recorder, Result};

pub(crate) use view::{COMPLETE, Job};

use crate::matching::Selects;
use crate::pod::Pod;
use crate::time::{look_again, now};
use crate::workload::{
    Children, Lane, Manifest, Parent, PodNames, PodWriter, controller_key, excuse_conflict,
    threads_for, write_status,
};
use ended::{TRACKING, index_of, is_tracked};
use plan::{Plan, plan};
use staffing::NewPod;
use view::{JobStatus, SUSPENDED};

/// Runs each Job's pods, and counts every one that ends exactly once.
pub struct JobController {
    jobs: Informer<Job>,
    server: Api<Job>,
    api: Api<Manifest>,
    pods: Children<Pod>,
    names: PodNames,
    writer: PodWriter,
    recorder: Recorder,
}

/// What the [`JobController`] reconciles: a Job, or a pod that no Job will let go.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct JobKey(Target);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Target {
    Job(ObjectKey),
    Stray(ObjectKey),
}

/// When a finalizer may come off.
#[derive(Clone, Copy)]
enum Unless {
    Replaced,
    Changed,
}

impl JobController {
    /// The controller of the Jobs that `client` sees.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        let recorder = recorder.named("job-controller");
        Self {
            jobs: client.informer(),
            server: client.api(),
            api: client.dynamic(&Kind::of::<Job>()),
            pods: Children::new(client).adopted_with(TRACKING),
            names: PodNames::default(),
            writer: PodWriter::new(client, &recorder),
            recorder,
        }
    }

    fn sync(&self, cx: &Context, key: &ObjectKey) -> Result<Action> {
        let job = self.jobs.get(key)?;
        let Some(job) = job.filter(|job| job.ending().is_none() && !job.is_managed_elsewhere())
        else {
            self.names.forget(key);
            return Ok(Action::Done);
        };
        let Some(selector) = job.selector() else { return Ok(Action::Done) };
        let parent = Parent { kind: self.api.kind(), meta: &job.meta };
        let pods = self.pods.claim(cx, parent, selector, |_| true)?;
        self.names.observe(&job.meta, &pods, |pod| lane(&job, index_of(&job.spec, pod)));
        self.apply(cx, parent, &job, plan(&job, &pods, now(cx)))
    }

    fn apply(&self, cx: &Context, parent: Parent<'_>, job: &Job, plan: Plan) -> Result<Action> {
        write_status(cx, &self.api, &job.meta, (&job.status, &plan.status))?;
        self.announce(cx, job, &plan.status);
        self.untrack(cx, &plan.let_go, Unless::Replaced)?;
        self.writer.delete(cx, parent, &plan.stop)?;
        // A pod that has just ended must still be counted.
        self.untrack(cx, &plan.staffing.dismiss, Unless::Changed)?;
        self.writer.delete(cx, parent, &plan.staffing.dismiss)?;
        if !plan.staffing.create.is_empty() {
            self.writer.create(cx, parent, &self.new_pods(parent, job, &plan.staffing.create)?)?;
        }
        Ok(look_again(cx, plan.look_again))
    }

    fn announce(&self, cx: &Context, job: &Job, status: &JobStatus) {
        let is_suspended = |status: &JobStatus| status.conditions.holding(SUSPENDED).is_some();
        match (is_suspended(&job.status), is_suspended(status)) {
            (false, true) => self.recorder.normal(cx, job, "Suspended", "Job suspended"),
            (true, false) => self.recorder.normal(cx, job, "Resumed", "Job resumed"),
            _ => {}
        }
        match status.ending() {
            Some(end) if end.type_ == COMPLETE => {
                self.recorder.normal(cx, job, "Completed", "Job completed")
            }
            Some(end) => self.recorder.warning(cx, job, &end.reason, &end.message),
            None => {}
        }
    }

    fn new_pods(&self, parent: Parent<'_>, job: &Job, wanted: &[NewPod]) -> Result<Vec<Manifest>> {
        let base = new_pod::tracked(job.spec.template.instance(self.writer.kind(), parent));
        let (name, cache) = (job.meta.name(), &self.pods.cache);
        let mut pods = Vec::new();
        for alike in wanted.chunk_by(|a, b| a == b) {
            let NewPod { index, failures } = alike[0];
            let (mut pod, mut prefix) = (base.clone(), format!("{name}-"));
            if let Some(index) = index {
                (pod, prefix) =
                    (new_pod::with_index(pod, name, index), new_pod::prefix(name, index));
            }
            let pod = failures.into_iter().fold(pod, new_pod::with_failures);
            let lane = (&job.meta, lane(job, index));
            pods.extend(self.names.assign(cache, lane, &prefix, repeat_n(pod, alike.len()))?);
        }
        Ok(pods)
    }

    fn untrack(&self, cx: &Context, pods: &[Arc<Pod>], unless: Unless) -> Result<()> {
        let tracked = pods.iter().filter(|pod| is_tracked(pod));
        let patched = cx.fan_out(tracked, threads_for(pods.len()), |pod, cx| {
            let mut metadata = json!({ "$deleteFromPrimitiveList/finalizers": [TRACKING] });
            match unless {
                Unless::Replaced => metadata["uid"] = json!(pod.meta.uid),
                Unless::Changed => metadata["resourceVersion"] = json!(pod.meta.version),
            }
            let patch = Patch::Strategic(json!({ "metadata": metadata }));
            match self.pods.api.patch(cx, &pod.meta.key, patch) {
                Err(error) if !error.is_not_found() => Err(error),
                _ => Ok(()),
            }
        });
        patched.map(drop)
    }

    /// Whether the pod has the finalizer, and the cache shows no job that will take it off.
    fn seems_stray(&self, pod: &Pod) -> bool {
        let job = || self.jobs.get(&controller_key(&pod.meta, self.jobs.kind())?).ok()?;
        let is_foreign = || {
            pod.meta.controller().is_some() && controller_key(&pod.meta, self.jobs.kind()).is_none()
        };
        is_tracked(pod) && !is_foreign() && !job().is_some_and(|job| is_answerable(&job, pod))
    }

    fn free_stray(&self, cx: &Context, key: &ObjectKey) -> Result<Action> {
        let Some(pod) = self.pods.cache.get(key)?.filter(|pod| self.seems_stray(pod)) else {
            return Ok(Action::Done);
        };
        if let Some(job) = controller_key(&pod.meta, self.jobs.kind())
            && self.server.get(cx, &job)?.is_some_and(|job| is_answerable(&job, &pod))
        {
            // The cache is behind, and may never show this job if it is soon deleted.
            return Ok(Action::RequeueAfter(Duration::from_secs(10)));
        }
        self.untrack(cx, &[pod], Unless::Changed).map(|()| Action::Done)
    }

    /// The job, and the pods that it leaves behind by ending or going.
    fn keys_for(&self, change: &Change<ObjectKey, Job>) -> Vec<JobKey> {
        let goes_on = |old: &Job| {
            change.after().is_some_and(|new| new.meta.uid == old.meta.uid && new.ending().is_none())
        };
        let left = change.before().filter(|old| !goes_on(old));
        let pods = left.and_then(|job| self.pods.cache.owned_by(job).ok()).unwrap_or_default();
        let strays = pods
            .iter()
            .filter(|pod| is_tracked(pod))
            .map(|pod| Target::Stray(pod.meta.key.clone()));
        strays.chain([Target::Job(change.key().clone())]).map(JobKey).collect()
    }
}

/// Whether it is for `job`, or for whatever manages it, to take the finalizer off `pod`.
fn is_answerable(job: &Job, pod: &Pod) -> bool {
    pod.meta.controller().is_some_and(|owner| owner.uid == &*job.meta.uid)
        && (job.ending().is_none() || job.is_managed_elsewhere())
}

fn lane(job: &Job, index: Option<i32>) -> Lane {
    Lane::new(&job.meta, &index.map(|index| index.to_string()).unwrap_or_default())
}

impl Controller for JobController {
    type Key = JobKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, JobKey> {
        let jobs_of = self.pods.parents_of(&self.jobs);
        let pods = self.pods.changes(self.jobs.kind(), move |pod| {
            let stray = self.seems_stray(pod).then(|| Target::Stray(pod.meta.key.clone()));
            jobs_of(pod).into_iter().map(Target::Job).chain(stray).map(JobKey).collect()
        });
        Sources::new().with(self.jobs.map_changes(|change| self.keys_for(change))).with(pods)
    }

    fn reconcile(&self, key: &JobKey, cx: &Context) -> Result<Action> {
        excuse_conflict(match &key.0 {
            Target::Job(job) => self.sync(cx, job),
            Target::Stray(pod) => self.free_stray(cx, pod),
        })
    }
}

impl fmt::Debug for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Target::Job(key) => write!(f, "{key}"),
            Target::Stray(key) => write!(f, "pod {key}"),
        }
    }
}
