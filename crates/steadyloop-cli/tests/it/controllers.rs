//! `steadyloop controllers`, with `steadyloop up` as its API server.

use serde_json::Value;
use steadyloop_kube::Client;
use steadyloop_tests::{Program, eventually};

use crate::command::{Served, get, run, send, steadyloop};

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
fn it_says_which_first_lists_it_waits_for() {
    let mut served = Served::bare();
    served.program.freeze();
    let mut waiting = controllers(&served, "--controllers job --leader-elect=false");
    let line = eventually("it says what it waits for", || {
        waiting.output().lines().find(|line| line.contains("first list of pods")).map(str::to_owned)
    });
    assert!(line.contains("job"), "{line}");
    served.program.thaw();
    eventually("it starts", || waiting.output().contains("every cache is synced").then_some(()));
    assert_eq!(waiting.terminate().code(), Some(0));
}
