//! The embedded cluster, with every stock controller.

use std::thread;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Node, Pod};
use steadyloop::{BoxError, Context, Stop};
use steadyloop_cluster::{Cluster, Manifests, TestCluster};
use steadyloop_kube::{Object, Selector};

use super::check_count;
use crate::usage::{cpu_seconds, peak_mebibytes};
use crate::workload::{list, replica_set, service};

const PODS_EACH: usize = 10;
const CHANGES: usize = 200;

pub(super) fn test_cluster() -> Result<(), BoxError> {
    let start = Instant::now();
    let cluster = TestCluster::new();
    let took = start.elapsed();
    check_count("nodes are registered", cluster.list::<Node>().len(), 3)?;
    println!("time {}", took.as_secs_f64() * 1e3);
    Ok(())
}

pub(super) fn converge(replica_sets: usize) -> Result<(), BoxError> {
    let names: Vec<String> = (0..replica_sets).map(|number| format!("app-{number}")).collect();
    let text = list(names.iter().flat_map(|name| [replica_set(name, PODS_EACH), service(name)]));
    let cx = Context::background().with_timeout(Duration::from_secs(600));

    let start = Instant::now();
    let cluster = Cluster::builder().nodes(replica_sets.div_ceil(100)).build()?;
    cluster.apply(&Manifests::parse("workload", text)?)?;
    let (manager, (shutdown, stop)) = (cluster.manager(), Stop::new());
    thread::scope(|scope| {
        let _shutdown = shutdown;
        scope.spawn(|| manager.run_until(2, &stop));
        wait_until_served(&cluster, replica_sets, &cx)?;
        println!("time {}", start.elapsed().as_secs_f64());
        println!("memory {}", peak_mebibytes(std::process::id())?);
        println!("change {}", replace_pods(&cluster, &names, &cx)? * 1e3);
        Ok(())
    })
}

/// The seconds of CPU that it takes for one pod to be deleted, replaced and served again.
fn replace_pods(cluster: &Cluster, names: &[String], cx: &Context) -> Result<f64, BoxError> {
    let pods = cluster.client().api::<Pod>();
    let some: Selector = format!("app in ({})", names[..CHANGES / PODS_EACH].join(",")).parse()?;
    let doomed = pods.clone().labels(some).list(cx)?;
    check_count("pods were found", doomed.len(), CHANGES)?;
    let before = cpu_seconds();
    for pod in &doomed {
        pods.delete(cx, &pod.key())?;
        thread::sleep(Duration::from_millis(10));
    }
    let each = (cpu_seconds() - before) / CHANGES as f64;
    wait_until_served(cluster, names.len(), cx)?;
    Ok(each)
}

fn wait_until_served(cluster: &Cluster, services: usize, cx: &Context) -> Result<(), BoxError> {
    let progress = cluster.wait_converged(cx)?;
    check_count("pods are ready", progress.ready_pods, services * PODS_EACH)?;
    let all: String = format!("{PODS_EACH} addresses");
    let served = progress.objects.iter().filter(|object| object.summary == all);
    check_count("Services have all their addresses", served.count(), services)
}
