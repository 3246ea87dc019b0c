//! A quantity that is written another way is the same quantity.

use serde_json::json;
use steadyloop_tests::workload;

use super::*;

/// A spec whose template has `size` in every field that takes any quantity.
fn sized(size: &str) -> Value {
    let amounts = json!({"memory": size});
    let resources = json!({"requests": amounts, "limits": amounts});
    let field = json!({"containerName": "main", "resource": "limits.memory", "divisor": "1Gi"});
    let env = json!([{"name": "MEMORY", "valueFrom": {"resourceFieldRef": field}}]);
    let container =
        |name| json!([{"name": name, "image": "app:1", "resources": resources, "env": env}]);
    let files = json!({"items": [{"path": "memory", "resourceFieldRef": field}]});
    let storage = json!({"requests": {"storage": size}, "limits": {"storage": size}});
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": storage}});
    json!({"template": {"spec": {
        "containers": container("main"),
        "initContainers": container("init"),
        "resources": resources,
        "overhead": amounts,
        "runtimeClassName": "heavy",
        "volumes": [
            {"name": "a", "emptyDir": {"sizeLimit": size}},
            {"name": "b", "downwardAPI": files},
            {"name": "c", "projected": {"sources": [{"downwardAPI": files}]}},
            {"name": "d", "ephemeral": {"volumeClaimTemplate": claim}},
        ],
    }}})
}

#[test]
fn another_spelling_changes_nothing_and_another_amount_makes_a_revision() {
    for (plural, revisions) in [
        ("deployments", "replicasets"),
        ("statefulsets", "controllerrevisions"),
        ("daemonsets", "controllerrevisions"),
    ] {
        let (cluster, stage) = start();
        cluster.apply(json!({
            "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "heavy"},
            "handler": "heavy", "overhead": {"podFixed": {"memory": "1Gi"}},
        }));
        stage.create(plural, workload("web", sized("1Gi")));
        cluster.advance(seconds(60));
        assert!(!stage.names("pods").is_empty(), "{plural}");
        let pod_writes = || [writes(&cluster, "create pods "), writes(&cluster, "delete pods ")];
        let before = (stage.names(revisions), pod_writes());

        stage.patch(plural, "web", json!({"spec": sized("1073741824")}));
        cluster.advance(seconds(60));
        assert_eq!((stage.names(revisions), pod_writes()), before, "{plural}");

        stage.patch(plural, "web", json!({"spec": sized("1G")}));
        cluster.advance(seconds(60));
        assert_eq!(stage.names(revisions).len(), 2, "{plural}");
    }
}

#[test]
fn text_that_only_looks_like_a_quantity_is_compared_as_text() {
    let (cluster, stage) = start();
    let annotated = |size| json!({"template": {"metadata": {"annotations": {"sizeLimit": size}}}});
    stage.create("deployments", workload("web", annotated("1Gi")));
    cluster.settle();
    stage.patch("deployments", "web", json!({"spec": annotated("1073741824")}));
    cluster.settle();
    assert_eq!(stage.names("replicasets").len(), 2);
}
