//! Simulated nodes, without threads and on virtual time.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use serde_json::{Value, json};
use steadyloop::crossbeam_channel::{Sender, unbounded};
use steadyloop::{Context, Manager, ManualClock};
use steadyloop_kube::Client;
use steadyloop_kube::transport::http::{Method, Request, Response};
use steadyloop_kube::transport::{Lines, Transport};
use steadyloop_node::SimulatedNodes;

use super::fixture::{Fixture, SECOND, condition, key};

struct World {
    api: Fixture,
    time: ManualClock,
    nodes: SimulatedNodes,
}

impl World {
    fn new() -> Self {
        let time = ManualClock::new();
        let api = Fixture::new(Context::background().with_clock(time.clock()).with_seed(1));
        Self { api, time, nodes: SimulatedNodes::new(2).bind_pods(true) }
    }

    /// One life of the agent, always from the same seed. `test` is given a way to pass time.
    fn with_agent(&self, test: impl FnOnce(&dyn Fn(Duration))) {
        let manager = self.nodes.add_to(Manager::new(), &self.api.client());
        let stepper = manager.stepper(1, &self.time, 7).unwrap();
        test(&|duration| drop(stepper.run_for(duration).unwrap()));
    }

    fn add_pod(&self, name: &str, restart_policy: &str, annotations: Value) {
        let spec = json!({
            "nodeName": "node-0",
            "restartPolicy": restart_policy,
            "containers": [{ "name": "app", "image": "app:1" }],
        });
        self.api.create::<Pod>(
            name,
            json!({ "metadata": { "annotations": annotations }, "spec": spec }),
        );
    }

    fn pod(&self, name: &str) -> Value {
        self.api.get::<Pod>(name)
    }

    fn container(&self, pod: &str) -> Value {
        self.pod(pod)["status"]["containerStatuses"][0].take()
    }

    fn renewed(&self, node: &str) -> Value {
        self.api.get::<Lease>(&format!("kube-node-lease/{node}"))["spec"]["renewTime"].take()
    }
}

#[test]
fn a_pod_starts_in_one_write_and_then_only_leases_are_written() {
    let world = World::new();
    world.with_agent(|pass| {
        pass(SECOND);
        assert_eq!(condition(&world.api.get::<Node>("node-1"), "Ready"), "True");
        world.add_pod("web", "Always", json!({}));
        let before = world.api.store.version();
        pass(SECOND);
        assert_eq!(world.api.store.version() - before, 1);
        assert_eq!(condition(&world.pod("web"), "Ready"), "True");
        assert_eq!(world.container("web")["image"], "app:1");
        pass(100 * SECOND);
        assert_eq!(world.api.store.version() - before, 1 + 2 * 10);
    });
}

#[test]
fn a_restarted_agent_changes_no_pod_and_gives_no_address_twice() {
    let world = World::new();
    let names: Vec<_> = (0..40).map(|index| format!("web-{index}")).collect();
    let mut first = Vec::new();
    for names in names.chunks(20) {
        names.iter().for_each(|name| world.add_pod(name, "Always", json!({})));
        world.with_agent(|pass| pass(SECOND));
        first.push(world.pod("web-0"));
    }
    assert_eq!(first[0], first[1]);
    let address = |name: &String| world.pod(name)["status"]["podIP"].as_str().unwrap().to_owned();
    assert_eq!(names.iter().map(address).collect::<BTreeSet<_>>().len(), 40);
}

#[test]
fn annotations_time_readiness_and_the_exit() {
    let world = World::new();
    let script = json!({
        "steadyloop/ready-after": "1500ms", "steadyloop/run-for": "1m", "steadyloop/exit-code": "3",
    });
    world.add_pod("scripted", "Never", script);
    world.add_pod("plain", "Never", json!({}));
    world.time.advance(SECOND * 9 / 10);
    world.with_agent(|pass| {
        pass(SECOND * 14 / 10);
        assert_eq!(world.pod("plain")["status"]["phase"], "Succeeded");
        assert_eq!(condition(&world.pod("scripted"), "Ready"), "False");
        pass(58 * SECOND);
        assert_eq!(condition(&world.pod("scripted"), "Ready"), "True");
        pass(SECOND);
        assert_eq!(world.pod("scripted")["status"]["phase"], "Failed");
        assert_eq!(world.container("scripted")["state"]["terminated"]["exitCode"], 3);
    });
}

