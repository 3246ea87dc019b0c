//! The process runtime, with `sh` for the pods' programs.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use steadyloop::{Context, Manager};
use steadyloop_kube::Recorder;
use steadyloop_node::{Agent, LogQuery};
use steadyloop_tests::{Running, eventually};
use tempfile::TempDir;

use super::fixture::{Fixture, condition, key};

/// Prints its process id, and waits.
const SERVE: &str = "echo $$$$; exec sleep 600";
const FIRST: &str = "/status/containerStatuses/0";

struct Node {
    running: Option<(Running, Agent)>,
    api: Fixture,
    root: TempDir,
}

impl Node {
    fn new() -> Self {
        let (api, root) = (Fixture::new(Context::background()), TempDir::new().unwrap());
        fs::create_dir(root.path().join("static")).unwrap();
        let mut node = Self { running: None, api, root };
        node.start();
        node
    }

    fn start(&mut self) {
        // A process that another test is just starting shares the old lock until its `exec`.
        let agent = eventually("the folder is free", || Agent::open("box", self.root.path()).ok());
        let agent = agent.manifests_in(self.root.path().join("static"));
        let manager = agent.add_to(Manager::new(), &self.api.client(), &Recorder::log_only("test"));
        self.running = Some((self.api.run(manager), agent));
    }

    /// A pod with the container `app`. Each of `container` and `spec` adds fields.
    fn add(&self, name: &str, script: &str, container: Value, mut spec: Value) {
        spec["containers"] = json!([shell("app", script, container)]);
        spec["nodeName"] = "box".into();
        self.api.create::<Pod>(name, json!({ "spec": spec }));
    }

    /// Waits until the value at `pointer` in the pod is `wanted`, and returns the pod.
    #[track_caller]
    fn sees(&self, name: &str, pointer: &str, wanted: impl Into<Value>) -> Value {
        let wanted = wanted.into();
        eventually(&format!("{pointer} = {wanted} in {name}"), || {
            Some(self.api.get::<Pod>(name)).filter(|pod| pod.pointer(pointer) == Some(&wanted))
        })
    }

    /// Waits until the container has printed something.
    #[track_caller]
    fn log(&self, name: &str) -> String {
        let (agent, cx) = (&self.running.as_ref().unwrap().1, &self.api.cx);
        eventually("the log has a line", || {
            let mut bytes = Vec::new();
            let lines = agent.logs(cx, &key(name), "app", &LogQuery::default()).ok()?;
            lines.copy_to(&mut bytes, cx).unwrap();
            String::from_utf8(bytes).ok().filter(|text| !text.is_empty())
        })
    }

    fn pid(&self, name: &str) -> Pid {
        Pid::from_raw(self.log(name).trim().parse().unwrap()).unwrap()
    }

    fn file(&self, name: &str) -> String {
        self.root.path().join(name).display().to_string()
    }
}

fn shell(name: &str, script: &str, mut container: Value) -> Value {
    container["name"] = name.into();
    container["image"] = "none".into();
    if !script.is_empty() {
        container["command"] = json!(["sh", "-c"]);
        container["args"] = json!([script]);
    }
    container
}

fn is_alive(pid: Pid) -> bool {
    Path::new(&format!("/proc/{}", pid.as_raw_pid())).exists()
}

fn never() -> Value {
    json!({ "restartPolicy": "Never" })
}

#[test]
fn a_container_gets_its_own_environment_and_address_and_reports_its_exit() {
    let node = Node::new();
    let env = json!({ "env": [
        { "name": "IP", "valueFrom": { "fieldRef": { "fieldPath": "status.podIP" } } },
        { "name": "URL", "value": "http://$(IP)/" },
        { "name": "WORD", "valueFrom": { "secretKeyRef": { "name": "words", "key": "first" } } },
    ] });
    node.add("job", "echo $URL $WORD ${CARGO_PKG_NAME:-unset}; exit 3", env, never());
    node.sees("job", &format!("{FIRST}/state/waiting/message"), "there is no Secret words");
    node.api.create::<Secret>("words", json!({ "stringData": { "first": "hello" } }));

    let pod = node.sees("job", "/status/phase", "Failed");
    assert_eq!(pod.pointer(FIRST).unwrap()["state"]["terminated"]["exitCode"], 3);
    let address = pod["status"]["podIP"].as_str().unwrap();
    assert!(address.starts_with("127.") && address != "127.0.0.1");
    assert_eq!(node.log("job"), format!("http://{address}/ hello unset\n"));
}

