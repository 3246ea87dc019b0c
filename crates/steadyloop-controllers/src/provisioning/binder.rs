//! Binds each claim to a volume that fits, or to a new one.
//!
//! A volume is reserved before its claim names it, so a crash between the two is finished later.

use std::sync::Arc;

use serde_json::{Value, json};
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_kube::{Client, Error, Index, Informer, ObjectKey, Recorder, Result, Selector};
use steadyloop_types::Amounts;

use super::DRIVER;
use crate::requests::{create, delete_if_unchanged, merge_if_unchanged, unless_gone};
use crate::storage::{Attachment, Claim, Volume};

/// Binds claims to existing volumes, and makes a simulated one for a claim that none fits.
pub struct SimulatedBinder {
    client: Client,
    recorder: Recorder,
    claims: Informer<Claim>,
    unbound: Index<(), Claim>,
    volumes: Informer<Volume>,
    /// By their claim, or by `None` while they are free.
    reserved_for: Index<Option<ObjectKey>, Volume>,
    attachments: Informer<Attachment>,
    attachments_of: Index<ObjectKey, Attachment>,
}

fn fits(volume: &Volume, claim: &Claim) -> bool {
    let mode = |mode: &Option<String>| mode.as_deref() == Some("Block");
    let selects =
        |selector| Selector::try_from(selector).is_ok_and(|it| volume.meta.labels.satisfy(&it));
    !volume.meta.is_terminating()
        && volume.class() == claim.class().unwrap_or_default()
        && mode(&volume.spec.volume_mode) == mode(&claim.spec.volume_mode)
        && claim.spec.access_modes.iter().all(|it| volume.spec.access_modes.contains(it))
        && volume.spec.capacity.get("storage") >= claim.spec.resources.requests.get("storage")
        && claim.spec.selector.as_ref().is_none_or(selects)
}

/// The volume that is the claim's already, or else the smallest that fits.
fn choose<'a>(claim: &Claim, volumes: &'a [Arc<Volume>]) -> Option<&'a Arc<Volume>> {
    let holder = |volume: &'a Volume| volume.spec.claim_ref.as_ref().map_or("", |it| &it.uid);
    let allowed =
        volumes.iter().filter(|it| ["", it.meta.name()].contains(&&*claim.spec.volume_name));
    let own = allowed.clone().find(|it| holder(it) == &*claim.meta.uid);
    let free = allowed.filter(|it| holder(it).is_empty() && fits(it, claim));
    own.or_else(|| {
        free.min_by_key(|it| (it.spec.claim_ref.is_none(), it.spec.capacity.get("storage")))
    })
}

fn reference_to(claim: &Claim) -> Value {
    let Claim { meta, .. } = claim;
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": meta.namespace(), "name": meta.name(), "uid": meta.uid })
}

fn storage_in(amounts: &Amounts) -> Value {
    json!({ "storage": amounts.get("storage").map(ToString::to_string) })
}

