//! Typed handlers in a test cluster.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use serde_json::{Value, from_value, json};
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_cluster::TestCluster;
use steadyloop_cluster::sim::{Fault, Simulation, ensure};
use steadyloop_kube::{
    Api, CustomResourceExt, Error, ErrorKind, Informer, ObjectKey, Patch, Result,
};
use steadyloop_webhook::{Admission, AdmissionHook, Denial, Webhooks};

use super::{backup, bare, config_map, key, v1, v2, webhooks};

#[test]
fn a_write_in_any_version_is_defaulted_and_validated() {
    let cluster = bare().build();
    cluster.webhooks(&webhooks());
    cluster.apply(json!({
        "apiVersion": "example.com/v2", "kind": "Backup", "metadata": { "name": "db" },
        "spec": { "megabytes": 5000 },
    }));
    let stored = cluster.get::<v1::Backup>("db").unwrap().spec;
    assert_eq!((stored.gigabytes, stored.class.as_deref()), (5, Some("cold")));

    let shrink = Patch::Merge(json!({ "spec": { "megabytes": 1000 } }));
    let error = cluster.client().api::<v2::Backup>().patch(cluster.context(), &key("db"), shrink);
    let error = error.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(
        error.message().ends_with("denied the request: spec.gigabytes: may not shrink"),
        "{error}"
    );
}

#[test]
fn a_patch_keeps_fields_that_the_handlers_type_does_not_know() {
    let cluster = bare().build();
    cluster.webhooks(&webhooks());
    let mut newer = json!(v1::Backup::crd());
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    newer.pointer_mut(fields).unwrap()["zone"] = json!({ "type": "string" });
    cluster.client().install_definition(cluster.context(), &from_value(newer).unwrap()).unwrap();
    cluster.apply(
        "{apiVersion: example.com/v1, kind: Backup, metadata: {name: db}, spec: {gigabytes: 1, zone: a}}",
    );
    let api = cluster.client().api::<v1::Backup>();
    let stored = api.patch(cluster.context(), &key("db"), Patch::Merge(json!({}))).unwrap();
    let expected = json!({ "gigabytes": 1, "zone": "a", "class": "cold" });
    assert_eq!(stored.decode::<Value>().unwrap()["spec"], expected);
}

fn misbehave(map: &ConfigMap, admission: &Admission<'_, ConfigMap>) -> Result<(), Denial> {
    match map.metadata.name.as_deref().unwrap() {
        "panics" => panic!("a secret"),
        "sleeps" => Ok(admission.context().sleep(Duration::from_secs(3600))?),
        "denies" => Err(Denial::forbidden("not today")),
        name => match admission.client().api::<Secret>().get(admission.context(), &key(name))? {
            Some(_) => Ok(()),
            None => Denial::check_fields([("a", "is wrong"), ("b", "is too")]),
        },
    }
}

/// The refusal, or nothing.
fn create(cluster: &TestCluster, name: &str) -> String {
    let map: ConfigMap = from_value(config_map(name, json!({}))).unwrap();
    let refusal = cluster.client().api().create(cluster.context(), &map).err();
    let describe = |error: Error| format!("{} {}", error.status().unwrap().code, error.message());
    refusal.map(describe).unwrap_or_default()
}

