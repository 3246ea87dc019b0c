//! Bad input gets an error, never a panic, and leaves the store readable.

use serde_json::{Value, json};
use steadyloop::Random;
use steadyloop_store::{MAX_BODY_BYTES, Resource, Store};

use crate::rest::{MAPS, Rest, config_map, decode, options};

const JSON_PATCH: &str = "application/json-patch+json";
const PATCHES: [&str; 3] = [
    "application/merge-patch+json",
    "application/strategic-merge-patch+json",
    "application/apply-patch+yaml",
];

#[test]
fn size_and_nesting_have_limits() {
    let store = Store::new(options());
    let code = |method, path: &str, media_type, body: String| {
        store.raw(method, path, media_type, body.into()).status().as_u16()
    };
    let revisions = "/apis/apps/v1/namespaces/default/controllerrevisions";
    let holding = |data: String| format!(r#"{{"metadata":{{"generateName":"a"}},"data":{data}}}"#);
    let nested = |levels: usize| format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
    assert_eq!(code("POST", MAPS, "", " ".repeat(MAX_BODY_BYTES + 1)), 413);
    assert_eq!(code("POST", revisions, "", holding(format!("{:?}", "x".repeat(2 << 20)))), 413);
    assert_eq!(code("POST", revisions, "", holding(nested(100_000))), 400);
    assert_eq!(code("POST", revisions, "", holding(nested(100))), 400);
    assert_eq!(code("POST", revisions, "", holding(nested(99))), 201);
    store.get(revisions);
    let containers = vec!["{}"; 200_000].join(",");
    let pod = format!(r#"{{"metadata":{{"name":"a"}},"spec":{{"containers":[{containers}]}}}}"#);
    assert_eq!(code("POST", "/api/v1/namespaces/default/pods", "", pod), 413);

    store.ok("POST", MAPS, &config_map("a"));
    let repeated = |operation: Value| Value::from(vec![operation; 5000]).to_string();
    let doubling = repeated(json!({ "op": "copy", "from": "", "path": "/metadata/labels/copy" }));
    assert_eq!(code("PATCH", &format!("{MAPS}/a"), JSON_PATCH, doubling), 413);
}

#[test]
fn a_small_request_cannot_ask_for_much_work_or_a_huge_answer() {
    let store = Store::new(options());
    let one = "/apis/apps/v1/namespaces/default/controllerrevisions/a";
    let patch = |path: &str, media_type, body: Value| {
        let (code, status) = decode(store.raw("PATCH", path, media_type, body.to_string().into()));
        assert!(code < 300 || status.to_string().len() < 1 << 20);
        (code, status["message"].as_str().unwrap_or_default().to_owned())
    };
    let long =
        json!({ "apiVersion": "apps/v1", "kind": "ControllerRevision", "data": vec![0; 50_000] });
    assert_eq!(patch(&format!("{one}?fieldManager=a"), PATCHES[2], long).0, 201);
    let removals = vec![json!({ "op": "remove", "path": "/data/0" }); 1000];
    let (code, message) = patch(one, JSON_PATCH, removals.into());
    assert_eq!((code, &*message), (413, "a patch may shift 10000000 items of lists in all"));

    let name = "k".repeat(100_000);
    let any = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let lists = json!({ "type": "object", "additionalProperties": { "type": "array", "items": { "type": "string", "enum": [name] } } });
    let schema = json!({ "type": "object", "properties": { "any": any, "lists": lists } });
    let version = json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema } });
    let names = json!({ "plural": "boxes", "kind": "Box" });
    let spec =
        json!({ "group": "a.io", "scope": "Cluster", "names": names, "versions": [version] });
    let definition = json!({ "metadata": { "name": "boxes.a.io" }, "spec": spec });
    store.ok("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
    let apply = |manager: &str, field: &str, inner: Value| {
        let body = json!({ "apiVersion": "a.io/v1", "kind": "Box", field: { &name: inner } });
        patch(&format!("/apis/a.io/v1/boxes/a?fieldManager={manager}"), PATCHES[2], body)
    };
    assert_eq!(apply("a", "lists", vec!["other"; 200].into()).0, 422);
    let fields = |value: u8| (0..1000).map(|key| (key.to_string(), value)).collect();
    assert_eq!(apply("a", "any", fields(1)).0, 201);
    assert!(apply("b", "any", fields(2)).1.starts_with("Apply failed with 1000 conflicts: "));
}