#[test]
fn a_container_with_no_command_fails_with_that_reason() {
    let node = Node::new();
    node.add("once", "", json!({}), never());
    node.add("always", "", json!({}), json!({}));
    node.sees("once", &format!("{FIRST}/state/terminated/reason"), "NoCommand");
    node.sees("once", "/status/phase", "Failed");
    node.sees("always", &format!("{FIRST}/state/waiting/reason"), "NoCommand");
}

#[test]
fn a_killed_process_comes_back_at_once_and_then_backs_off() {
    let node = Node::new();
    node.add("web", SERVE, json!({}), json!({}));
    kill_process(node.pid("web"), Signal::KILL).unwrap();
    let pod = node.sees("web", &format!("{FIRST}/restartCount"), 1);
    assert_eq!(pod.pointer(FIRST).unwrap()["lastState"]["terminated"]["exitCode"], 137);
    kill_process(node.pid("web"), Signal::KILL).unwrap();
    let pod = node.sees("web", &format!("{FIRST}/state/waiting/reason"), "CrashLoopBackOff");
    assert_eq!(condition(&pod, "Ready"), "False");
}

#[test]
fn init_containers_run_in_order_and_a_sidecar_ends_with_the_pod() {
    let node = Node::new();
    let mount = json!({ "volumeMounts": [{ "name": "work", "mountPath": "/work" }] });
    let mut spec = never();
    spec["volumes"] = json!([{ "name": "work", "emptyDir": {} }]);
    spec["initContainers"] = json!([
        shell("one", "sleep 0.1; echo 1 >> work/steps", mount.clone()),
        shell("sidecar", SERVE, json!({ "restartPolicy": "Always" })),
        shell("two", "echo 2 >> work/steps", mount.clone()),
    ]);
    node.add("job", "cat work/steps", mount, spec.clone());
    let pod = node.sees("job", "/status/phase", "Succeeded");
    assert_eq!(node.log("job"), "1\n2\n");
    assert_eq!(pod["status"]["initContainerStatuses"][1]["state"]["terminated"]["exitCode"], 143);

    spec["initContainers"] = json!([shell("one", "exit 1", json!({}))]);
    node.add("doomed", "true", json!({}), spec);
    let pod = node.sees("doomed", "/status/phase", "Failed");
    assert_eq!(pod.pointer(FIRST).unwrap()["state"]["waiting"]["reason"], "PodInitializing");
}

