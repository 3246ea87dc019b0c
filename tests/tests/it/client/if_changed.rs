//! Writes that are skipped when they would change nothing, and schemas, on both back ends.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_kube::{
    Client, Conditions, CustomResource, CustomResourceExt, ErrorKind, KubeSchema, Patch,
};

use super::key;

#[derive(Clone, CustomResource, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(crates(kube = "steadyloop_kube", kube_core = "steadyloop_kube::kube_core"))]
#[kube(group = "example.com", version = "v1", kind = "Gauge", namespaced, status = "GaugeStatus")]
#[kube(validation = "self.metadata.name != 'none'")]
#[kube(attr = r#"x_kube(crates(kube_core = "steadyloop_kube::kube_core"))"#)]
#[x_kube(crates(kube_core = "steadyloop_kube::kube_core"))]
struct GaugeSpec {
    #[x_kube(validation = Rule::new("self == oldSelf").message("cannot be changed"))]
    limit: i32,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
struct GaugeStatus {
    conditions: Conditions,
}

fn status(cx: &Context, gauge: &Gauge, type_: &str) -> GaugeStatus {
    let mut status = GaugeStatus::default();
    status.conditions.set(cx, gauge, type_, None, "Waiting", "");
    status
}

#[test]
fn cel_rules_reach_the_definition() {
    let definition = json!(Gauge::crd());
    let root = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    assert_eq!(
        root["x-kubernetes-validations"],
        json!([{ "rule": "self.metadata.name != 'none'" }])
    );
    assert_eq!(
        root["properties"]["spec"]["properties"]["limit"]["x-kubernetes-validations"],
        json!([{ "rule": "self == oldSelf", "message": "cannot be changed" }])
    );
}

pub(super) fn a_status_passes_a_new_finalizer_and_spares_a_namesake(client: &Client, cx: &Context) {
    client.install_crd::<Gauge>(cx).unwrap();
    let gauges = client.api::<Gauge>();
    let new = Gauge::new("fuel", GaugeSpec { limit: 1 });
    let stored = || gauges.get(cx, &key("fuel")).unwrap().unwrap();
    let unsaved = gauges.set_status(cx, &new, &status(cx, &new, "Ready"));
    assert_eq!(unsaved.unwrap_err().kind(), ErrorKind::Invalid);

    let first = gauges.create(cx, &new).unwrap().object().unwrap();
    gauges.add_finalizer(cx, &first, "example.com/drain").unwrap();
    let ready = status(cx, &first, "Ready");
    assert!(gauges.set_status(cx, &first, &ready).unwrap());
    assert!(!gauges.set_status(cx, &stored(), &ready).unwrap());
    let auditor = client.with_field_manager("auditor").api::<Gauge>();
    let (unaudited, audited) = (stored(), status(cx, &first, "Audited"));
    assert!(auditor.set_status(cx, &unaudited, &audited).unwrap());
    assert_eq!(stored().status.unwrap().conditions.len(), 2);
    // A part of the status is sent, and changes nothing.
    assert!(!auditor.set_status(cx, &stored(), &audited).unwrap());

    let stale = stored();
    let mut passed = GaugeStatus::default();
    passed.conditions.set(cx, &stale, "Audited", true, "Passed", "");
    assert!(auditor.set_status(cx, &stale, &passed).unwrap());
    let mut whole = stale.status.clone().unwrap();
    whole.conditions.set(cx, &stale, "Ready", true, "Full", "");
    assert!(gauges.set_status(cx, &stale, &whole).unwrap_err().is_conflict());
    assert!(stored().status.unwrap().conditions.is_true("Audited"));

    gauges.remove_finalizer(cx, &stored(), "example.com/drain").unwrap();
    gauges.delete(cx, &key("fuel")).unwrap();
    assert!(gauges.set_status(cx, &first, &ready).unwrap_err().is_not_found());
    gauges.create(cx, &new).unwrap();
    assert!(gauges.set_status(cx, &first, &ready).unwrap_err().is_not_found());
    assert!(stored().status.is_none());
}

pub(super) fn an_apply_is_sent_exactly_when_it_would_change_something(
    client: &Client,
    cx: &Context,
) {
    let (deployments, name) = (client.api::<Deployment>(), key("if-changed"));
    let is_sent = |wanted: &Value| {
        let cache = deployments.clone().with_managed_fields().informer();
        let _running = cache.start(cx).unwrap();
        let cached = cache.get(&name).unwrap();
        let stored = deployments.apply_if_changed(cx, &cache, &name, wanted).unwrap();
        cached.is_none_or(|cached| !Arc::ptr_eq(&cached, &stored))
    };
    let variable = |name: &str| json!({ "name": name, "value": "1" });
    let container = json!({
        "name": "main",
        "image": "one",
        "args": ["a", "b"],
        "env": [variable("A"), variable("B")],
        "ports": [{ "containerPort": 53 }, { "containerPort": 53, "protocol": "UDP" }],
    });
    let pod = json!({ "containers": [container], "volumes": [{ "name": "v", "emptyDir": {} }] });
    let labels = json!({ "app": "a" });
    let base = json!({
        "metadata": { "labels": { "a": "1", "b": "2" }, "finalizers": ["example.com/a"] },
        "spec": {
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": pod },
        },
    });
    let in_container = |field: &str| format!("/spec/template/spec/containers/0/{field}");
    let changes = [
        ("/metadata/labels".to_owned(), json!({ "a": "1" })),
        ("/metadata/labels".to_owned(), json!({ "a": "1", "b": "2", "c": "3" })),
        ("/metadata/finalizers".to_owned(), json!(["example.com/b"])),
        ("/metadata".to_owned(), json!({})),
        (in_container("image"), json!("two")),
        (in_container("args"), json!(["a"])),
        (in_container("env"), json!([variable("A")])),
        (in_container("env"), json!([variable("B"), variable("A")])),
        (in_container("env"), json!([])),
        (in_container("args"), json!([])),
        ("/metadata".to_owned(), json!({ "finalizers": [] })),
        (in_container("env/0"), json!({ "name": "A" })),
        (in_container("ports"), json!([{ "containerPort": 53, "protocol": "UDP" }])),
    ];
    for (path, value) in changes {
        let mut changed = base.clone();
        *changed.pointer_mut(&path).unwrap() = value;
        let sent = [&base, &base, &changed, &changed].map(is_sent);
        assert_eq!(sent, [true, false, true, false], "{path} in {changed}");
    }

    assert!(is_sent(&base));
    let other = client.with_field_manager("other").api::<Deployment>();
    let with = |container: Value| json!({ "spec": { "template": { "spec": { "containers": [container] } } } });
    let edits = [
        (json!({ "spec": { "replicas": 5 } }), false),
        (with(json!({ "name": "sidecar", "image": "proxy" })), false),
        (with(json!({ "name": "main", "image": "drifted" })), true),
        (json!({ "metadata": { "labels": { "a": null } } }), true),
    ];
    for (edit, is_undone) in edits {
        other.patch(cx, &name, Patch::Strategic(edit.clone())).unwrap();
        assert_eq!([&base, &base].map(is_sent), [is_undone, false], "{edit}");
    }

    let blind = deployments.apply_if_changed(cx, &deployments.informer(), &name, &base);
    assert!(blind.unwrap_err().message().contains("with_managed_fields"));
}
