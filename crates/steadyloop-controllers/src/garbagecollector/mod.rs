//! Deletes the objects whose owners are gone, and finishes foreground and orphan deletions.
//!
//! - An owner counts as gone only when the server says so.
//! - Every write is on condition that its object is as the cache showed it.

mod graph;
mod kinds;
mod plan;

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use steadyloop::{Action, Context, Controller, Sources, source};
use steadyloop_kube::{Client, Error, Kind, ObjectKey, Recorder, Result, Subject};

pub(crate) use kinds::{KindListener, KindsInUse};

use crate::requests::{delete_if_unchanged, merge_if_unchanged, unless_gone};
use crate::view::{AnyObject, Meta, OwnerReference};
use graph::{GarbageKey, Graph, meta, owner_key, reference};
use plan::{FOREGROUND, Fate, ORPHAN, OwnerState, is_held_by, plan};

/// An owner that no cache has shown could go without any event.
const RECHECK: Duration = Duration::from_secs(30);
const SYNC_POLL: Duration = Duration::from_millis(100);
const REMEMBERED_OWNERS: usize = 1000;

/// Deletes what is left without an owner, of every kind that the server has.
pub struct GarbageCollector {
    client: Client,
    recorder: Recorder,
    graph: Graph,
    kinds_in_use: Option<KindsInUse>,
    announced: kinds::Announced,
    watches: source::Dynamic<GarbageKey>,
    wake: source::Handle<GarbageKey>,
    /// Owners that the server lacks, so that it is not asked again for each dependent. The UID
    /// alone would not do, since a reference from the wrong namespace would condemn the right ones.
    gone: Mutex<BTreeSet<(Kind, ObjectKey, Box<str>)>>,
}

impl GarbageCollector {
    /// A collector that watches every kind that it discovers.
    pub fn new(client: &Client, recorder: &Recorder) -> Self {
        Self {
            client: client.clone(),
            recorder: recorder.named("garbage-collector-controller"),
            graph: Graph::default(),
            kinds_in_use: None,
            announced: kinds::Announced::default(),
            watches: source::Dynamic::new(),
            wake: source::Handle::new(),
            gone: Mutex::default(),
        }
    }

    pub(crate) fn with_kinds_in_use(mut self, kinds_in_use: Option<KindsInUse>) -> Self {
        self.kinds_in_use = kinds_in_use;
        self
    }

    fn collect(&self, cx: &Context, kind: &Kind, object: &Meta) -> Result<Action> {
        let cached = self.graph.owners_of(object);
        let mut states = Vec::new();
        let mut action = Action::Done;
        for owner in &object.owners {
            let seen = cached.iter().map(|(_, it)| meta(it)).find(|it| it.uid == owner.uid);
            let state = match seen.map(OwnerState::of) {
                Some(OwnerState::Present) => OwnerState::Present,
                _ => self.ask_about(cx, kind, object, owner)?,
            };
            if seen.is_none() && state == OwnerState::Present {
                action = Action::RequeueAfter(RECHECK);
            }
            states.push(state);
        }
        let has_dependents =
            states.contains(&OwnerState::Waiting) && !self.graph.dependents(object).is_empty();
        match plan(object, &states, has_dependents) {
            Fate::Keep => {}
            Fate::Trim => {
                let kept =
                    object.owners.iter().zip(&states).filter(|(_, it)| **it == OwnerState::Present);
                self.set_owners(cx, kind, object, kept.map(|(owner, _)| owner))?;
            }
            Fate::Delete(propagation) => {
                let options = delete_if_unchanged(object).propagation(propagation);
                self.client.dynamic::<AnyObject>(kind).delete_with(cx, &object.key, &options)?;
            }
        }
        Ok(action)
    }

    /// A reference that cannot be followed keeps its object.
    fn ask_about(
        &self,
        cx: &Context,
        kind: &Kind,
        object: &Meta,
        owner: &OwnerReference,
    ) -> Result<OwnerState> {
        let known = self.graph.kind_of(owner);
        let owner_kind = match known
            .map_or_else(|| self.client.discover_kind(cx, &owner.api_version, &owner.kind), Ok)
        {
            Err(error) if error.is_not_found() => return Ok(OwnerState::Present),
            found => found?,
        };
        let Some(key) = owner_key(&owner_kind, owner, object) else {
            let message = format!(
                "the owner {} {} is namespaced, and this object is not",
                owner.kind, owner.name
            );
            let subject = Subject::new(kind, &object.key, &object.uid);
            self.recorder.warning(cx, subject, "OwnerRefInvalidNamespace", message);
            return Ok(OwnerState::Present);
        };
        let identity = (owner_kind, key, owner.uid.clone());
        if self.gone.lock().contains(&identity) {
            return Ok(OwnerState::Gone);
        }
        let stored = self.client.dynamic::<AnyObject>(&identity.0).get(cx, &identity.1)?;
        if let Some(stored) = stored.filter(|stored| stored.meta.uid == owner.uid) {
            return Ok(OwnerState::of(&stored.meta));
        }
        let mut gone = self.gone.lock();
        if gone.len() >= REMEMBERED_OWNERS {
            gone.clear();
        }
        gone.insert(identity);
        Ok(OwnerState::Gone)
    }

