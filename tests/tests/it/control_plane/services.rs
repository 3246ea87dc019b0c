use k8s_openapi::api::core::v1::{Endpoints, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;

use super::*;

/// The ready addresses in the Endpoints, and in the slices.
fn ready(cluster: &TestCluster) -> (usize, usize) {
    let slices = all::<EndpointSlice>(cluster);
    let sliced = slices
        .iter()
        .flat_map(|it| items(&it["endpoints"]))
        .filter(|it| it["conditions"]["ready"] == true);
    (items(&one::<Endpoints>(cluster, "web")["subsets"][0]["addresses"]).len(), sliced.count())
}

#[test]
fn a_pod_that_is_terminating_finished_or_relabelled_leaves_its_endpoints_at_once() {
    let departures: [fn(&TestCluster); 3] = [
        |cluster| {
            cluster
                .patch::<Pod>("web", json!({ "metadata": { "finalizers": ["example.com/hold"] } }));
            cluster.delete::<Pod>("web");
        },
        |cluster| cluster.fail_pod("web"),
        |cluster| {
            cluster.patch::<Pod>("web", json!({ "metadata": { "labels": { "app": "other" } } }))
        },
    ];
    for depart in departures {
        let cluster = TestCluster::new();
        cluster.apply(service("web"));
        cluster.apply(pod("web", json!({})));
        cluster.settle();
        assert_eq!(ready(&cluster), (1, 1));
        depart(&cluster);
        cluster.advance(Duration::ZERO);
        assert_eq!(ready(&cluster), (0, 0));
    }
}

#[test]
fn a_large_service_is_sliced_and_one_change_rewrites_one_slice() {
    let cluster = TestCluster::new();
    cluster.apply(replica_set("web", 120, json!({})));
    cluster.settle();
    cluster.apply(service("web"));
    cluster.settle();
    let mut sizes: Vec<_> =
        all::<EndpointSlice>(&cluster).iter().map(|it| items(&it["endpoints"]).len()).collect();
    sizes.sort_unstable();
    assert_eq!(sizes, [20, 100]);

    let before = cluster.writes().len();
    let first = ObjectKey::of(&cluster.list::<Pod>()[0]);
    cluster.set_pod_ready(&first.to_string(), false);
    cluster.settle();
    assert_eq!(
        cluster.writes()[before..].iter().filter(|it| it.contains("endpointslices")).count(),
        1
    );
    assert_eq!(ready(&cluster), (119, 119));

    cluster.delete::<Service>("web");
    cluster.settle();
    assert_eq!((all::<Endpoints>(&cluster), all::<EndpointSlice>(&cluster)), (vec![], vec![]));
}

#[test]
fn hand_written_endpoints_stay_and_leftovers_go_at_start_up() {
    let cluster = TestCluster::new();
    cluster.settle();
    let mut selectorless = service("manual");
    selectorless["spec"]["selector"] = json!({});
    cluster.apply(selectorless);
    for name in ["manual", "leftover"] {
        let subsets = json!([{ "addresses": [{ "ip": "192.0.2.1" }], "ports": [{ "port": 80 }] }]);
        cluster.apply(json!({ "apiVersion": "v1", "kind": "Endpoints", "metadata": { "name": name }, "subsets": subsets }));
    }
    cluster.advance(seconds(5));
    let before = all::<Endpoints>(&cluster);
    assert_eq!(before.len(), 2);
    cluster.control_plane().restart();
    cluster.advance(seconds(30));
    assert_eq!(all::<Endpoints>(&cluster), before[1..]);
}

#[test]
fn nothing_is_written_when_nothing_changed_even_after_a_restart() {
    let cluster = TestCluster::new();
    for object in [
        quota(json!({ "pods": "9" })),
        service("web"),
        claim("data"),
        replica_set("web", 1, mounting("data")),
    ] {
        cluster.apply(object);
    }
    cluster.apply(pod("homeless", json!({ "nodeSelector": { "disk": "none" } })));
    cluster.advance(seconds(10));
    assert_eq!(ready(&cluster), (1, 1));
    let before = cluster.writes().len();
    cluster.control_plane().restart();
    cluster.advance(seconds(400));
    assert_eq!(cluster.writes()[before..], [""; 0]);
}
