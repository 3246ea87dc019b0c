//! Who owns what, read from one cache of metadata for each kind.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use steadyloop::Source;
use steadyloop::informer::Change;
use steadyloop_kube::{Client, Index, Informer, Kind, Object, ObjectKey};

use super::plan::{FOREGROUND, ORPHAN, is_held_by};
use crate::digest::Digest;
use crate::pod::Pod;
use crate::view::{AnyObject, Meta, OwnerReference};

/// What the garbage collector reconciles.
#[derive(Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GarbageKey {
    /// Which kinds are watched.
    Kinds,
    /// One object.
    Object(Kind, ObjectKey),
}

pub(super) type Cached = Arc<dyn AsRef<Meta> + Send + Sync>;

/// Cheap to clone.
#[derive(Clone, Default)]
pub(super) struct Graph {
    by_name: Arc<RwLock<BTreeMap<String, Vec<Known>>>>,
    /// The names of CustomResourceDefinitions, deleted ones too.
    definitions: Arc<RwLock<BTreeSet<String>>>,
}

/// A kind is remembered after it is no longer served, so that references to it still resolve.
struct Known {
    kind: Kind,
    cache: Option<Box<dyn Cache>>,
}

/// A cache that is not synced has nothing to show.
trait Cache: Send + Sync {
    fn get(&self, key: &ObjectKey) -> Option<Cached>;
    fn list(&self) -> Vec<Cached>;
    fn naming(&self, owner_uid: &str) -> Vec<Cached>;
}

impl<K: Object + AsRef<Meta>> Cache for (Informer<K>, Index<Digest, K>) {
    fn get(&self, key: &ObjectKey) -> Option<Cached> {
        Some(self.0.get(key).ok()??)
    }

    fn list(&self) -> Vec<Cached> {
        self.0.list().unwrap_or_default().into_iter().map(|object| object as Cached).collect()
    }

    fn naming(&self, owner_uid: &str) -> Vec<Cached> {
        let found = self.1.get(&Digest::of(owner_uid)).unwrap_or_default();
        found.into_iter().map(|object| object as Cached).collect()
    }
}

pub(super) fn meta(object: &Cached) -> &Meta {
    (**object).as_ref()
}

pub(super) fn definitions() -> Kind {
    let plural = "customresourcedefinitions";
    Kind::cluster("apiextensions.k8s.io/v1", "CustomResourceDefinition", plural)
}

/// Where an owner of this `kind` must be. A cluster-wide object cannot have a namespaced owner.
pub(super) fn owner_key(kind: &Kind, owner: &OwnerReference, of: &Meta) -> Option<ObjectKey> {
    if !kind.is_namespaced() {
        return Some(ObjectKey::cluster(&owner.name));
    }
    (!of.namespace().is_empty()).then(|| of.key.sibling(&owner.name))
}

/// The valid reference from `dependent` to `owner`, if there is one.
pub(super) fn reference<'a>(dependent: &'a Meta, owner: &Meta) -> Option<&'a OwnerReference> {
    let is_in_reach = owner.namespace().is_empty() || owner.namespace() == dependent.namespace();
    dependent.owners.iter().find(|it| it.uid == owner.uid).filter(|_| is_in_reach)
}

