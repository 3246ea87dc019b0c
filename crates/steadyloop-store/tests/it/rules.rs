//! Rules that a real server lacks, or that cannot be shown on one.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::thread;

use serde_json::{Value, json};
use steadyloop::{ManualClock, Random};
use steadyloop_store::{Options, Store};

use crate::rest::{MAPS, Rest, config_map, decode, options};

const SERVICES: &str = "/api/v1/namespaces/default/services";

fn service() -> Value {
    json!({ "metadata": { "generateName": "a" }, "spec": { "type": "NodePort", "ports": [{ "port": 80 }] } })
}

#[test]
fn one_seed_gives_the_same_bytes() {
    let run = |seed| {
        let store = Store::new(Options::new(ManualClock::new().clock(), Random::seeded(seed)));
        store.ok("POST", SERVICES, &service());
        store.objects().iter().map(|object| object.json().to_vec()).collect::<Vec<_>>()
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn concurrent_updates_lose_nothing() {
    let (store, path) = (Store::new(options()), format!("{MAPS}/a"));
    store.ok("POST", MAPS, &json!({ "metadata": { "name": "a" }, "data": { "marks": "" } }));
    let mark = || {
        let mut map = store.get(&path);
        map["data"]["marks"] = format!("{}x", map["data"]["marks"].as_str().unwrap()).into();
        store.send("PUT", &path, &map).0 == 200
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..50).for_each(|_| while !mark() {}));
        }
    });
    assert_eq!(store.get(&path)["data"]["marks"], "x".repeat(200));
}

#[test]
fn concurrent_patches_all_succeed() {
    let (store, path) = (Store::new(options()), format!("{MAPS}/a"));
    store.ok("POST", MAPS, &config_map("a"));
    thread::scope(|scope| {
        for writer in 0..8 {
            let (store, path) = (&store, &path);
            let patch = move |round| json!({ "data": { format!("{writer}-{round}"): "" } });
            scope.spawn(move || {
                (0..30).for_each(|round| _ = store.ok("PATCH", path, &patch(round)))
            });
        }
    });
    assert_eq!(store.get(&path)["data"].as_object().unwrap().len(), 240);
}

#[test]
fn a_removed_api_version_names_its_successor() {
    let store = Store::new(options());
    for (path, successor) in [
        ("extensions/v1beta1/deployments", "use apps/v1"),
        ("extensions/v1beta1/ingresses", "use networking.k8s.io/v1"),
        ("extensions/v1beta1", "use apps/v1 or networking.k8s.io/v1"),
        ("batch/v1beta1/cronjobs", "use batch/v1"),
        ("autoscaling/v2beta2", "use autoscaling/v2"),
        ("policy/v1beta1/podsecuritypolicies", "use Pod Security Admission"),
    ] {
        let (code, status) = store.send("GET", &format!("/apis/{path}"), &Value::Null);
        assert!(
            code == 404 && status["message"].as_str().unwrap().ends_with(successor),
            "{status}"
        );
    }
}

#[test]
fn a_loopback_range_is_used_up_exactly_and_allows_loopback_endpoints() {
    let store = Store::new(options().service_range(Ipv4Addr::new(127, 9, 0, 0), 29));
    let address =
        |_| store.ok("POST", SERVICES, &service())["spec"]["clusterIP"].as_str().map(String::from);
    let given: BTreeSet<_> = (0..5).filter_map(address).collect();
    assert_eq!(given, (2..=6).map(|host| format!("127.9.0.{host}")).collect());
    assert_eq!(store.send("POST", SERVICES, &service()).0, 500);
    let subsets = json!([{ "addresses": [{ "ip": "127.8.0.1" }] }]);
    let endpoints = json!({ "metadata": { "name": "a" }, "subsets": subsets });
    store.ok("POST", "/api/v1/namespaces/default/endpoints", &endpoints);
}

