//! `steadyloop agent`, `steadyloop proxy` and `up --runtime process`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_kube::{Client, Logs, ObjectKey};
use steadyloop_tests::{ControlPlane, EtcdCluster, Program, eventually, free_port};

use crate::command::{Served, get, repository, run, send, steadyloop};

const PODS: &str = "/api/v1/namespaces/default/pods";

/// Its log goes beside the kubeconfig.
fn start(args: &str, kubeconfig: &Path) -> Program {
    let log = kubeconfig.with_file_name(format!("{}.log", args.split(' ').next().unwrap()));
    Program::spawn(steadyloop(args).arg("--kubeconfig").arg(kubeconfig), &log)
}

fn pod(name: &str, script: &str, mut spec: Value) -> String {
    spec["containers"] =
        json!([{ "name": "app", "image": "none", "command": ["sh", "-c", script] }]);
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec })
        .to_string()
}

fn create(client: &Client, pod: String) {
    let (code, answer) = send(client, &format!("POST {PODS}"), "application/json", pod).unwrap();
    assert_eq!(code, 201, "{answer}");
}

#[track_caller]
fn reaches(client: &Client, name: &str, phase: &str) -> Value {
    eventually(&format!("{name} is {phase}"), || {
        Some(get(client, &format!("{PODS}/{name}"))).filter(|pod| pod["status"]["phase"] == phase)
    })
}

fn is_removed(client: &Client, name: &str) {
    let path = format!("{PODS}/{name}");
    eventually(&format!("{name} is gone"), || (get(client, &path)["code"] == 404).then_some(()));
}

fn http_get(address: &str, path: &str) -> Option<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    let request = format!("GET {path} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).ok()?;
    stream.read_to_string(&mut answer).ok()?;
    Some(answer.split_once("\r\n\r\n")?.1.to_owned())
}

fn pods_start_finish_and_go(client: &Client, kubeconfig: &Path, args: &str, node: Option<&str>) {
    let mut agent = start(args, kubeconfig);
    create(client, pod("web", "sleep 600", json!({ "nodeName": node })));
    create(client, pod("job", "true", json!({ "nodeName": node, "restartPolicy": "Never" })));
    reaches(client, "job", "Succeeded");
    let conditions = reaches(client, "web", "Running")["status"]["conditions"].take();
    let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
    assert!(conditions.as_array().unwrap().iter().any(is_ready), "{conditions}");
    for name in ["web", "job"] {
        send(client, &format!("DELETE {PODS}/{name}"), "", "").unwrap();
        is_removed(client, name);
    }
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/node-0";
    eventually("a Lease", || {
        (get(client, lease)["spec"]["holderIdentity"] == "node-0").then_some(())
    });
    assert_eq!(agent.terminate().code(), Some(0));
}

#[test]
fn simulated_nodes_bind_and_play_pods_where_there_is_no_scheduler() {
    let served = Served::bare();
    pods_start_finish_and_go(&served.client, &served.kubeconfig(), "agent --nodes 2", None);
}

#[test]
#[ignore = "needs a real API server"]
fn both_runtimes_work_against_a_real_api_server() {
    let plane = ControlPlane::start();
    let (client, kubeconfig) = (plane.client(), plane.kubeconfig());
    pods_start_finish_and_go(&client, &kubeconfig, "agent --nodes 2", None);
    assert_eq!(get(&client, "/api/v1/nodes/node-0")["spec"]["taints"], Value::Null);
    pods_start_finish_and_go(&client, &kubeconfig, "agent --runtime process", Some("node-0"));
}

