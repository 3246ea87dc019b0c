//! The volume claims of a StatefulSet's pods, and whose deletion takes them along.

use std::sync::Arc;

use serde_json::json;
use steadyloop::{Context, Source};
use steadyloop_kube::{Api, Client, Informer, Kind, ObjectKey, Patch, Recorder, Result};

use super::view::StatefulSet;
use crate::pod::Pod;
use crate::storage::Claim;
use crate::view::{Meta, OwnerReference};
use crate::workload::{Manifest, Parent, Template, is_refusal};

pub(super) struct Claims {
    cache: Informer<Claim>,
    api: Api<Manifest>,
    recorder: Recorder,
}

impl Claims {
    pub(super) fn new(client: &Client, recorder: &Recorder) -> Self {
        let api = client.dynamic(&Kind::of::<Claim>());
        Self { cache: client.informer(), api, recorder: recorder.clone() }
    }

    /// Queues the sets that a claim that changes is named for.
    pub(super) fn users<'a>(&self, sets: &Informer<StatefulSet>) -> Source<'a, ObjectKey> {
        let by_stem = sets.index(|set: &StatefulSet| {
            let stems = set.spec.volume_claim_templates.iter().map(|it| set.claim_stem(it));
            stems.map(|stem| set.meta.key.sibling(&stem)).collect::<Vec<_>>()
        });
        self.cache.map(move |claim| {
            let stem = claim.meta.name().rsplit_once('-').map_or("", |(stem, _)| stem);
            let sets = by_stem.get(&claim.meta.key.sibling(stem)).unwrap_or_default();
            sets.into_iter().map(|set| set.meta.key.clone())
        })
    }

    /// Creates the claims that the pod with `ordinal` lacks. Returns false if one of them is on its
    /// way out, so that a new pod would lose it.
    pub(super) fn provide(&self, cx: &Context, set: &StatefulSet, ordinal: i32) -> Result<bool> {
        let pod = set.pod_name(ordinal);
        let mut are_usable = true;
        for template in &set.spec.volume_claim_templates {
            match self.find(set, template, ordinal)? {
                Some(claim) => {
                    let goes_with_old_pod = set.spec.retention.when_scaled == "Delete"
                        && claim.meta.owners.iter().any(|it| it.kind == "Pod" && *it.name == pod);
                    are_usable &= !claim.meta.is_terminating() && !goes_with_old_pod;
                }
                None => self.create(cx, set, template, ordinal)?,
            }
        }
        Ok(are_usable)
    }

    /// Gives the claims of `pod` the owner that the retention policy asks for.
    pub(super) fn retain(
        &self,
        cx: &Context,
        set: &StatefulSet,
        ordinal: i32,
        pod: &Pod,
    ) -> Result<()> {
        for template in &set.spec.volume_claim_templates {
            if let Some(claim) = self.find(set, template, ordinal)?
                && let Some(owners) = new_owners(set, ordinal, pod, &claim.meta)
            {
                let owners = Some(owners).filter(|owners| !owners.is_empty());
                let metadata =
                    json!({"resourceVersion": claim.meta.version, "ownerReferences": owners});
                self.api.patch(cx, &claim.meta.key, Patch::Merge(json!({"metadata": metadata})))?;
            }
        }
        Ok(())
    }

    fn find(
        &self,
        set: &StatefulSet,
        template: &Template,
        ordinal: i32,
    ) -> Result<Option<Arc<Claim>>> {
        self.cache.get(&set.meta.key.sibling(&claim_name(set, template, ordinal)))
    }

    fn create(
        &self,
        cx: &Context,
        set: &StatefulSet,
        template: &Template,
        ordinal: i32,
    ) -> Result<()> {
        let name = claim_name(set, template, ordinal);
        let parent = Parent { kind: &Kind::of::<StatefulSet>(), meta: &set.meta };
        let mut claim = template.instance(self.api.kind(), parent).named(&name);
        for (key, value) in
            set.spec.selector.to_value()["matchLabels"].as_object().into_iter().flatten()
        {
            claim = claim.with(&["metadata", "labels", key], value.clone());
        }
        if set.spec.retention.when_deleted != "Delete" {
            claim = claim.without_owner();
        }
        match self.api.create(cx, &claim) {
            Ok(_) => self.recorder.normal(
                cx,
                set,
                "SuccessfulCreate",
                format_args!("Created claim: {name}"),
            ),
            Err(error) if is_refusal(&error) => {
                let message = format_args!("Error creating claim {name}: {}", error.message());
                self.recorder.warning(cx, set, "FailedCreate", message);
                return Err(error);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

pub(super) fn claim_name(set: &StatefulSet, template: &Template, ordinal: i32) -> String {
    format!("{}-{ordinal}", set.claim_stem(template))
}

/// `None` if the claim's owners are right, or are not this set's to change.
fn new_owners(
    set: &StatefulSet,
    ordinal: i32,
    pod: &Pod,
    claim: &Meta,
) -> Option<Vec<OwnerReference>> {
    let is_ours = |owner: &OwnerReference| owner.uid == set.meta.uid || owner.uid == pod.meta.uid;
    let mut owners: Vec<_> = claim.owners.iter().filter(|owner| !is_ours(owner)).cloned().collect();
    if owners.iter().any(|owner| owner.controller == Some(true)) {
        return None;
    }
    let retention = &set.spec.retention;
    if retention.when_scaled == "Delete" && !set.spec.ordinals().contains(&ordinal) {
        owners.push(Parent { kind: &Kind::of::<Pod>(), meta: &pod.meta }.reference());
    } else if retention.when_deleted == "Delete" {
        owners.push(Parent { kind: &Kind::of::<StatefulSet>(), meta: &set.meta }.reference());
    }
    let is_same =
        owners.len() == claim.owners.len() && owners.iter().all(|it| claim.owners.contains(it));
    (!is_same).then_some(owners)
}
