//! What `/metrics` says of webhooks.

use std::fs;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use steadyloop::{Manager, Stop};
use steadyloop_http::Proxy;
use steadyloop_http::http::Request;
use steadyloop_kube::{Client, ClientConfig};
use steadyloop_observe::{Handlers, Observe};
use steadyloop_tests::{Authority, Running, free_port};
use steadyloop_webhook::{AdmissionHook, Denial, Webhooks};

use super::{config_map, key, v1, v2};
use crate::metrics::Scrape;

const VALIDATE: &str = "/validate.v1.configmaps";
const CONVERT: &str = "/convert.backups.example.com";

fn of_validation(family: &str, more: &str) -> String {
    format!(r#"controller_runtime_webhook_{family}{{webhook="{VALIDATE}"{more}}}"#)
}

fn admission(name: &str) -> Value {
    let kind = json!({ "group": "", "version": "v1", "kind": "ConfigMap" });
    let request = json!({ "uid": "1", "kind": kind, "object": config_map(name, json!({})) });
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request })
}

fn conversion() -> Value {
    let object = v1::Backup::new("db", v1::BackupSpec { gigabytes: 1, class: None });
    let request = json!({ "uid": "1", "desiredAPIVersion": "example.com/v2", "objects": [object] });
    json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request })
}

/// The validating handler does what the object's name says, and the conversion panics.
fn obedient(handlers: Arc<OnceLock<Handlers>>) -> Webhooks {
    let hook = AdmissionHook::validating(move |object: &ConfigMap, admission| {
        let scrape = Scrape::of(handlers.get().unwrap());
        assert_eq!(scrape.value(&of_validation("requests_in_flight", "")), 1.0);
        match object.metadata.name.as_deref().unwrap() {
            "panic" => panic!("on purpose"),
            "deny" => Err(Denial::forbidden("no")),
            _ => {
                let _ = admission.client().api::<ConfigMap>().get(admission.context(), &key("a"));
                Ok(())
            }
        }
    });
    Webhooks::new("backups", "default").with(hook.fail_open()).converting(
        |_: v1::Backup| panic!("on purpose"),
        |_: v2::Backup| Err("it is never asked for".into()),
    )
}

pub(crate) fn after_reviews() -> Scrape {
    let (folder, port, authority) =
        (tempfile::tempdir().unwrap(), free_port(), Authority::generate());
    let [chain, key] = ["tls.crt", "tls.key"].map(|name| folder.path().join(name));
    let certificate = authority.issue("webhooks");
    fs::write(&chain, certificate.pem).unwrap();
    fs::write(&key, certificate.key).unwrap();
    let observe = Observe::new().listen("127.0.0.1:0").unwrap();
    // Any server will do for the handler's own call, which gets a 404 from this one.
    let config = ClientConfig::new(&format!("http://{}", observe.address().unwrap()));
    let (manager, handlers) = observe.attach(Manager::new());
    let webhooks = obedient(Arc::new(handlers.clone().into())).certificate_files(chain, key);
    let client = Client::from_config(config).unwrap();
    let _running = Running::start(webhooks.serve(manager, &client, ("127.0.0.1", port)).unwrap());

    let http = steadyloop_http::Client::builder().proxy(Proxy::none()).roots(authority.pem());
    let http = http.build().unwrap();
    for (path, review, code) in [
        (VALIDATE, admission("allow"), 200),
        (&format!("{VALIDATE}?timeout=10s"), admission("deny"), 200),
        (VALIDATE, admission("panic"), 500),
        (VALIDATE, json!("nonsense"), 400),
        (CONVERT, conversion(), 200),
        ("/stranger", admission("allow"), 404),
    ] {
        let request =
            Request::post(format!("https://127.0.0.1:{port}{path}")).body(review.to_string());
        let response = http.send(request.unwrap(), Duration::from_secs(60), &Stop::never());
        assert_eq!(response.unwrap().status(), code, "{path} {review}");
    }
    Scrape::of(&handlers)
}

#[test]
fn reviews_are_counted_by_path_and_status_and_an_unknown_path_makes_no_series() {
    let scrape = after_reviews();
    let requests =
        |code| scrape.value(&of_validation("requests_total", &format!(r#",code="{code}""#)));
    assert_eq!([200, 400, 500].map(requests), [2.0, 1.0, 1.0]);
    assert_eq!(scrape.value(&of_validation("latency_seconds_count", "")), 4.0);
    assert_eq!(scrape.value(&of_validation("requests_in_flight", "")), 0.0);
    let unused =
        format!(r#"controller_runtime_webhook_requests_total{{webhook="{CONVERT}",code="500"}}"#);
    assert_eq!(scrape.value(&unused), 0.0);
    assert_eq!(scrape.value("controller_runtime_webhook_panics_total"), 1.0);
    assert_eq!(scrape.value("controller_runtime_conversion_webhook_panics_total"), 1.0);
    assert_eq!(scrape.all(r#"rest_client_requests_total{code="404""#).len(), 1);
    assert!(!scrape.0.contains("stranger"));
}
