//! One exchange with the webhook that a `clientConfig` names.

use std::sync::atomic::Ordering;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::model::{Value, WebhookCall, WebhookCaller, json, key};
use crate::storage::Storage;

pub(super) const CONVERSION_REVIEW: (&str, &str) = ("apiextensions.k8s.io", "ConversionReview");
pub(super) const ADMISSION_REVIEW: (&str, &str) = ("admission.k8s.io", "AdmissionReview");

pub(super) struct Endpoint<'a> {
    storage: &'a Storage,
    caller: &'a dyn WebhookCaller,
    config: &'a Value,
    url: String,
}

impl<'a> Endpoint<'a> {
    /// `None` if the store does not call this webhook.
    pub(super) fn of(storage: &'a Storage, config: &'a Value) -> Option<Self> {
        let caller: &dyn WebhookCaller = &**storage.webhooks.get()?;
        let service = &config["service"];
        let url = config["url"].as_str().map(String::from).unwrap_or_else(|| {
            let [name, namespace, path] = ["name", "namespace", "path"].map(|f| service[f].text());
            format!("https://{name}.{namespace}.svc:{}{path}", port_of(service))
        });
        caller.calls(&url).then_some(Self { storage, caller, config, url })
    }

    /// Sends `request` in the first of the webhook's `versions` that is known, and returns the
    /// `response`. The versions differ only in how strictly an answer is checked.
    pub(super) fn exchange(
        &self,
        (group, kind): (&str, &str),
        versions: &Value,
        mut request: Value,
        timeout: Duration,
    ) -> Result<Value, String> {
        let version = (versions.items().iter().map(Value::text))
            .find(|version| matches!(*version, "v1" | "v1beta1"))
            .ok_or_else(|| format!("it accepts no known version of {kind}"))?;
        // Not random, so that calling a webhook changes no generated name.
        let number: u64 = self.storage.reviews.fetch_add(1, Ordering::Relaxed);
        request.set("uid", format!("00000000-0000-4000-8000-{number:012x}"));
        let mut review = json!({ "apiVersion": format!("{group}/{version}"), "kind": kind });
        review.set("request", request);
        let body = self.caller.call(&WebhookCall {
            url: self.url.clone(),
            endpoints: self.config.get("service").map(|name| self.resolve(name)).transpose()?,
            ca_bundle: (BASE64_STANDARD.decode(self.config["caBundle"].text()))
                .map_err(|_| "its caBundle is not base64")?,
            timeout,
            is_conversion: kind == CONVERSION_REVIEW.1,
            body: review.to_bytes(),
        })?;
        let answer: Value = serde_json::from_slice(&body)
            .map_err(|error| format!("its answer is not JSON: {error}"))?;
        if !answer["response"].is_object() {
            return Err("webhook response was absent".into());
        }
        let expected =
            [("apiVersion", "apiVersion"), ("kind", "kind"), ("response.uid", "request.uid")];
        match expected.iter().find(|(got, sent)| answer.at(got) != review.at(sent)) {
            Some((got, sent)) if version == "v1" => {
                Err(format!("expected {got}={}, got {}", review.at(sent), answer.at(got)))
            }
            _ => Ok(answer["response"].clone()),
        }
    }

    fn resolve(&self, reference: &Value) -> Result<Vec<String>, String> {
        let (name, port) = (reference["name"].text(), port_of(reference));
        let key = key(reference["namespace"].text(), name);
        let [service, endpoints] = ["services", "endpoints"]
            .map(|kind| self.storage.lock().get(kind, &key).map(|object| object.value.clone()));
        let service = service.ok_or_else(|| format!("service {name:?} not found"))?;
        if let Some(host) = service.at("spec.externalName").as_str() {
            return Ok(vec![format!("{host}:{port}")]);
        }
        let served =
            service.at("spec.ports").items().iter().find(|each| each["port"].int() == port);
        let served =
            served.ok_or_else(|| format!("no service port {port} found for service {name:?}"))?;
        let mut found: Vec<String> = Vec::new();
        for subset in endpoints.unwrap_or_default()["subsets"].items() {
            let is_target = |target: &&Value| target["name"].text() == served["name"].text();
            let Some(target) = subset["ports"].items().iter().find(is_target) else { continue };
            let port: i64 = target["port"].int();
            found.extend(subset["addresses"].items().iter().map(|each| match each["ip"].text() {
                ip if ip.contains(':') => format!("[{ip}]:{port}"),
                ip => format!("{ip}:{port}"),
            }));
        }
        Ok(found)
    }
}

fn port_of(service: &Value) -> i64 {
    service["port"].as_i64().unwrap_or(443)
}
