//! The stock controllers start on a settled cluster in which the objects of one kind do not decode.

use std::io;
use std::sync::{Arc, Mutex};

use steadyloop::{Context, Manager};
use steadyloop_cluster::StockControllers;
use steadyloop_kube::Client;
use steadyloop_kube::transport::http::{Method, Request, Response};
use steadyloop_kube::transport::{Lines, Transport};

use super::*;

/// Spoils each object of one resource that is read, and notes the deletions.
struct Spoiling {
    server: Arc<dyn Transport>,
    plural: &'static str,
    deletions: Arc<Mutex<Vec<String>>>,
}

struct SpoiledLines(Box<dyn Lines>, Vec<u8>);

/// Every view reads this field, and the client itself does not.
fn spoil(json: &[u8]) -> Vec<u8> {
    let text = str::from_utf8(json).unwrap();
    text.replace(r#""creationTimestamp":""#, r#""ownerReferences":7,"spoiled":""#).into()
}

impl Spoiling {
    fn is_spoiled(&self, request: &Request<Vec<u8>>) -> bool {
        request.uri().path().split('/').any(|segment| segment == self.plural)
    }
}

impl Transport for Spoiling {
    fn send(&self, cx: &Context, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        if request.method() == Method::DELETE {
            self.deletions.lock().unwrap().push(request.uri().path().to_owned());
        }
        let is_spoiled = self.is_spoiled(&request);
        let response = self.server.send(cx, request)?;
        Ok(if is_spoiled { response.map(|body| spoil(&body)) } else { response })
    }

    fn stream(
        &self,
        cx: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        let is_spoiled = self.is_spoiled(&request);
        let response = self.server.stream(cx, request)?;
        let spoiled = |lines| Box::new(SpoiledLines(lines, Vec::new())) as Box<dyn Lines>;
        Ok(if is_spoiled { response.map(spoiled) } else { response })
    }
}

impl Lines for SpoiledLines {
    fn next(&mut self, cx: &Context) -> io::Result<Option<&[u8]>> {
        let Some(line) = self.0.next(cx)? else { return Ok(None) };
        self.1 = spoil(line);
        Ok(Some(&self.1))
    }

    fn is_ready(&mut self, cx: &Context) -> bool {
        self.0.is_ready(cx)
    }
}

fn workload(kind: &str, name: &str, pod_spec: Value) -> Value {
    let mut workload = replica_set(name, 1, pod_spec);
    workload["kind"] = kind.into();
    if kind == "DaemonSet" {
        workload["spec"].as_object_mut().unwrap().remove("replicas");
    }
    workload
}

/// What the controllers delete after a restart, and how many more pods there are then.
fn harm_done(plural: &'static str) -> (Vec<String>, usize) {
    let cluster = TestCluster::builder().controllers([]).build();
    let deletions = Arc::new(Mutex::new(Vec::new()));
    let (noted, spoiled) = (Arc::clone(&deletions), Arc::new(Mutex::new("nothing")));
    let chosen = Arc::clone(&spoiled);
    let controllers = cluster.process("controllers", move |client| {
        let (server, plural) = (Arc::clone(client.transport()), *chosen.lock().unwrap());
        let client = Client::new(Spoiling { server, plural, deletions: Arc::clone(&noted) });
        StockControllers::all().add_to(Manager::new(), &client)
    });
    cluster.apply(claim("data"));
    cluster.apply(service("web"));
    cluster.apply(workload("Deployment", "web", json!({})));
    cluster.apply(workload("StatefulSet", "db", mounting("data")));
    cluster.apply(workload("DaemonSet", "agent", json!({})));
    cluster.advance(seconds(30));
    let pods = || all::<k8s_openapi::api::core::v1::Pod>(&cluster).len();
    let before = pods();
    assert_eq!(before, 5);

    *spoiled.lock().unwrap() = plural;
    controllers.restart();
    // Pods are evicted only after their node has been silent for over five minutes.
    cluster.advance(seconds(if matches!(plural, "nodes" | "leases") { 400 } else { 70 }));
    let sources = format!("{:?}", controllers.snapshot().unwrap());
    assert!(sources.contains(&format!("cannot read {plural}")), "{plural} were not spoiled");
    let deleted = deletions.lock().unwrap().clone();
    (deleted, pods().saturating_sub(before))
}

#[test]
fn nothing_is_deleted_because_an_object_does_not_decode() {
    let plurals = [
        "deployments",
        "replicasets",
        "statefulsets",
        "daemonsets",
        "controllerrevisions",
        "pods",
        "nodes",
        "services",
        "endpointslices",
        "persistentvolumeclaims",
        "persistentvolumes",
        "volumeattachments",
        "leases",
    ];
    let harm = plurals.map(|plural| (plural, harm_done(plural)));
    let harm: Vec<_> = harm.iter().filter(|(_, harm)| *harm != (Vec::new(), 0)).collect();
    assert!(harm.is_empty(), "{harm:#?}");
}
