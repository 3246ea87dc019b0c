//! The same play on a real API server, under kube-controller-manager, under these controllers, and
//! with a takeover half-way. It has cluster-wide objects, which carry the name of its namespace.

use std::thread;

use steadyloop::{Context, Manager, Stop};
use steadyloop_cluster::StockControllers;
use steadyloop_controllers::NodeMonitoring;
use steadyloop_kube::{Api, Client, Delete, Patch, Propagation};
use steadyloop_node::SimulatedNodes;
use steadyloop_tests::{ControlPlane, eventually};

use super::*;

const CONTROLLERS: &str = "endpoints-controller,endpointslice-controller,garbage-collector-controller,\
    namespace-controller,serviceaccount-controller,resourcequota-controller,node-lifecycle-controller,\
    taint-eviction-controller,pod-garbage-collector-controller,persistentvolume-attach-detach-controller";

/// Every field that the comparison ignores, wherever it stands. Lists are compared in any order.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    // The server's identities and records. Only Kubernetes dates Endpoints, in an annotation.
    "uid", "resourceVersion", "generation", "observedGeneration", "managedFields", "annotations",
    "creationTimestamp", "deletionTimestamp", "lastTransitionTime", "lastHeartbeatTime", "timeAdded",
    // Chosen by the nodes.
    "ip",
];

struct Play {
    client: Client,
    kinds: Vec<Kind>,
    name: &'static str,
}

#[test]
#[ignore = "needs a real control plane"]
fn the_objects_end_as_under_kube_controller_manager_and_a_takeover_rewrites_none() {
    let plane = ControlPlane::start();
    let client = plane.client();
    let kinds: Vec<_> = client.discover(&Context::background()).unwrap().kinds().cloned().collect();
    let [theirs, ours, taken_over] = ["theirs", "steady", "takeover"].map(|name| Play {
        client: client.clone(),
        kinds: kinds.clone(),
        name,
    });
    let nodes = SimulatedNodes::new(1).heartbeat(seconds(1)).add_to(Manager::new(), &client);
    let monitoring =
        NodeMonitoring::new().period(seconds(1)).grace_period(seconds(15)).eviction_rate(10.0);
    let stock = StockControllers::new().select(CONTROLLERS).unwrap().node_monitoring(monitoring);
    let flags = [
        &format!("--controllers={CONTROLLERS}"),
        "--kube-api-qps=200",
        "--node-monitor-period=1s",
        "--node-monitor-grace-period=15s",
        "--node-startup-grace-period=15s",
        "--node-eviction-rate=10",
    ];

    thread::scope(|scope| {
        let (_running, stop) = Stop::new();
        let run = |manager: Manager<'static>| {
            let stop = stop.receiver().clone();
            scope.spawn(move || manager.run(2, stop).unwrap());
        };
        run(nodes);
        let their_turn = plane.controller_manager(&flags);
        [&theirs, &taken_over].into_iter().for_each(Play::begin);
        [&theirs, &taken_over].into_iter().for_each(Play::await_first_half);
        let expected = theirs.second_half();
        let versions = taken_over.versions();
        drop(their_turn);

        run(stock.add_to(Manager::new(), &plane.client()));
        ours.begin();
        ours.await_first_half();
        assert_eq!(taken_over.versions(), versions);
        for play in [&ours, &taken_over] {
            for (actual, expected) in play.second_half().iter().zip(&expected) {
                assert_eq!(actual, expected, "in {}", play.name);
            }
        }
    });
}