#[test]
fn flags_of_the_other_runtime_and_bad_values_are_refused() {
    for (args, complaint) in [
        ("agent --pod-manifest-path pods", "need --runtime process"),
        ("agent --runtime process --bind-pods", "for simulated nodes"),
        ("agent --runtime process --nodes 2", "is one node"),
        ("agent --node-prefix Big/Name", "--node-prefix"),
        ("agent --capacity cpu=lots", "--capacity"),
        ("proxy --udp-timeout 0", "--udp-timeout"),
    ] {
        run(steadyloop(args).args(["--kubeconfig", "/no/such/file"]), "").exits(2).says(complaint);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn up_serves_the_logs_and_the_metrics_of_its_processes() {
    let observe = format!("127.0.0.1:{}", free_port());
    let mut served =
        Served::start(&mut steadyloop(&format!("up --runtime process --observe {observe}")));
    create(&served.client, pod("web", "echo one; echo two; sleep 600", json!({})));
    reaches(&served.client, "web", "Running");
    let (pods, key) = (served.client.api::<Pod>(), ObjectKey::new("default", "web"));
    let lines = pods.logs(&Context::background(), &key, &Logs::new().follow()).unwrap();
    assert_eq!(lines.take(2).map(Result::unwrap).collect::<Vec<_>>(), ["one", "two"]);
    let metrics = http_get(&observe, "/metrics").unwrap();
    assert!(metrics.contains(r#"pod_cpu_usage_seconds_total{namespace="default",pod="web"}"#));
    assert_eq!(served.program.terminate().code(), Some(0));
}

#[test]
#[cfg(target_os = "linux")]
fn after_kill_9_a_restart_leaves_no_orphan_and_no_duplicate() {
    let served = Served::bare();
    let pids = served.folder.path().join("pids");
    let args = format!("agent --runtime process --root-dir {}", served.folder.path().display());
    let script = format!("trap '' TERM; sleep 600 & echo $! >> {}; wait", pids.display());
    create(&served.client, pod("web", &script, json!({ "nodeName": "node-0" })));
    let runs = |pid: &str| {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    for expected in [vec![true], vec![false, true]] {
        let _killed_on_drop = start(&args, &served.kubeconfig());
        eventually("one process runs", || {
            let started = fs::read_to_string(&pids).ok()?;
            started.lines().map(runs).eq(expected.iter().copied()).then_some(())
        });
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_static_pod_follows_its_etcd_key() {
    let (served, etcd) = (Served::bare(), EtcdCluster::start(1));
    let servers = etcd.endpoints().join(",");
    let args = format!("agent --runtime process --etcd-prefix /pods/ --etcd-servers {servers}");
    let mut agent = start(&args, &served.kubeconfig());
    etcd.etcdctl(&["put", "/pods/web", &pod("web", "sleep 600", json!({}))]);
    let mirror = reaches(&served.client, "web-node-0", "Running");
    assert_eq!(mirror["metadata"]["annotations"]["kubernetes.io/config.source"], "etcd");
    etcd.etcdctl(&["del", "/pods/web"]);
    is_removed(&served.client, "web-node-0");
    assert_eq!(agent.terminate().code(), Some(0));
}

#[test]
#[ignore = "needs kubectl and python3"]
fn kubectl_starts_three_web_servers_and_a_rolling_update_fails_no_request() {
    let mut served = Served::start(&mut steadyloop("up --runtime process --proxy=false"));
    let (_proxy, kubeconfig) = (start("proxy", &served.kubeconfig()), served.kubeconfig());
    let kubectl = |args: &str| {
        let mut command = Program::command("kubectl");
        command.current_dir(repository()).arg("--kubeconfig").arg(&kubeconfig);
        command.arg("--cache-dir").arg(kubeconfig.with_file_name("cache"));
        run(command.args(args.split(' ')), "").exits(0)
    };
    kubectl("apply -f examples/manifests/processes");
    kubectl("rollout status deployment/web --timeout 2m");
    let address = kubectl("get service web -o jsonpath={.spec.clusterIP}:8080").stdout;
    eventually("an answer", || {
        http_get(&address, "/").filter(|it| it.starts_with("hello from web-"))
    });

    std::thread::scope(|scope| {
        let update = scope.spawn(|| {
            kubectl("set env deployment/web -c page GREETING=goodbye");
            kubectl("rollout status deployment/web --timeout 2m");
        });
        // It goes on until the old servers' processes have ended too.
        let pods = || get(&served.client, PODS)["items"].as_array().unwrap().len();
        while !update.is_finished() || pods() > 3 {
            assert!(http_get(&address, "/").unwrap().contains(" from web-"));
        }
    });
    assert!(http_get(&address, "/").unwrap().starts_with("goodbye"));
    kubectl("logs deployment/web -c web --tail 1").prints("GET / HTTP/1.1");
    assert_eq!(served.program.terminate().code(), Some(0));
}
