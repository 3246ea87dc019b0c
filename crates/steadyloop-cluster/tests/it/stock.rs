//! The stock controllers hold under faults, and do not once a safeguard is taken away.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, ReplicationController as Replicas};
use serde_json::json;
use steadyloop::{Action, Config, Context, Controller, Sources};
use steadyloop_cluster::sim::{Failure, FailureKind, Fault, Sim, Simulation};
use steadyloop_cluster::{StockControllers, TestCluster};
use steadyloop_controllers::JobController;
use steadyloop_kube::{Api, Error, Informer, ObjectKey, Recorder, Result};

use super::WORK;

/// Hands a controller a context that records no write, so that its keys never wait for a cache.
struct WithoutReadYourWrites<C>(C);

impl<C: Controller> Controller for WithoutReadYourWrites<C> {
    type Key = C::Key;
    type Error = C::Error;

    fn sources(&self) -> Sources<'_, C::Key> {
        self.0.sources()
    }

    fn reconcile(&self, key: &C::Key, cx: &Context) -> Result<Action, C::Error> {
        self.0.reconcile(key, &cx.detached())
    }

    fn config(&self) -> Config {
        Controller::config(&&self.0)
    }
}

/// Lets every deleted pod go at once, as if the Job's finalizer were not there.
struct FinalizerRemover(Informer<Pod>, Api<Pod>);

impl Controller for FinalizerRemover {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.0.keys())
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        if let Some(pod) = self.0.get(key)?.filter(|pod| pod.metadata.deletion_timestamp.is_some())
        {
            self.1.remove_finalizer(cx, &pod, "batch.kubernetes.io/job-tracking")?;
        }
        Ok(Action::Done)
    }
}

const QUICK_JOB: &str = "
apiVersion: batch/v1
kind: Job
metadata: {name: report}
spec:
  completions: 2
  template: {spec: {restartPolicy: Never, containers: [{name: report, image: busybox}]}}";

fn cluster_of(sim: &Sim, controllers: &str) -> TestCluster {
    sim.quiet_for(Duration::from_secs(5));
    let controllers = StockControllers::new().select(controllers).unwrap().without_events();
    let cluster = TestCluster::builder().nodes(1).stock_controllers(controllers);
    cluster.test_stock_controllers().build_within(sim)
}

fn keep_busy(cluster: &TestCluster) {
    cluster.apply(WORK);
    for replicas in [5, 1, 4] {
        let scale = json!({ "spec": { "replicas": replicas } });
        cluster.meanwhile(|cluster| cluster.patch::<Replicas>("web", scale));
    }
}

#[track_caller]
fn caught(simulation: Simulation<'_>, fault: Fault) -> Failure {
    let failure = simulation.seeds(0..1000).run().expect_err("nothing was noticed");
    println!("{failure}");
    assert!(failure.faults().contains(&fault));
    assert!(failure.to_string().lines().next().unwrap().contains("Job default/report"));
    failure
}

/// `cargo xtask seeds` runs many more seeds, in a release build.
#[test]
fn endpoints_replication_and_jobs_hold() {
    let scenario = |sim: &Sim| keep_busy(&cluster_of(sim, "endpoint,replicationcontroller,job"));
    Simulation::parallel(scenario).seeds(0..10).with_all_faults().compare_with_fault_free().check();
}

#[test]
fn a_job_holds_after_a_crash_at_any_write() {
    let simulation = Simulation::new(|sim| cluster_of(sim, "job").apply(QUICK_JOB));
    assert!(simulation.crash_after_each_write().check().runs > 8);
}

#[test]
#[ignore = "it searches hundreds of seeds"]
fn without_read_your_writes_a_job_makes_too_many_pods() {
    let simulation = Simulation::new(|sim| {
        let cluster = cluster_of(sim, "");
        cluster.controller("job", |client| {
            WithoutReadYourWrites(JobController::new(client, &Recorder::log_only("test")))
        });
        cluster.apply(QUICK_JOB.replace("completions: 2", "completions: 4\n  parallelism: 2"));
    });
    let failure = caught(simulation.only([Fault::Lag, Fault::Race]), Fault::Lag);
    assert_eq!(failure.kind(), FailureKind::Invariant);
}

#[test]
fn without_the_finalizer_a_job_loses_track_of_a_pod() {
    let simulation = Simulation::new(|sim| {
        let cluster = cluster_of(sim, "job");
        let remover = cluster.controller("remover", |it| FinalizerRemover(it.informer(), it.api()));
        remover.reliable();
        cluster.apply(QUICK_JOB);
    });
    caught(simulation, Fault::Custom("deleted pod"));
}
