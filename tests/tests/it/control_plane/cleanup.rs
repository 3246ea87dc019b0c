use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, ServiceAccount};
use steadyloop_kube::{Delete, Propagation};

use super::*;

pub(super) fn config_map(cluster: &TestCluster, name: &str, owners: &[&Value]) -> Value {
    let reference = |owner: &&Value| {
        let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
        json!({ "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "blockOwnerDeletion": true })
    };
    let metadata =
        json!({ "name": name, "ownerReferences": Vec::from_iter(owners.iter().map(reference)) });
    cluster.apply(json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata }));
    one::<ConfigMap>(cluster, name)
}

pub(super) fn delete<K: steadyloop_kube::Typed>(
    cluster: &TestCluster,
    name: &str,
    how: Propagation,
) {
    let (key, options) = (ObjectKey::new("default", name), Delete::new().propagation(how));
    assert!(cluster.client().api::<K>().delete_with(cluster.context(), &key, &options).unwrap());
}

#[test]
fn each_propagation_policy_does_what_it_says() {
    for (policy, owner_waits, pods_stay) in [
        (Propagation::Background, false, false),
        (Propagation::Foreground, true, false),
        (Propagation::Orphan, false, true),
    ] {
        let cluster = TestCluster::new();
        cluster.apply(replica_set("web", 2, json!({})));
        cluster.settle();
        let held = cluster.list::<Pod>()[0].metadata.name.clone().unwrap();
        cluster.patch::<Pod>(&held, json!({ "metadata": { "finalizers": ["example.com/hold"] } }));
        delete::<ReplicaSet>(&cluster, "web", policy);
        cluster.advance(seconds(60));
        assert_eq!(cluster.get::<ReplicaSet>("web").is_some(), owner_waits, "{policy:?}");
        cluster.patch::<Pod>(&held, json!({ "metadata": { "finalizers": null } }));
        cluster.settle();
        assert_eq!(cluster.get::<ReplicaSet>("web"), None, "{policy:?}");
        let owners: Vec<_> =
            cluster.list::<Pod>().into_iter().map(|it| it.metadata.owner_references).collect();
        assert_eq!(owners, vec![None; if pods_stay { 2 } else { 0 }], "{policy:?}");
    }
}

#[test]
fn an_object_goes_with_the_last_of_its_owners_custom_ones_too() {
    let cluster = TestCluster::new();
    cluster.apply(shop_definition());
    cluster.apply(
        json!({ "apiVersion": "example.com/v1", "kind": "Shop", "metadata": { "name": "corner" } }),
    );
    let shops = cluster.client().dynamic::<DynamicObject>(&Kind::namespaced(
        "example.com/v1",
        "Shop",
        "shops",
    ));
    let key = ObjectKey::new("default", "corner");
    let shop = json!(shops.get(cluster.context(), &key).unwrap());
    config_map(&cluster, "shared", &[&config_map(&cluster, "first", &[]), &shop]);
    cluster.delete::<ConfigMap>("first");
    cluster.settle();
    assert_eq!(
        items(&one::<ConfigMap>(&cluster, "shared")["metadata"]["ownerReferences"]).len(),
        1
    );
    shops.delete(cluster.context(), &key).unwrap();
    cluster.settle();
    assert_eq!(cluster.list::<ConfigMap>(), []);
}

#[test]
fn an_owner_named_across_namespaces_condemns_only_the_object_that_names_it_so() {
    let cluster = TestCluster::new();
    let rightful = config_map(&cluster, "rightful", &[&config_map(&cluster, "owner", &[])]);
    let owners = &rightful["metadata"]["ownerReferences"];
    cluster.apply(json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "namespace": "kube-public", "name": "stranger", "ownerReferences": owners } }));
    cluster.apply(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "wide", "ownerReferences": owners } }));
    cluster.advance(seconds(60));
    let names: Vec<_> =
        cluster.list::<ConfigMap>().into_iter().filter_map(|it| it.metadata.name).collect();
    assert_eq!(names, ["owner", "rightful"]);
    assert_eq!(one::<Namespace>(&cluster, "wide")["status"]["phase"], "Active");
}

#[test]
fn objects_that_own_each_other_can_be_deleted_in_the_foreground() {
    let cluster = TestCluster::new();
    let egg = config_map(&cluster, "egg", &[&config_map(&cluster, "hen", &[])]);
    config_map(&cluster, "hen", &[&egg]);
    cluster.settle();
    delete::<ConfigMap>(&cluster, "hen", Propagation::Foreground);
    cluster.settle();
    assert_eq!(cluster.list::<ConfigMap>(), []);
}

#[test]
fn a_namespace_keeps_its_account_and_goes_only_when_it_is_empty() {
    let cluster = TestCluster::new();
    cluster
        .apply(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "shop" } }));
    let held = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "held", "finalizers": ["example.com/hold"] } });
    for mut object in [replica_set("web", 2, json!({})), service("web"), held] {
        object["metadata"]["namespace"] = json!("shop");
        cluster.apply(object);
    }
    cluster.settle();
    assert!(cluster.delete::<ServiceAccount>("shop/default"));
    cluster.settle();
    assert!(cluster.get::<ServiceAccount>("shop/default").is_some());

    cluster.delete::<Namespace>("shop");
    cluster.advance(seconds(5));
    let remaining =
        condition(&one::<Namespace>(&cluster, "shop"), "NamespaceContentRemaining")["message"]
            .clone();
    assert_eq!(remaining, "Some resources are remaining: configmaps has 1 resource instances");
    cluster.patch::<ConfigMap>("shop/held", json!({ "metadata": { "finalizers": null } }));
    cluster.advance(seconds(5));
    assert_eq!(cluster.get::<Namespace>("shop"), None);
}