#[test]
fn a_panic_or_an_overrun_refuses_the_write() {
    let cluster = bare().build();
    cluster.webhooks(&Webhooks::new("policy", "policy-system").validating(misbehave));
    let denied = r#"admission webhook "validate.v1.configmaps" denied the request"#;
    assert_eq!(create(&cluster, "panics"), format!("500 {denied}: the handler panicked"));
    assert_eq!(create(&cluster, "denies"), format!("403 {denied}: not today"));
    assert_eq!(create(&cluster, "reads"), format!("422 {denied}: a: is wrong; b: is too"));
    let began = cluster.context().now();
    assert!(create(&cluster, "sleeps").contains("deadline exceeded"));
    assert_eq!(cluster.context().now() - began, Duration::from_secs(10));

    cluster.apply("{apiVersion: v1, kind: Secret, metadata: {name: reads}}");
    assert_eq!(create(&cluster, "reads"), "");
    cluster.apply(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: denies, namespace: policy-system}}",
    );
    cluster.delete::<Service>("policy-system/policy");
    assert!(create(&cluster, "any").contains(r#"service "policy" not found"#));
}

#[test]
fn a_hook_that_fails_open_refuses_only_by_its_verdict() {
    let cluster = bare().build();
    let hook = AdmissionHook::validating(misbehave).fail_open();
    cluster.webhooks(&Webhooks::new("policy", "policy-system").with(hook));
    assert_eq!([create(&cluster, "panics"), create(&cluster, "sleeps")], ["", ""]);
    assert!(create(&cluster, "denies").starts_with("403"));
}

#[test]
fn a_deletion_can_be_refused() {
    let cluster = bare().build();
    let hook = AdmissionHook::validating_deletion(misbehave);
    cluster.webhooks(&Webhooks::new("policy", "policy-system").with(hook));
    assert_eq!(create(&cluster, "denies"), "");
    let deleted = cluster.client().api::<ConfigMap>().delete(cluster.context(), &key("denies"));
    assert_eq!(deleted.unwrap_err().kind(), ErrorKind::Forbidden);
}

#[test]
fn a_bad_request_is_refused_and_says_why() {
    let cluster = bare().build();
    let answer = |path: &str, body: &[u8]| {
        let response = webhooks().answer(path, body, cluster.client(), cluster.context());
        format!("{} {}", response.status().as_u16(), String::from_utf8_lossy(response.body()))
    };
    let review = |kind: &str, object: Value| {
        let kind = json!({ "group": "example.com", "version": "v1", "kind": kind });
        let request = json!({ "uid": "1", "kind": kind, "object": object });
        json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request })
    };
    let mistyped = json!({ "kind": "Backup", "metadata": {}, "spec": { "gigabytes": "many" } });
    let cases: [(Vec<u8>, &str); 7] = [
        (b"".into(), "400 expected the AdmissionReview"),
        (b"{}".into(), "400 expected the AdmissionReview"),
        (vec![b'['; 100_000], "400 expected the AdmissionReview"),
        (vec![b' '; 8 << 20], "413 a review may have"),
        (
            review("Pod", json!({})).to_string().into(),
            "this webhook is for Backup of example.com/v1",
        ),
        (review("Backup", json!(7)).to_string().into(), r#""allowed":false"#),
        (review("Backup", mistyped).to_string().into(), "cannot read the Backup: spec.gigabytes"),
    ];
    for (body, expected) in cases {
        let got = answer("/default.v1.backups.example.com", &body);
        assert!(got.contains(expected), "{got}");
    }
    assert!(answer("/other", b"{}").starts_with("404"));

    for object in [json!(null), json!([]), json!({ "apiVersion": "example.com/v1", "metadata": 1 })]
    {
        let request =
            json!({ "uid": "1", "desiredAPIVersion": "example.com/v2", "objects": [object] });
        let review = json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request });
        let got = answer("/convert.backups.example.com", review.to_string().as_bytes());
        assert!(got.contains(r#""status":"Failure""#), "{got}");
    }
}

/// Makes a Backup for each ConfigMap, in a version that is not the stored one.
struct Planner {
    maps: Informer<ConfigMap>,
    backups: Informer<v2::Backup>,
    api: Api<v2::Backup>,
}

impl Controller for Planner {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.maps.keys()).with(self.backups.keys())
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        if self.maps.get(key)?.is_some() && self.backups.get(key)?.is_none() {
            self.api.create(cx, &backup(key.name(), 3000))?;
        }
        Ok(Action::Done)
    }
}

fn planning(webhooks: Webhooks) -> Simulation<'static> {
    Simulation::new(move |sim| {
        let cluster = bare().build_within(sim);
        cluster.webhooks(&webhooks);
        cluster.controller("planner", |client| Planner {
            maps: client.informer(),
            backups: client.informer(),
            api: client.api(),
        });
        cluster.always("every Backup has a class", |cluster| {
            ensure!(cluster.list::<v1::Backup>().iter().all(|backup| backup.spec.class.is_some()));
            Ok(())
        });
        cluster.apply(["a", "b"].map(|name| config_map(name, json!({}))));
        cluster.settle();
        let sizes = cluster.list::<v1::Backup>().into_iter().map(|backup| backup.spec.gigabytes);
        assert_eq!(Vec::from_iter(sizes), [3, 3]);
    })
}

#[test]
fn handlers_hold_under_faults() {
    planning(webhooks()).seeds(0..40).check();
}

#[test]
fn faults_expose_a_default_that_fails_open() {
    let hook = AdmissionHook::defaulting(|backup: &mut v1::Backup, _| {
        backup.spec.class = Some("cold".into());
        Ok(())
    });
    let failure =
        planning(super::conversions().with(hook.fail_open())).seeds(0..500).run().unwrap_err();
    assert_eq!(failure.faults(), [Fault::FailedRead], "{failure}");
}