#[test]
fn a_field_selector_finds_any_name_that_is_escaped() {
    let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    let (store, random) = (Store::new(options()), Random::seeded(1));
    for _ in 0..200 {
        let name: String =
            (0..=random.below(4)).map(|_| ['a', ',', '=', '\\', '!'][random.below(5)]).collect();
        store.send("POST", roles, &json!({ "metadata": { "name": name } }));
        let escaped = name.replace('\\', "%5C%5C").replace(',', "%5C,").replace('=', "%5C=");
        let found = store.get(&format!("{roles}?fieldSelector=metadata.name={escaped}"));
        assert!(
            matches!(&found["items"].as_array().unwrap()[..], [it] if it["metadata"]["name"] == name),
            "{name}"
        );
    }
}

#[test]
fn a_list_item_with_an_unknown_directive_is_refused_and_not_dropped() {
    let store = Store::new(options());
    let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1" });
    store.ok("POST", MAPS, &json!({ "metadata": { "name": "a", "ownerReferences": [owner] } }));
    let patch = json!({ "metadata": { "ownerReferences": [{ "uid": "1", "$patch": "remove" }] } });
    let answer = store.raw("PATCH", &format!("{MAPS}/a"), PATCHES[1], patch.to_string().into());
    assert_eq!(decode(answer).1["message"], r#"unknown patch type: "remove""#);
}

#[test]
fn an_applied_null_is_a_value_where_no_schema_says_otherwise() {
    let store = Store::new(options());
    let definition = json!({
        "metadata": { "name": "boxes.a.io" },
        "spec": {
            "group": "a.io", "scope": "Cluster", "names": { "plural": "boxes", "kind": "Box" },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": {
                "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true },
            }}],
        },
    });
    store.ok("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
    for values in [json!({ "a": 1 }), json!({ "a": 1, "b": null })] {
        let body = json!({ "apiVersion": "a.io/v1", "kind": "Box", "values": values }).to_string();
        let answer =
            store.raw("PATCH", "/apis/a.io/v1/boxes/a?fieldManager=a", PATCHES[2], body.into());
        assert_eq!(decode(answer).1["values"], values);
    }
}

#[test]
fn a_field_name_cannot_break_out_of_its_warning() {
    let body = json!({ "metadata": { "name": "a" }, "x\"\r\nSet-Cookie: é": 1 });
    let answer = Store::new(options()).raw("POST", MAPS, "", body.to_string().into());
    assert_eq!(
        answer.headers()["warning"],
        r#"299 - "unknown field \"x\\\"\\r\\nSet-Cookie: ?\"""#
    );
}

#[test]
fn a_refusal_never_repeats_a_secret() {
    let store = Store::new(options());
    for data in [json!({ "bad key": "aHVudGVyMg==" }), json!({ "key": "hunter2!" })] {
        let body = json!({ "metadata": { "name": "a" }, "data": data });
        let (code, status) = store.send("POST", "/api/v1/namespaces/default/secrets", &body);
        let text = status.to_string();
        assert!(code >= 400 && !text.contains("hunter2") && !text.contains("aHVudGVy"), "{text}");
    }
}

