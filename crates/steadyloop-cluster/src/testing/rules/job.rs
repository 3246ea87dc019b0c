//! Jobs: each pod that ends is counted exactly once, and no more run than are needed.

use std::collections::{BTreeMap, BTreeSet};

use steadyloop_sim::{Verdict, ensure};

use super::Rules;
use super::world::{Object, World, Write, count, items};

const JOBS: &str = "jobs.batch";
const TRACKING: &str = "batch.kubernetes.io/job-tracking";

#[derive(Default)]
pub(super) struct Counts {
    by_uid: BTreeMap<String, History>,
}

/// What has really happened to one Job's pods, by their UIDs.
struct History {
    job: Object,
    most_parallel: usize,
    /// Those that succeeded, and those among them that did so before anyone deleted them.
    succeeded: BTreeSet<String>,
    succeeded_in_peace: BTreeSet<String>,
    /// Those that failed, or were deleted before they ended.
    lost: BTreeSet<String>,
}

impl Rules for Counts {
    fn after_write(&mut self, write: &Write, world: &World) -> Verdict {
        let object = &write.object;
        if write.resource == JOBS {
            let history =
                self.by_uid.entry(object.uid().to_owned()).or_insert_with(|| History::of(object));
            history.job = object.clone();
            history.most_parallel =
                history.most_parallel.max(count(&object["spec"]["parallelism"]));
            return history.check_counts();
        }
        let owner = object.controller_uid().filter(|_| write.resource == "pods");
        match owner.and_then(|uid| self.by_uid.get_mut(uid)) {
            Some(history) if write.before.is_none() => history.check_new_pod(world),
            Some(history) => {
                history.follow(object, write.is_deletion);
                Ok(())
            }
            None => Ok(()),
        }
    }

    fn at_rest(&self, world: &World) -> Verdict {
        let jobs = world.all(JOBS).filter(|job| !job.is_terminating());
        let mut histories = jobs.filter_map(|job| self.by_uid.get(job.uid()));
        histories.try_for_each(|history| history.check_at_rest(world))?;
        for pod in world.all("pods").filter(|pod| !pod.is_active()) {
            let is_held = items(&pod["metadata"]["finalizers"]).iter().any(|it| it == TRACKING);
            ensure!(!is_held, "{pod} has ended, and still has its Job's finalizer");
        }
        Ok(())
    }
}

impl History {
    fn of(job: &Object) -> Self {
        let [succeeded, succeeded_in_peace, lost] = Default::default();
        Self { job: job.clone(), most_parallel: 0, succeeded, succeeded_in_peace, lost }
    }

    fn follow(&mut self, pod: &Object, is_deletion: bool) {
        let uid = pod.uid().to_owned();
        if pod.phase() != "Succeeded" {
            self.lost.extend((is_deletion || !pod.is_active()).then_some(uid));
        } else if self.succeeded.insert(uid.clone()) && !self.lost.contains(&uid) {
            self.succeeded_in_peace.insert(uid);
        }
    }

    fn check_counts(&self) -> Verdict {
        let job = &self.job;
        for (field, pods) in [("succeeded", &self.succeeded), ("failed", &self.lost)] {
            let (counted, real) = (count(&job["status"][field]), pods.len());
            ensure!(counted <= real, "{job} counts {counted} pods as {field}, but {real} are");
        }
        Ok(())
    }

    fn check_new_pod(&self, world: &World) -> Verdict {
        let Self { job, most_parallel, .. } = self;
        let active = world.pods_of(job.uid()).filter(|pod| pod.is_active()).count();
        ensure!(active <= *most_parallel, "{job} runs {active} pods, not {most_parallel}");
        let done = self.succeeded_in_peace.len();
        if let Some(wanted) = job["spec"]["completions"].as_i64() {
            ensure!(
                (active + done) as i64 <= wanted,
                "{job} needs {wanted} completions, has had {done}, and runs {active} more pods"
            );
        }
        Ok(())
    }

    fn check_at_rest(&self, world: &World) -> Verdict {
        let (job, spec) = (&self.job, &self.job["spec"]);
        let is_elsewhere =
            spec["managedBy"].as_str().is_some_and(|it| !it.starts_with("kubernetes"));
        if is_elsewhere || job.has_condition("Failed") {
            return Ok(());
        }
        let (counted, real) = (count(&job["status"]["succeeded"]), self.succeeded_in_peace.len());
        let is_cut_short = !spec["successPolicy"].is_null();
        ensure!(counted >= real || is_cut_short, "{job} counts {counted} of {real} successes");
        let is_paused = spec["suspend"].is_true() || spec["parallelism"].as_i64() == Some(0);
        let is_running = world.pods_of(job.uid()).any(Object::is_active);
        ensure!(job.has_condition("Complete") || is_paused || is_running, "{job} stands still");
        Ok(())
    }
}
