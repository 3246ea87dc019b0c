//! The control loop.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use steadyloop::{Action, Context, Controller, Manager, Sources};
use steadyloop_kube::{
    Client, Error, Informer, Metadata, Object, ObjectKey, Patch, Recorder, Result, condition, json,
    set_condition,
};

use crate::children;
use crate::website::Website;

const NAME: &str = "website-operator";
const FINALIZER: &str = "example.com/directory";

/// The whole operator. Of several replicas, the one that holds the Lease does the work.
pub(crate) fn manager(client: &Client) -> Manager<'static> {
    let client = client.with_field_manager(NAME);
    let (events, election) = (Recorder::new(&client, NAME), client.election(NAME));
    let websites = Websites { sites: client.informer(), events: events.clone(), client };
    Manager::new().controller(websites).controller(events).election(election)
}

struct Websites {
    client: Client,
    sites: Informer<Website>,
    events: Recorder,
}

impl Controller for Websites {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        // Children are only watched and never read, so their metadata is enough.
        let (client, ours) = (&self.client, children::selector);
        let pages = client.api::<Metadata<ConfigMap>>().labels(ours()).informer();
        let deployments = client.api::<Metadata<Deployment>>().labels(ours()).informer();
        let services = client.api::<Metadata<Service>>().labels(ours()).informer();
        Sources::new()
            .with(self.sites.generations())
            .with(pages.owners::<Website>())
            .with(deployments.owners::<Website>())
            .with(services.owners::<Website>())
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(site) = self.sites.get(key)? else { return Ok(Action::Done) };
        if site.metadata.deletion_timestamp.is_some() {
            self.list_in_directory(cx, &site, None)?;
            self.client.api().remove_finalizer(cx, &*site, FINALIZER)?;
            return Ok(Action::Done);
        }
        // First, so that no crash can leave an entry behind.
        self.client.api().add_finalizer(cx, &*site, FINALIZER)?;
        let deployment = self.apply_children(cx, &site).inspect_err(|error| {
            self.events.warning(cx, &*site, "ApplyFailed", error);
        })?;
        let service = children::key_for(&site);
        let url = format!("http://{}.{}.svc", service.name(), service.namespace());
        self.list_in_directory(cx, &site, Some(&url))?;
        self.report(cx, &site, deployment)?;
        Ok(Action::Done)
    }
}

impl Websites {
    fn apply_children(&self, cx: &Context, site: &Website) -> Result<Deployment> {
        let (client, key) = (&self.client, &children::key_for(site));
        client.api::<ConfigMap>().patch(cx, key, Patch::Apply(children::page(site)))?;
        client.api::<Service>().patch(cx, key, Patch::Apply(children::service(site)))?;
        client.api().patch(cx, key, Patch::Apply(children::deployment(site)))?.object()
    }

    /// The directory stands for whatever owner references cannot clean up, such as a DNS record.
    /// Each site manages its own entry, so applying none removes that entry and no other.
    fn list_in_directory(&self, cx: &Context, site: &Website, url: Option<&str>) -> Result<()> {
        let key = site.key();
        let entry = format!("{}.{}", key.name(), key.namespace());
        let fields = url.map_or(json!({}), |url| json!({ "data": { entry: url } }));
        let directory = ObjectKey::new(self.client.namespace(), "websites");
        let as_site = self.client.with_field_manager(site.uid());
        as_site.api::<ConfigMap>().patch(cx, &directory, Patch::Apply(fields)).map(drop)
    }

    fn report(&self, cx: &Context, site: &Website, deployment: Deployment) -> Result<()> {
        let mut status = site.status.clone().unwrap_or_default();
        status.ready_replicas = deployment.status.and_then(|it| it.ready_replicas).unwrap_or(0);
        let is_ready = status.ready_replicas >= site.spec.replicas.into();
        let reason = if is_ready { "Serving" } else { "Starting" };
        let message =
            format!("{} of {} servers are ready", status.ready_replicas, site.spec.replicas);
        // The message holds the count, so the condition changes whenever the status does.
        let ready = condition(cx, site, "Ready", is_ready, reason, &message);
        if set_condition(&mut status.conditions, ready) {
            self.client.api::<Website>().apply_status(cx, &site.key(), &status)?;
            self.events.normal(cx, site, reason, message);
        }
        Ok(())
    }
}