/// A value that mostly follows an OpenAPI schema.
fn generate(schema: &Value, random: &Random, depth: usize) -> Value {
    let pick = |choices: &Value| {
        let choices = choices.as_array().unwrap();
        choices[random.below(choices.len())].clone()
    };
    if random.below(40) == 0 {
        let directives = json!([{ "$patch": "delete" }, { "$patch": "replace", "$retainKeys": 1 }]);
        return pick(
            &json!([null, [], {}, [null], [[]], 1e30, u64::MAX, "x", true, directives, { "$setElementOrder/name": [1] }]),
        );
    }
    let inner = |schema| generate(schema, random, depth + 1);
    match schema["type"].as_str().unwrap_or_default() {
        _ if schema["enum"].is_array() => pick(&schema["enum"]),
        "object" if schema["properties"].is_object() => {
            let fields = schema["properties"].as_object().unwrap();
            let rarity = 1 + fields.len() * depth / 8;
            let chosen = fields.iter().filter(|_| depth < 8 && random.below(rarity) == 0);
            chosen.map(|(name, field)| (name.clone(), inner(field))).collect()
        }
        "object" => json!({ "cpu": inner(&schema["additionalProperties"]) }),
        "array" => (0..random.below(3)).map(|_| inner(&schema["items"])).collect(),
        "boolean" => pick(&json!([true, false])),
        "integer" if schema["format"] == "int64" => pick(&json!([0, 1, i64::MAX, i64::MIN])),
        "integer" | "number" => pick(&json!([0, 1, 80, -1, i32::MAX])),
        _ if schema["format"] == "date-time" => {
            pick(&json!(["9999-01-01T00:00:00Z", "0001-01-01T00:00:00Z"]))
        }
        "string" if schema["format"] == "byte" => "eA==".into(),
        "string" => pick(&json!(["a", "a", "a.io/b", "", "None", "10.96.0.5", "é"])),
        _ => pick(&json!([1, "1", "9E"])),
    }
}

/// Enough for each kind with rules of its own to be accepted, so that patches reach further.
fn sound(resource: &Resource) -> Value {
    let restart = if resource.api_version() == "batch/v1" { "Never" } else { "Always" };
    let pod = json!({ "restartPolicy": restart, "containers": [{ "name": "a", "image": "a" }] });
    let template = json!({ "metadata": { "labels": { "a": "a" } }, "spec": pod });
    let spec = match resource.kind() {
        "Pod" => pod,
        "Job" | "ReplicationController" => json!({ "template": template }),
        "CronJob" => {
            json!({ "schedule": "@daily", "jobTemplate": { "spec": { "template": template } } })
        }
        "Service" => json!({ "ports": [{ "port": 80 }] }),
        "HorizontalPodAutoscaler" => {
            json!({ "maxReplicas": 1, "scaleTargetRef": { "apiVersion": "a.io/v1", "kind": "A", "name": "a" } })
        }
        _ => json!({ "selector": { "matchLabels": { "a": "a" } }, "template": template }),
    };
    json!({ "metadata": { "name": "a" }, "spec": spec })
}

