//! The stock controllers on a real server, while their creates of pods fail.
//!
//! `STEADYLOOP_PODS` sets how many other pods the cluster has, and `STEADYLOOP_SECONDS` how long
//! each fault is observed. `--nocapture` shows the figures.

use std::time::Duration;
use std::{env, io, thread};

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, from_slice, from_value, json};
use steadyloop::crossbeam_channel::{Receiver, Sender, unbounded};
use steadyloop::{Context, Manager};
use steadyloop_cluster::StockControllers;
use steadyloop_kube::transport::http::{Method, Request, Response};
use steadyloop_kube::transport::{Lines, Transport};
use steadyloop_kube::{Client, Object, Watch, WatchEvent};
use steadyloop_tests::{ControlPlane, Running, eventually, free_port};

use super::webhooks::{admit_pods, client_config, labelled_pod, until_refused};
use super::{key, pod};

const FAILING_SETS: usize = 20;
const LANDS_AFTER: Duration = Duration::from_secs(1);

/// Every create of a pod labelled `case: late` times out at once, and reaches the server later.
struct LateCreates {
    server: Client,
    /// Gets one receiver for each such create, which is told once the server has answered it.
    in_flight: Sender<Receiver<()>>,
}

impl Transport for LateCreates {
    fn send(&self, cx: &Context, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        let is_late = request.method() == Method::POST
            && request.uri().path().ends_with("/pods")
            && from_slice::<Value>(request.body())?["metadata"]["labels"]["case"] == "late";
        if !is_late {
            return self.server.transport().send(cx, request);
        }
        let (server, (answered, answer)) = (self.server.clone(), unbounded());
        let _ = self.in_flight.send(answer);
        thread::Builder::new().spawn(move || {
            let cx = Context::background();
            cx.sleep(LANDS_AFTER).unwrap();
            server.transport().send(&cx, request).unwrap();
            let _ = answered.send(());
        })?;
        Err(io::ErrorKind::TimedOut.into())
    }

    fn stream(
        &self,
        cx: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        self.server.transport().stream(cx, request)
    }
}

struct Cluster {
    controllers: Option<Running>,
    late_creates: Receiver<Receiver<()>>,
    client: Client,
    healthy_pods: Watch<Pod>,
    healthy_replicas: usize,
    plane: ControlPlane,
}

impl Cluster {
    fn start() -> Self {
        let (plane, cx) = (ControlPlane::start(), Context::background());
        let client = plane.client();
        let count = setting("STEADYLOOP_PODS", 100);
        thread::scope(|scope| {
            for first in 0..8 {
                let (pods, cx) = (client.api(), &cx);
                scope.spawn(move || {
                    for number in (first..count).step_by(8) {
                        pods.create(cx, &pod(&format!("other-{number}"))).unwrap();
                    }
                });
            }
        });
        let (in_flight, late_creates) = unbounded();
        let faulty = Client::new(LateCreates { server: plane.client(), in_flight });
        let controllers = Running::start(StockControllers::new().add_to(Manager::new(), &faulty));
        let mut cluster = Self {
            controllers: Some(controllers),
            late_creates,
            healthy_pods: watch_pods(&client, "healthy"),
            client,
            healthy_replicas: 0,
            plane,
        };
        cluster.scale_healthy_set();
        cluster
    }

    fn apply_set(&self, name: &str, case: &str, replicas: usize) {
        let labels = json!({ "case": case, "set": name });
        let template = json!({ "metadata": { "labels": labels }, "spec": pod("").spec });
        let spec = json!({ "replicas": replicas, "selector": { "matchLabels": labels }, "template": template });
        let set = json!({ "metadata": { "name": name }, "spec": spec });
        self.client
            .api::<ReplicaSet>()
            .apply(&Context::background(), &from_value(set).unwrap())
            .unwrap();
    }

    fn status_of(&self, name: &str) -> Value {
        let set = self.client.api::<ReplicaSet>().get(&Context::background(), &key(name));
        json!(set.unwrap().unwrap().status)
    }

    /// How long it takes from asking for one more replica until its pod exists.
    fn scale_healthy_set(&mut self) -> Duration {
        let cx = Context::background();
        let began = cx.now();
        self.healthy_replicas += 1;
        self.apply_set("healthy", "healthy", self.healthy_replicas);
        let mut events = self.healthy_pods.by_ref().map(Result::unwrap);
        assert!(events.any(|event| matches!(event, WatchEvent::Added(_))), "the watch ended");
        cx.now() - began
    }

