//! A kind that cannot be listed, or is not served, harms only what depends on it.

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, ResourceQuota};
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use steadyloop::Manager;
use steadyloop_kube::{Propagation, Recorder};
use steadyloop_node::{Proxy, SimulatedNodes};

use super::cleanup::{config_map, delete};
use super::outage::{Outage, SILENCE, errors};
use super::*;

/// A cluster that serves shops, and runs no controller.
fn start() -> (TestCluster, Outage) {
    let cluster = TestCluster::builder().nodes(0).controllers([]).build();
    cluster.apply(shop_definition());
    (cluster, Outage::default())
}

fn shop(cluster: &TestCluster, metadata: Value) -> Value {
    let key = ObjectKey::new("default", metadata["name"].as_str().unwrap());
    cluster.apply(json!({ "apiVersion": "example.com/v1", "kind": "Shop", "metadata": metadata }));
    stored_shop(cluster, key.name())
}

fn stored_shop(cluster: &TestCluster, name: &str) -> Value {
    let kind = Kind::namespaced("example.com/v1", "Shop", "shops");
    let shops = cluster.client().dynamic::<DynamicObject>(&kind);
    json!(shops.get(cluster.context(), &ObjectKey::new("default", name)).unwrap())
}

fn config_maps(cluster: &TestCluster) -> Vec<String> {
    cluster.list::<ConfigMap>().into_iter().filter_map(|map| map.metadata.name).collect()
}

fn delete_new_namespace(cluster: &TestCluster) {
    cluster
        .apply(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "old" } }));
    let metadata = json!({ "namespace": "old", "name": "inside" });
    cluster.apply(json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata }));
    cluster.delete::<Namespace>("old");
}

#[test]
fn a_foreground_deletion_passes_over_a_kind_that_cannot_be_listed() {
    let (cluster, outage) = start();
    outage.begin("/shops", 500);
    outage.controllers(&cluster, "garbagecollector");
    config_map(&cluster, "child", &[&config_map(&cluster, "first", &[])]);
    delete::<ConfigMap>(&cluster, "first", Propagation::Foreground);
    cluster.advance(seconds(2));
    assert_eq!(config_maps(&cluster), ["first"], "a short failure is waited out");
    cluster.advance(seconds(15));
    assert_eq!(config_maps(&cluster), [""; 0]);

    let refusals = outage.refusals();
    for _ in 0..20 {
        config_map(&cluster, "next", &[]);
        delete::<ConfigMap>(&cluster, "next", Propagation::Foreground);
        cluster.advance(Duration::from_millis(100));
        assert_eq!(config_maps(&cluster), [""; 0], "later deletions do not wait");
    }
    assert!(outage.refusals() - refusals < 5, "the broken kind is asked for each deletion");
}

#[test]
fn lists_that_work_in_other_namespaces_do_not_start_the_wait_for_a_broken_kind_afresh() {
    let (cluster, outage) = start();
    outage.begin("/default/shops", 500);
    outage.controllers(&cluster, "garbagecollector");
    config_map(&cluster, "owner", &[]);
    delete::<ConfigMap>(&cluster, "owner", Propagation::Foreground);
    let metadata = json!({ "namespace": "kube-system", "name": "other", "finalizers": ["foregroundDeletion"] });
    for _ in 0..150 {
        cluster.apply(json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata }));
        cluster.delete::<ConfigMap>("kube-system/other");
        cluster.advance(Duration::from_millis(100));
        assert_eq!(cluster.get::<ConfigMap>("kube-system/other"), None);
    }
    assert_eq!(config_maps(&cluster), [""; 0]);
}

#[test]
fn a_foreground_deletion_passes_over_a_kind_whose_list_hangs() {
    let (cluster, outage) = start();
    outage.begin("/default/shops", SILENCE);
    outage.controllers(&cluster, "garbagecollector");
    config_map(&cluster, "owner", &[]);
    delete::<ConfigMap>(&cluster, "owner", Propagation::Foreground);
    cluster.advance(seconds(15));
    assert_eq!(config_maps(&cluster), [""; 0]);
    assert!(cluster.sim().elapsed() < seconds(30), "it waited for the client to give up");
}

#[test]
fn the_collector_starts_soon_after_a_long_outage_of_discovery() {
    let (cluster, outage) = start();
    outage.begin("/apis", 500);
    outage.controllers(&cluster, "garbagecollector");
    config_map(&cluster, "child", &[&config_map(&cluster, "owner", &[])]);
    cluster.delete::<ConfigMap>("owner");
    cluster.advance(seconds(3600));
    outage.end();
    cluster.advance(seconds(5));
    assert_eq!(config_maps(&cluster), [""; 0]);
}