#[test]
fn readiness_follows_its_probe_and_a_failed_liveness_probe_restarts() {
    let node = Node::new();
    let (sick, listener) = (node.file("sick"), TcpListener::bind("127.0.0.1:0").unwrap());
    let probe = |action: &str, what: Value| json!({ action: what, "periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 30 });
    let port = listener.local_addr().unwrap().port();
    let probes = json!({
        "readinessProbe": probe("tcpSocket", json!({ "host": "127.0.0.1", "port": port })),
        "livenessProbe": probe("exec", json!({ "command": ["sh", "-c", format!("! rm {sick}")] })),
    });
    node.add("web", SERVE, probes, json!({}));
    node.sees("web", &format!("{FIRST}/ready"), true);
    drop(listener);
    let pod = node.sees("web", &format!("{FIRST}/ready"), false);
    assert_eq!(pod.pointer(FIRST).unwrap()["restartCount"], 0);
    fs::write(sick, "").unwrap();
    node.sees("web", &format!("{FIRST}/restartCount"), 1);
}

#[test]
fn a_startup_probe_holds_the_other_probes_back_and_ends_a_container_that_never_starts() {
    let node = Node::new();
    let [warm, tries, probed] = ["warm", "tries", "probed"].map(|name| node.file(name));
    let probe = |script: String, failures: u32| json!({ "exec": { "command": ["sh", "-c", script] }, "periodSeconds": 1, "failureThreshold": failures, "timeoutSeconds": 30 });
    let probes = json!({
        "startupProbe": probe(format!("echo >> {tries}; test -e {warm}"), 1000),
        "livenessProbe": probe(format!("touch {probed}"), 1),
    });
    node.add("slow", SERVE, probes, json!({}));
    node.add("stuck", SERVE, json!({ "startupProbe": probe("false".to_owned(), 1) }), never());

    let pod = node.sees("slow", "/status/phase", "Running");
    eventually("it has been tried twice", || fs::read(&tries).ok().filter(|lines| lines.len() > 1));
    let status = pod.pointer(FIRST).unwrap();
    assert_eq!([&status["started"], &status["ready"]], [false, false]);
    assert!(!Path::new(&probed).exists());
    fs::write(warm, "").unwrap();
    let pod = node.sees("slow", &format!("{FIRST}/ready"), true);
    assert_eq!(pod.pointer(FIRST).unwrap()["started"], true);
    assert!(Path::new(&probed).exists());

    node.sees("stuck", &format!("{FIRST}/state/terminated/exitCode"), 143);
}

#[test]
fn a_container_is_ready_only_after_its_post_start_hook_and_ends_if_that_fails() {
    let node = Node::new();
    let done = node.file("done");
    let hook = |script: &str| json!({ "lifecycle": { "postStart": { "exec": { "command": ["sh", "-c", script] } } } });
    node.add("web", SERVE, hook(&format!("sleep 0.5; echo $HOSTNAME > {done}")), json!({}));
    node.add("doomed", SERVE, hook("exit 1"), never());

    node.sees("web", &format!("{FIRST}/ready"), true);
    assert_eq!(fs::read_to_string(done).unwrap(), "web\n");
    node.sees("doomed", &format!("{FIRST}/state/terminated/exitCode"), 143);
    node.sees("doomed", "/status/phase", "Failed");
}

#[test]
fn a_projected_volume_joins_its_sources_and_passes_over_an_optional_one() {
    let node = Node::new();
    node.api.create::<ConfigMap>("conf", json!({ "data": { "plain": "text\n" } }));
    node.api.create::<Secret>("keys", json!({ "stringData": { "a": "hidden\n", "b": "unasked" } }));
    let mut spec = never();
    spec["volumes"] = json!([{ "name": "all", "projected": { "defaultMode": 0o440, "sources": [
        { "configMap": { "name": "conf" } },
        { "configMap": { "name": "absent", "optional": true } },
        { "secret": { "name": "keys", "items": [{ "key": "a", "path": "in/a", "mode": 0o400 }] } },
        { "downwardAPI": { "items": [{ "path": "name", "fieldRef": { "fieldPath": "metadata.name" } }] } },
    ] } }]);
    let mounts = json!({ "volumeMounts": [{ "name": "all", "mountPath": "/all" }] });
    node.add("reader", "cd all; echo *; stat -c %a plain in/a; cat plain in/a name", mounts, spec);
    node.sees("reader", "/status/phase", "Succeeded");
    assert_eq!(node.log("reader").trim(), "in name plain\n440\n400\ntext\nhidden\nreader");
}

#[test]
fn a_deleted_pod_gets_its_hook_then_term_then_kill_and_leaves_no_files() {
    let node = Node::new();
    let steps = node.file("steps");
    let script =
        format!("trap 'echo term >> {steps}' TERM; echo $$$$; while :; do sleep 0.1; done");
    let hook = json!({ "exec": { "command": ["sh", "-c", format!("echo hook >> {steps}")] } });
    let lifecycle = json!({ "lifecycle": { "preStop": hook } });
    node.add("web", &script, lifecycle, json!({ "terminationGracePeriodSeconds": 3600 }));
    let pid = node.pid("web");
    node.api.delete::<Pod>("web");
    eventually("it gets TERM", || {
        fs::read_to_string(&steps).ok().filter(|steps| steps == "hook\nterm\n")
    });
    assert!(is_alive(pid));

    node.api.delete_within::<Pod>("web", 1);
    node.sees("web", "", Value::Null);
    assert!(!is_alive(pid));
    let pods = node.root.path().join("nodes/box/pods");
    eventually("its folder is removed", || {
        fs::read_dir(&pods).unwrap().next().is_none().then_some(())
    });
}

#[test]
fn volumes_follow_their_sources_and_a_claim_outlives_its_pod() {
    let node = Node::new();
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1" } } });
    node.api.create::<PersistentVolumeClaim>("data", json!({ "spec": claim }));
    let mut spec = never();
    spec["volumes"] = json!([
        { "name": "data", "persistentVolumeClaim": { "claimName": "data" } },
        { "name": "conf", "configMap": { "name": "conf", "items": [{ "key": "a", "path": "in/a" }] } },
    ]);
    let mounts = json!({ "volumeMounts": [
        { "name": "data", "mountPath": "/data" }, { "name": "conf", "mountPath": "/etc/app" },
    ] });
    let script = "cat etc/app/in/a; until grep new etc/app/in/a > data/seen; do sleep 0.05; done";
    node.add("writer", script, mounts.clone(), spec.clone());
    node.sees("writer", &format!("{FIRST}/state/waiting/reason"), "ContainerCreating");
    node.api.create::<ConfigMap>("conf", json!({ "data": { "a": "old\n" } }));
    assert_eq!(node.log("writer"), "old\n");
    node.api.patch::<ConfigMap>("conf", "", json!({ "data": { "a": "new\n" } }));
    node.sees("writer", "/status/phase", "Succeeded");

    node.api.delete::<Pod>("writer");
    node.add("reader", "cat data/seen", mounts, spec);
    assert_eq!(node.log("reader"), "new\n");
    // Later releases must find it at the same place.
    let claim = node.api.get::<PersistentVolumeClaim>("data");
    let kept = node.file(&format!("claims/{}/seen", claim["metadata"]["uid"].as_str().unwrap()));
    assert_eq!(fs::read_to_string(kept).unwrap(), "new\n");
}

#[test]
fn a_container_past_its_memory_limit_is_oom_killed_and_others_are_measured() {
    let node = Node::new();
    let limit = |amount| json!({ "resources": { "limits": { "memory": amount } } });
    node.add("modest", SERVE, limit("1Gi"), never());
    let hog = "hoard=`head -c 20000000 /dev/zero | tr '\\0' x`; sleep 600; echo ${#hoard}";
    node.add("hog", hog, limit("10Mi"), never());
    node.sees("hog", &format!("{FIRST}/state/terminated/reason"), "OOMKilled");
    assert!(is_alive(node.pid("modest")));

    let metrics = Agent::metrics(std::slice::from_ref(&node.running.as_ref().unwrap().1));
    let series = r#"pod_memory_working_set_bytes{namespace="default",pod="modest"} "#;
    let bytes = metrics.lines().find_map(|line| line.strip_prefix(series)).unwrap();
    assert!((10_000..100_000_000).contains(&bytes.parse::<u64>().unwrap()), "{metrics}");
}

#[test]
fn a_stop_ends_the_pods_and_the_next_agent_restarts_only_those_that_may() {
    let mut node = Node::new();
    node.add("web", SERVE, json!({}), json!({}));
    node.add("once", SERVE, json!({}), never());
    let pids = ["web", "once"].map(|name| node.pid(name));
    let [before, _] = ["web", "once"].map(|name| node.sees(name, "/status/phase", "Running"));
    node.running = None;
    assert_eq!(pids.map(is_alive), [false, false]);

    node.start();
    let after = node.sees("web", &format!("{FIRST}/restartCount"), 1);
    assert_eq!(after["status"]["podIP"], before["status"]["podIP"]);
    assert!(is_alive(node.pid("web")));
    node.sees("once", "/status/phase", "Failed");
    assert_eq!(node.pid("once"), pids[1]);
}

#[test]
fn a_static_pod_follows_its_file_and_not_its_mirror() {
    let node = Node::new();
    let write = |version: &str| {
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": { "name": "web", "labels": { "version": version } },
            "spec": { "containers": [shell("app", SERVE, json!({}))] },
        });
        fs::write(node.file("static/web.json"), pod.to_string()).unwrap();
    };
    write("1");
    let (mirror, first) = (node.sees("web-box", "/status/phase", "Running"), node.pid("web-box"));
    node.api.delete::<Pod>("web-box");
    eventually("there is a new mirror", || {
        let pod = node.sees("web-box", "/status/phase", "Running");
        (pod["metadata"]["uid"] != mirror["metadata"]["uid"]).then_some(())
    });
    assert!(is_alive(first));

    write("2");
    node.sees("web-box", "/metadata/labels/version", "2");
    let second = node.pid("web-box");
    assert!(!is_alive(first));
    fs::remove_file(node.file("static/web.json")).unwrap();
    node.sees("web-box", "", Value::Null);
    assert!(!is_alive(second));
}

