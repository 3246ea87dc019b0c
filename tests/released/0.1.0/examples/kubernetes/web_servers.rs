//! From a manifest to served traffic, in one program: three web servers behind a Service, on an
//! embedded cluster whose pods are local processes. It needs Linux.
//!
//! Under steady requests a rolling update fails none, a killed server comes back, and the proxy
//! holds a thousand connections. The servers are this same program, run with `serve`.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use std::{env, process, thread};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use steadyloop::{BoxError, Context, Loop, Stop};
use steadyloop_cluster::{Cluster, Manifests};
use steadyloop_kube::k8s_openapi::api::core::v1::Service;
use steadyloop_kube::{ObjectKey, json};

const PATIENCE: Duration = Duration::from_secs(120);

/// What a server says of itself.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Answer {
    version: String,
    process: i32,
}

fn main() -> Result<(), BoxError> {
    if let [_, mode, address, version] = &env::args().collect::<Vec<_>>()[..]
        && mode == "serve"
    {
        return Ok(serve(address, version)?);
    }
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let cluster = Cluster::builder().run_processes(true).build()?;
    let (manager, (trigger, stop)) = (cluster.manager(), Stop::new());
    thread::scope(|scope| {
        let running = scope.spawn(move || manager.run_until(2, &stop));
        let outcome = show(&cluster, &Context::background().with_timeout(PATIENCE));
        trigger.stop();
        running.join().map_err(|_| "the manager panicked")??;
        outcome
    })
}

fn show(cluster: &Cluster, cx: &Context) -> Result<(), BoxError> {
    deploy(cluster, "v1", cx)?;
    let service = cluster.client().api::<Service>().get(cx, &ObjectKey::new("default", "web"))?;
    let host = service.and_then(|it| it.spec?.cluster_ip).ok_or("the Service has no address")?;
    let address = format!("{host}:8080");
    println!("three servers answer at http://{address}/");

    let (finish, steady) = cx.child();
    let requests = thread::scope(|scope| {
        let client = scope.spawn(|| ask_steadily(&address, &steady));
        let updated = deploy(cluster, "v2", cx);
        finish.stop();
        updated.and(client.join().map_err(|_| "the client panicked")?)
    })?;
    let before = three_servers(&address, cx)?;
    if before.iter().any(|answer| answer.version != "v2") {
        return Err("an old server still answers".into());
    }
    println!("a rolling update to v2 failed none of {requests} requests");

    let victim = before.first().and_then(|it| Pid::from_raw(it.process)).ok_or("no server")?;
    kill_process(victim, Signal::KILL)?;
    Loop::every(Duration::from_millis(10))
        .until(cx, || three_servers(&address, cx).ok().filter(|now| *now != before))?;
    println!("process {} was killed, and three servers answer again", victim.as_raw_pid());

    let held = (0..1000).map(|_| TcpStream::connect(&address)).collect::<io::Result<Vec<_>>>()?;
    for connection in held.iter().chain(&held) {
        ask(connection)?;
    }
    println!("the proxy held {} connections, and each was answered twice", held.len());
    Ok(())
}

/// Applies the Deployment and its Service, and waits until only `version` runs.
fn deploy(cluster: &Cluster, version: &str, cx: &Context) -> Result<(), BoxError> {
    let program = json!(env::current_exe()?.to_string_lossy());
    let manifests = format!(
        "
apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  replicas: 3
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}}}
    spec:
      containers:
        - name: web
          image: unused
          command: [{program}, serve, '$(POD_IP):8000', {version}]
          env: [{{name: POD_IP, valueFrom: {{fieldRef: {{fieldPath: status.podIP}}}}}}]
          readinessProbe: {{httpGet: {{port: 8000}}, timeoutSeconds: 5}}
          lifecycle: {{preStop: {{sleep: {{seconds: 1}}}}}}
---
apiVersion: v1
kind: Service
metadata: {{name: web}}
spec: {{selector: {{app: web}}, ports: [{{port: 8080, targetPort: 8000}}]}}
"
    );
    cluster.apply(&Manifests::parse("web.yaml", &manifests)?)?;
    cluster.wait_converged(cx)?;
    Ok(())
}

/// Asks on a new connection each time, until the stop or the first failure, and counts the answers.
fn ask_steadily(address: &str, cx: &Context) -> Result<usize, BoxError> {
    let mut answers = 0;
    while cx.sleep(Duration::from_millis(1)).is_ok() {
        ask(&TcpStream::connect(address)?)?;
        answers += 1;
    }
    Ok(answers)
}

/// Waits until three requests in a row reach three servers.
fn three_servers(address: &str, cx: &Context) -> Result<BTreeSet<Answer>, BoxError> {
    let round = || {
        let answers = (0..3).filter_map(|_| ask(&TcpStream::connect(address).ok()?).ok());
        Some(answers.collect::<BTreeSet<_>>()).filter(|answers| answers.len() == 3)
    };
    Ok(Loop::every(Duration::from_millis(10)).until(cx, round)?)
}

fn ask(mut connection: &TcpStream) -> Result<Answer, BoxError> {
    connection.set_read_timeout(Some(PATIENCE))?;
    connection.write_all(b"GET / HTTP/1.1\r\nhost: web\r\n\r\n")?;
    let mut lines = BufReader::new(connection).lines().map_while(Result::ok);
    lines.find(String::is_empty).ok_or("the connection closed with no answer")?;
    let body = lines.next().unwrap_or_default();
    let (version, process) = body.split_once(' ').ok_or("the answer has no body")?;
    Ok(Answer { version: version.to_owned(), process: process.parse()? })
}

fn serve(address: &str, version: &str) -> io::Result<()> {
    let body = format!("{version} {}\n", process::id());
    let response = &format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let listener = TcpListener::bind(address)?;
    rustix::net::listen(&listener, 1024)?;
    thread::scope(|scope| {
        loop {
            let (connection, _) = listener.accept()?;
            scope.spawn(move || {
                let lines = BufReader::new(&connection).lines().map_while(Result::ok);
                let mut requests = lines.filter(String::is_empty);
                requests.try_for_each(|_| (&connection).write_all(response.as_bytes()))
            });
        }
    })
}
