//! Convergence, output and exit statuses.

use std::io::{Write, read_to_string};
use std::net::TcpStream;
use std::process::Stdio;

use steadyloop_tests::{Program, eventually};
use tempfile::TempDir;

use crate::command::{run, steadyloop, web};

#[test]
fn the_shop_converges_with_its_endpoints_filled_and_no_warning() {
    let mut up = steadyloop("up -f examples/manifests/shop --until-converged --timeout 3m");
    let ran = (run(&mut up, "").exits(0))
        .prints("default Deployment web 3/3 ready default Job migrate 1/1 succeeded")
        .prints("default StatefulSet db 2/2 ready")
        .prints("default Endpoints db 2 addresses default Endpoints web 3 addresses")
        .says("5 of 5 pods ready");
    assert!(!ran.stderr.contains("warning:"), "{}", ran.stderr);
    assert!(!ran.stderr.contains("WARN"), "{}", ran.stderr);
    assert!(!ran.stderr.contains('\x1b'), "a pipe gets plain lines");
}

#[test]
fn converged_means_that_no_work_is_due() {
    // Endpoints follow the pods, and no workload's status waits for them.
    let ran = run(&mut steadyloop("up -f - --until-converged --timeout=3m -o json"), web(40, ""));
    let ran = ran.exits(0);
    assert_eq!((ran.objects("Pod").len(), ran.objects("Node").len()), (40, 3));
    let addresses = &ran.objects("Endpoints")[0]["subsets"][0]["addresses"];
    assert_eq!(addresses.as_array().unwrap().len(), 40);
}

#[test]
fn a_time_out_exits_1_and_still_prints_every_object() {
    let mut up = steadyloop("up -f - --until-converged --timeout 200ms -o json");
    let ran = run(&mut up, web(2, "steadyloop/ready-after: never")).exits(1);
    let ran =
        ran.says("not converged after 200ms").says("error: ReplicaSet default/web: 0/2 ready; ");
    assert_eq!(ran.objects("ReplicaSet").len(), 1);
}

#[test]
fn a_workload_with_no_controller_is_said_so() {
    let mut up = steadyloop("up -f - --controllers *,-replicaset --until-converged --timeout 1ms");
    (run(&mut up, web(1, "")).exits(1))
        .says("warning: standard input:1: ReplicaSet web: it has no controller")
        .prints("0/1 ready it has no controller: replicaset is not running");
}

#[test]
fn a_list_of_controllers_gets_none_added() {
    let up = |list: &str, timeout: &str| {
        let args = format!("up -f - --controllers {list} --until-converged --timeout {timeout}");
        run(&mut steadyloop(&args), web(1, ""))
    };
    up("replicaset", "300ms").exits(1).says("warning: --controllers leaves out scheduler");
    up("replicaset,scheduler", "3m").exits(0);
}

#[test]
fn it_says_why_workloads_fall_short_and_a_requested_stop_exits_0() {
    let folder = TempDir::new().unwrap();
    let mut up = steadyloop("up -f examples/manifests/stuck --until-converged=false");
    let mut up = Program::spawn(&mut up, &folder.path().join("log"));
    for (object, why) in [("default/trainer", "Unschedulable"), ("default/report", "exited with 3")]
    {
        let says_why = |line: &str| line.contains(object) && line.contains(why);
        eventually(why, || up.output().lines().any(says_why).then_some(()));
    }
    assert_eq!(up.terminate().code(), Some(0));
}

#[test]
fn closed_outputs_are_no_failure() {
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    for args in ["up -f examples/manifests/shop --until-converged --timeout 3m", "completions zsh"]
    {
        let status = steadyloop(args).stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(status.code(), Some(0), "{args}");
    }
}

#[test]
fn bad_flags_exit_2_and_name_the_flag() {
    for (args, words) in [
        ("up", "-f PATH"),
        ("up -f - --until-converged --timeout 30", "such as 500ms"),
        ("up -f - --timeout 1s", "--until-converged"),
        ("up -f - --controllers jobs", "there is no controller \"jobs\""),
        ("up --listen 127.0.0.1", "--listen"),
        ("up -f examples/manifests/shop --observe nowhere", "'nowhere' for '--observe"),
        ("up -f - --controllers=-job", "only leaves out"),
        ("controllers --concurrent-job-syncs 0", "--concurrent-job-syncs"),
        ("controllers --leader-elect-resource-name Upper", "--leader-elect-resource-name"),
        ("controllers --kubeconfig no-such-file", "no-such-file"),
    ] {
        run(&mut steadyloop(args), "").exits(2).says(words);
    }
}

#[test]
fn completions_know_the_flags() {
    run(&mut steadyloop("completions bash"), "").exits(0).prints("--concurrent-job-syncs");
}

#[test]
fn observe_with_a_bare_port_serves_on_loopback() {
    let folder = TempDir::new().unwrap();
    let mut up = steadyloop("up -f examples/manifests/shop --observe :0");
    let mut program = Program::spawn(&mut up, &folder.path().join("up.log"));
    let port: u16 = eventually("it names its page", || {
        let output = program.output();
        output.split_once("live page: http://127.0.0.1:")?.1.split_once('/')?.0.parse().ok()
    });
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: probe\r\nConnection: close\r\n\r\n").unwrap();
    assert!(read_to_string(stream).unwrap().ends_with("[+]manager ok\nok\n"));
    assert_eq!(program.terminate().code(), Some(0));
}

#[test]
fn webhooks_are_called_only_with_the_flag() {
    let port = steadyloop_tests::free_port();
    let manifests = format!(
        "apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{name: closed}}
webhooks:
- name: closed.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {{url: 'https://127.0.0.1:{port}'}}
  rules: [{{apiGroups: [apps], apiVersions: [v1], resources: [replicasets], operations: [CREATE]}}]
---
{}",
        web(0, "")
    );
    run(&mut steadyloop("up -f - --until-converged --timeout 3m"), &manifests).exits(0);
    (run(&mut steadyloop("up -f - --until-converged --webhooks"), &manifests).exits(2))
        .says("failed calling webhook \"closed.example.com\"");
}