#[test]
fn an_owner_whose_name_has_a_selectors_punctuation_is_seen_to_be_gone() {
    let cluster = TestCluster::new();
    let (version, name) = ("rbac.authorization.k8s.io/v1", r"a,b=c\d");
    cluster.apply(
        json!({ "apiVersion": version, "kind": "ClusterRole", "metadata": { "name": name } }),
    );
    config_map(&cluster, "child", &[&one::<ClusterRole>(&cluster, name)]);
    cluster.settle();
    cluster.delete::<ClusterRole>(name);
    cluster.settle();
    assert_eq!(config_maps(&cluster), [""; 0]);
}

#[test]
fn orphaning_waits_for_a_kind_that_cannot_be_listed_or_discovered_and_names_it() {
    for (path_end, code, name) in [
        ("/shops", 503, "shops.example.com"),
        ("/shops", 404, "shops.example.com"),
        ("/example.com/v1", 503, "example.com/v1"),
    ] {
        let (cluster, outage) = start();
        let child = config_map(&cluster, "child", &[&config_map(&cluster, "owner", &[])]);
        let owners = &child["metadata"]["ownerReferences"];
        shop(&cluster, json!({ "name": "corner", "ownerReferences": owners }));
        outage.begin(path_end, code);
        let collector = outage.controllers(&cluster, "garbagecollector");
        delete::<ConfigMap>(&cluster, "owner", Propagation::Orphan);
        cluster.advance(seconds(600));
        assert_eq!(config_maps(&cluster), ["child", "owner"], "{name}");
        assert!(errors(&collector).contains(name), "{}", errors(&collector));
        assert_eq!(one::<ConfigMap>(&cluster, "child")["metadata"].get("ownerReferences"), None);

        outage.end();
        cluster.wait_until("the owner is gone", |cluster| config_maps(cluster) == ["child"]);
        cluster.advance(seconds(60));
        let shop = stored_shop(&cluster, "corner");
        assert!(shop.is_object() && shop["metadata"]["ownerReferences"].is_null(), "{shop}");
    }
}

#[test]
fn orphaning_follows_a_kind_to_the_version_in_which_it_is_served() {
    let (cluster, outage) = start();
    let child = config_map(&cluster, "child", &[&config_map(&cluster, "owner", &[])]);
    let owners = &child["metadata"]["ownerReferences"];
    shop(&cluster, json!({ "name": "corner", "ownerReferences": owners }));
    // As for a built-in kind, no event tells of the new version.
    outage.begin("/customresourcedefinitions", 500);
    outage.controllers(&cluster, "garbagecollector");
    cluster.advance(seconds(1));
    let mut moved = shop_definition();
    let mut versions = vec![moved["spec"]["versions"][0].take(); 2];
    versions[0]["served"] = json!(false);
    versions[1]["name"] = json!("v2");
    versions[1]["storage"] = json!(false);
    moved["spec"]["versions"] = json!(versions);
    cluster.apply(moved);
    delete::<ConfigMap>(&cluster, "owner", Propagation::Orphan);
    cluster.advance(seconds(90));
    cluster.apply(shop_definition());
    assert_eq!(config_maps(&cluster), ["child"]);
    assert!(stored_shop(&cluster, "corner").is_object());
}

#[test]
fn a_kind_that_answers_405_to_a_list_holds_up_no_deletion() {
    let (cluster, outage) = start();
    outage.begin("/shops", 405);
    outage.controllers(&cluster, "garbagecollector,namespace");
    for (name, how) in [("a", Propagation::Orphan), ("b", Propagation::Foreground)] {
        config_map(&cluster, name, &[]);
        delete::<ConfigMap>(&cluster, name, how);
    }
    delete_new_namespace(&cluster);
    cluster.advance(seconds(2));
    assert_eq!(cluster.get::<Namespace>("old"), None);
    assert_eq!(config_maps(&cluster), [""; 0]);
}

