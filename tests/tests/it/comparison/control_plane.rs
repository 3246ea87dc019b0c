//! The controllers other than those of workloads: under each program, and with a takeover half-way.
//!
//! The play has cluster-wide objects, which carry the name of its namespace. One is a silent Node,
//! and more than two of those at once would pause evictions, so each play cleans up after itself.

use std::time::Duration;

use serde_json::{Value, json};
use steadyloop::{Context, Manager};
use steadyloop_cluster::{NodeMonitoring, StockControllers};
use steadyloop_kube::{Delete, Propagation};
use steadyloop_node::SimulatedNodes;
use steadyloop_tests::{Running, Stage, eventually};

use super::Contest;
use super::snapshot::{self, Snapshot};
use crate::control_plane::{
    asking_for_cpu, claim, condition, items, mounting, pod, quota, seconds, service,
};

const CONTROLLERS: &[&str] = &[
    "endpoints-controller",
    "endpointslice-controller",
    "garbage-collector-controller",
    "namespace-controller",
    "serviceaccount-controller",
    "resourcequota-controller",
    "node-lifecycle-controller",
    "taint-eviction-controller",
    "pod-garbage-collector-controller",
    "persistentvolume-attach-detach-controller",
];

struct Play {
    stage: Stage,
    name: &'static str,
}

#[test]
#[ignore = "needs a real control plane"]
fn the_objects_end_as_under_kube_controller_manager_and_a_takeover_rewrites_none() {
    let contest = Contest::start(CONTROLLERS);
    let client = contest.plane.client();
    let [theirs, ours, taken_over] = ["theirs", "steady", "takeover"]
        .map(|name| Play { stage: Stage::new(&client, &Context::background(), name), name });
    let nodes = SimulatedNodes::new(1).heartbeat(seconds(1));
    let _nodes = Running::start(nodes.add_to(Manager::new(), &client));

    let turn = contest.their_turn(&[
        "--node-monitor-period=1s",
        "--node-monitor-grace-period=15s",
        "--node-startup-grace-period=15s",
        "--node-eviction-rate=10",
    ]);
    [&theirs, &taken_over].into_iter().for_each(Play::begin);
    [&theirs, &taken_over].into_iter().for_each(Play::await_first_half);
    let expected = theirs.second_half();
    let versions = taken_over.versions();
    drop(turn);

    let monitoring =
        NodeMonitoring::new().period(seconds(1)).grace_period(seconds(15)).eviction_rate(10.0);
    let _turn = contest.our_turn(StockControllers::new().node_monitoring(monitoring));
    ours.begin();
    ours.await_first_half();
    assert_eq!(taken_over.versions(), versions);
    for play in [&ours, &taken_over] {
        for (actual, expected) in play.second_half().iter().zip(&expected) {
            assert_eq!(snapshot::differences(play.name, actual, expected), "");
        }
    }
}

