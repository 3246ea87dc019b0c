//! Keeps the Endpoints of each Service that has a selector.

mod plan;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;
use steadyloop::{Action, Context, Controller, Sources, source};
use steadyloop_kube::{Client, Error, ErrorKind, Informer, ObjectKey, Recorder, Result};

use crate::requests::{create, delete_if_unchanged, is_namespace_ending, merge_if_unchanged};
use crate::service::{Backends, Service, label_patch};
use plan::{Endpoints, OVER_CAPACITY, Wanted, plan};

/// Marks Endpoints that are the lock of an election, and never had a Service.
const LEADER_RECORD: &str = "control-plane.alpha.kubernetes.io/leader";
/// Kubernetes' controller dates each change. Left behind, the date would mislead.
const TRIGGER_TIME: &str = "endpoints.kubernetes.io/last-change-trigger-time";
/// Hand-written Endpoints that are found at the start may be just ahead of their Service.
const LEFTOVER_GRACE: Duration = Duration::from_secs(1);

/// Lists the addresses of the pods that each Service selects in the Endpoints of the same name.
pub struct EndpointsController {
    client: Client,
    recorder: Recorder,
    backends: Backends,
    endpoints: Informer<Endpoints>,
    wake: source::Handle<ObjectKey>,
    /// Endpoints that go even if they are hand-written, and the earliest time for that, if any.
    leftovers: Mutex<BTreeMap<ObjectKey, Option<Instant>>>,
}

/// Runs once, at the start. It has no namespace, so no Service has this key.
fn search_for_leftovers() -> ObjectKey {
    ObjectKey::cluster("leftovers")
}

impl EndpointsController {
    /// A controller for the Services of every namespace.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        Self {
            client: client.clone(),
            recorder: recorder.named("endpoint-controller"),
            backends: Backends::new(client),
            endpoints: client.informer(),
            wake: source::Handle::new(),
            leftovers: Mutex::default(),
        }
    }

    fn find_leftovers(&self, cx: &Context) -> Result<Action> {
        for endpoints in self.endpoints.list()? {
            let key = &endpoints.meta.key;
            if self.backends.services.get(key)?.is_none() {
                self.leftovers
                    .lock()
                    .insert(key.clone(), Some(cx.clock().deadline(LEFTOVER_GRACE)));
                self.wake.add(key.clone());
            }
        }
        Ok(Action::Done)
    }

    /// For Endpoints whose Service is not in the cache.
    fn remove(&self, cx: &Context, endpoints: &Endpoints) -> Result<Action> {
        let meta = &endpoints.meta;
        if meta.is_terminating() || meta.annotations.get(LEADER_RECORD).is_some() {
            return Ok(Action::Done);
        }
        if !endpoints.is_managed() {
            match self.leftovers.lock().get(&meta.key) {
                None => return Ok(Action::Done),
                Some(Some(due)) if *due > cx.now() => {
                    return Ok(Action::RequeueAfter(due.saturating_duration_since(cx.now())));
                }
                Some(_) => {}
            }
        }
        if self.client.api::<Service>().get(cx, &meta.key)?.is_some() {
            // A Service that goes again before the cache shows it would wake nothing.
            return Ok(Action::RequeueAfter(LEFTOVER_GRACE));
        }
        self.client.api::<Endpoints>().delete_with(cx, &meta.key, &delete_if_unchanged(meta))?;
        Ok(Action::Done)
    }

    fn apply(
        &self,
        cx: &Context,
        key: &ObjectKey,
        present: Option<&Endpoints>,
        wanted: &Wanted,
    ) -> Result<()> {
        let over_capacity = wanted.is_truncated.then_some("truncated");
        let Some(present) = present else {
            let mut metadata = json!({ "namespace": key.namespace(), "name": key.name(), "labels": wanted.labels });
            if wanted.is_truncated {
                metadata["annotations"] = json!({ OVER_CAPACITY: over_capacity });
            }
            return create::<Endpoints>(
                cx,
                &self.client,
                json!({ "metadata": metadata, "subsets": wanted.subsets }),
            );
        };
        let patch = json!({
            "metadata": {
                "labels": label_patch(&present.meta.labels, &wanted.labels),
                "annotations": { OVER_CAPACITY: over_capacity, TRIGGER_TIME: null },
            },
            "subsets": Some(&wanted.subsets).filter(|subsets| !subsets.is_empty()),
        });
        self.client
            .api::<Endpoints>()
            .patch(cx, key, merge_if_unchanged(&present.meta, patch))
            .map(drop)
    }
}

impl Controller for EndpointsController {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        self.wake.add(search_for_leftovers());
        let services = self.backends.services.map_changes(|change| {
            if change.after().is_none() {
                self.leftovers.lock().insert(change.key().clone(), None);
            }
            [change.key().clone()]
        });
        Sources::new()
            .with(services)
            .with(self.backends.pod_changes())
            .with(self.endpoints.keys())
            .with(self.wake.source().named("search for leftovers"))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        if key.namespace().is_empty() {
            return self.find_leftovers(cx);
        }
        let (service, present) = (self.backends.services.get(key)?, self.endpoints.get(key)?);
        if let (None, Some(present)) = (&service, &present) {
            return self.remove(cx, present);
        }
        self.leftovers.lock().remove(key);
        let Some(service) = service else { return Ok(Action::Done) };
        let Some(pods) = self.backends.pods_of(&service)? else { return Ok(Action::Done) };
        let wanted = plan(&service, &pods);
        if present.as_ref().is_some_and(|present| present.is_as(&wanted)) {
            return Ok(Action::Done);
        }
        match self.apply(cx, key, present.as_deref(), &wanted) {
            Err(error) if !is_namespace_ending(&error) => {
                if matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::Invalid) {
                    let reason = if present.is_some() {
                        "FailedToUpdateEndpoint"
                    } else {
                        "FailedToCreateEndpoint"
                    };
                    self.recorder.warning(cx, &*service, reason, &error);
                }
                Err(error)
            }
            _ => Ok(Action::Done),
        }
    }
}
