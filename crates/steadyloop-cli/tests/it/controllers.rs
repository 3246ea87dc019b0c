//! `steadyloop controllers`, with `steadyloop up` as its API server.

use std::fs;

use serde_json::Value;
use steadyloop_kube::Client;
use steadyloop_tests::{ControlPlane, Program, eventually};

use crate::command::{Served, get, repository, run, send, steadyloop};

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/steadyloop";
const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";

fn controllers(served: &Served, args: &str) -> Program {
    let mut command = steadyloop(&format!("controllers {args} --kubeconfig"));
    Program::spawn(command.arg(served.kubeconfig()), &served.folder.path().join("controllers.log"))
}

fn holder(client: &Client) -> Option<String> {
    let lease = get(client, LEASE);
    lease["spec"]["holderIdentity"].as_str().filter(|it| !it.is_empty()).map(str::to_owned)
}

#[test]
fn it_leads_under_its_own_lease_and_gives_that_up_on_sigterm() {
    let mut up = steadyloop("up --controllers scheduler -f examples/manifests/shop/web.yaml");
    let served = Served::start(&mut up);
    let mut controllers = controllers(
        &served,
        "--controllers=deployment,replicaset-controller --concurrent-replicaset-syncs 2 \
         --kube-api-qps=50 --kube-api-burst 100",
    );
    let is_ready = |web: Value| web["status"]["readyReplicas"] == 3;
    eventually("the pods are ready", || is_ready(get(&served.client, WEB)).then_some(()));
    assert!(holder(&served.client).is_some());
    assert_eq!(get(&served.client, "/api/v1/endpoints")["items"], Value::Array(vec![]));
    assert_eq!(controllers.terminate().code(), Some(0));
}

#[test]
fn sigterm_exits_0_while_the_api_server_hangs() {
    let mut served = Served::bare();
    let mut leader = controllers(
        &served,
        "--controllers job --leader-elect-lease-duration 2h --leader-elect-renew-deadline 1h",
    );
    eventually("it leads", || holder(&served.client));
    served.program.freeze();
    assert_eq!(leader.terminate().code(), Some(0));
}

#[test]
fn lost_leadership_exits_1() {
    let served = Served::bare();
    let mut leader = controllers(&served, "--controllers job --leader-elect-retry-period 50ms");
    eventually("it leads", || holder(&served.client));
    let usurp = r#"{"spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600}}"#;
    send(&served.client, &format!("PATCH {LEASE}"), "application/merge-patch+json", usurp).unwrap();
    assert_eq!(eventually("it ends", || leader.exit_status()).code(), Some(1));
    assert!(leader.output().contains("error: lost the leadership"), "{}", leader.output());
}

#[test]
fn timings_that_cannot_work_exit_2() {
    let served = Served::bare();
    let mut command = steadyloop("controllers --leader-elect-renew-deadline 1m --kubeconfig");
    run(command.arg(served.kubeconfig()), "").exits(2).says("renew deadline");
}

#[test]
#[ignore = "needs a real API server"]
fn the_example_roles_allow_all_that_the_example_deployment_does() {
    let plane = ControlPlane::start_with(&[
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
    ]);
    let example = |name: &str| repository().join("examples/manifests").join(name);
    let apply = |name| plane.kubectl(&["apply", "-f", example(name).to_str().unwrap()]);
    apply("controllers/rbac.yaml");
    plane.kubectl(&["apply", "--dry-run=server", "-f", example("controllers").to_str().unwrap()]);
    let token = plane.kubectl(&["create", "token", "steadyloop", "--namespace=kube-system"]);
    let kubeconfig = plane.folder().join("account");
    let as_administrator = fs::read_to_string(plane.kubeconfig()).unwrap();
    fs::write(&kubeconfig, as_administrator.replace(plane.token(), token.trim())).unwrap();

    let deployment = fs::read_to_string(example("controllers/deployment.yaml")).unwrap();
    let chosen = deployment.split_whitespace().find(|word| word.starts_with("--controllers="));
    let mut command = steadyloop(&format!("controllers {} --kubeconfig", chosen.unwrap()));
    command.arg(kubeconfig).env("RUST_LOG", "steadyloop=debug");
    let mut controllers = Program::spawn(&mut command, &plane.folder().join("controllers.log"));
    exercise_every_controller(&plane, &|| drop(apply("shop")));
    assert_eq!(controllers.terminate().code(), Some(0));
    assert!(!controllers.output().contains("forbidden"), "{}", controllers.output());
}

/// There are no nodes, so pods stay pending.
fn exercise_every_controller(plane: &ControlPlane, apply_shop: &dyn Fn()) {
    let count = |what: &str| plane.kubectl(&["get", what, "--output=name"]).lines().count();
    let until = |what: &str, wanted| eventually(what, || (count(what) == wanted).then_some(()));
    apply_shop();
    for (what, wanted) in [("pods", 5), ("endpointslices", 2), ("endpoints", 2), ("pvc", 1)] {
        until(what, wanted);
    }
    assert!(count("events") > 0);
    plane.kubectl(&["set", "image", "deployment/web", "web=other"]);
    until("replicasets", 2);
    plane.kubectl(&["scale", "deployment/web", "statefulset/db", "--replicas=0"]);
    plane.kubectl(&["patch", "job/migrate", "--patch", r#"{"spec": {"suspend": true}}"#]);
    until("pods", 0);
}