#[test]
fn a_namespace_waits_for_what_cannot_be_listed_and_names_it() {
    for (path_end, type_, name) in [
        ("/shops", "NamespaceDeletionContentFailure", "shops.example.com"),
        ("/pods", "NamespaceDeletionContentFailure", "pods"),
        ("/example.com/v1", "NamespaceDeletionDiscoveryFailure", "example.com/v1"),
        ("/apis", "NamespaceDeletionDiscoveryFailure", "/apis"),
    ] {
        let (cluster, outage) = start();
        outage.begin(path_end, 500);
        let controller = outage.controllers(&cluster, "namespace");
        delete_new_namespace(&cluster);
        cluster.advance(seconds(600));
        let namespace = one::<Namespace>(&cluster, "old");
        let message = condition(&namespace, type_)["message"].to_string();
        assert!(message.contains(name), "{namespace}");
        assert!(errors(&controller).contains(name), "{name}: {}", errors(&controller));
        assert!(outage.refusals() < 60, "{name}: {} tries", outage.refusals());

        outage.end();
        cluster.advance(seconds(40));
        assert_eq!(cluster.get::<Namespace>("old"), None, "{name}");
    }
}

#[test]
fn an_owner_whose_kind_is_not_served_keeps_its_dependents() {
    let (cluster, outage) = start();
    let owner = shop(&cluster, json!({ "name": "corner" }));
    outage.controllers(&cluster, "garbagecollector");
    cluster.advance(seconds(1));
    config_map(&cluster, "before", &[&owner]);
    cluster.advance(seconds(60));
    let mut unserved = shop_definition();
    unserved["spec"]["versions"][0]["served"] = json!(false);
    cluster.apply(unserved);
    cluster.advance(seconds(1));
    config_map(&cluster, "child", &[&owner]);
    cluster.advance(seconds(600));
    assert_eq!(config_maps(&cluster), ["before", "child"]);

    cluster.delete::<CustomResourceDefinition>("shops.example.com");
    cluster.advance(seconds(40));
    assert_eq!(config_maps(&cluster), [""; 0], "a deleted definition takes its objects along");
}

#[test]
fn an_owner_of_a_built_in_kind_that_is_turned_off_keeps_its_dependents() {
    let (cluster, outage) = start();
    cluster.apply(replica_set("web", 0, json!({})));
    outage.begin("/replicasets", 404);
    outage.controllers(&cluster, "garbagecollector");
    let owner = one::<ReplicaSet>(&cluster, "web");
    config_map(&cluster, "child", &[&owner]);
    cluster.advance(seconds(600));
    assert_eq!(config_maps(&cluster), ["child"]);
}

#[test]
fn the_dependents_of_a_deleted_definitions_objects_go_at_once() {
    let cluster = TestCluster::new();
    cluster.apply(shop_definition());
    config_map(&cluster, "child", &[&shop(&cluster, json!({ "name": "corner" }))]);
    cluster.settle();
    cluster.delete::<CustomResourceDefinition>("shops.example.com");
    cluster.advance(seconds(1));
    assert_eq!(config_maps(&cluster), [""; 0]);
}

#[test]
fn a_quota_counts_its_other_resources_while_one_cannot_be_listed() {
    let (cluster, outage) = start();
    config_map(&cluster, "counted", &[]);
    cluster.apply(quota(json!({ "configmaps": "5", "count/shops.example.com": "5" })));
    outage.begin("/shops", 500);
    let controller = outage.controllers(&cluster, "resourcequota");
    let used = || one::<ResourceQuota>(&cluster, "limits")["status"]["used"].take();
    cluster.advance(seconds(10));
    assert_eq!(used(), json!({ "configmaps": "1" }));
    assert!(errors(&controller).contains("shops"), "{}", errors(&controller));

    cluster.advance(seconds(3600));
    outage.end();
    cluster.advance(seconds(60));
    assert_eq!(used(), json!({ "configmaps": "1", "count/shops.example.com": "0" }));
}

#[test]
fn controllers_nodes_and_the_proxy_wait_for_a_first_list_however_long_it_takes() {
    for path_end in ["/pods", "/services"] {
        let (cluster, outage) = start();
        outage.begin(path_end, 500);
        outage.controllers(&cluster, "*");
        outage.process(&cluster, "agent", |client| {
            let proxy = Proxy::new(client, &Recorder::log_only("proxy"));
            let nodes = SimulatedNodes::new(1).bind_pods(true);
            nodes.add_to(Manager::new(), client).controller(proxy)
        });
        cluster.apply(replica_set("web", 1, json!({})));
        cluster.advance(seconds(900));
        outage.end();
        cluster.advance(seconds(30));
        assert_eq!(all::<Pod>(&cluster)[0]["status"]["phase"], "Running");
    }
}
