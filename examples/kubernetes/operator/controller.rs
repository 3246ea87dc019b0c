//! The control loop.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use steadyloop::{Action, Manager};
use steadyloop_kube::{
    Client, Object, ObjectContext, ObjectKey, Patch, Reconciler, Recorder, Result, Selector, json,
};

use crate::{children, website::Website};

const NAME: &str = "website-operator";

/// The whole operator. Of several replicas, the one that holds the Lease does the work.
pub(crate) fn manager(client: &Client) -> Manager<'static> {
    let client = client.with_field_manager(NAME);
    let events = Recorder::new(&client, NAME);
    let manager = Manager::new().controller(events.clone()).election(client.election(NAME));
    let ours = Selector::from(&[("app.kubernetes.io/managed-by".into(), NAME.into())].into());
    let websites = Reconciler::new(client.api(), move |site, cx| serve(site, cx, &events))
        .owns(client.api::<ConfigMap>().labels(ours.clone()))
        .owns(client.api::<Service>().labels(ours.clone()))
        .owns(client.api::<Deployment>().labels(ours))
        .finalizer("example.com/directory", |site, cx| list_in_directory(site, cx, None));
    manager.controller(websites)
}

fn serve(site: &Website, cx: &ObjectContext, events: &Recorder) -> Result<Action> {
    let name = format!("website-{}", cx.key().name());
    let ready = children::apply(site, cx, &name)
        .inspect_err(|error| events.warning(cx, site, "ApplyFailed", error))?;
    list_in_directory(site, cx, Some(format!("http://{name}.{}.svc", cx.key().namespace())))?;
    let is_ready = ready >= site.spec.replicas.into();
    let reason = if is_ready { "Serving" } else { "Starting" };
    let message = format!("{ready} of {} servers are ready", site.spec.replicas);
    let mut status = site.status.clone().unwrap_or_default();
    status.ready_replicas = ready;
    status.conditions.set(cx, site, "Ready", is_ready, reason, &message);
    if cx.set_status(&status)? {
        events.normal(cx, site, reason, message);
    }
    Ok(Action::Done)
}

/// The directory stands for whatever owner references cannot clean up, such as a DNS record.
/// Each site manages its own entry, so applying none removes that entry and no other.
fn list_in_directory(site: &Website, cx: &ObjectContext, url: Option<String>) -> Result<Action> {
    let entry = format!("{}.{}", cx.key().name(), cx.key().namespace());
    let fields = url.map_or(json!({}), |url| json!({ "data": { entry: url } }));
    let as_site = cx.client().with_field_manager(site.uid());
    let directory = ObjectKey::new(as_site.namespace(), "websites");
    as_site.api::<ConfigMap>().patch(cx, &directory, Patch::Apply(fields)).map(|_| Action::Done)
}