#[test]
fn a_static_pod_that_is_put_back_while_it_ends_starts_again() {
    let node = Node::new();
    let [manifest, ending, release] =
        ["static/web.json", "ending", "release"].map(|it| node.file(it));
    let script = format!(
        "trap 'touch {ending}; until rm {release}; do sleep 0.1; done; exit' TERM; echo up; sleep 600"
    );
    let pod = |name: &str, script: &str| {
        let spec = json!({ "containers": [shell("app", script, json!({}))] });
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec })
    };
    fs::write(&manifest, pod("web", &script).to_string()).unwrap();
    node.log("web-box");
    fs::remove_file(&manifest).unwrap();
    eventually("it gets TERM", || fs::metadata(&ending).ok());

    // The second pod shows when the agent has read the file.
    fs::write(&manifest, format!("{}{}", pod("web", &script), pod("witness", SERVE))).unwrap();
    node.log("witness-box");
    fs::write(&release, "").unwrap();
    node.sees("web-box", &format!("{FIRST}/restartCount"), 1);
    fs::write(&release, "").unwrap();
}

#[test]
fn an_active_deadline_fails_the_pod() {
    let node = Node::new();
    node.add("slow", SERVE, json!({}), json!({ "activeDeadlineSeconds": 1 }));
    let pod = node.sees("slow", "/status/phase", "Failed");
    assert_eq!(pod["status"]["reason"], "DeadlineExceeded");
}
