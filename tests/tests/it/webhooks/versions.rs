//! Resources with several versions.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_kube::kube_core::crd::merge_crds;
use steadyloop_kube::transport::http::Request;
use steadyloop_kube::{Client, CustomResourceExt, ObjectKey, WatchEvent};
use steadyloop_tests::eventually;
use steadyloop_webhook::Webhooks;

use super::{backup, bare, key, on_both, v1, v2, v3, webhooks};

on_both!(installing_one_version_keeps_the_others);

fn installing_one_version_keeps_the_others(connect: &dyn Fn() -> Client) {
    let (client, cx) = (connect(), &Context::background());
    let installed = || {
        let name = ObjectKey::cluster(v1::Backup::crd_name());
        let spec = client.api::<CustomResourceDefinition>().get(cx, &name).unwrap().unwrap().spec;
        let mut versions: Vec<_> = (spec.versions.iter())
            .map(|each| format!("{}{}", each.name, if each.storage { "*" } else { "" }))
            .collect();
        versions.sort();
        format!("{} {}", versions.join(" "), spec.conversion.unwrap().strategy)
    };
    client.install_crd::<v1::Backup>(cx).unwrap();
    client.install_crd::<v2::Backup>(cx).unwrap();
    assert_eq!(installed(), "v1 v2* None");
    client.install_crd::<v1::Backup>(cx).unwrap();
    assert_eq!(installed(), "v1 v2* None");
    let newer = merge_crds(vec![v2::Backup::crd(), v3::Backup::crd()], "v3").unwrap();
    client.install_definition(cx, &newer).unwrap();
    assert_eq!(installed(), "v1 v2 v3* None");
    client.install_definition(cx, &webhooks().definitions()[0]).unwrap();
    client.install_crd::<v2::Backup>(cx).unwrap();
    assert_eq!(installed(), "v1* v2 v3 Webhook");
}

on_both!(with_no_conversion_neither_an_old_nor_a_new_replica_loses_a_field);

fn with_no_conversion_neither_an_old_nor_a_new_replica_loses_a_field(connect: &dyn Fn() -> Client) {
    let (client, cx) = (connect(), &Context::background());
    client.install_crd::<v1::Backup>(cx).unwrap();
    client.install_crd::<v2::Backup>(cx).unwrap();
    eventually("the new version is served", || client.api::<v2::Backup>().list(cx).ok());
    for round in ["upgraded", "old-restarted", "new-restarted"] {
        match round {
            "old-restarted" => client.install_crd::<v1::Backup>(cx).unwrap(),
            "new-restarted" => client.install_crd::<v2::Backup>(cx).unwrap(),
            _ => {}
        }
        let [old, new] = ["old", "new"].map(|age| format!("{round}-{age}"));
        let spec = v1::BackupSpec { gigabytes: 1, class: None };
        client.api().create(cx, &v1::Backup::new(&old, spec)).unwrap();
        client.api().create(cx, &backup(&new, 2000)).unwrap();
        let old = client.api::<v1::Backup>().get(cx, &key(&old)).unwrap().unwrap();
        let new = client.api::<v2::Backup>().get(cx, &key(&new)).unwrap().unwrap();
        assert_eq!((old.spec.gigabytes, new.spec.megabytes), (1, 2000));
    }
}

