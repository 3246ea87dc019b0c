use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use steadyloop_cluster::sim::Simulation;

use super::*;

fn budget(spec: &Value) -> Value {
    let mut budget = json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": "web" }, "spec": spec });
    budget["spec"]["selector"] = json!({ "matchLabels": { "app": "web" } });
    budget
}

fn evict(cluster: &TestCluster, pod: &Pod) -> bool {
    let key = ObjectKey::new("default", pod.metadata.name.as_deref().unwrap());
    let eviction = json!({ "metadata": { "name": key.name() } });
    cluster
        .client()
        .api::<Pod>()
        .create_subresource(cluster.context(), &key, "eviction", &eviction)
        .is_ok()
}

#[test]
fn a_drain_takes_one_pod_at_a_time_and_waits_for_a_new_budgets_status() {
    let cluster = TestCluster::new();
    cluster.apply(replica_set("web", 3, json!({})));
    cluster.settle();
    let pods = cluster.list::<Pod>();
    cluster.apply(budget(&json!({ "maxUnavailable": 1 })));
    assert!(!evict(&cluster, &pods[0]));
    cluster.settle();
    assert_eq!([&pods[0], &pods[1]].map(|pod| evict(&cluster, pod)), [true, false]);
    cluster.settle();
    assert_eq!(one::<PodDisruptionBudget>(&cluster, "web")["status"]["disruptedPods"], Value::Null);
    assert!(evict(&cluster, &pods[1]));
}

#[test]
fn a_granted_eviction_that_never_happens_is_forgotten_after_two_minutes() {
    let cluster = TestCluster::new();
    cluster.apply([pod("web", json!({})), budget(&json!({ "minAvailable": 0 }))]);
    cluster.settle();
    let granted = json!({ "disruptedPods": { "web": steadyloop_kube::now(cluster.context()) } });
    cluster.patch_status::<PodDisruptionBudget>("web", json!({ "status": granted }));
    let healthy_after = |wait| {
        cluster.advance(seconds(wait));
        one::<PodDisruptionBudget>(&cluster, "web")["status"]["currentHealthy"].clone()
    };
    assert_eq!([110, 15].map(healthy_after), [0, 1]);
}

#[test]
fn a_deleted_claim_outlasts_its_pod_and_a_volume_its_claim_under_faults() {
    let simulation = Simulation::new(|sim| {
        let cluster = TestCluster::builder().test_stock_controllers().build_within(sim);
        cluster.apply([claim("data"), pod("web", mounting("data"))]);
        let is_placed = |pod: Value| pod.is_null() || pod["spec"]["nodeName"].is_string();
        cluster.wait_until("the pod has a node", |cluster| is_placed(one::<Pod>(cluster, "web")));
        cluster.delete::<PersistentVolumeClaim>("data");
        cluster.advance(seconds(30));
        assert!(cluster.list::<Pod>().len() <= cluster.list::<PersistentVolumeClaim>().len());
        cluster.delete::<Pod>("web");
        cluster.wait_until("all is gone", |cluster| {
            cluster.list::<PersistentVolumeClaim>().is_empty()
                && cluster.list::<PersistentVolume>().is_empty()
        });
    });
    simulation.seeds(0..10).check();
}

#[test]
fn a_claim_is_protected_from_its_creation_but_only_where_the_controller_runs() {
    for (controllers, is_protected) in [("*", true), ("*,-pvc-protection", false)] {
        let cluster = TestCluster::builder().controllers([controllers]).build();
        cluster.apply(claim("data"));
        cluster.delete::<PersistentVolumeClaim>("data");
        assert_eq!(cluster.get::<PersistentVolumeClaim>("data").is_some(), is_protected);
        cluster.settle();
        assert_eq!(cluster.get::<PersistentVolumeClaim>("data"), None);
    }
}

#[test]
fn a_simulated_volume_grows_with_its_claim() {
    let cluster = TestCluster::new();
    cluster.apply("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: elastic}, provisioner: a, allowVolumeExpansion: true}");
    let mut data = claim("data");
    data["spec"]["storageClassName"] = json!("elastic");
    for size in ["1Gi", "5Gi"] {
        data["spec"]["resources"]["requests"]["storage"] = json!(size);
        cluster.apply(&data);
        cluster.settle();
        assert_eq!(
            one::<PersistentVolumeClaim>(&cluster, "data")["status"]["capacity"]["storage"],
            size
        );
        assert_eq!(all::<PersistentVolume>(&cluster)[0]["spec"]["capacity"]["storage"], size);
    }
}

#[test]
fn a_pod_that_owns_an_ephemeral_claim_can_be_deleted_in_the_foreground() {
    let (cluster, mut data) = (TestCluster::new(), claim("web-data"));
    let ephemeral = json!({ "volumeClaimTemplate": { "spec": data["spec"] } });
    cluster.apply(pod("web", json!({ "volumes": [{ "name": "data", "ephemeral": ephemeral }] })));
    data["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "v1", "kind": "Pod", "name": "web", "controller": true, "blockOwnerDeletion": true,
        "uid": one::<Pod>(&cluster, "web")["metadata"]["uid"],
    }]);
    cluster.apply(data);
    cluster.settle();
    cluster.delete::<PersistentVolumeClaim>("web-data");
    cluster.settle();
    assert_eq!(cluster.list::<PersistentVolumeClaim>().len(), 1);
    let path = "/api/v1/namespaces/default/pods/web?propagationPolicy=Foreground";
    let request = steadyloop_kube::transport::http::Request::delete(path).body(Vec::new()).unwrap();
    let answer = cluster.client().transport().send(cluster.context(), request).unwrap();
    assert!(answer.status().is_success());
    cluster.advance(seconds(60));
    assert_eq!(
        (cluster.list::<Pod>().len(), cluster.list::<PersistentVolumeClaim>().len()),
        (0, 0)
    );
}