#[test]
fn no_generated_request_panics_or_spoils_what_is_stored() {
    let rounds = std::env::var("STEADYLOOP_ROUNDS").map_or(40, |text| text.parse().unwrap());
    let (random, mut accepted) = (Random::seeded(1), 0);
    for resource in Store::new(options()).resources() {
        let (store, schema) = (Store::new(options()), resource.openapi());
        let root = if resource.api_version() == "v1" { "api" } else { "apis" };
        let namespace = if resource.is_namespaced() { "namespaces/default/" } else { "" };
        let all = format!("/{root}/{}/{namespace}{}", resource.api_version(), resource.plural());
        let parts: Vec<_> = ["", "", ""].into_iter().chain(resource.subresources()).collect();
        let listed = if resource.kind().ends_with("Review") { 405 } else { 200 };
        for _ in 0..rounds {
            store.send("POST", &all, &sound(&resource));
            let mut body = generate(&schema, &random, 0);
            if body.is_object() {
                (body["apiVersion"], body["kind"]) =
                    (resource.api_version().into(), resource.kind().into());
            }
            if body.is_object() && random.below(4) > 0 {
                body["metadata"] = json!({ "name": "a" });
            }
            let one = format!(
                "{all}/a/{}?fieldManager={}",
                parts[random.below(parts.len())],
                random.below(3)
            );
            let (method, path, media_type) = match random.below(8) {
                0 => ("POST", &one, ""),
                1 => ("PUT", &one, ""),
                2 => ("DELETE", &one, ""),
                3 => ("POST", &all, ""),
                _ => ("PATCH", &one, PATCHES[random.below(PATCHES.len())]),
            };
            let (code, answer) =
                decode(store.raw(method, path, media_type, body.to_string().into()));
            // A real server gives some mistakes of a client a 500 that has no reason.
            assert!(code < 500 || code == 500 && answer["reason"].is_null(), "{answer}");
            accepted += usize::from(code < 300);
            assert_eq!(
                decode(store.raw("GET", &all, "application/json;as=Table", Vec::new())).0,
                listed
            );
        }
    }
    assert!(accepted > rounds * 5, "only {accepted} requests were accepted");
}

#[test]
fn a_long_value_is_not_copied_or_read_again_for_each_item_of_a_list() {
    let (store, long) = (Store::new(options()), "0".repeat(1 << 20));
    let spread = json!({
        "maxSkew": 1, "topologyKey": "a", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {}, "matchLabelKeys": vec!["a"; 100_000],
    });
    let spec = json!({ "containers": [{ "name": "a", "image": "a" }], "topologySpreadConstraints": [spread] });
    let pod = json!({ "metadata": { "name": "a", "labels": { "a": long } }, "spec": spec });
    assert_eq!(store.send("POST", "/api/v1/namespaces/default/pods", &pod).0, 422);

    let block =
        json!({ "cidr": format!("10.0.0.0/{long}x"), "except": vec!["10.0.0.0/9"; 100_000] });
    let spec = json!({ "podSelector": {}, "ingress": [{ "from": [{ "ipBlock": block }] }] });
    let policies = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";
    let policy = json!({ "metadata": { "name": "a" }, "spec": spec });
    assert_eq!(store.send("POST", policies, &policy).0, 422);
}

#[test]
fn a_refused_url_is_not_quoted_with_its_secret() {
    let store = Store::new(options());
    for url in ["https://ada:hunter2@a.test", "ada:hunter2@a.test", "https://a.test?token=hunter2"]
    {
        let webhook = json!({
            "name": "a.b.test", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": { "url": url },
        });
        let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
        let (code, status) = store.send(
            "POST",
            path,
            &json!({ "metadata": { "name": "a" }, "webhooks": [webhook] }),
        );
        assert!(code == 422 && !status.to_string().contains("hunter2"), "{status}");
    }
}

#[test]
fn a_token_replays_with_its_seed_and_cannot_be_signed_with_no_key() {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    use hmac::{Hmac, KeyInit, Mac};

    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    let [(store, token), (_, replayed)] = [(); 2].map(|()| {
        let store = Store::new(options());
        store.ok("POST", accounts, &json!({ "metadata": { "name": "a" } }));
        let issued = store.ok("POST", &format!("{accounts}/a/token"), &json!({ "spec": {} }));
        (store, issued["status"]["token"].as_str().unwrap().to_owned())
    });
    assert_eq!(token, replayed);
    let claims = token.rsplit_once('.').unwrap().0;
    let keyless =
        Hmac::<sha2::Sha256>::new_from_slice(&[]).unwrap().chain_update(claims).finalize();
    let forged = format!("{claims}.{}", BASE64_URL_SAFE_NO_PAD.encode(keyless.into_bytes()));
    for store in [store.copy_in_memory(), store] {
        assert!(store.authenticate(&token).is_some() && store.authenticate(&forged).is_none());
    }
}
