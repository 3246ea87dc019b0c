//! Deletions beside a custom kind whose conversion webhook is down, and one that is not served.

use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_cluster::StockControllers;
use steadyloop_kube::{Client, Delete, DynamicObject, Kind, ObjectKey, Patch, Propagation};
use steadyloop_tests::{Stage, eventually, free_port};

use super::Contest;
use crate::control_plane::{condition, shop_definition};

const CONTROLLERS: &[&str] = &["garbage-collector-controller", "namespace-controller"];

#[test]
#[ignore = "needs a real control plane"]
fn under_both_programs_a_broken_conversion_webhook_holds_up_only_its_namespace() {
    let contest = Contest::start(CONTROLLERS);
    let client = contest.plane.client();
    let mut definition = shop_definition();
    define(&client, &definition);
    let stages = ["theirs", "ours"].map(|name| Stage::new(&client, &Context::background(), name));
    for stage in &stages {
        open_shop(&client, stage);
    }
    let mut preferred = definition["spec"]["versions"][0].clone();
    preferred["name"] = json!("v2");
    preferred["storage"] = json!(false);
    definition["spec"]["versions"].as_array_mut().unwrap().push(preferred);
    let nowhere = json!({ "url": format!("https://127.0.0.1:{}", free_port()) });
    let webhook = json!({ "conversionReviewVersions": ["v1"], "clientConfig": nowhere });
    definition["spec"]["conversion"] = json!({ "strategy": "Webhook", "webhook": webhook });
    define(&client, &definition);
    eventually("the second version is preferred", || {
        client.discover_kind(&Context::background(), "example.com/v2", "Shop").ok()
    });

    let play = |stage: &Stage| {
        stage.create("configmaps", json!({ "metadata": { "name": "owner" } }));
        stage.create("secrets", owned_by("child", &stage.get("configmaps", "owner")));
        stage.delete_with(
            "configmaps",
            "owner",
            &Delete::new().propagation(Propagation::Foreground),
        );
        eventually("the owner and its dependent are gone", || {
            (stage.list("configmaps").is_empty() && stage.list("secrets").is_empty()).then_some(())
        });
        stage.delete("namespaces", stage.namespace());
        eventually("the namespace says what it waits for", || {
            let namespace = stage.get("namespaces", stage.namespace());
            assert!(namespace.is_object(), "it did not wait");
            let failure = condition(&namespace, "NamespaceDeletionContentFailure");
            (failure["status"] == "True").then(|| failure["message"].to_string())
        })
    };
    let turn = contest.their_turn(&[]);
    play(&stages[0]);
    drop(turn);
    let _turn = contest.our_turn(StockControllers::new());
    let message = play(&stages[1]);
    assert!(message.contains("shops.example.com"), "{message}");
}

#[test]
#[ignore = "needs a real control plane"]
fn dependents_outlive_an_unserved_kind_and_go_with_its_definition() {
    let contest = Contest::start(CONTROLLERS);
    let client = contest.plane.client();
    let stage = Stage::new(&client, &Context::background(), "default");
    let mut definition = shop_definition();
    define(&client, &definition);
    let shop = open_shop(&client, &stage);
    let _turn = contest.our_turn(StockControllers::new());
    // The reference to a missing owner is removed once the collector has judged both owners.
    let is_kept = |name: &str| {
        let mut child = owned_by(name, &shop);
        let missing = json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": "a" });
        child["metadata"]["ownerReferences"].as_array_mut().unwrap().push(missing);
        stage.create("secrets", child);
        eventually("the dependent is judged", || {
            let child = stage.get("secrets", name);
            child["metadata"]["ownerReferences"][1].is_null().then(|| child.is_object())
        })
    };
    assert!(is_kept("while-served"));

    definition["spec"]["versions"][0]["served"] = json!(false);
    define(&client, &definition);
    // A secret that is made as the kind goes may still be judged by the cache.
    for name in ["first", "second", "third"] {
        assert!(is_kept(name));
    }

    definition["spec"]["versions"][0]["served"] = json!(true);
    define(&client, &definition);
    eventually("the kind is served", || shops(&client, &stage).list(&Context::background()).ok());
    assert!(is_kept("served-again"));
    contest.plane.kubectl(&["delete", "crd", "shops.example.com"]);
    eventually("the dependents are gone", || stage.list("secrets").is_empty().then_some(()));
}

fn define(client: &Client, definition: &Value) {
    let plural = "customresourcedefinitions";
    let kind = Kind::cluster("apiextensions.k8s.io/v1", "CustomResourceDefinition", plural);
    let key = ObjectKey::cluster("shops.example.com");
    let patch = Patch::Apply(definition.clone());
    client.dynamic::<DynamicObject>(&kind).patch(&Context::background(), &key, patch).unwrap();
}

fn shops(client: &Client, stage: &Stage) -> steadyloop_kube::Api<DynamicObject> {
    client.dynamic(&Kind::namespaced("example.com/v1", "Shop", "shops")).within(stage.namespace())
}

fn open_shop(client: &Client, stage: &Stage) -> Value {
    let shop =
        json!({ "apiVersion": "example.com/v1", "kind": "Shop", "metadata": { "name": "corner" } });
    let shop = serde_json::from_value(shop).unwrap();
    eventually("the shop is stored", || {
        shops(client, stage).create(&Context::background(), &shop).ok()?.decode().ok()
    })
}

fn owned_by(name: &str, owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "blockOwnerDeletion": true,
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    });
    json!({ "metadata": { "name": name, "ownerReferences": [reference] } })
}
