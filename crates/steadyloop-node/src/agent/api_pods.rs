//! The agent's dealings with the API's pods: takes orders, reports statuses and keeps mirror pods.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use serde_json::{Value, from_value, json};
use steadyloop::{Action, Backoff, Config, Context, Controller, Sources};
use steadyloop_kube::{Api, Client, Delete, Error, Informer, Object, ObjectKey, Patch, Result};

use super::HOST_ADDRESS;
use super::roster::{Origin, Roster};
use super::tenant::{Outlook, Tenant};
use crate::pod_view::PodView;
use crate::pod_view::needs_deleting;
use crate::status::{Progress, Report, wall};

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

pub(super) struct ApiPods {
    roster: Arc<Roster>,
    api: Api<Pod>,
    pods: Informer<Pod>,
}

/// If `pod` is a mirror pod, the UID of the static pod that it shows.
pub(super) fn mirrored(pod: &Pod) -> Option<&str> {
    pod.metadata.annotations.as_ref()?.get(MIRROR_ANNOTATION).map(String::as_str)
}

impl ApiPods {
    pub(super) fn new(roster: Arc<Roster>, client: &Client, pods: Informer<Pod>) -> Self {
        Self { roster, api: client.api(), pods }
    }

    fn follow_regular(&self, cx: &Context, stored: &Pod, tenant: Option<&Tenant>) -> Result<()> {
        let Some(tenant) = tenant.filter(|tenant| tenant.id.uid == stored.uid()) else {
            return Ok(());
        };
        // Read before the status, so that the last status is written before the pod goes.
        let is_torn_down = tenant.is_torn_down();
        self.report(cx, stored, tenant)?;
        if is_torn_down && stored.metadata.deletion_timestamp.is_some() {
            self.remove(cx, stored)?;
        }
        Ok(())
    }

    fn follow_mirror(&self, cx: &Context, mirror: &Pod, tenant: Option<&Tenant>) -> Result<()> {
        let is_shown = |tenant: &&Tenant| mirrored(mirror) == Some(&tenant.id.uid);
        match tenant.filter(is_shown) {
            Some(tenant) if mirror.metadata.deletion_timestamp.is_none() => {
                self.report(cx, mirror, tenant)
            }
            _ => self.remove(cx, mirror),
        }
    }

    fn create_mirror(&self, cx: &Context, tenant: &Tenant) -> Result<()> {
        let mut mirror = Pod::clone(&tenant.pod());
        let uid = mirror.metadata.uid.take().unwrap_or_default();
        let source = if tenant.origin == Origin::Folder { "file" } else { "etcd" };
        mirror.metadata.annotations.get_or_insert_default().extend([
            (MIRROR_ANNOTATION.to_owned(), uid.clone()),
            ("kubernetes.io/config.hash".to_owned(), uid),
            ("kubernetes.io/config.source".to_owned(), source.to_owned()),
        ]);
        // Evicting a mirror would end nothing.
        let stays = from_value(json!({ "operator": "Exists", "effect": "NoExecute" }))?;
        mirror.spec.get_or_insert_default().tolerations.get_or_insert_default().push(stays);
        self.api.create(cx, &mirror).map(drop)
    }

    fn report(&self, cx: &Context, stored: &Pod, tenant: &Tenant) -> Result<()> {
        let Some(outlook) = tenant.outlook() else { return Ok(()) };
        let view: PodView = from_value(json!(stored))?;
        if view.status.phase.is_final() && tenant.origin == Origin::Api {
            return Ok(());
        }
        let Outlook { phase, is_initialized, is_ready, .. } = outlook;
        let before = view.status.conditions.own;
        let conditions =
            before.updated(wall(cx), phase, is_initialized, is_ready, view.are_gates_open());
        let status = stored.status.clone().unwrap_or_default();
        let has_moved = view.status.address.is_some_and(|it| it != IpAddr::V4(tenant.address));
        if (phase, conditions, has_moved) == (view.status.phase, before, false)
            && progress_in(&status.init_container_statuses) == outlook.init_containers
            && progress_in(&status.container_statuses) == outlook.containers
        {
            return Ok(());
        }

        let (key, metadata) = (stored.key(), json!({ "uid": stored.uid() }));
        if has_moved {
            // A strategic merge would add the new addresses to the old.
            let none = json!({ "podIP": null, "podIPs": null, "hostIP": null, "hostIPs": null });
            let patch = json!({ "metadata": metadata, "status": none });
            self.api.patch_status(cx, &key, Patch::Merge(patch))?;
        }
        let spec = stored.spec.clone().unwrap_or_default();
        let report = Report {
            phase,
            verdict: outlook.verdict,
            host_address: HOST_ADDRESS,
            pod_address: tenant.address,
            start_time: view.status.start_time.unwrap_or(outlook.start_time),
            conditions,
            init_containers: statuses(
                tenant,
                &spec.init_containers.unwrap_or_default(),
                &outlook.init_containers,
            ),
            containers: statuses(tenant, &spec.containers, &outlook.containers),
        };
        let patch = json!({ "metadata": metadata, "status": report.into_json() });
        self.api.patch_status(cx, &key, Patch::Strategic(patch)).map(drop)
    }

    fn remove(&self, cx: &Context, pod: &Pod) -> Result<()> {
        let finalizers: &[String] = pod.metadata.finalizers.as_deref().unwrap_or_default();
        if needs_deleting(pod.metadata.deletion_grace_period_seconds, finalizers) {
            let at_once = Delete::new().if_uid(pod.uid()).grace(Duration::ZERO);
            self.api.delete_with(cx, &pod.key(), &at_once)?;
        }
        Ok(())
    }
}

pub(super) fn progress_in(statuses: &Option<Vec<ContainerStatus>>) -> Vec<Progress> {
    from_value(json!(statuses)).unwrap_or_default()
}

fn statuses(tenant: &Tenant, containers: &[Container], progress: &[Progress]) -> Vec<Value> {
    let id = format!("process://{}", tenant.id.uid);
    let status = |(container, progress): (&Container, &Progress)| {
        progress.of_container(&id, &container.name, container.image.as_deref().unwrap_or_default())
    };
    containers.iter().zip(progress).map(status).collect()
}

impl Controller for ApiPods {
    type Key = ObjectKey;
    type Error = Error;

    fn config(&self) -> Config {
        // Static pods run for however long the server stays away.
        (Config::new().name(format!("{}-pods", self.roster.node)).sync_timeout(Duration::MAX))
            .backoff(Backoff::new(Duration::from_millis(5), Duration::from_secs(10)))
    }

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new()
            .with(self.pods.keys())
            .with(self.roster.wake_status.source().named("local pod statuses"))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let stored = self.pods.get(key)?;
        let regular = stored.clone().filter(|pod| mirrored(pod).is_none());
        self.roster.want(cx, key, Origin::Api, regular.clone());

        let tenant = self.roster.tenant(key);
        match (stored, tenant.as_deref()) {
            (Some(pod), tenant) if regular.is_some() => self.follow_regular(cx, &pod, tenant)?,
            (Some(mirror), tenant) => self.follow_mirror(cx, &mirror, tenant)?,
            (None, Some(tenant)) if tenant.origin != Origin::Api => {
                self.create_mirror(cx, tenant)?
            }
            (None, _) => {}
        }
        Ok(Action::Done)
    }
}