impl Play {
    fn begin(&self) {
        let name = self.name;
        let named = |api_version, kind, name: &str| json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } });
        self.create(named("v1", "Namespace", name));
        self.create(named("v1", "Node", name));
        let mut data = claim("data");
        data["spec"]["volumeName"] = json!(name);
        let uid = self.create(data);
        self.create(json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": name }, "spec": {
            "accessModes": ["ReadWriteOnce"], "capacity": { "storage": "1Gi" },
            "csi": { "driver": "example.com", "volumeHandle": name }, "claimRef": { "namespace": name, "name": "data", "uid": uid },
        }}));
        self.patch("persistentvolumeclaims", "data", json!({ "status": { "phase": "Bound" } }));

        let mut spec = asking_for_cpu("250m");
        (spec["nodeName"], spec["volumes"]) =
            (json!("node-0"), mounting("data")["volumes"].clone());
        spec["containers"][0]["ports"] = json!([{ "name": "http", "containerPort": 8080 }]);
        self.create(pod("web", spec));
        self.create(pod("evicted", json!({ "nodeName": name, "tolerations": [{ "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1 }] })));
        let mut held = pod("unscheduled", json!({}));
        held["metadata"]["finalizers"] = json!(["example.com/hold"]);
        self.create(held);
        let mut web = service("web");
        web["spec"]["ports"] =
            json!([{ "name": "a", "port": 80, "targetPort": "http" }, { "name": "b", "port": 81 }]);
        self.create(web);
        let mut headless = service("headless");
        headless["spec"]["clusterIP"] = json!("None");
        self.create(headless);

        for owner in ["background", "foreground", "orphan"] {
            let uid = self.create(named("v1", "ConfigMap", owner));
            let mut owned = named("v1", "Secret", owner);
            owned["metadata"]["ownerReferences"] = json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": uid, "blockOwnerDeletion": true }]);
            self.create(owned);
        }
        self.create(quota(json!({ "requests.cpu": "1", "services": "5", "count/secrets": "9", "requests.storage": "9Gi" })));
    }

    fn await_first_half(&self) {
        let attachment = eventually("an attachment is asked for", || self.attachments().pop());
        self.patch(
            "volumeattachments",
            attachment["metadata"]["name"].as_str().unwrap(),
            json!({ "status": { "attached": true } }),
        );
        self.wait("the volume is listed", || self.is_volume_listed());
        self.wait("the pod is evicted", || {
            self.get("pods", "evicted")["metadata"]["deletionTimestamp"].is_string()
        });
        self.wait("the pod is listed", || {
            self.get("endpoints", "web")["subsets"][0]["addresses"].is_array()
        });
        self.wait("it is in a slice", || {
            self.list("endpointslices")
                .iter()
                .any(|it| it["endpoints"][0]["conditions"]["ready"] == true)
        });
        self.wait("the quota is counted", || {
            self.get("resourcequotas", "limits")["status"]["used"]["count/secrets"] == "3"
        });
    }

    /// Returns what there is to compare.
    fn second_half(&self) -> Vec<String> {
        let mut seen = self.snapshot();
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
            self.list("configmaps").is_empty() && self.list("secrets").len() == 1
        });
        self.wait("the volume is detached", || {
            self.attachments().is_empty() && !self.is_volume_listed()
        });
        self.wait("the stray pod has failed", || {
            self.get("pods", "unscheduled")["status"]["phase"] == "Failed"
        });
        self.wait("the account is back", || self.list("serviceaccounts").len() == 1);
        self.wait("the slices are empty", || {
            self.list("endpointslices").iter().all(|it| items(&it["endpoints"]).is_empty())
        });
        self.wait("the pod has left", || {
            self.get("pods", "web").is_null() && self.get("endpoints", "web")["subsets"].is_null()
        });
        let freed = json!({ "requests.cpu": "0", "services": "2", "count/secrets": "1", "requests.storage": "1Gi" });
        self.wait("the quota is freed", || {
            self.get("resourcequotas", "limits")["status"]["used"] == freed
        });
        seen.extend(self.snapshot());

        self.patch("pods", "unscheduled", json!({ "metadata": { "finalizers": null } }));
        self.patch("persistentvolumeclaims", "data", json!({ "metadata": { "finalizers": null } }));
        let at_once = Delete::new().grace(Duration::ZERO);
        self.api("pods")
            .delete_with(&Context::background(), &self.key("evicted"), &at_once)
            .unwrap();
        self.delete("nodes", self.name, Propagation::Background);
        self.delete("namespaces", self.name, Propagation::Background);
        self.wait("the namespace is gone", || self.get("namespaces", self.name).is_null());
        seen
    }

    fn objects(&self) -> Vec<Value> {
        let listed =
            ["endpoints", "endpointslices", "resourcequotas", "secrets", "serviceaccounts"];
        let mut objects: Vec<_> = listed.into_iter().flat_map(|plural| self.list(plural)).collect();
        objects.extend([
            self.get("nodes", self.name),
            self.get("pods", "evicted"),
            self.get("pods", "web"),
        ]);
        objects.extend(self.attachments());
        objects
    }

    fn versions(&self) -> Vec<(Value, Value)> {
        let version =
            |it: Value| (it["metadata"]["name"].clone(), it["metadata"]["resourceVersion"].clone());
        self.objects().into_iter().map(version).collect()
    }

    fn snapshot(&self) -> Vec<String> {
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
            normalize(&mut object);
            object.to_string().replace(self.name, "PLAY")
        };
        let mut lines: Vec<_> = self.objects().into_iter().map(line).collect();
        lines.sort();
        lines.push("end".to_owned());
        lines
    }

    fn attachments(&self) -> Vec<Value> {
        let mut all = self.list("volumeattachments");
        all.retain(|it| it["spec"]["source"]["persistentVolumeName"] == self.name);
        all
    }

    fn is_volume_listed(&self) -> bool {
        let name = format!("kubernetes.io/csi/example.com^{}", self.name);
        items(&self.get("nodes", "node-0")["status"]["volumesAttached"])
            .iter()
            .any(|it| it["name"] == name)
    }

    fn wait(&self, what: &str, holds: impl Fn() -> bool) {
        eventually(&format!("in {}, {what}", self.name), || holds().then_some(()));
    }

    fn api(&self, plural_or_kind: &str) -> Api<DynamicObject> {
        let kind =
            self.kinds.iter().find(|kind| [kind.plural(), kind.name()].contains(&plural_or_kind));
        self.client.dynamic(kind.unwrap()).within(self.name)
    }

    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(self.name, name)
    }

    fn create(&self, object: Value) -> String {
        let api = self.api(object["kind"].as_str().unwrap());
        api.create(&Context::background(), &serde_json::from_value(object).unwrap()).unwrap().uid()
    }

    fn get(&self, plural: &str, name: &str) -> Value {
        json!(self.api(plural).get(&Context::background(), &self.key(name)).unwrap())
    }

    fn list(&self, plural: &str) -> Vec<Value> {
        self.api(plural).list(&Context::background()).unwrap().iter().map(|it| json!(it)).collect()
    }

    fn patch(&self, plural: &str, name: &str, patch: Value) {
        let part = if patch["status"].is_null() { "" } else { "status" };
        self.api(plural)
            .patch_subresource(&Context::background(), &self.key(name), part, Patch::Merge(patch))
            .unwrap();
    }

    fn delete(&self, plural: &str, name: &str, how: Propagation) {
        let options = Delete::new().propagation(how);
        assert!(
            self.api(plural)
                .delete_with(&Context::background(), &self.key(name), &options)
                .unwrap()
        );
    }
}

/// A list that is empty counts as absent.
fn normalize(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, it| {
                !IGNORED.contains(&&**name) && !it.is_null() && *it != json!([])
            });
            fields.values_mut().for_each(normalize);
        }
        Value::Array(items) => {
            items.iter_mut().for_each(normalize);
            items.sort_by_key(Value::to_string);
        }
        _ => {}
    }
}