impl Graph {
    /// Starts to cache `kind`, once the source that it returns runs.
    pub(super) fn watch(&self, client: &Client, kind: &Kind) -> Source<'static, GarbageKey> {
        if *kind == Kind::of::<Pod>() {
            self.watch_through(client.informer::<Pod>())
        } else {
            self.watch_through(client.dynamic::<AnyObject>(kind).informer())
        }
    }

    fn watch_through<K: Object + AsRef<Meta>>(
        &self,
        informer: Informer<K>,
    ) -> Source<'static, GarbageKey> {
        let (graph, kind) = (self.clone(), informer.kind().clone());
        let is_definitions = kind == definitions();
        let serves_kinds = serves_kinds(&kind);
        let matters = move |change: &Change<ObjectKey, K>| {
            let both = change.before().map(K::as_ref).zip(change.after().map(K::as_ref));
            serves_kinds
                || both.is_none_or(|(before, after)| {
                    after.is_terminating() || before.owners != after.owners
                })
        };
        let source = informer.map_changes_if(matters, move |change| {
            if is_definitions {
                graph.definitions.write().insert(change.key().name().to_owned());
            }
            graph.affected(&kind, change.before().map(K::as_ref), change.after().map(K::as_ref))
        });
        let owners = informer.index(|object: &K| {
            Vec::from_iter(object.as_ref().owners.iter().map(|owner| Digest::of(&owner.uid)))
        });
        self.set(informer.kind().clone(), Some(Box::new((informer, owners))));
        source
    }

    pub(super) fn set_unwatched(&self, kind: &Kind) {
        self.set(kind.clone(), None);
    }

    fn set(&self, kind: Kind, cache: Option<Box<dyn Cache>>) {
        let mut by_name = self.by_name.write();
        let namesakes = by_name.entry(kind.name().to_owned()).or_default();
        namesakes.retain(|known| known.kind.group() != kind.group());
        namesakes.push(Known { kind, cache });
    }

    pub(super) fn watched(&self) -> Vec<Kind> {
        let by_name = self.by_name.read();
        let watched = by_name.values().flatten().filter(|known| known.cache.is_some());
        watched.map(|known| known.kind.clone()).collect()
    }

    /// Whether a CustomResourceDefinition has ever been seen for it.
    pub(super) fn is_custom(&self, kind: &Kind) -> bool {
        self.definitions.read().contains(&kind.to_string())
    }

    pub(super) fn kind_of(&self, owner: &OwnerReference) -> Option<Kind> {
        let by_name = self.by_name.read();
        let mut kinds = by_name.get(&*owner.kind)?.iter().map(|known| &known.kind);
        kinds.find(|kind| kind.is(&owner.api_version, &owner.kind)).cloned()
    }

    pub(super) fn get(&self, kind: &Kind, key: &ObjectKey) -> Option<Cached> {
        let by_name = self.by_name.read();
        let known = by_name.get(kind.name())?.iter().find(|it| it.kind.group() == kind.group())?;
        known.cache.as_ref()?.get(key)
    }

    pub(super) fn dependents(&self, owner: &Meta) -> Vec<(Kind, Cached)> {
        let mut all = Vec::new();
        for Known { kind, cache } in self.by_name.read().values().flatten() {
            let naming = cache.iter().flat_map(|cache| cache.naming(&owner.uid));
            let valid = naming.filter(|it| reference(meta(it), owner).is_some());
            all.extend(valid.map(|dependent| (kind.clone(), dependent)));
        }
        all
    }

    /// The objects that have an owner of this kind. It reads every cache.
    pub(super) fn dependents_of_kind(&self, owners: &Kind) -> Vec<GarbageKey> {
        let is_of_kind = |owner: &OwnerReference| owners.is(&owner.api_version, &owner.kind);
        let mut keys: Vec<GarbageKey> = Vec::new();
        for Known { kind, cache } in self.by_name.read().values().flatten() {
            for object in cache.iter().flat_map(|cache| cache.list()) {
                if meta(&object).owners.iter().any(is_of_kind) {
                    keys.push(GarbageKey::Object(kind.clone(), meta(&object).key.clone()));
                }
            }
        }
        keys
    }

    fn affected(
        &self,
        kind: &Kind,
        before: Option<&Meta>,
        after: Option<&Meta>,
    ) -> Vec<GarbageKey> {
        let key_of =
            |kind: &Kind, object: &Meta| GarbageKey::Object(kind.clone(), object.key.clone());
        let is_waiting = |object: &Meta| is_held_by(object, FOREGROUND);
        let has_other_owners = before.map(|it| &it.owners) != after.map(|it| &it.owners);
        let mut keys = Vec::new();
        if let Some(object) = after {
            let is_held = is_waiting(object) || is_held_by(object, ORPHAN);
            let is_new_dependent = has_other_owners && !object.owners.is_empty();
            // A write that is made on a condition fails if the object has changed in any way, and
            // is retried, so other changes need no look.
            keys.extend((is_held || is_new_dependent).then(|| key_of(kind, object)));
        }
        let begins_to_wait = after.filter(|it| is_waiting(it) && !before.is_some_and(is_waiting));
        if let Some(owner) = begins_to_wait.or(before.filter(|_| after.is_none())) {
            keys.extend(self.dependents(owner).iter().map(|(kind, it)| key_of(kind, meta(it))));
        }
        if let Some(object) = before.filter(|_| has_other_owners) {
            let waiting = self.owners_of(object).into_iter().filter(|(_, it)| is_waiting(meta(it)));
            keys.extend(waiting.map(|(kind, owner)| key_of(&kind, meta(&owner))));
        }
        if serves_kinds(kind) {
            keys.push(GarbageKey::Kinds);
        }
        keys
    }

    /// Those of its owners that are cached.
    pub(super) fn owners_of(&self, object: &Meta) -> Vec<(Kind, Cached)> {
        let cached = |owner: &OwnerReference| {
            let kind = self.kind_of(owner)?;
            let found = self.get(&kind, &owner_key(&kind, owner, object)?)?;
            (meta(&found).uid == owner.uid).then_some((kind, found))
        };
        object.owners.iter().filter_map(cached).collect()
    }
}

/// Whether objects of this kind add other kinds to the API.
fn serves_kinds(kind: &Kind) -> bool {
    matches!(kind.name(), "CustomResourceDefinition" | "APIService")
}

impl fmt::Debug for GarbageKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kinds => f.write_str("kinds"),
            Self::Object(kind, key) => write!(f, "{kind} {key}"),
        }
    }
}
