//! The embedded store calls admission webhooks as a real server does.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::ByteString;
use serde_json::{Value, from_slice, json};
use steadyloop::{Context, Manager};
use steadyloop_cluster::Cluster;
use steadyloop_http::{Identity, Server};
use steadyloop_kube::Client;
use steadyloop_kube::transport::http::{Request, Response};
use steadyloop_tests::{Authority, Running, eventually, free_port};

use super::{apply, config_map, on_both};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// A webhook server whose paths say what it does, and a client that reports what it was asked.
struct Bench {
    client: Client,
    authority: ByteString,
    port: u16,
    reviews: Arc<Mutex<Vec<(String, Value)>>>,
    _running: Running,
}

impl Bench {
    fn start(client: Client) -> Self {
        let authority = Authority::generate();
        let issued = authority.issue_for(&["127.0.0.1", "hooks.default.svc"]);
        let identity = Identity::from_pem(issued.pem.as_bytes(), issued.key.as_bytes()).unwrap();
        let server = Server::bind("127.0.0.1:0").unwrap().tls(identity);
        let (port, reviews) = (server.local_addr().port(), Arc::<Mutex<Vec<_>>>::default());
        let (seen, own_client) = (Arc::clone(&reviews), client.clone());
        let manager = Manager::new().task("webhook", move |cx| {
            server.serve(cx.stop(), |request, cx| {
                let mut review: Value = from_slice(request.body()).unwrap();
                let (action, asked) = (&request.uri().path()[1..], review["request"].take());
                seen.lock().unwrap().push((action.to_owned(), asked.clone()));
                review["response"] = json!({ "uid": asked["uid"], "allowed": true });
                act(action, &asked, &mut review["response"], &own_client, cx);
                let response = Response::builder().header("content-type", "application/json");
                response.body(review.to_string().into()).unwrap()
            })
        });
        let authority = ByteString(authority.pem().into());
        Self { client, authority, port, reviews, _running: Running::start(manager) }
    }

    /// Replaces a configuration with one webhook for each action and its settings, and waits until
    /// it is in force. A real server needs a moment.
    fn configure(&self, phase: &str, hooks: &[(&str, Value)]) {
        let mark = format!("mark{}", free_port());
        let marker = (&*mark, json!({ "objectSelector": { "matchLabels": { "mark": "yes" } } }));
        let hook = |(number, (action, settings)): (usize, &(&str, Value))| {
            let url = format!("https://127.0.0.1:{}/{action}", self.port);
            let mut hook = json!({
                "name": format!("{action}.{number}.example.com"), "sideEffects": "None",
                "admissionReviewVersions": ["v1"], "rules": rules("", "v1", "configmaps", "*"),
                "clientConfig": { "url": url, "caBundle": self.authority },
                "objectSelector": { "matchLabels": { "case": "yes" } },
            });
            hook.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
            hook
        };
        let hooks: Value = [&marker].into_iter().chain(hooks).enumerate().map(hook).collect();
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{phase}WebhookConfiguration"),
            "metadata": { "name": "bench" }, "webhooks": hooks,
        });
        apply(&self.client, &configuration).unwrap();
        eventually("the configuration is in force", || {
            self.send(
                "POST",
                &format!("{MAPS}?dryRun=All"),
                config_map("mark", json!({ "mark": "yes" })),
            );
            self.calls().contains(&mark).then_some(())
        });
    }

    fn send(&self, method: &str, path: &str, body: Value) -> Response<Value> {
        let kind =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header("content-type", kind);
        let request = request.body(body.to_string().into_bytes()).unwrap();
        let response = self.client.transport().send(&Context::background(), request).unwrap();
        response.map(|body| from_slice(&body).unwrap())
    }

    fn try_out(&self) -> Response<Value> {
        self.send("POST", &format!("{MAPS}?dryRun=All"), config_map("a", json!({ "case": "yes" })))
    }

    fn take_reviews(&self) -> Vec<(String, Value)> {
        std::mem::take(&mut *self.reviews.lock().unwrap())
    }

    fn calls(&self) -> String {
        Vec::from_iter(self.take_reviews().into_iter().map(|(action, _)| action)).join(" ")
    }

    /// Each review since the last look, as `OPERATION Kind/version resource/subresource namespace/name`.
    fn summary(&self) -> String {
        let line = |(_, review): (String, Value)| {
            let text = |path: &str| {
                review.pointer(path).and_then(Value::as_str).unwrap_or_default().to_owned()
            };
            let paths = [
                "/operation",
                "/kind/kind",
                "/kind/version",
                "/resource/resource",
                "/subResource",
                "/namespace",
                "/name",
            ];
            let [operation, kind, version, resource, subresource, namespace, name] =
                paths.map(text);
            let has = |field: &str| if review[field].is_null() { "-" } else { "+" };
            let (new, old) = (has("object"), has("oldObject"));
            format!(
                "{operation} {kind}/{version} {resource}/{subresource} {namespace}/{name} {new}new {old}old"
            )
        };
        Vec::from_iter(self.take_reviews().into_iter().map(line)).join("\n")
    }
}

