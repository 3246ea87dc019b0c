//! Keeps a claim until no pod uses it, and a volume until no claim is bound to it.

use std::time::Duration;

use serde_json::json;
use steadyloop::{Action, Context, Source};
use steadyloop_kube::{Api, Client, Index, Informer, Kind, Object, ObjectKey, Result};

use crate::on_demand::Dormant;
use crate::pod::{Pod, by_claim};
use crate::requests::{merge_if_unchanged, unless_gone};
use crate::storage::{Claim, Volume};
use crate::view::Meta;
use crate::workload::excuse_conflict;

const CLAIM_FINALIZER: &str = "kubernetes.io/pvc-protection";
const VOLUME_FINALIZER: &str = "kubernetes.io/pv-protection";

/// Gives each claim a finalizer, and takes it off a deleted one that no pod on a node uses.
pub(crate) struct ClaimProtection {
    client: Client,
    claims: Informer<Claim>,
    pods: Informer<Pod>,
    users: Index<ObjectKey, Pod>,
}

/// Gives each volume a finalizer, and takes it off a deleted one that is not bound.
pub(crate) struct VolumeProtection {
    api: Api<Volume>,
    volumes: Informer<Volume>,
}

/// `is_in_use` is asked only about a deleted object that has the finalizer.
fn protect<K: Object>(
    cx: &Context,
    api: &Api<K>,
    (meta, finalizer): (&Meta, &str),
    is_in_use: impl FnOnce() -> Result<bool>,
) -> Result<Action> {
    let is_wanted: bool = !meta.is_terminating();
    if meta.has_finalizer(finalizer) == is_wanted || !is_wanted && is_in_use()? {
        return Ok(Action::Done);
    }
    let others = meta.finalizers.iter().map(|each| &**each).filter(|each| *each != finalizer);
    let finalizers: Vec<&str> = others.chain(is_wanted.then_some(finalizer)).collect();
    let patch = merge_if_unchanged(meta, json!({ "metadata": { "finalizers": finalizers } }));
    excuse_conflict(unless_gone(api.patch(cx, &meta.key, patch)).map(|()| Action::Done))
}

impl Dormant for ClaimProtection {
    fn kind() -> Kind {
        Kind::of::<Claim>()
    }

    fn new(client: &Client) -> Self {
        let pods = client.informer();
        Self { client: client.clone(), claims: client.informer(), users: by_claim(&pods), pods }
    }

    fn is_synced(&self) -> bool {
        self.claims.is_synced() && self.pods.is_synced()
    }

    fn source(&self) -> Source<'static, ObjectKey> {
        let released = self.pods.map_changes_if(
            |change| match (change.before(), change.after()) {
                (Some(before), after) if !before.spec.volumes.is_empty() => {
                    after.is_none_or(|after| {
                        after.meta.uid != before.meta.uid
                            || after.has_shut_down() && !before.has_shut_down()
                    })
                }
                _ => false,
            },
            |change| change.before().into_iter().flat_map(Pod::claims).collect::<Vec<_>>(),
        );
        Source::from_iter([self.claims.keys(), released])
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(claim) = self.claims.get(key)? else { return Ok(Action::Done) };
        let uses = |pod: &Pod| pod.node().is_some() && pod.held_claims().any(|each| each == *key);
        let mut is_cache_behind = false;
        let is_in_use = || {
            if self.users.get(key)?.iter().any(|pod| uses(pod)) {
                return Ok(true);
            }
            // The cache may lack a pod that has just come to its node.
            let pods: Vec<Pod> = self.client.api().within(key.namespace()).list(cx)?;
            is_cache_behind = pods.iter().any(uses);
            Ok(is_cache_behind)
        };
        let action =
            protect(cx, &self.client.api::<Claim>(), (&claim.meta, CLAIM_FINALIZER), is_in_use)?;
        // A relist can hide that pod's whole life, and then no event would follow.
        Ok(if is_cache_behind { Action::RequeueAfter(Duration::from_secs(1)) } else { action })
    }
}

impl Dormant for VolumeProtection {
    fn kind() -> Kind {
        Kind::of::<Volume>()
    }

    fn new(client: &Client) -> Self {
        Self { api: client.api(), volumes: client.informer() }
    }

    fn is_synced(&self) -> bool {
        self.volumes.is_synced()
    }

    fn source(&self) -> Source<'static, ObjectKey> {
        self.volumes.keys()
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(volume) = self.volumes.get(key)? else { return Ok(Action::Done) };
        protect(cx, &self.api, (&volume.meta, VOLUME_FINALIZER), || {
            Ok(volume.status.phase == "Bound")
        })
    }
}