#[test]
fn a_crashing_pod_restarts_with_backoff() {
    let world = World::new();
    world.add_pod("crash", "OnFailure", json!({ "steadyloop/exit-code": "1" }));
    world.with_agent(|pass| {
        for (seconds, restarts) in [(1, 1), (10, 2), (18, 2), (2, 3)] {
            pass(seconds * SECOND);
            assert_eq!(world.container("crash")["restartCount"], restarts);
        }
        assert_eq!(world.container("crash")["state"]["waiting"]["reason"], "CrashLoopBackOff");
    });
}

#[test]
fn a_bad_annotation_is_named_in_the_status() {
    let world = World::new();
    world.add_pod("typo", "Always", json!({ "steadyloop/run-for": "soon" }));
    world.with_agent(|pass| pass(SECOND));
    assert_eq!(world.pod("typo")["status"]["phase"], "Pending");
    assert_eq!(
        world.container("typo")["state"]["waiting"]["message"],
        r#"annotation steadyloop/run-for: "soon" is not a duration such as 1m30s"#
    );
}

#[test]
fn an_order_is_for_one_pod_and_not_for_its_namesake() {
    let world = World::new();
    world.add_pod("db-0", "Always", json!({}));
    world.with_agent(|pass| {
        world.nodes.set_ready(&key("db-0"), false);
        pass(SECOND);
        assert_eq!(condition(&world.pod("db-0"), "Ready"), "False");
        world.nodes.end_pod(&key("db-0"), 42);
        pass(SECOND);
        assert_eq!(world.container("db-0")["state"]["terminated"]["exitCode"], 42);
        world.api.delete::<Pod>("db-0");
        world.add_pod("db-0", "Always", json!({}));
        pass(SECOND);
        assert_eq!(condition(&world.pod("db-0"), "Ready"), "True");
    });
}

#[test]
fn a_deleted_pod_goes_and_one_with_a_finalizer_first_says_how_it_ended() {
    let world = World::new();
    world.add_pod("slow", "Always", json!({ "steadyloop/stop-after": "5s" }));
    world.add_pod("held", "Always", json!({}));
    world.api.patch::<Pod>("held", "", json!({ "metadata": { "finalizers": ["example.com/a"] } }));
    world.with_agent(|pass| {
        pass(SECOND);
        ["slow", "held"].into_iter().for_each(|name| world.api.delete::<Pod>(name));
        pass(4 * SECOND);
        assert_eq!(world.pod("held")["status"]["phase"], "Failed");
        assert_eq!(world.pod("held")["metadata"]["deletionGracePeriodSeconds"], 0);
        assert_eq!(world.pod("slow")["status"]["phase"], "Running");
        pass(2 * SECOND);
        assert_eq!(world.pod("slow"), Value::Null);
    });
}

#[test]
fn a_silent_node_does_nothing_and_mends_what_was_said_of_it_when_it_returns() {
    let world = World::new();
    world.add_pod("old", "Always", json!({}));
    world.with_agent(|pass| {
        pass(SECOND);
        world.nodes.silence("node-0");
        let renewed = world.renewed("node-0");
        let unready =
            |status| json!({ "status": { "conditions": [{ "type": "Ready", "status": status }] } });
        world.api.patch::<Node>("node-0", "status", unready("Unknown"));
        world.api.patch::<Pod>("old", "status", unready("False"));
        world.add_pod("new", "Always", json!({}));
        pass(60 * SECOND);
        assert_eq!(world.renewed("node-0"), renewed);
        assert_ne!(world.renewed("node-1"), renewed);
        assert_eq!(world.pod("new")["status"]["phase"], "Pending");

        world.nodes.resume("node-0");
        pass(SECOND);
        assert_ne!(world.renewed("node-0"), renewed);
        for object in [world.api.get::<Node>("node-0"), world.pod("old"), world.pod("new")] {
            assert_eq!(condition(&object, "Ready"), "True");
        }
    });
}