    /// Scales the healthy set up twice a second, and prints what the server was asked meanwhile.
    fn observe(&mut self, what: &str, fault: impl FnOnce(&Self)) {
        let [lists, gets, creates] = self.request_counts();
        fault(self);
        let period = Duration::from_secs(setting("STEADYLOOP_SECONDS", 4));
        let cx = Context::background().with_timeout(period);
        let mut steps = vec![self.scale_healthy_set()];
        while cx.sleep(Duration::from_millis(500)).is_ok() {
            steps.push(self.scale_healthy_set());
        }
        steps.sort();
        let after = self.request_counts();
        let (lists, gets, creates) = (after[0] - lists, after[1] - gets, after[2] - creates);
        let (median, longest) = (steps[steps.len() / 2], steps[steps.len() - 1]);
        println!(
            "{what}: {lists} lists, {gets} gets and {creates} creates of pods; \
             {} healthy steps, median {median:.0?}, longest {longest:.0?}",
            steps.len()
        );
    }

    /// The lists, gets and creates of pods so far, by the server's own metrics.
    fn request_counts(&self) -> [u64; 3] {
        let metrics = self.plane.kubectl(&["get", "--raw", "/metrics"]);
        let counts = ["LIST", "GET", "POST"].map(|verb| {
            let verb = format!("verb=\"{verb}\"");
            let series =
                metrics.lines().filter(|line| line.starts_with("apiserver_request_total{"));
            let series =
                series.filter(|line| line.contains("resource=\"pods\"") && line.contains(&verb));
            series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
        });
        assert!(counts[0] > 0, "the metrics do not show the informers' first lists");
        counts
    }
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn watch_pods(client: &Client, case: &str) -> Watch<Pod> {
    let cx = Context::background().with_timeout(Duration::from_secs(600));
    let pods = client.api::<Pod>().labels(format!("case={case}").parse().unwrap());
    pods.watch(&cx, &pods.page(&cx, 1, None).unwrap().version).unwrap()
}

#[test]
#[ignore = "needs a real control plane"]
fn a_dead_webhook_and_late_creates_cause_no_list_and_no_duplicate() {
    let (mut cluster, cx) = (Cluster::start(), Context::background());
    let pods = cluster.client.api::<Pod>();
    let names =
        |case: &'static str| (0..FAILING_SETS).map(move |number| format!("{case}-{number}"));
    let late_pods = watch_pods(&cluster.client, "late");
    cluster.observe("no fault", |_| {});
    let [lists_before, ..] = cluster.request_counts();

    let dead = client_config(&cluster.plane, free_port());
    admit_pods(&cluster.plane, "Validating", "refused", "CREATE", &dead);
    until_refused(|name| pods.create(&cx, &labelled_pod(name, "refused")).map(drop));
    cluster.observe("dead webhook", |cluster| {
        names("refused").for_each(|name| cluster.apply_set(&name, "refused", 1));
    });
    for name in names("refused") {
        let has_failed = || cluster.status_of(&name)["conditions"][0]["type"] == "ReplicaFailure";
        eventually("it reports the webhook", || has_failed().then_some(()));
    }

    cluster.observe("late creates", |cluster| {
        names("late").for_each(|name| cluster.apply_set(&name, "late", 3));
    });
    for name in names("late") {
        eventually("it has its pods", || (cluster.status_of(&name)["replicas"] == 3).then_some(()));
    }
    cluster.controllers = None;
    assert_eq!(cluster.request_counts()[0], lists_before, "pods were listed");
    let sent = cluster.late_creates.try_iter().map(|answer| answer.recv().unwrap()).count();
    pods.create(&cx, &labelled_pod("end", "late")).unwrap();
    let made = late_pods.filter_map(|event| match event.unwrap() {
        WatchEvent::Added(pod) => Some(pod.key()),
        _ => None,
    });
    let made = made.take_while(|made| *made != key("end")).count();
    println!("{sent} creates timed out and landed late, and made {made} pods");
    assert_eq!(made, 3 * FAILING_SETS);
    assert!(sent > made, "no create was repeated");
}
