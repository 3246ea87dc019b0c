//! Finding, adopting and releasing the objects that a workload controls.

use std::sync::Arc;

use serde_json::json;
use steadyloop::{Context, Source};
use steadyloop_kube::{
    Api, Client, Informer, Kind, Metadata, ObjectKey, Patch, Result, Selector, Typed,
};

use super::Parent;
use crate::matching::{ByLabel, BySelector, Selects};
use crate::view::{Meta, OwnerReference};

/// The objects of one kind, as the children of workloads.
pub(crate) struct Children<K> {
    pub(crate) api: Api<K>,
    pub(crate) cache: Informer<K>,
    client: Client,
    orphans: ByLabel<K>,
    /// Put on each child as it is adopted.
    finalizer: Option<&'static str>,
    /// Whether a child may be adopted or released.
    may_change_hands: fn(&K) -> bool,
}

impl<K: Typed + AsRef<Meta>> Children<K> {
    pub(crate) fn new(client: &Client) -> Self {
        let cache = client.informer();
        let orphans = ByLabel::orphans(&cache);
        Self {
            api: client.api(),
            cache,
            client: client.clone(),
            orphans,
            finalizer: None,
            may_change_hands: |_| true,
        }
    }

    pub(crate) fn adopted_with(self, finalizer: &'static str) -> Self {
        Self { finalizer: Some(finalizer), ..self }
    }

    /// Adopts and releases only the children that `may_change_hands`.
    pub(crate) fn claiming_only(self, may_change_hands: fn(&K) -> bool) -> Self {
        Self { may_change_hands, ..self }
    }

    /// Queues the controller of each child that changes, or whoever might adopt an orphan.
    pub(crate) fn parents<'a, P: Selects>(&self, parents: &Informer<P>) -> Source<'a, ObjectKey> {
        self.changes(parents.kind(), self.parents_of(parents))
    }

    /// Queues what `keys_of` gives for each child that changes, as it was and as it is, unless a
    /// workload of another kind than `kind` controls it all along.
    pub(crate) fn changes<'a, C>(
        &self,
        kind: &Kind,
        keys_of: impl Fn(&K) -> Vec<C> + Send + 'a,
    ) -> Source<'a, C> {
        let kind = kind.clone();
        let may_be_ours = move |child: &K| {
            child.as_ref().controller().is_none_or(|owner| kind.is(owner.api_version, owner.kind))
        };
        self.cache.map_changes_if(
            move |change| change.objects().any(&may_be_ours),
            move |change| Vec::from_iter(change.objects().flat_map(&keys_of)),
        )
    }

    /// The mapper behind [`parents`](Self::parents).
    pub(crate) fn parents_of<P: Selects>(
        &self,
        parents: &Informer<P>,
    ) -> impl Fn(&K) -> Vec<ObjectKey> + Send + use<K, P> {
        let (kind, by_selector) = (parents.kind().clone(), BySelector::new(parents));
        move |child| {
            let meta: &Meta = child.as_ref();
            if meta.controller().is_some() {
                return Vec::from_iter(controller_key(meta, &kind));
            }
            let adopters = by_selector.choosing(meta.namespace(), &meta.labels);
            adopters.unwrap_or_default().iter().map(|parent| parent.key()).collect()
        }
    }

    /// The children of `parent`, once it has let go of those that `selector` no longer chooses and
    /// adopted the orphans that it does. A parent that is being deleted does neither.
    pub(crate) fn claim(
        &self,
        cx: &Context,
        parent: Parent<'_>,
        selector: &Selector,
        may_belong: impl Fn(&K) -> bool,
    ) -> Result<Vec<Arc<K>>> {
        let belongs = |child: &Arc<K>| meta_of(child).labels.satisfy(selector) && may_belong(child);
        let owned = self.cache.owned_by(parent.meta)?;
        let (mut children, strays): (Vec<_>, Vec<_>) = owned.into_iter().partition(belongs);
        if parent.meta.is_terminating() {
            return Ok(children);
        }
        for stray in strays.iter().filter(|stray| (self.may_change_hands)(stray)) {
            self.set_controller(cx, meta_of(stray), parent, None)?;
        }
        let mut orphans = self.orphans.matching(parent.meta.namespace(), selector)?;
        orphans.retain(|orphan| {
            !meta_of(orphan).is_terminating()
                && may_belong(orphan)
                && (self.may_change_hands)(orphan)
        });
        if !orphans.is_empty() {
            self.confirm(cx, parent)?;
        }
        for orphan in &orphans {
            let adopted =
                self.set_controller(cx, meta_of(orphan), parent, Some(parent.reference()));
            children.extend(adopted?.map(Arc::new));
        }
        Ok(children)
    }

    /// Deleting a parent can orphan its children before the cache shows the deletion. To adopt
    /// them again would hand them to the garbage collector.
    fn confirm(&self, cx: &Context, parent: Parent<'_>) -> Result<()> {
        let fresh = self.client.dynamic::<Metadata>(parent.kind).get(cx, &parent.meta.key)?;
        let is_live = fresh.is_some_and(|Metadata { metadata, .. }| {
            metadata.uid.as_deref() == Some(&parent.meta.uid)
                && metadata.deletion_timestamp.is_none()
        });
        if is_live { Ok(()) } else { Err(super::outdated(&parent.meta.key)) }
    }

    /// Returns the child as it then is, if it still exists.
    fn set_controller(
        &self,
        cx: &Context,
        child: &Meta,
        parent: Parent<'_>,
        reference: Option<OwnerReference>,
    ) -> Result<Option<K>> {
        let others = child.owners.iter().filter(|owner| owner.uid != parent.meta.uid);
        let owners: Vec<_> = others.chain(&reference).collect();
        let owners = Some(owners).filter(|owners| !owners.is_empty());
        let mut metadata = json!({ "resourceVersion": child.version, "ownerReferences": owners });
        if let Some(finalizer) = self.finalizer {
            let others = child.finalizers.iter().map(|it| &**it).filter(|it| *it != finalizer);
            metadata["finalizers"] = others.chain(reference.map(|_| finalizer)).collect();
        }
        match self.api.patch(cx, &child.key, Patch::Merge(json!({ "metadata": metadata }))) {
            Err(error) if error.is_not_found() => Ok(None),
            written => written?.object().map(Some),
        }
    }
}

fn meta_of<K: AsRef<Meta>>(child: &Arc<K>) -> &Meta {
    (**child).as_ref()
}

/// The key of the object that controls `child`, if it is of `kind`.
pub(crate) fn controller_key(child: &Meta, kind: &Kind) -> Option<ObjectKey> {
    let owner = child.controller().filter(|owner| kind.is(owner.api_version, owner.kind))?;
    Some(child.key.sibling(owner.name))
}