#[test]
fn a_deleted_node_stays_away_until_it_is_resumed() {
    let world = World::new();
    world.with_agent(|pass| {
        pass(SECOND);
        world.api.delete::<Node>("node-1");
        pass(60 * SECOND);
        assert_eq!(world.api.get::<Node>("node-1"), Value::Null);
        world.nodes.resume("node-1");
        pass(SECOND);
        assert_eq!(condition(&world.api.get::<Node>("node-1"), "Ready"), "True");
    });
}

#[test]
fn an_unscheduled_pod_is_bound_waits_for_its_gate_and_has_its_volume_reported() {
    let world = World::new();
    let size = json!({ "storage": "1Gi" });
    let volume = json!({ "accessModes": ["ReadWriteOnce"], "capacity": size,
        "csi": { "driver": "disk.example.com", "volumeHandle": "d1" } });
    world.api.create::<PersistentVolume>("disk", json!({ "spec": volume }));
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": size },
        "volumeName": "disk" });
    world.api.create::<PersistentVolumeClaim>("data", json!({ "spec": claim }));
    let spec = json!({
        "containers": [{ "name": "app", "image": "app" }],
        "readinessGates": [{ "conditionType": "example.com/warm" }],
        "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }],
    });
    world.api.create::<Pod>("db", json!({ "spec": spec }));
    let in_use = || world.api.get::<Node>("node-0")["status"]["volumesInUse"].take();
    world.with_agent(|pass| {
        pass(SECOND);
        assert_eq!(in_use(), json!(["kubernetes.io/csi/disk.example.com^d1"]));
        assert_eq!(condition(&world.pod("db"), "Ready"), "False");
        let warm = json!([{ "type": "example.com/warm", "status": "True" }]);
        world.api.patch::<Pod>("db", "status", json!({ "status": { "conditions": warm } }));
        pass(SECOND);
        assert_eq!(condition(&world.pod("db"), "Ready"), "True");
        assert_eq!(condition(&world.pod("db"), "PodScheduled"), "True");
        world.api.delete::<Pod>("db");
        pass(SECOND);
        assert_eq!(in_use(), Value::Null);
    });
}

/// Hides a finalizer, so that its pod looks like one whose deletion a real server left half done.
struct HalfDeleting(Client, Sender<String>);

impl Transport for HalfDeleting {
    fn send(&self, cx: &Context, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        if request.method() == Method::DELETE {
            self.1.send(request.uri().path().to_owned()).unwrap();
        }
        let hide =
            |body| String::from_utf8(body).unwrap().replace(r#""a.example/hidden""#, "").into();
        Ok(self.0.transport().send(cx, request)?.map(hide))
    }

    fn stream(
        &self,
        cx: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        self.0.transport().stream(cx, request)
    }
}

#[test]
fn a_deletion_that_was_cut_short_is_made_again_unless_a_finalizer_holds_the_pod() {
    let world = World::new();
    for name in ["hidden", "held"] {
        world.add_pod(name, "Never", json!({}));
        world.with_agent(|pass| pass(SECOND));
        let finalizers = json!({ "metadata": { "finalizers": [format!("a.example/{name}")] } });
        world.api.patch::<Pod>(name, "", finalizers);
        world.api.delete_within::<Pod>(name, 0);
    }
    let (record, deleted) = unbounded();
    let client = Client::new(HalfDeleting(world.api.client(), record));
    let manager = world.nodes.add_to(Manager::new(), &client);
    manager.stepper(1, &world.time, 7).unwrap().run_for(SECOND).unwrap();
    assert_eq!(Vec::from_iter(deleted.try_iter()), ["/api/v1/namespaces/default/pods/hidden"]);
}
