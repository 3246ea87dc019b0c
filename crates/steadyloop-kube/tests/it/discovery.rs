//! Discovery, from servers with and without its aggregated form.

use serde_json::{Value, json};
use steadyloop_kube::ErrorKind;

use crate::script::{Script, status, virtual_time};

#[test]
fn one_broken_group_does_not_hide_the_others_from_discovery() {
    let ((script, client), (_, cx)) = (Script::with_client(), virtual_time());
    let version =
        |group: &str, it: &str| json!({ "groupVersion": format!("{group}/{it}"), "version": it });
    let serve = |names: &[&str]| {
        let resource =
            |name| json!({ "name": name, "kind": name, "namespaced": true, "verbs": [] });
        script.answer(200, json!({ "resources": names.iter().map(resource).collect::<Vec<_>>() }));
    };
    let versions = [version("shop", "v1"), version("shop", "v2")];
    let groups = json!([
        { "name": "metrics", "versions": [version("metrics", "v1")] },
        { "name": "shop", "versions": versions, "preferredVersion": versions[1] },
    ]);
    script.answer(200, json!({ "groups": groups }));
    serve(&["pods", "pods/log"]);
    script.answer(503, status(503, "ServiceUnavailable"));
    serve(&["carts"]);
    serve(&["carts", "tills"]);
    let found = client.discover(&cx).unwrap();
    let kinds: Vec<_> = found.kinds().map(|kind| (kind.api_version(), kind.plural())).collect();
    assert_eq!(kinds, [("v1", "pods"), ("shop/v2", "carts"), ("shop/v1", "tills")]);
    assert_eq!(found.failures().map(|(name, _)| name).collect::<Vec<_>>(), ["metrics/v1"]);
}

#[test]
fn aggregated_discovery_takes_two_requests_and_a_stale_version_is_a_failure() {
    let ((script, client), (_, cx)) = (Script::with_client(), virtual_time());
    let resource = |plural: &str, scope: &str, verbs: Value| {
        let kind = json!({ "group": "", "version": "", "kind": plural });
        json!({ "resource": plural, "responseKind": kind, "scope": scope, "verbs": verbs })
    };
    let carts = resource("carts", "Namespaced", json!(["list"]));
    let tills = resource("tills", "Cluster", Value::Null);
    let only_subresources = json!({ "resource": "doors", "responseKind": { "kind": "" } });
    let groups = json!([
        { "metadata": { "name": "metrics" }, "versions": [
            { "version": "v1", "freshness": "Stale", "resources": [carts] },
        ] },
        { "metadata": { "name": "shop" }, "versions": [
            { "version": "v2", "freshness": "Current", "resources": [carts, only_subresources] },
            { "version": "v1", "resources": [carts, tills] },
            { "version": "v1beta1" },
        ] },
    ]);
    script.answer(200, json!({ "kind": "APIGroupDiscoveryList", "items": groups }));
    let pods = json!({ "name": "pods", "kind": "Pod", "namespaced": true, "verbs": ["list"] });
    script.answer(200, json!({ "resources": [pods] }));

    let found = client.discover(&cx).unwrap();
    assert_eq!(script.take_calls(), ["GET /apis", "GET /api/v1"]);
    let kinds = found.kinds().map(|kind| (kind.api_version(), kind.plural(), kind.is_namespaced()));
    let expected = [("v1", "pods", true), ("shop/v2", "carts", true), ("shop/v1", "tills", false)];
    assert_eq!(kinds.collect::<Vec<_>>(), expected);
    assert_eq!(found.supporting(&["list"]).count(), 2);
    let failures = found.failures().map(|(name, error)| (name, error.kind()));
    assert_eq!(failures.collect::<Vec<_>>(), [("metrics/v1", ErrorKind::Server)]);
}