#[test]
fn new_metadata_adds_to_the_original_and_moved_metadata_replaces_it() {
    let webhooks = Webhooks::new("backups", "default").converting(
        |_: v1::Backup| {
            let mut new = backup("db", 0);
            new.metadata.annotations = Some([("added".into(), "yes".into())].into());
            Ok(new)
        },
        |v2::Backup { mut metadata, .. }| {
            metadata.annotations = None;
            Ok(v1::Backup { metadata, spec: v1::BackupSpec { gigabytes: 0, class: None } })
        },
    );
    let cluster = bare().build();
    let convert = |metadata: &Value, from: &str, to: &str| {
        let [from, to] = [from, to].map(|version| format!("example.com/{version}"));
        let object = json!({ "apiVersion": from, "kind": "Backup", "metadata": metadata, "spec": { "gigabytes": 0, "megabytes": 0 } });
        let request = json!({ "uid": "1", "desiredAPIVersion": to, "objects": [object] });
        let review = json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request });
        let (path, body) = ("/convert.backups.example.com", review.to_string());
        let answer = webhooks.answer(path, body.as_bytes(), cluster.client(), cluster.context());
        let mut answer: Value = serde_json::from_slice(answer.body()).unwrap();
        answer["response"]["convertedObjects"][0]["metadata"].take()
    };
    // An object that is being created has no uid yet.
    for mut metadata in [json!({ "name": "db", "uid": "7" }), json!({ "name": "db" })] {
        metadata["labels"] = json!({ "team": "a" });
        let moved: Value = metadata.clone();
        metadata["annotations"] = json!({ "own": "yes" });
        assert_eq!(convert(&metadata, "v2", "v1"), moved);
        let built: Value = convert(&metadata, "v1", "v2");
        metadata["annotations"]["added"] = "yes".into();
        assert_eq!(built, metadata);
    }
}

#[test]
fn gets_lists_and_watches_are_converted_and_keep_their_metadata() {
    let cluster = bare().build();
    cluster.webhooks(&webhooks());
    let (api, cx) = (cluster.client().api::<v3::Backup>(), cluster.context());
    let mut watch = api.watch(cx, "").unwrap();
    let mut labelled = backup("db", 2000);
    labelled.metadata.labels = Some([("team".into(), "a".into())].into());
    cluster.client().api().create(cx, &labelled).unwrap();

    let Some(Ok(WatchEvent::Added(watched))) = watch.next() else { panic!("no event") };
    for seen in [watched, cluster.get("db").unwrap(), cluster.list().remove(0)] {
        assert_eq!(
            (seen.spec.kilobytes, &seen.metadata.labels),
            (2_000_000, &labelled.metadata.labels)
        );
    }

    cluster.patch::<v1::Backup>("db", json!({ "spec": { "gigabytes": i64::MAX } }));
    let why = r#"cannot convert backups.example.com "default/db": it is too large"#;
    assert!(api.get(cx, &key("db")).unwrap_err().message().ends_with(why));
    assert!(watch.next().unwrap().unwrap_err().message().ends_with(why));
    assert!(watch.next().is_none());
    let error = cluster.client().api().apply(cx, &backup("db", 1000)).unwrap_err();
    assert!(error.message().ends_with(why), "{error}");
}

#[test]
fn with_webhooks_off_no_version_is_relabelled_without_a_warning() {
    let cluster = bare().build();
    let (client, cx) = (cluster.client(), cluster.context());
    let mut definition = webhooks().definitions().remove(0);
    client.install_definition(cx, &definition).unwrap();
    cluster.apply(webhooks().manifests());
    cluster.apply(
        "{apiVersion: example.com/v1, kind: Backup, metadata: {name: db}, spec: {gigabytes: 1}}",
    );
    assert_eq!(cluster.get::<v1::Backup>("db").unwrap().spec.class, None);
    let warns = |version: &str| {
        ["/db", "", "?watch=true"].map(|rest| {
            let path = format!("/apis/example.com/{version}/namespaces/default/backups{rest}");
            let response =
                client.transport().stream(cx, Request::get(path).body(Vec::new()).unwrap());
            response.unwrap().headers().contains_key("warning")
        })
    };
    assert_eq!([warns("v1"), warns("v2")], [[false; 3], [true; 3]]);

    definition.spec.versions.iter_mut().for_each(|each| each.storage = each.name == "v2");
    client.install_definition(cx, &definition).unwrap();
    assert_eq!([warns("v1"), warns("v2")], [[true; 3], [true; 3]]);
}
