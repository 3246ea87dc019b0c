use serde_json::Value;

use super::*;
use crate::view::patched;

/// Nodes `a` and `b` in zone `x`, and `c` in zone `y`, each with two cores.
struct Cluster {
    ledger: Ledger,
    pods: Vec<Arc<Pod>>,
}

impl Cluster {
    fn new(changes_to_a: Value) -> Self {
        let mut ledger = Ledger::default();
        for (name, zone, changes) in
            [("a", "x", changes_to_a), ("b", "x", json!({})), ("c", "y", json!({}))]
        {
            let usual = json!({
                "metadata": { "name": name, "labels": { "host": name, ZONE: zone } },
                "status": { "allocatable": { "cpu": "2", "pods": "4" } },
            });
            ledger.set_node(name, Some(&patched(usual, changes)));
        }
        Self { ledger, pods: Vec::new() }
    }

    /// The node, or the message.
    fn place(&mut self, spec: &Value) -> String {
        let name = format!("pod-{}", self.pods.len());
        let owner = json!({ "apiVersion": "v1", "kind": "Set", "name": "set", "uid": "set", "controller": true });
        let usual = json!({ "metadata": {
            "namespace": "shop", "name": name, "uid": name, "labels": { "app": "web" }, "ownerReferences": [owner],
        }});
        let pod: Arc<Pod> = Arc::new(patched(usual, json!({ "spec": spec })));
        self.pods.push(Arc::clone(&pod));
        let demand = Demand::of(&pod);
        let lookup =
            |term: &PodTerm| self.pods.iter().filter(|pod| term.chooses(pod)).cloned().collect();
        let request = Request { pod: &pod, demand: &demand, volumes: &[] };
        match plan(&request, &self.ledger, &lookup, &mut Arc::default()) {
            Ok(node) => {
                self.ledger.assume(&pod, &node, demand);
                node.to_string()
            }
            Err(why) => why.message,
        }
    }

    /// Places such pods until one finds no node.
    fn fill(&mut self, spec: &Value) -> (String, String) {
        let mut nodes = String::new();
        loop {
            match self.place(spec) {
                node if node.len() == 1 => nodes += &node,
                why => return (nodes, why.replace("0/3 nodes are available: ", "")),
            }
        }
    }
}

fn term(topology_key: &str) -> Value {
    json!([{ "labelSelector": { "matchLabels": { "app": "web" } }, "topologyKey": topology_key }])
}

fn required(kind: &str, terms: Value) -> Value {
    json!({ "affinity": { kind: { "requiredDuringSchedulingIgnoredDuringExecution": terms } } })
}

#[test]
fn pods_spread_until_a_constraint_stops_them_and_says_so() {
    let mut spread = term(ZONE);
    (spread[0]["maxSkew"], spread[0]["whenUnsatisfiable"]) = (json!(1), json!("DoNotSchedule"));
    let cases = [
        (json!({}), "acbcabcabcab", "3 Too many pods."),
        (
            json!({ "containers": [{ "resources": { "requests": { "cpu": "1500m" } } }] }),
            "acb",
            "3 Insufficient cpu.",
        ),
        (
            json!({ "containers": [{ "resources": { "requests": { "example.com/gpu": 1 } } }] }),
            "",
            "3 Insufficient example.com/gpu.",
        ),
        (
            json!({ "containers": [{ "ports": [{ "hostPort": 80 }] }] }),
            "acb",
            "3 node(s) didn't have free ports for the requested pod ports.",
        ),
        (
            json!({ "nodeSelector": { "host": "b" } }),
            "bbbb",
            "1 Too many pods, 2 node(s) didn't match Pod's node affinity/selector.",
        ),
        (
            required("podAntiAffinity", term(ZONE)),
            "ac",
            "3 node(s) didn't match pod anti-affinity rules.",
        ),
        (
            required("podAffinity", term("host")),
            "aaaa",
            "1 Too many pods, 2 node(s) didn't match pod affinity rules.",
        ),
        (
            json!({ "topologySpreadConstraints": spread }),
            "acbcacbca",
            "1 Too many pods, 2 node(s) didn't match pod topology spread constraints.",
        ),
    ];
    for (spec, nodes, why) in cases {
        assert_eq!(
            Cluster::new(json!({})).fill(&spec),
            (nodes.to_owned(), why.to_owned()),
            "{spec}"
        );
    }
}

#[test]
fn taints_cordons_and_preferences_turn_a_pod_from_the_first_node() {
    let tainted = |effect| json!({ "spec": { "taints": [{ "key": "k", "effect": effect }] } });
    let tolerant = json!({ "tolerations": [{ "operator": "Exists" }] });
    let fond_of_c = json!({ "affinity": { "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [{
        "weight": 1, "preference": { "matchExpressions": [{ "key": "host", "operator": "In", "values": ["c"] }] },
    }]}}});
    let cases = [
        (tainted("NoSchedule"), json!({}), "b"),
        (tainted("NoExecute"), json!({}), "b"),
        (tainted("PreferNoSchedule"), json!({}), "b"),
        (tainted("PreferNoSchedule"), json!({ "nodeSelector": { "host": "a" } }), "a"),
        (tainted("NoSchedule"), tolerant.clone(), "a"),
        (json!({ "spec": { "unschedulable": true } }), json!({}), "b"),
        (json!({ "spec": { "unschedulable": true } }), tolerant, "a"),
        (json!({}), fond_of_c, "c"),
    ];
    for (node, spec, expected) in cases {
        assert_eq!(Cluster::new(node.clone()).place(&spec), expected, "{node} {spec}");
    }
}

#[test]
fn a_placed_pods_anti_affinity_binds_later_pods_until_it_goes() {
    let mut cluster = Cluster::new(json!({}));
    assert_eq!(cluster.place(&required("podAntiAffinity", term(ZONE))), "a");
    assert_eq!(cluster.fill(&json!({})).0, "cccc");
    assert!(cluster.ledger.remove(&cluster.pods[0]));
    assert_eq!(cluster.place(&json!({})), "a");
}

#[test]
fn a_reservation_is_returned_unless_it_was_confirmed() {
    let mut cluster = Cluster::new(json!({}));
    let whole_node = json!({ "containers": [{ "resources": { "requests": { "cpu": "2" } } }] });
    assert_eq!(cluster.fill(&whole_node).0, "acb");
    for _repeated in 0..2 {
        assert!(!cluster.ledger.confirm(&cluster.pods[0], "a"));
    }
    assert!(!cluster.ledger.forget_assumed(&cluster.pods[0].meta.key));
    assert!(cluster.ledger.forget_assumed(&cluster.pods[1].meta.key));
    assert_eq!(cluster.fill(&whole_node).0, "c");
}

#[test]
fn a_constraint_that_cannot_be_checked_is_named() {
    let mut across = term(ZONE);
    across[0]["namespaceSelector"] = json!({ "matchLabels": { "team": "a" } });
    let cases = [
        (json!({ "resourceClaims": [{ "name": "gpu" }] }), true),
        (json!({ "volumes": [{ "name": "disk", "iscsi": {} }] }), true),
        (required("podAffinity", across), true),
        (json!({ "volumes": [{ "name": "scratch", "emptyDir": {} }] }), false),
        (required("podAffinity", term(ZONE)), false),
    ];
    for (spec, is_unknown) in cases {
        let pod = patched(json!({ "metadata": {} }), json!({ "spec": spec }));
        assert_eq!(unknown_constraint(&pod).is_some(), is_unknown, "{spec}");
    }
}
