//! Scripted pods in a test cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_cluster::sim::{Fault, Simulation, ensure};
use steadyloop_cluster::{Permissions, PodAnswer, TestCluster, TestClusterBuilder};
use steadyloop_kube::{Api, Client, Error, ErrorKind, Informer, ObjectKey, Patch, Result};

use super::{commands_and_ports, in_main, input, key, pod, waiting_pod};

fn one_node() -> TestClusterBuilder {
    TestCluster::builder().nodes(1).controllers(["scheduler"])
}

#[test]
fn scripts_answer_as_the_kubelet_does() {
    let cluster = one_node().build();
    cluster.apply([pod("db"), waiting_pod()]);
    cluster.settle();
    let (pods, cx) = (cluster.client().api::<Pod>(), cluster.context());
    assert!(pods.exec(cx, &key("db"), &in_main("echo")).unwrap_err().message().contains("on_exec"));

    cluster.on_exec(|call| match &*call.command[0] {
        "echo" => PodAnswer::output(format!("{}: {}", call.container, call.command[1..].join("|"))),
        "cat" => PodAnswer::output(call.input.clone()),
        "exit" => {
            PodAnswer::output("").stderr("it went wrong").exit(call.command[1].parse().unwrap())
        }
        "hang" => {
            let _ = call.context.sleep(Duration::from_secs(600));
            PodAnswer::output("hanging")
        }
        other => PodAnswer::failure(&format!("{other}: executable file not found")),
    });
    cluster.on_attach(|call| {
        PodAnswer::output([call.container.as_bytes(), b": ", &call.input].concat())
    });
    cluster.on_port_forward(|call| match call.port {
        7 => PodAnswer::output(call.input.clone()),
        13 => PodAnswer::output("noon"),
        _ => PodAnswer::failure("connection refused"),
    });
    commands_and_ports(&pods, cx);
    input(&pods, cx);
}

#[test]
fn an_account_needs_both_verbs() {
    let cluster = one_node().build();
    cluster.apply(pod("db"));
    cluster.settle();
    cluster.on_exec(|_| PodAnswer::output(""));
    cluster.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: exec},
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: exec},
          subjects: [{kind: ServiceAccount, name: operator, namespace: default}]}",
    );
    let refusals = [&["get"][..], &["create"], &["get", "create"]].map(|verbs| {
        cluster.apply(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": { "name": "exec" },
            "rules": [{ "apiGroups": [""], "resources": ["pods/exec"], "verbs": verbs }],
        }));
        let pods = cluster.client_as("operator").api::<Pod>();
        pods.exec(cluster.context(), &key("db"), &in_main("echo")).err().map(|error| error.kind())
    });
    assert_eq!(refusals, [Some(ErrorKind::Forbidden), Some(ErrorKind::Forbidden), None]);
}

/// Migrates each pod's database, and notes on the pod what the migration printed.
struct Migrator {
    pods: Informer<Pod>,
    api: Api<Pod>,
    asks_first: bool,
}

impl Controller for Migrator {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.pods.keys())
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        if self.pods.get(key)?.is_none_or(|pod| pod.metadata.labels.is_some()) {
            return Ok(Action::Done);
        }
        let run = |command: &str| self.api.exec(cx, key, &in_main(command))?.output()?.success();
        let mut state = if self.asks_first { run("status")? } else { String::new() };
        if state.is_empty() {
            state = run("migrate")?;
        }
        let labels = json!({ "metadata": { "labels": { "state": state } } });
        self.api.patch(cx, key, Patch::Merge(labels)).map(|_| Action::Done)
    }
}

fn migration(asks_first: bool) -> Simulation<'static> {
    Simulation::new(move |sim| {
        let cluster = one_node().build_within(sim);
        let runs: Arc<AtomicUsize> = Arc::default();
        let counted = Arc::clone(&runs);
        cluster.on_exec(move |call| match (&*call.command[0], counted.load(Ordering::Relaxed)) {
            ("status", 0) => PodAnswer::output("").changed_nothing(),
            ("status", _) => PodAnswer::output("migrated").changed_nothing(),
            _ => {
                counted.fetch_add(1, Ordering::Relaxed);
                PodAnswer::output("migrated")
            }
        });
        cluster.always("it runs once", move |_| {
            ensure!(runs.load(Ordering::Relaxed) <= 1);
            Ok(())
        });
        cluster.apply(pod("db"));
        cluster.controller("migrator", move |client| Migrator {
            pods: client.informer(),
            api: client.api(),
            asks_first,
        });
        cluster.settle();
        assert_eq!(cluster.get::<Pod>("db").unwrap().metadata.labels.unwrap()["state"], "migrated");
    })
}

#[test]
fn a_broken_stream_exposes_a_command_that_must_not_run_twice() {
    for fault in [Fault::LostAnswer, Fault::Crash] {
        let failure = migration(false).only([fault]).seeds(0..1000).run().unwrap_err();
        assert!(failure.to_string().contains("create pods/exec default/db migrate"), "{failure}");
    }
}

#[test]
fn a_controller_that_asks_first_holds_and_never_sees_half_an_output() {
    let faults = [Fault::FailedRead, Fault::FailedWrite, Fault::LostAnswer, Fault::Crash];
    let report = migration(true).only(faults).seeds(0..100).check();
    assert!(faults.iter().all(|fault| report.faults[fault] > 0), "{report}");
}

#[test]
fn recorded_roles_allow_the_command() {
    let permissions = Permissions::new("migrator", "default");
    for is_recording in [true, false] {
        let cluster = one_node().build();
        cluster.on_exec(|_| PodAnswer::output("migrated"));
        cluster.apply(pod("db"));
        let migrator = |client: &Client| Migrator {
            pods: client.informer(),
            api: client.api(),
            asks_first: false,
        };
        if is_recording {
            cluster.record(&permissions);
            cluster.controller("migrator", migrator);
        } else {
            cluster.apply(permissions.manifests());
            cluster.controller_as("migrator", "migrator", migrator);
        }
        cluster.settle();
        assert!(cluster.get::<Pod>("db").unwrap().metadata.labels.is_some());
    }
}
