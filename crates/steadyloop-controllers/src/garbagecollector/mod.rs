//! Deletes the objects whose owners are gone, and finishes foreground and orphan deletions.
//!
//! - An owner counts as gone only when the server says so.
//! - A kind that cannot be listed holds up orphaning, and nothing else for long.
//! - Every write is on condition that its object is as the cache showed it.

mod dependents;
mod graph;
mod kinds;
mod owners;
mod plan;

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use steadyloop::{Action, Context, Controller, Retry, Sources, source};
use steadyloop_kube::{Client, Error, Kind, ObjectKey, Recorder, Result};

pub(crate) use kinds::{KindListener, KindsInUse};

use crate::requests::{delete_if_unchanged, merge_if_unchanged, unless_gone};
use crate::view::{AnyObject, Meta, OwnerReference};
use dependents::DependentFinder;
use graph::{GarbageKey, Graph, meta, reference};
use plan::{FOREGROUND, Fate, ORPHAN, OwnerState, is_held_by, plan};

/// An owner that no cache has shown could go without any event.
const RECHECK: Duration = Duration::from_secs(30);
const DISCOVERY_RETRY: Duration = Duration::from_secs(2);
const SYNC_POLL: Duration = Duration::from_millis(100);
/// For a dependent that the server has, and no cache shows yet.
const LAG_POLL: Duration = Duration::from_secs(1);
/// How long a foreground deletion waits for one kind's list.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);

/// Deletes what is left without an owner, of every kind that the server has.
pub struct GarbageCollector {
    client: Client,
    recorder: Recorder,
    graph: Graph,
    finder: DependentFinder,
    kinds_in_use: Option<KindsInUse>,
    announced: kinds::Announced,
    /// The API versions whose kinds are unknown, each with the reason.
    undiscovered: Mutex<Vec<String>>,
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
            finder: DependentFinder::new(client),
            kinds_in_use: None,
            announced: kinds::Announced::default(),
            undiscovered: Mutex::default(),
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

    /// The dependents come from the server, and from every kind: one that was missed would later
    /// be deleted.
    fn orphan_dependents(&self, cx: &Context, kind: &Kind, owner: &Meta) -> Result<Action> {
        let mut problems = self.undiscovered.lock().clone();
        // After that, because a kind is announced before it stops being undiscovered.
        if !self.knows_all_kinds() {
            return Ok(Action::RequeueAfter(SYNC_POLL));
        }
        let dependents = self.finder.find(cx, self.graph.watched(), owner, None)?;
        for (kind, dependent) in &dependents.found {
            let others = dependent.owners.iter().filter(|other| other.uid != owner.uid);
            self.set_owners(cx, kind, dependent, others)?;
        }
        problems.extend(dependents.unlisted.into_iter().map(|unlisted| unlisted.problem));
        wait_for(&problems)?;
        self.release(cx, kind, owner, ORPHAN).map(|()| Action::Done)
    }

    /// A broken kind is passed over. A dependent that it hides is not lost, only deleted later.
    fn await_dependents(&self, cx: &Context, kind: &Kind, owner: &Meta) -> Result<Action> {
        let blocks = |it: &Meta| {
            reference(it, owner).is_some_and(|it| it.block_owner_deletion == Some(true))
        };
        let mut blockers = self.graph.dependents(owner);
        blockers.retain(|(_, it)| blocks(meta(it)));
        if blockers.is_empty() {
            let dependents =
                self.finder.find(cx, self.graph.watched(), owner, Some(LIST_TIMEOUT))?;
            if dependents.found.iter().any(|(_, dependent)| blocks(dependent)) {
                return Ok(Action::RequeueAfter(LAG_POLL));
            }
            let may_recover = dependents.unlisted.into_iter().filter(|kind| !kind.is_broken);
            wait_for(&Vec::from_iter(may_recover.map(|unlisted| unlisted.problem)))?;
        } else {
            // Objects that own each other would wait for each other for ever.
            let waiting_above = self.waiting_owners_above(owner);
            if blockers.iter().any(|(_, it)| !waiting_above.contains(&meta(it).uid)) {
                return Ok(Action::Done);
            }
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

/// Fails if any kind could not be searched for dependents.
fn wait_for(problems: &[String]) -> Result<()> {
    if problems.is_empty() {
        return Ok(());
    }
    Err(Error::other(format!("cannot look for dependents in {}", problems.join("; "))))
}

impl Controller for GarbageCollector {
    type Key = GarbageKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, GarbageKey> {
        self.kinds_in_use.iter().for_each(|it| it.subscribe(&self.announced, self.wake.clone()));
        self.wake.add(GarbageKey::Kinds);
        Sources::new().with(self.watches.source()).with(self.wake.source().named("kinds in use"))
    }

    /// Nothing is collected until the kinds are known, so their discovery does not back off.
    fn retry(&self, key: &GarbageKey, _: &Error) -> Retry {
        match key {
            GarbageKey::Kinds => Retry::NotBefore(DISCOVERY_RETRY),
            GarbageKey::Object(..) => Retry::Backoff,
        }
    }

    fn reconcile(&self, key: &GarbageKey, cx: &Context) -> Result<Action> {
        let GarbageKey::Object(kind, key) = key else { return self.follow_kinds(cx) };
        let Some(object) = self.graph.get(kind, key) else { return Ok(Action::Done) };
        let object = meta(&object);
        if !object.is_terminating() {
            self.collect(cx, kind, object)
        } else if object.has_finalizer(ORPHAN) {
            self.orphan_dependents(cx, kind, object)
        } else if !object.has_finalizer(FOREGROUND) {
            Ok(Action::Done)
        } else if !self.knows_all_kinds() {
            Ok(Action::RequeueAfter(SYNC_POLL))
        } else {
            self.await_dependents(cx, kind, object)
        }
    }
}