    /// The dependents come from the server: one that a cache missed would later be deleted.
    fn orphan_dependents(&self, cx: &Context, kind: &Kind, owner: &Meta) -> Result<()> {
        for (kind, AnyObject { meta }) in self.graph.dependents_now(cx, &self.client, owner)? {
            self.set_owners(cx, &kind, &meta, meta.owners.iter().filter(|it| it.uid != owner.uid))?;
        }
        self.release(cx, kind, owner, ORPHAN)
    }

    fn await_dependents(&self, cx: &Context, kind: &Kind, owner: &Meta) -> Result<Action> {
        let blocks = |it: &Meta| {
            reference(it, owner).is_some_and(|it| it.block_owner_deletion == Some(true))
        };
        let mut blockers = self.graph.dependents(owner);
        blockers.retain(|(_, it)| blocks(meta(it)));
        if !blockers.is_empty() {
            // Objects that own each other would wait for each other for ever.
            let waiting_above = self.waiting_owners_above(owner);
            if blockers.iter().any(|(_, it)| !waiting_above.contains(&meta(it).uid)) {
                return Ok(Action::Done);
            }
        } else if self
            .graph
            .dependents_now(cx, &self.client, owner)?
            .iter()
            .any(|(_, it)| blocks(&it.meta))
        {
            return Ok(Action::RequeueAfter(if self.graph.is_synced() {
                SYNC_POLL * 10
            } else {
                SYNC_POLL
            }));
        }
        self.release(cx, kind, owner, FOREGROUND).map(|()| Action::Done)
    }

    /// The UIDs of the objects whose foreground deletion waits for `object`, however indirectly.
    fn waiting_owners_above(&self, object: &Meta) -> BTreeSet<Box<str>> {
        let mut found = BTreeSet::new();
        let mut open = self.graph.owners_of(object);
        while let Some((_, owner)) = open.pop() {
            if is_held_by(meta(&owner), FOREGROUND) && found.insert(meta(&owner).uid.clone()) {
                open.extend(self.graph.owners_of(meta(&owner)));
            }
        }
        found
    }

    fn set_owners<'a>(
        &self,
        cx: &Context,
        kind: &Kind,
        object: &Meta,
        owners: impl Iterator<Item = &'a OwnerReference>,
    ) -> Result<()> {
        let owners = Some(Vec::from_iter(owners)).filter(|owners| !owners.is_empty());
        let patch =
            merge_if_unchanged(object, json!({ "metadata": { "ownerReferences": owners } }));
        unless_gone(self.client.dynamic::<AnyObject>(kind).patch(cx, &object.key, patch))
    }

    fn release(&self, cx: &Context, kind: &Kind, object: &Meta, finalizer: &str) -> Result<()> {
        let others: Vec<_> = object.finalizers.iter().filter(|it| **it != finalizer).collect();
        let patch = merge_if_unchanged(object, json!({ "metadata": { "finalizers": others } }));
        unless_gone(self.client.dynamic::<AnyObject>(kind).patch(cx, &object.key, patch))
    }
}

impl Controller for GarbageCollector {
    type Key = GarbageKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, GarbageKey> {
        self.kinds_in_use.iter().for_each(|it| it.subscribe(&self.announced, self.wake.clone()));
        self.wake.add(GarbageKey::Kinds);
        Sources::new().with(self.watches.source()).with(self.wake.source())
    }

    fn reconcile(&self, key: &GarbageKey, cx: &Context) -> Result<Action> {
        let GarbageKey::Object(kind, key) = key else { return self.follow_kinds(cx) };
        let Some(object) = self.graph.get(kind, key) else { return Ok(Action::Done) };
        let object = meta(&object);
        if !object.is_terminating() {
            self.collect(cx, kind, object)
        } else if !object.has_finalizer(ORPHAN) && !object.has_finalizer(FOREGROUND) {
            Ok(Action::Done)
        } else if !self.knows_all_kinds() {
            Ok(Action::RequeueAfter(SYNC_POLL))
        } else if object.has_finalizer(ORPHAN) {
            self.orphan_dependents(cx, kind, object).map(|()| Action::Done)
        } else {
            self.await_dependents(cx, kind, object)
        }
    }
}