fn act(action: &str, asked: &Value, response: &mut Value, client: &Client, cx: &Context) {
    let mut patch = |path: &str, value: Value| {
        let patch = json!([{ "op": "add", "path": path, "value": value }]);
        response["patch"] = json!(ByteString(patch.to_string().into()));
        response["patchType"] = "JSONPatch".into();
    };
    match action.split_once('-').unwrap_or((action, "")) {
        ("label", name) => patch(&format!("/metadata/labels/{name}"), json!("set")),
        ("unknown", _) => patch("/unknown", json!(1)),
        ("misplace", _) => patch("/no/such/place", json!(1)),
        ("replicas", _) => patch("/spec/replicas", json!(7)),
        ("warn", _) => response["warnings"] = json!(["careful"]),
        ("forget", _) => response["uid"] = "another".into(),
        ("sleep", _) => drop(cx.sleep(Duration::from_secs(20))),
        ("write", _)
            if asked["oldObject"]["data"].is_null() && asked["object"]["data"]["by"] == "test" =>
        {
            let mut same = config_map("a", json!({}));
            same["data"] = json!({ "also": "webhook" });
            apply(client, &same).unwrap();
        }
        ("deny", code) => {
            response["allowed"] = false.into();
            if let Ok(code) = code.parse::<u16>() {
                response["status"] = json!({ "code": code, "message": "no" });
            }
        }
        _ => {}
    }
}

fn rules(group: &str, version: &str, resource: &str, operation: &str) -> Value {
    json!([{ "apiGroups": [group], "apiVersions": [version], "resources": [resource], "operations": [operation] }])
}

fn refusal(response: Response<Value>) -> String {
    format!(
        "{} {}",
        response.status().as_u16(),
        response.body()["message"].as_str().unwrap_or_default()
    )
}

on_both!(calls_follow_their_configuration);

fn calls_follow_their_configuration(connect: &dyn Fn() -> Client) {
    let bench = Bench::start(connect());
    rules_and_selectors(&bench);
    subresources_and_versions(&bench);
    refusals_and_failures(&bench);
    mutation(&bench);
}

fn rules_and_selectors(bench: &Bench) {
    let namespaces = |name: &str| json!({ "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": name } } });
    let mut clustered = rules("*", "*", "*", "*");
    clustered[0]["scope"] = "Cluster".into();
    bench.configure(
        "Validating",
        &[
            ("here", namespaces("default")),
            ("elsewhere", namespaces("kube-system")),
            ("secrets", json!({ "rules": rules("", "v1", "secrets", "*") })),
            ("connects", json!({ "rules": rules("*", "*", "*", "CONNECT") })),
            ("clustered", json!({ "rules": clustered })),
        ],
    );
    assert_eq!(bench.try_out().status(), 201);
    let reviews = bench.take_reviews();
    let [(action, review)] = &reviews[..] else { panic!("{reviews:?}") };
    assert_eq!((&**action, &review["dryRun"]), ("here", &json!(true)));
    assert_eq!(
        (&review["options"]["kind"], &review["options"]["dryRun"]),
        (&json!("CreateOptions"), &json!(["All"]))
    );

    let one = &format!("{MAPS}/a");
    bench.send("POST", MAPS, config_map("a", json!({ "case": "yes" })));
    for case in ["yes", "no", "never", "yes"] {
        bench.send("PATCH", one, json!({ "metadata": { "labels": { "case": case } } }));
    }
    bench.send("DELETE", one, json!({}));
    let update = "UPDATE ConfigMap/v1 configmaps/ default/a +new +old\n".repeat(3);
    let expected = format!(
        "CREATE ConfigMap/v1 configmaps/ default/a +new -old\n{update}\
         DELETE ConfigMap/v1 configmaps/ default/a -new +old"
    );
    assert_eq!(bench.summary(), expected);

    bench.send(
        "POST",
        "/api/v1/namespaces",
        json!({ "metadata": { "name": "n", "labels": { "case": "yes" } } }),
    );
    assert_eq!(bench.summary(), "CREATE Namespace/v1 namespaces/ n/n +new -old");
}

