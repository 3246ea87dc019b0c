//! What the examples must do, whichever server `client` leads to.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_kube::{Client, DynamicObject, Kind, ObjectKey, Patch, Typed};

/// Lets the example work until `holds` says yes, or panics with `what`.
pub(crate) type Until<'a> = &'a dyn Fn(&str, &dyn Fn() -> bool);

/// One object, whether or not it exists.
struct Place<'a>(&'a Client, Kind, ObjectKey);

impl<'a> Place<'a> {
    fn of<K: Typed>(client: &'a Client, name: &str) -> Self {
        Self(client, Kind::of::<K>(), ObjectKey::new("default", name))
    }

    fn read(&self) -> Value {
        let api = self.0.dynamic::<DynamicObject>(&self.1);
        json!(api.get(&Context::background(), &self.2).unwrap())
    }

    fn patch(&self, subresource: &str, patch: Patch) {
        let api = self.0.dynamic::<DynamicObject>(&self.1);
        api.patch_subresource(&Context::background(), &self.2, subresource, patch).unwrap();
    }

    fn delete(&self) {
        let api = self.0.dynamic::<DynamicObject>(&self.1);
        assert!(api.delete(&Context::background(), &self.2).unwrap());
    }
}

pub(crate) fn a_budget_is_made_and_restored(client: &Client, until: Until<'_>) {
    let deployment = Place::of::<Deployment>(client, "web");
    let budget = Place::of::<PodDisruptionBudget>(client, "web");
    let (labels, containers) = (json!({ "app": "web" }), json!([{ "name": "a", "image": "b" }]));
    let template =
        json!({ "metadata": { "labels": labels }, "spec": { "containers": containers } });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    deployment.patch("", Patch::Apply(json!({ "spec": spec })));
    let is_right =
        || budget.read()["spec"] == json!({ "maxUnavailable": 1, "selector": spec["selector"] });
    until("the budget is made", &is_right);
    let owner = &budget.read()["metadata"]["ownerReferences"][0];
    assert_eq!(owner["uid"], deployment.read()["metadata"]["uid"]);
    budget.patch("", Patch::Merge(json!({ "spec": { "maxUnavailable": 5 } })));
    until("the change is undone", &is_right);
    budget.delete();
    until("the budget is made again", &is_right);
}

/// The operator runs in the namespace `home`, and nothing else reports on Deployments.
pub(crate) fn a_website_is_served_and_cleaned_up(client: &Client, home: &str, until: Until<'_>) {
    let kind = Kind::namespaced("example.com/v1", "Website", "websites");
    let [site, other] =
        ["hello", "other"].map(|it| Place(client, kind.clone(), ObjectKey::new("default", it)));
    let directory = Place(client, Kind::of::<ConfigMap>(), ObjectKey::new(home, "websites"));
    let page = Place::of::<ConfigMap>(client, "website-hello");
    let service = Place::of::<Service>(client, "website-hello");
    let deployment = Place::of::<Deployment>(client, "website-hello");
    let is_ready = |status: &str| site.read()["status"]["conditions"][0]["status"] == status;

    for place in [&site, &other] {
        place.patch("", Patch::Apply(json!({ "spec": { "html": "one", "replicas": 2 } })));
    }
    until("the site is starting", &|| is_ready("False"));
    assert_eq!(deployment.read()["spec"]["replicas"], 2);
    assert_eq!(directory.read()["data"]["hello.default"], "http://website-hello.default.svc");
    let status = json!({ "status": { "replicas": 2, "readyReplicas": 2 } });
    deployment.patch("status", Patch::Merge(status));
    until("the site is ready", &|| is_ready("True"));
    until("an event says so", &|| {
        let events = client.api::<Event>().fields("reason=Serving,involvedObject.name=hello");
        events.list(&Context::background()).unwrap().len() == 1
    });

    site.patch("", Patch::Merge(json!({ "spec": { "html": "two" } })));
    until("the page follows", &|| page.read()["data"]["index.html"] == "two");
    service.delete();
    until("the service is back", &|| service.read()["spec"]["ports"][0]["port"] == 80);
    for child in [&page, &service, &deployment] {
        child.patch("", Patch::Merge(json!({ "metadata": { "ownerReferences": null } })));
        until("it is adopted", &|| child.read()["metadata"]["ownerReferences"].is_array());
    }

    until("both are listed", &|| directory.read()["data"]["other.default"].is_string());
    site.delete();
    until("the site is gone", &|| site.read().is_null());
    let remaining = json!({ "other.default": "http://website-other.default.svc" });
    assert_eq!(directory.read()["data"], remaining);
}