#[test]
fn an_untracked_object_gets_an_owner_at_its_first_apply() {
    let store = Store::new(options());
    let mut map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "a" }, "data": { "k": "old" } });
    assert!(store.ok("POST", MAPS, &map)["metadata"]["managedFields"].is_null());
    map["data"]["k"] = "new".into();
    let path = format!("{MAPS}/a?fieldManager=one");
    let (_, status) =
        decode(store.raw("PATCH", &path, "application/apply-patch+yaml", map.to_string().into()));
    assert_eq!(
        status["details"]["causes"][0]["message"],
        "conflict with \"before-first-apply\" using v1"
    );
}

#[test]
fn an_update_through_an_older_autoscaler_version_loses_nothing() {
    let store = Store::new(options());
    let path = |version| {
        format!("/apis/autoscaling/{version}/namespaces/default/horizontalpodautoscalers")
    };
    let target = json!({ "type": "AverageValue", "averageValue": "1Gi" });
    let metrics =
        json!([{ "type": "Resource", "resource": { "name": "memory", "target": target } }]);
    let spec = json!({ "maxReplicas": 2, "scaleTargetRef": { "apiVersion": "a.io/v1", "kind": "A", "name": "a" }, "metrics": metrics });
    store.ok("POST", &path("v2"), &json!({ "metadata": { "name": "a" }, "spec": spec }));
    store.ok("PATCH", &(path("v1") + "/a"), &json!({ "spec": { "maxReplicas": 3 } }));
    let stored = store.get(&(path("v2") + "/a"));
    assert_eq!((&stored["spec"]["metrics"], &stored["spec"]["maxReplicas"]), (&metrics, &json!(3)));
}

#[test]
fn a_watcher_that_stops_reading_is_cut_off() {
    let store = Store::new(options().history(10));
    let mut watch = store.watch(MAPS, "");
    for index in 0..10_010 {
        store.ok("POST", MAPS, &config_map(&index.to_string()));
    }
    let mut lines = 0;
    while let std::task::Poll::Ready(Some(_)) = watch.try_next() {
        lines += 1;
    }
    assert!(lines == 10_000 && watch.is_ready(), "{lines}");
}

#[test]
fn only_steadyloops_own_client_gets_the_type_of_each_item() {
    let store = Store::new(options());
    for (agent, kind) in [
        ("", json!("Namespace")),
        ("a/steadyloop-0.1.0", json!("Namespace")),
        ("kubectl/v1", Value::Null),
    ] {
        let request = http::Request::get("/api/v1/namespaces").header("user-agent", agent);
        let (_, list) = decode(store.handle(&request.body(Vec::new()).unwrap()));
        assert_eq!(
            (&list["items"][0]["kind"], &list["items"][0]["metadata"]["name"]),
            (&kind, &json!("default"))
        );
    }
}

#[test]
fn limit_ranges_are_folded_into_the_strictest_and_their_product_with_containers_is_bounded() {
    let store = Store::new(options());
    let limit = |name: &str, max: Value| {
        let spec = json!({ "limits": [{ "type": "Container", "max": max }] });
        let range = json!({ "metadata": { "name": name }, "spec": spec });
        store.ok("POST", "/api/v1/namespaces/default/limitranges", &range);
    };
    let create = |containers: usize, cpu: u32| {
        let container = |index| json!({ "name": format!("c{index}"), "image": "a", "resources": { "limits": { "cpu": cpu } } });
        let spec = json!({ "containers": Vec::from_iter((0..containers).map(container)) });
        let pod = json!({ "metadata": { "generateName": "a" }, "spec": spec });
        store.send("POST", "/api/v1/namespaces/default/pods", &pod)
    };
    limit("a", json!({ "cpu": 4 }));
    limit("b", json!({ "cpu": 2 }));
    assert_eq!([create(2, 2).0, create(2, 3).0], [201, 403]);
    limit("c", (0..2000).map(|index| (format!("a.io/r{index}"), 1)).collect());
    assert_eq!(create(2, 1).0, 201);
    let (code, status) = create(100, 1);
    assert!(
        code == 403 && status["message"].as_str().unwrap().contains("300000 limits"),
        "{status}"
    );
}