fn subresources_and_versions(bench: &Bench) {
    let all = |rules: Value| json!({ "rules": rules, "objectSelector": {} });
    let mut exact = all(rules("autoscaling", "v2", "*", "*"));
    exact["matchPolicy"] = "Exact".into();
    bench.configure(
        "Validating",
        &[
            ("parts", all(rules("*", "*", "pods/*", "CREATE"))),
            ("status", all(rules("apps", "v1", "*/status", "*"))),
            ("equivalent", all(rules("autoscaling", "v2", "*", "*"))),
            ("exact", exact),
        ],
    );
    bench.configure(
        "Mutating",
        &[("replicas", all(rules("apps", "v1", "replicasets/scale", "UPDATE")))],
    );
    let (labels, spec) =
        (json!({ "a": "b" }), json!({ "containers": [{ "name": "c", "image": "i" }] }));
    let template = json!({ "metadata": { "labels": labels }, "spec": spec });
    let named = |spec: Value| json!({ "metadata": { "name": "a" }, "spec": spec });
    let (sets, pods) =
        ("/apis/apps/v1/namespaces/default/replicasets", "/api/v1/namespaces/default/pods");
    bench.send(
        "POST",
        sets,
        named(json!({ "selector": { "matchLabels": labels }, "template": template })),
    );
    let scaled =
        bench.send("PATCH", &format!("{sets}/a/scale"), json!({ "spec": { "replicas": 2 } }));
    assert_eq!(scaled.body()["spec"]["replicas"], 7);
    bench.send("PATCH", &format!("{sets}/a/status"), json!({ "status": { "replicas": 2 } }));
    bench.send("POST", pods, named(spec));
    bench.send(
        "POST",
        &format!("{pods}/a/binding"),
        json!({ "metadata": { "name": "a" }, "target": { "name": "n" } }),
    );
    let eviction =
        json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": "a" } });
    bench.send("POST", &format!("{pods}/a/eviction"), eviction);
    let target = json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a" });
    let autoscalers = "/apis/autoscaling/v1/namespaces/default/horizontalpodautoscalers";
    bench.send("POST", autoscalers, named(json!({ "maxReplicas": 3, "scaleTargetRef": target })));
    let expected = "UPDATE Scale/v1 replicasets/scale default/a +new +old
UPDATE ReplicaSet/v1 replicasets/status default/a +new +old
CREATE Pod/v1 pods/ default/a +new -old
CREATE Binding/v1 pods/binding default/a +new -old
CREATE Eviction/v1 pods/eviction default/a +new -old
CREATE HorizontalPodAutoscaler/v2 horizontalpodautoscalers/ default/a +new -old";
    assert_eq!(bench.summary(), expected);
}