impl Play {
    fn begin(&self) {
        let name = self.name;
        let named = |name: &str| json!({ "metadata": { "name": name } });
        let uid = |plural, name| self.stage.get(plural, name)["metadata"]["uid"].clone();
        self.stage.create("nodes", named(name));
        let mut data = claim("data");
        data["spec"]["volumeName"] = json!(name);
        self.stage.create("persistentvolumeclaims", data);
        self.stage.create("persistentvolumes", json!({ "metadata": { "name": name }, "spec": {
            "accessModes": ["ReadWriteOnce"], "capacity": { "storage": "1Gi" },
            "csi": { "driver": "example.com", "volumeHandle": name }, "claimRef": { "namespace": name, "name": "data", "uid": uid("persistentvolumeclaims", "data") },
        }}));
        self.stage.patch(
            "persistentvolumeclaims",
            "data",
            json!({ "status": { "phase": "Bound" } }),
        );

        let mut spec = asking_for_cpu("250m");
        (spec["nodeName"], spec["volumes"]) =
            (json!("node-0"), mounting("data")["volumes"].clone());
        spec["containers"][0]["ports"] = json!([{ "name": "http", "containerPort": 8080 }]);
        self.stage.create("pods", pod("web", spec));
        self.stage.create("pods", pod("evicted", json!({ "nodeName": name, "tolerations": [{ "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1 }] })));
        let mut held = pod("unscheduled", json!({}));
        held["metadata"]["finalizers"] = json!(["example.com/hold"]);
        self.stage.create("pods", held);
        let mut web = service("web");
        web["spec"]["ports"] =
            json!([{ "name": "a", "port": 80, "targetPort": "http" }, { "name": "b", "port": 81 }]);
        self.stage.create("services", web);
        let mut headless = service("headless");
        headless["spec"]["clusterIP"] = json!("None");
        self.stage.create("services", headless);

        for owner in ["background", "foreground", "orphan"] {
            self.stage.create("configmaps", named(owner));
            let mut owned = named(owner);
            owned["metadata"]["ownerReferences"] = json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": uid("configmaps", owner), "blockOwnerDeletion": true }]);
            self.stage.create("secrets", owned);
        }
        self.stage.create("resourcequotas", quota(json!({ "requests.cpu": "1", "services": "5", "count/secrets": "9", "requests.storage": "9Gi" })));
    }

    fn await_first_half(&self) {
        let attachment = eventually("an attachment is asked for", || self.attachments().pop());
        self.stage.patch(
            "volumeattachments",
            attachment["metadata"]["name"].as_str().unwrap(),
            json!({ "status": { "attached": true } }),
        );
        self.wait("the volume is listed", || self.is_volume_listed());
        self.wait("the pod is evicted", || {
            self.stage.get("pods", "evicted")["metadata"]["deletionTimestamp"].is_string()
        });
        self.wait("the pod is listed", || {
            self.stage.get("endpoints", "web")["subsets"][0]["addresses"].is_array()
        });
        self.wait("it is in a slice", || {
            self.stage
                .list("endpointslices")
                .iter()
                .any(|it| it["endpoints"][0]["conditions"]["ready"] == true)
        });
        self.wait("the quota is counted", || {
            self.stage.get("resourcequotas", "limits")["status"]["used"]["count/secrets"] == "3"
        });
    }

    /// Returns the snapshots from before and after it.
    fn second_half(&self) -> [Snapshot; 2] {
        let before = self.snapshot();
        self.delete("pods", "unscheduled", Propagation::Background);
        self.delete("pods", "web", Propagation::Background);
        self.delete("serviceaccounts", "default", Propagation::Background);
        for (owner, how) in [
            ("background", Propagation::Background),
            ("foreground", Propagation::Foreground),
            ("orphan", Propagation::Orphan),
        ] {
            self.delete("configmaps", owner, how);
        }
        self.wait("the garbage is collected", || {
            self.stage.list("configmaps").is_empty() && self.stage.list("secrets").len() == 1
        });
        self.wait("the volume is detached", || {
            self.attachments().is_empty() && !self.is_volume_listed()
        });
        self.wait("the stray pod has failed", || {
            self.stage.get("pods", "unscheduled")["status"]["phase"] == "Failed"
        });
        self.wait("the account is back", || self.stage.list("serviceaccounts").len() == 1);
        self.wait("the slices are empty", || {
            self.stage.list("endpointslices").iter().all(|it| items(&it["endpoints"]).is_empty())
        });
        self.wait("the pod has left", || {
            self.stage.get("pods", "web").is_null()
                && self.stage.get("endpoints", "web")["subsets"].is_null()
        });
        let freed = json!({ "requests.cpu": "0", "services": "2", "count/secrets": "1", "requests.storage": "1Gi" });
        self.wait("the quota is freed", || {
            self.stage.get("resourcequotas", "limits")["status"]["used"] == freed
        });
        let after = self.snapshot();

        self.stage.patch("pods", "unscheduled", json!({ "metadata": { "finalizers": null } }));
        self.stage.patch(
            "persistentvolumeclaims",
            "data",
            json!({ "metadata": { "finalizers": null } }),
        );
        self.stage.delete_with("pods", "evicted", &Delete::new().grace(Duration::ZERO));
        self.delete("nodes", self.name, Propagation::Background);
        self.delete("namespaces", self.name, Propagation::Background);
        self.wait("the namespace is gone", || self.stage.get("namespaces", self.name).is_null());
        [before, after]
    }

    fn objects(&self) -> Vec<Value> {
        let listed =
            ["endpoints", "endpointslices", "resourcequotas", "secrets", "serviceaccounts"];
        let mut objects: Vec<_> =
            listed.into_iter().flat_map(|plural| self.stage.list(plural)).collect();
        objects.extend([
            self.stage.get("nodes", self.name),
            self.stage.get("pods", "evicted"),
            self.stage.get("pods", "web"),
        ]);
        objects.extend(self.attachments());
        objects
    }

    fn versions(&self) -> Vec<(Value, Value)> {
        let version =
            |it: Value| (it["metadata"]["name"].clone(), it["metadata"]["resourceVersion"].clone());
        self.objects().into_iter().map(version).collect()
    }

    fn snapshot(&self) -> Snapshot {
        let line = |mut object: Value| {
            if object["addressType"].is_string() || object["spec"]["attacher"].is_string() {
                object["metadata"]["name"] = json!("generated");
            }
            if object["endpoints"][0].is_object() {
                object["endpoints"][0]["addresses"] = json!("the pod's");
            }
            if object["kind"] == "Pod" {
                object =
                    json!([object["metadata"]["name"], condition(&object, "DisruptionTarget")]);
            }
            snapshot::strip(&mut object, snapshot::IN_CONTROL_PLANE);
            object.to_string().replace(self.name, "PLAY")
        };
        self.objects().into_iter().map(line).collect()
    }

    fn attachments(&self) -> Vec<Value> {
        let mut all = self.stage.list("volumeattachments");
        all.retain(|it| it["spec"]["source"]["persistentVolumeName"] == self.name);
        all
    }

    fn is_volume_listed(&self) -> bool {
        let name = format!("kubernetes.io/csi/example.com^{}", self.name);
        items(&self.stage.get("nodes", "node-0")["status"]["volumesAttached"])
            .iter()
            .any(|it| it["name"] == name)
    }

    fn wait(&self, what: &str, holds: impl Fn() -> bool) {
        eventually(&format!("in {}, {what}", self.name), || holds().then_some(()));
    }

    fn delete(&self, plural: &str, name: &str, how: Propagation) {
        assert!(self.stage.delete_with(plural, name, &Delete::new().propagation(how)));
    }
}
