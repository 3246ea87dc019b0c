//! `steadyloop controllers` on a real API server.

use serde_json::json;
use steadyloop::Context;
use steadyloop_tests::{ControlPlane, Program, Stage, eventually, release, workload};

use crate::command::steadyloop;

fn run(plane: &ControlPlane, args: &str) -> Program {
    let log = plane.folder().join(format!("{}.log", args.split(' ').next().unwrap()));
    Program::spawn(steadyloop(args).arg("--kubeconfig").arg(plane.kubeconfig()), &log)
}

#[test]
#[ignore = "needs a real control plane"]
fn a_scale_up_ends_exactly_through_a_kill_a_restart_and_a_compaction() {
    let mut plane = ControlPlane::start_with(&["--watch-cache=false"]);
    let stage = Stage::new(&plane.client(), &Context::background(), "default");
    // Slow enough that each blow falls in the middle.
    let args = "controllers --controllers=replicaset --leader-elect=false --kube-api-qps=10 --kube-api-burst=4";
    let mut controllers = run(&plane, args);
    stage.create("replicasets", workload("web", json!({"replicas": 0})));

    for (blow, replicas) in [("kill", 30), ("restart", 60), ("compaction", 90)] {
        stage.patch("replicasets", "web", json!({"spec": {"replicas": replicas}}));
        eventually("the scale-up has begun", || {
            (stage.names("pods").len() > replicas - 28).then_some(())
        });
        match blow {
            "kill" => {
                drop(controllers);
                controllers = run(&plane, args);
            }
            "restart" => plane.restart_api_server(),
            _ => {
                // Its watches must have to resume from a version that is gone.
                controllers.freeze();
                let pod = &stage.names("pods")[0];
                for round in ["1", "2"] {
                    stage.patch("pods", pod, json!({"metadata": {"labels": {"round": round}}}));
                }
                plane.kill_api_server();
                plane.compact();
                plane.restart_api_server();
                controllers.thaw();
            }
        }
        stage.wait_for_status("replicasets", "web", json!({"replicas": replicas}));
        assert_eq!(stage.names("pods").len(), replicas, "after the {blow}");
    }
    // A duplicate would have been deleted again.
    assert!(!stage.list("events").iter().any(|event| event["reason"] == "SuccessfulDelete"));
    let metrics = plane.kubectl(&["get", "--raw", "/metrics"]);
    let is_deletion =
        |line: &&str| line.contains(r#"resource="pods""#) && line.contains(r#"verb="DELETE""#);
    assert_eq!(metrics.lines().find(is_deletion), None);
}

#[test]
#[ignore = "needs a real control plane"]
fn kubectl_follows_and_undoes_a_rollout() {
    let plane = ControlPlane::start();
    let stage = Stage::new(&plane.client(), &Context::background(), "default");
    let _agent = run(&plane, "agent --nodes 2");
    plane.remove_not_ready_taints(2);
    let _controllers = run(
        &plane,
        "controllers --leader-elect=false --controllers=deployment,replicaset,statefulset,daemonset,scheduler",
    );

    for plural in ["deployments", "statefulsets", "daemonsets"] {
        let rollout =
            |verb: &[&str]| plane.kubectl(&[&["rollout"], verb, &[plural, plural]].concat());
        let runs = |image: &str| {
            rollout(&["status", "--timeout=120s"]);
            let mut pods = stage.list("pods");
            pods.retain(|pod| {
                pod["metadata"]["labels"]["app"] == plural
                    && pod["metadata"]["deletionTimestamp"].is_null()
            });
            assert!(
                !pods.is_empty()
                    && pods.iter().all(|pod| pod["spec"]["containers"][0]["image"] == image),
                "{pods:?}"
            );
        };
        stage.create(plural, workload(plural, json!({})));
        runs("app:1");
        stage.patch(plural, plural, release("2"));
        runs("app:2");
        rollout(&["undo"]);
        runs("app:1");
    }
}
