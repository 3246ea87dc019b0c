//! Keeps the EndpointSlices of each Service that has a selector.

mod plan;
mod wanted;

use serde_json::json;
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{
    Client, Error, ErrorKind, Index, Informer, Object, ObjectKey, Recorder, Result,
    controller_reference,
};

use crate::digest::Digest;
use crate::node::{Node, ZONE};
use crate::pod::{Pod, by_node};
use crate::requests::{create, delete_if_unchanged, is_namespace_ending, merge_if_unchanged};
use crate::service::{Backends, LabelMap, Service, label_patch};
use plan::{Content, Slice, plan};
use wanted::wanted;

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: (&str, &str) =
    ("endpointslice.kubernetes.io/managed-by", "endpointslice-controller.k8s.io");
const TRIGGER_TIME: &str = "endpoints.kubernetes.io/last-change-trigger-time";

/// Lists the pods that each Service selects in EndpointSlices of at most 100.
pub struct EndpointSliceController {
    client: Client,
    recorder: Recorder,
    backends: Backends,
    nodes: Informer<Node>,
    pods_on: Index<Box<str>, Pod>,
    slices: Informer<Slice>,
    slices_of: Index<ObjectKey, Slice>,
}

/// The Service that a slice is for, unless another program manages the slice.
fn service_of(slice: &Slice) -> Option<ObjectKey> {
    let Slice { meta, .. } = slice;
    let name = meta.labels.get(SERVICE_NAME)?;
    (meta.labels.get(MANAGED_BY.0) == Some(MANAGED_BY.1)).then(|| meta.key.sibling(name))
}

impl EndpointSliceController {
    /// A controller for the Services of every namespace.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        let (backends, slices) = (Backends::new(client), client.informer());
        Self {
            client: client.clone(),
            recorder: recorder.named("endpoint-slice-controller"),
            nodes: client.informer(),
            pods_on: by_node(&backends.pods),
            backends,
            slices_of: slices.index(service_of),
            slices,
        }
    }

    fn publish(&self, cx: &Context, service: &Service) -> Result<()> {
        let Some(pods) = self.backends.pods_of(service)? else { return Ok(()) };
        let mut located = Vec::with_capacity(pods.len());
        for pod in pods {
            let node = self.nodes.get(&ObjectKey::cluster(&pod.spec.node_name))?;
            located.push((pod, node));
        }
        let is_own = |slice: &Slice| slice.controller().is_some_and(|it| it.uid == service.uid());
        let slices = self.slices_of.get(&service.meta.key)?.into_iter();
        let (own, strays): (Vec<_>, Vec<_>) =
            slices.filter(|it| !it.meta.is_terminating()).partition(|it| is_own(it));
        let labels = service.published_labels(&[MANAGED_BY, (SERVICE_NAME, service.meta.name())]);
        let plan = plan(wanted(service, &located), &labels, &own);

        let mut names_tried = 0;
        for content in &plan.writes {
            match content.replaces {
                Some(slice) => self.update(cx, slice, content, &labels)?,
                // The garbage collector would remove it again.
                None if service.meta.is_terminating() => {}
                None => self.create(
                    cx,
                    service,
                    &self.free_key(service, &mut names_tried)?,
                    content,
                    &labels,
                )?,
            }
        }
        for slice in plan.deletions.into_iter().chain(strays.iter().map(|it| &**it)) {
            self.client.api::<Slice>().delete_with(
                cx,
                &slice.meta.key,
                &delete_if_unchanged(&slice.meta),
            )?;
        }
        Ok(())
    }

    /// The names follow from the Service, so that a create that is repeated makes no second slice.
    fn free_key(&self, service: &Service, tried: &mut usize) -> Result<ObjectKey> {
        loop {
            *tried += 1;
            let suffix = Digest::of(&tried.to_string()).and(service.uid()).value() >> 44;
            let key = service.meta.key.sibling(&format!("{}-{suffix:05x}", service.meta.name()));
            if self.slices.get(&key)?.is_none() {
                return Ok(key);
            }
        }
    }

    fn create(
        &self,
        cx: &Context,
        service: &Service,
        key: &ObjectKey,
        content: &Content<'_>,
        labels: &LabelMap,
    ) -> Result<()> {
        let slice = json!({
            "metadata": {
                "namespace": key.namespace(),
                "name": key.name(),
                "generateName": format!("{}-", service.meta.name()),
                "labels": labels,
                "ownerReferences": [controller_reference(service)],
            },
            "addressType": content.shape.family,
            "ports": content.shape.ports,
            "endpoints": content.endpoints,
        });
        create::<Slice>(cx, &self.client, slice)
    }

    fn update(
        &self,
        cx: &Context,
        slice: &Slice,
        content: &Content<'_>,
        labels: &LabelMap,
    ) -> Result<()> {
        let patch = json!({
            "metadata": { "labels": label_patch(&slice.meta.labels, labels), "annotations": { TRIGGER_TIME: null } },
            "ports": content.shape.ports,
            "endpoints": content.endpoints,
        });
        self.client
            .api::<Slice>()
            .patch(cx, &slice.meta.key, merge_if_unchanged(&slice.meta, patch))
            .map(drop)
    }
}

impl Controller for EndpointSliceController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        let nodes = self.nodes.map_changes(|change| {
            let [before, after] =
                [change.before(), change.after()].map(|it| Some(it?.meta.labels.get(ZONE)));
            let pods = (before != after)
                .then(|| self.pods_on.get(change.key().name()).unwrap_or_default());
            pods.into_iter().flatten().flat_map(|pod| self.backends.services_of(&pod))
        });
        Sources::new()
            .with(self.backends.services.keys())
            .with(self.backends.pod_changes())
            .with(self.slices.map(service_of))
            .with(nodes)
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        // The slices of a Service that is gone are the garbage collector's.
        let Some(service) = self.backends.services.get(key)? else { return Ok(Action::Done) };
        match self.publish(cx, &service) {
            Err(error) if !is_namespace_ending(&error) => {
                if matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::Invalid) {
                    self.recorder.warning(cx, &*service, "FailedToUpdateEndpointSlices", &error);
                }
                Err(error)
            }
            _ => Ok(Action::Done),
        }
    }
}