impl SimulatedBinder {
    /// A binder for the claims of every namespace.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        let (claims, volumes, attachments) =
            (client.informer(), client.informer(), client.informer());
        Self {
            client: client.clone(),
            recorder: recorder.named("persistentvolume-controller"),
            unbound: claims.index(|claim: &Claim| claim.volume().is_none().then_some(())),
            claims,
            reserved_for: volumes.index(|volume: &Volume| [volume.claim()]),
            volumes,
            attachments_of: attachments.index(Attachment::volume),
            attachments,
        }
    }

    fn bind(&self, cx: &Context, claim: &Claim) -> Result<()> {
        let mut candidates = self.reserved_for.get(&Some(claim.meta.key.clone()))?;
        candidates.extend(self.reserved_for.get(&None)?);
        let Some(volume) = choose(claim, &candidates) else {
            let may_provision = claim.spec.volume_name.is_empty()
                && claim.spec.selector.is_none()
                && claim.class() != Some("");
            if may_provision {
                return self.provision(cx, claim);
            }
            self.recorder.normal(
                cx,
                claim,
                "FailedBinding",
                "no persistent volume is available for this claim",
            );
            return Ok(());
        };
        let (claims, key) = (self.client.api::<Claim>(), &claim.meta.key);
        if volume.spec.claim_ref.as_ref().is_none_or(|it| it.uid.is_empty()) {
            let patch = merge_if_unchanged(
                &volume.meta,
                json!({ "spec": { "claimRef": reference_to(claim) } }),
            );
            self.client.api::<Volume>().patch(cx, &volume.meta.key, patch).map(drop)
        } else if claim.spec.volume_name.is_empty() {
            let patch = json!({ "spec": { "volumeName": volume.meta.name() } });
            unless_gone(claims.patch(cx, key, merge_if_unchanged(&claim.meta, patch)))
        } else {
            let status = json!({ "phase": "Bound", "accessModes": volume.spec.access_modes, "capacity": storage_in(&volume.spec.capacity) });
            unless_gone(claims.patch_status(
                cx,
                key,
                merge_if_unchanged(&claim.meta, json!({ "status": status })),
            ))
        }
    }

    /// Grows a simulated volume to what its claim asks for, and then says so in the claim's status.
    fn expand(&self, cx: &Context, claim: &Claim, volume: &ObjectKey) -> Result<()> {
        let is_simulated =
            |volume: &Arc<Volume>| volume.spec.csi.as_ref().is_some_and(|csi| csi.driver == DRIVER);
        let Some(volume) = self.volumes.get(volume)?.filter(is_simulated) else { return Ok(()) };
        let (wanted, capacity) = (&claim.spec.resources.requests, &volume.spec.capacity);
        if capacity.get("storage") < wanted.get("storage") {
            let patch = merge_if_unchanged(
                &volume.meta,
                json!({ "spec": { "capacity": storage_in(wanted) } }),
            );
            unless_gone(self.client.api::<Volume>().patch(cx, &volume.meta.key, patch))
        } else if claim.status.capacity.get("storage") < wanted.get("storage") {
            let patch = merge_if_unchanged(
                &claim.meta,
                json!({ "status": { "capacity": storage_in(capacity) } }),
            );
            unless_gone(self.client.api::<Claim>().patch_status(cx, &claim.meta.key, patch))
        } else {
            Ok(())
        }
    }

    fn provision(&self, cx: &Context, claim: &Claim) -> Result<()> {
        let classes = self.client.api::<k8s_openapi::api::storage::v1::StorageClass>();
        let class = claim
            .class()
            .map(|name| classes.get(cx, &ObjectKey::cluster(name)))
            .transpose()?
            .flatten();
        let name = format!("pvc-{}", claim.meta.uid);
        let spec = json!({
            "accessModes": claim.spec.access_modes,
            "capacity": storage_in(&claim.spec.resources.requests),
            "claimRef": reference_to(claim),
            "csi": { "driver": DRIVER, "volumeHandle": name },
            "persistentVolumeReclaimPolicy": class.and_then(|it| it.reclaim_policy).unwrap_or_else(|| "Delete".into()),
            "storageClassName": claim.class(),
            "volumeMode": claim.spec.volume_mode,
        });
        create::<Volume>(cx, &self.client, json!({ "metadata": { "name": name }, "spec": spec }))?;
        self.recorder.normal(
            cx,
            claim,
            "ProvisioningSucceeded",
            format_args!("Successfully provisioned volume {name}"),
        );
        Ok(())
    }

    fn tend(&self, cx: &Context, volume: &Volume) -> Result<()> {
        let uid = volume.spec.claim_ref.as_ref().map_or("", |it| &it.uid);
        let is_holder = |claim: &Claim| &*claim.meta.uid == uid;
        let phase = match volume.claim().filter(|_| !uid.is_empty()) {
            None => "Available",
            Some(key) if self.claims.get(&key)?.is_some_and(|it| is_holder(&it)) => "Bound",
            Some(key)
                if self.client.api::<Claim>().get(cx, &key)?.is_some_and(|it| is_holder(&it)) =>
            {
                "Bound"
            }
            Some(_) => "Released",
        };
        let (api, key) = (self.client.api::<Volume>(), &volume.meta.key);
        if volume.status.phase != phase {
            let patch = merge_if_unchanged(&volume.meta, json!({ "status": { "phase": phase } }));
            unless_gone(api.patch_status(cx, key, patch))?;
        } else if phase == "Released"
            && volume.spec.persistent_volume_reclaim_policy == "Delete"
            && !volume.meta.is_terminating()
            && self.attachments_of.count(key)? == 0
        {
            api.delete_with(cx, key, &delete_if_unchanged(&volume.meta))?;
        }
        Ok(())
    }

    fn claims_interested_in(&self, volume: &Volume) -> Vec<ObjectKey> {
        let unbound = || {
            self.unbound.get(&()).unwrap_or_default().iter().map(|it| it.meta.key.clone()).collect()
        };
        volume.claim().map_or_else(unbound, |claim| vec![claim])
    }
}

/// A key with a namespace is a claim's, and one without is a volume's.
impl Controller for SimulatedBinder {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        let volumes_of = |claim: &Claim| {
            let volumes = self.reserved_for.get(&Some(claim.meta.key.clone())).unwrap_or_default();
            volumes
                .into_iter()
                .map(|volume| volume.meta.key.clone())
                .chain([claim.meta.key.clone()])
        };
        Sources::new()
            .with(self.claims.map(volumes_of))
            .with(
                self.volumes.map(|it| {
                    self.claims_interested_in(it).into_iter().chain([it.meta.key.clone()])
                }),
            )
            .with(self.attachments.map(Attachment::volume))
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        if key.namespace().is_empty() {
            self.volumes.get(key)?.map(|volume| self.tend(cx, &volume)).transpose()?;
        } else if let Some(claim) =
            self.claims.get(key)?.filter(|claim| !claim.meta.is_terminating())
        {
            match claim.volume() {
                Some(volume) => self.expand(cx, &claim, &volume)?,
                None => self.bind(cx, &claim)?,
            }
        }
        Ok(Action::Done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::patched;

    #[test]
    fn a_claim_takes_its_own_volume_or_the_smallest_that_fits() {
        let claim = patched(
            json!({ "metadata": { "uid": "mine" } }),
            json!({ "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "2Gi" } } } }),
        );
        let volume = |name: &str, spec: &Value| {
            let usual = json!({ "metadata": { "name": name }, "spec": { "accessModes": ["ReadWriteOnce"], "capacity": { "storage": name } } });
            Arc::new(patched(usual, json!({ "spec": spec })))
        };
        let cases = [
            ("3Gi", json!({}), "3Gi"),
            ("1Gi", json!({}), "5Gi"),
            ("3Gi", json!({ "storageClassName": "other" }), "5Gi"),
            ("3Gi", json!({ "accessModes": ["ReadOnlyMany"] }), "5Gi"),
            ("3Gi", json!({ "claimRef": { "uid": "predecessor" } }), "5Gi"),
            ("9Gi", json!({ "claimRef": { "uid": "mine" } }), "9Gi"),
        ];
        for (size, spec, expected) in cases {
            let volumes = [volume("5Gi", &json!({})), volume(size, &spec)];
            assert_eq!(choose(&claim, &volumes).map(|it| it.meta.name()), Some(expected), "{spec}");
        }
    }
}