fn refusals_and_failures(bench: &Bench) {
    let outcome = |action: &str, settings: Value| {
        bench.configure("Validating", &[(action, settings)]);
        refusal(bench.try_out())
    };
    let denied =
        |action: &str| format!(r#"admission webhook "{action}.1.example.com" denied the request"#);
    assert_eq!(outcome("deny", json!({})), format!("400 {} without explanation", denied("deny")));
    assert_eq!(outcome("deny-200", json!({})), format!("400 {}: no", denied("deny-200")));
    assert_eq!(
        outcome("deny-409", json!({ "failurePolicy": "Ignore" })),
        format!("409 {}: no", denied("deny-409"))
    );

    let at = |port: u16, bundle: &ByteString| json!({ "clientConfig": { "url": format!("https://127.0.0.1:{port}"), "caBundle": bundle } });
    let service =
        json!({ "name": "hooks", "namespace": "default", "port": bench.port, "path": "/warn" });
    let by_service = json!({ "clientConfig": { "service": service, "caBundle": bench.authority } });
    let failures = [
        ("closed", at(free_port(), &bench.authority)),
        ("stranger", at(bench.port, &ByteString(Authority::generate().pem().into()))),
        ("missing", by_service.clone()),
        ("sleep", json!({ "timeoutSeconds": 1 })),
        ("forget", json!({})),
        ("label-a", json!({})),
    ];
    for (action, mut settings) in failures {
        let failed = format!(
            r#"500 Internal error occurred: failed calling webhook "{action}.1.example.com": "#
        );
        let got = outcome(action, settings.clone());
        assert!(got.starts_with(&failed), "{got}");
        settings["failurePolicy"] = "Ignore".into();
        assert_eq!(outcome(action, settings), "201 ");
    }

    let spec = json!({ "type": "ExternalName", "externalName": "localhost" });
    bench.send(
        "POST",
        "/api/v1/namespaces/default/services",
        json!({ "metadata": { "name": "hooks" }, "spec": spec }),
    );
    bench.configure("Validating", &[("service", by_service)]);
    let warning =
        eventually("the Service is known", || bench.try_out().headers().get("warning").cloned());
    assert_eq!(warning, r#"299 - "careful""#);
    bench.configure("Validating", &[]);
}

fn mutation(bench: &Bench) {
    let again = json!({ "reinvocationPolicy": "IfNeeded" });
    let hooks = [("label-a", again.clone()), ("label-b", json!({})), ("label-c", again.clone())];
    bench.configure("Mutating", &hooks);
    let labels = json!({ "case": "yes", "a": "set", "b": "set", "c": "set" });
    assert_eq!(bench.try_out().body()["metadata"]["labels"], labels);
    assert_eq!(bench.calls(), "label-a label-b label-c label-a");
    bench.send("POST", &format!("{MAPS}?dryRun=All"), config_map("a", labels));
    assert_eq!(bench.calls(), "label-a label-b label-c");

    bench.configure("Mutating", &[("unknown", json!({}))]);
    let strict = format!("{MAPS}?dryRun=All&fieldValidation=Strict");
    let created = bench.send("POST", &strict, config_map("a", json!({ "case": "yes" })));
    assert_eq!((created.status().as_u16(), created.body().get("unknown")), (201, None));
    bench.configure("Mutating", &[("misplace", json!({ "failurePolicy": "Ignore" }))]);
    assert_eq!(bench.try_out().status(), 500);

    // No lock is held during a call, and a write that it overtakes starts again.
    bench.configure("Mutating", &[("write", json!({}))]);
    bench.send("POST", MAPS, config_map("a", json!({ "case": "yes" })));
    let patched = bench.send("PATCH", &format!("{MAPS}/a"), json!({ "data": { "by": "test" } }));
    assert_eq!(patched.body()["data"], json!({ "by": "test", "also": "webhook" }));
}

#[test]
fn a_service_leads_to_the_port_of_its_ready_endpoint() {
    let on_loopback = Cluster::builder().service_range([127, 96, 0, 0].into(), 16);
    let bench = Bench::start(on_loopback.call_webhooks(true).build().unwrap().client().clone());
    let service = json!({ "name": "hooks", "namespace": "default", "path": "/deny-403" });
    let config = json!({ "clientConfig": { "service": service, "caBundle": bench.authority } });
    bench.configure("Validating", &[("service", config)]);
    let put = |kind: &str, field: &str, value: Value| {
        let object = json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": "hooks" }, field: value });
        apply(&bench.client, &object).unwrap();
        refusal(bench.try_out())
    };
    let ports =
        json!({ "ports": [{ "name": "other", "port": 80 }, { "name": "hooks", "port": 443 }] });
    assert!(put("Service", "spec", ports).contains("no endpoints available"));
    let ports =
        json!([{ "name": "other", "port": free_port() }, { "name": "hooks", "port": bench.port }]);
    let subsets = |list: &str| json!([{ list: [{ "ip": "127.0.0.1" }], "ports": ports }]);
    assert!(
        put("Endpoints", "subsets", subsets("notReadyAddresses"))
            .contains("no endpoints available")
    );
    assert!(put("Endpoints", "subsets", subsets("addresses")).starts_with("403 admission webhook"));
}

#[test]
fn a_write_calls_no_further_webhook_once_the_manager_stops() {
    let cluster = Cluster::builder().call_webhooks(true).build().unwrap();
    let bench = Arc::new(Bench::start(cluster.client().clone()));
    let patient = json!({ "failurePolicy": "Ignore", "timeoutSeconds": 30 });
    bench.configure("Validating", &[("sleep", patient), ("deny-403", json!({}))]);
    let (writer, (tell, told)) = (Arc::clone(&bench), std::sync::mpsc::channel());
    let running = Running::start(cluster.manager().task("writer", move |cx| {
        tell.send(refusal(writer.try_out())).unwrap();
        cx.stop().wait();
        // Some of these come after the manager's other tasks have returned.
        (0..20).try_for_each(|_| tell.send(refusal(writer.try_out())))
    }));
    eventually("the first webhook is called", || (bench.calls() == "sleep").then_some(()));
    drop(running);
    assert_eq!(told.try_iter().filter(|why| why.contains("failed calling webhook")).count(), 21);
    assert_eq!(bench.calls(), "");

    bench.configure("Validating", &[("deny-403", json!({}))]);
    assert!(refusal(bench.try_out()).starts_with("403"));
}

#[test]
fn a_condition_that_is_not_understood_is_ignored_with_a_warning() {
    let bench =
        Bench::start(Cluster::builder().call_webhooks(true).build().unwrap().client().clone());
    for (expression, calls, warns) in [
        (r#"request.name != "a""#, "", false),
        (r#"request.name != "a" || request.namespace != "other""#, "allow", false),
        (r#"request.name != "a" && request.name != "b""#, "allow", true),
    ] {
        let conditions =
            json!({ "matchConditions": [{ "name": "only", "expression": expression }] });
        bench.configure("Validating", &[("allow", conditions)]);
        let has_warned: bool = bench.try_out().headers().contains_key("warning");
        assert_eq!((&*bench.calls(), has_warned), (calls, warns), "{expression}");
    }
}
