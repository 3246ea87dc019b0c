//! Everything that is stored, and the one function through which it changes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use serde_json::Value;

use crate::admission::Allocations;
use crate::model::filter::Filter;
use crate::model::json::Json;
use crate::model::object::{Change, Object, key, key_of};
use crate::model::resources::{Catalog, Resource, builtin};
use crate::model::status::StatusError;
use crate::rest::watch::Subscriber;
use crate::storage::disk::PendingWrites;

pub(crate) const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";
/// The fewest writes that a kind remembers, unless the options say otherwise.
const HISTORY: usize = 10_000;
const HISTORY_BYTES: usize = 256 << 20;
const WRITES_BETWEEN_BOOKMARKS: usize = 500;

/// Returns whether it wants to hear more.
type KindListener = Box<dyn Fn(&Resource) -> bool + Send>;

pub(crate) struct ClusterState {
    pub(crate) version: u64,
    pub(crate) catalog: Catalog,
    pub(crate) allocations: Allocations,
    /// Only a store with a data folder has one.
    pub(crate) journal: Option<PendingWrites>,
    collections: BTreeMap<Arc<str>, Collection>,
    kind_listeners: Vec<KindListener>,
    history_limit: Option<usize>,
    /// Writes up to this version are forgotten for every kind.
    compacted: u64,
}

/// The objects of one kind.
#[derive(Default)]
struct Collection {
    objects: BTreeMap<Arc<str>, Arc<Object>>,
    history: VecDeque<Change>,
    history_bytes: usize,
    /// The newest write that has left the history.
    forgotten: u64,
    subscribers: Vec<Subscriber>,
}

impl ClusterState {
    pub(crate) fn new(history_limit: Option<usize>) -> Self {
        Self {
            version: 0,
            catalog: Catalog::default(),
            allocations: Allocations::default(),
            journal: None,
            collections: BTreeMap::new(),
            kind_listeners: Vec::new(),
            history_limit,
            compacted: 0,
        }
    }

    pub(crate) fn get(&self, resource: &str, key: &str) -> Option<&Arc<Object>> {
        self.collections.get(resource)?.objects.get(key)
    }

    /// The objects of a kind in a namespace (all of them if that is empty), in order of key.
    pub(crate) fn objects(
        &self,
        resource: &str,
        namespace: &str,
    ) -> impl Iterator<Item = &Arc<Object>> {
        self.objects_after(resource, namespace, "")
    }

    fn objects_after(
        &self,
        resource: &str,
        namespace: &str,
        after: &str,
    ) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        let prefix = if namespace.is_empty() { String::new() } else { key(namespace, "") };
        let range = (Bound::Excluded(after.max(&prefix)), Bound::Unbounded);
        let rest = self.collections.get(resource).map(|kind| kind.objects.range::<str, _>(range));
        let rest = rest.into_iter().flatten().map(|(_, object)| object);
        rest.take_while(move |object| object.key.starts_with(&prefix))
    }

    pub(crate) fn every_object(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.collections.values().flat_map(|kind| kind.objects.values())
    }

    /// The first `limit` objects with a key past `after`, as they were at `version`.
    pub(crate) fn page(
        &self,
        resource: &str,
        filter: &Filter,
        version: u64,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Arc<Object>>, StatusError> {
        let mut before_changes = BTreeMap::new();
        for change in self.history(resource, version)?.filter(|each| *each.object.key > *after) {
            before_changes.entry(&change.object.key).or_insert(change.previous.as_ref());
        }
        let chosen = |object: &&Arc<Object>| filter.matches(object);
        let unchanged = (self.objects_after(resource, &filter.namespace, after))
            .filter(|object| object.version() <= version)
            .filter(chosen);
        let changed = before_changes.into_values().flatten().filter(chosen);
        let mut page: Vec<_> = unchanged.take(limit).chain(changed.take(limit)).cloned().collect();
        page.sort_by(|a, b| a.key.cmp(&b.key));
        page.truncate(limit);
        Ok(page)
    }

    /// A kind's writes after `version`, oldest first.
    pub(crate) fn history(
        &self,
        resource: &str,
        version: u64,
    ) -> Result<impl Iterator<Item = &Change> + use<'_>, StatusError> {
        let kind = self.collections.get(resource);
        let oldest = self.compacted.max(kind.map_or(0, |kind| kind.forgotten));
        if version < oldest {
            return Err(StatusError::expired(version, oldest));
        }
        self.check_reached(version)?;
        Ok(kind.into_iter().flat_map(move |kind| {
            kind.history.range(kind.history.partition_point(|each| each.version() <= version)..)
        }))
    }

    pub(crate) fn check_reached(&self, version: u64) -> Result<(), StatusError> {
        if version > self.version {
            return Err(StatusError::from_the_future(version, self.version));
        }
        Ok(())
    }

    pub(crate) fn changes_since(&self, version: u64) -> Option<Vec<Change>> {
        let mut changes = Vec::new();
        for resource in self.collections.keys() {
            changes.extend(self.history(resource, version).ok()?.cloned());
        }
        changes.sort_by_key(Change::version);
        Some(changes)
    }

    /// The version at which the history began, and every write since, unless some are forgotten.
    pub(crate) fn changes_since_start(&self) -> Option<(u64, Vec<Change>)> {
        Some((self.compacted, self.changes_since(self.compacted)?))
    }

    /// The write that would store `value`, or delete it, as the next version.
    pub(crate) fn draft(&self, resource: &Resource, value: &mut Value, deleted: bool) -> Change {
        let previous = self.get(&resource.id, &key_of(value)).cloned();
        let object = Arc::new(Object::new(resource, value, self.version + 1, previous.as_deref()));
        Change { resource: Arc::clone(&resource.id), object, previous, deleted }
    }

    /// Makes the write that was drafted last.
    pub(crate) fn commit(&mut self, change: Change) -> Arc<Object> {
        self.version = change.version();
        let present = (!change.deleted).then(|| Arc::clone(&change.object));
        self.place(&change.resource, &change.object.key, present);
        let limit = self.history_limit;
        self.collection(&change.resource).remember(change.clone(), limit);
        match &mut self.journal {
            Some(journal) => journal.push(change.clone()),
            None => self.publish(&change),
        }
        change.object
    }

    /// Undoes the newest write, which nobody has been shown.
    pub(crate) fn take_back(&mut self, change: &Change) {
        let version = change.version() - 1;
        self.place(&change.resource, &change.object.key, change.previous.clone());
        (self.version, self.compacted) = (version, self.compacted.min(version));
        let kind = self.collection(&change.resource);
        kind.forgotten = kind.forgotten.min(version);
        kind.history_bytes -= kind.history.pop_back().as_ref().map_or(0, weight);
    }

    /// Begins at `version`, with no history.
    pub(crate) fn start_at(&mut self, version: u64) {
        (self.version, self.compacted) = (version, version);
    }

    /// Puts back an object that was stored before this state began, if it can be read.
    pub(crate) fn restore(&mut self, resource: &str, json: &[u8]) -> Option<()> {
        let mut value: Value = serde_json::from_slice(json).ok()?;
        let version = value
            .at("metadata.resourceVersion")
            .text()
            .parse()
            .ok()
            .filter(|version| *version <= self.version)?;
        // An object can outlast its definition. It is then indexed like a kind with no special fields.
        let kind =
            self.catalog.all().find(|each| *each.id == *resource).unwrap_or(builtin("ConfigMap"));
        let object = Arc::new(Object::new(kind, &mut value, version, None));
        self.place(&resource.into(), &Arc::clone(&object.key), Some(object));
        Some(())
    }

    /// The same objects at the same version, without history, watchers or journal.
    pub(crate) fn copy(&self) -> Self {
        let mut copy = Self::new(self.history_limit);
        copy.start_at(self.version);
        for (resource, kind) in &self.collections {
            for (key, object) in &kind.objects {
                copy.place(resource, key, Some(Arc::clone(object)));
            }
        }
        copy
    }

    /// Puts an object in its place or empties that, and updates what follows from it.
    fn place(&mut self, resource: &Arc<str>, key: &Arc<str>, object: Option<Arc<Object>>) {
        let value =
            |object: Option<&Arc<Object>>| object.map_or(Value::Null, |object| object.value());
        match &**resource {
            "services" => {
                let old = value(self.get(resource, key));
                self.allocations.replace(&old, &value(object.as_ref()));
            }
            DEFINITIONS => {
                self.catalog.define(key.trim_start_matches('/'), &value(object.as_ref()));
            }
            _ => {}
        }
        if object.is_some()
            && self.collection(resource).objects.is_empty()
            && let Some(kind) = self.catalog.all().find(|kind| kind.id == *resource)
        {
            self.kind_listeners.retain(|listener| listener(kind));
        }
        let objects = &mut self.collection(resource).objects;
        match object {
            Some(object) => objects.insert(Arc::clone(key), object),
            None => objects.remove(key),
        };
    }

    /// Shows a write to watchers.
    pub(crate) fn publish(&mut self, change: &Change) {
        let limit = self.history_limit;
        let kind = self.collection(&change.resource);
        let backlog = kind.capacity(limit).max(HISTORY);
        kind.subscribers.retain_mut(|subscriber| subscriber.offer(change, backlog));

        if change.deleted
            && *change.resource == *DEFINITIONS
            && let Some(defined) = self.collections.get_mut(change.object.name())
        {
            defined.subscribers.clear();
        }

        let period = (limit.unwrap_or(HISTORY) / 2).clamp(1, WRITES_BETWEEN_BOOKMARKS);
        if change.version().is_multiple_of(period as u64) {
            for kind in self.collections.values_mut() {
                kind.subscribers.retain_mut(|each| each.bookmark(change.version()));
            }
        }
    }

    pub(crate) fn subscribe(&mut self, resource: &Arc<str>, subscriber: Subscriber) {
        let subscribers = &mut self.collection(resource).subscribers;
        subscribers.retain(Subscriber::is_watched);
        subscribers.push(subscriber);
    }

    pub(crate) fn watches_are_drained(&self) -> bool {
        self.journal.as_ref().is_none_or(PendingWrites::is_empty)
            && self
                .collections
                .values()
                .flat_map(|kind| &kind.subscribers)
                .all(Subscriber::is_drained)
    }

    pub(crate) fn on_kind_in_use(&mut self, listener: KindListener) {
        let in_use = self.collections.iter().filter(|(_, kind)| !kind.objects.is_empty());
        let mut kinds = in_use.filter_map(|(id, _)| self.catalog.all().find(|kind| kind.id == *id));
        if kinds.all(|kind| listener(kind)) {
            self.kind_listeners.push(listener);
        }
    }

    pub(crate) fn end_watches(&mut self) {
        self.collections.values_mut().for_each(|kind| kind.subscribers.clear());
    }

    pub(crate) fn compact(&mut self) {
        self.compacted = self.version;
        for kind in self.collections.values_mut() {
            (kind.history, kind.history_bytes) = Default::default();
        }
    }

    fn collection(&mut self, resource: &Arc<str>) -> &mut Collection {
        self.collections.entry(Arc::clone(resource)).or_default()
    }
}

impl Collection {
    /// Grows with the kind, so that a list of any size can finish while its objects change.
    fn capacity(&self, limit: Option<usize>) -> usize {
        limit.unwrap_or(self.objects.len().max(HISTORY))
    }

    fn remember(&mut self, change: Change, limit: Option<usize>) {
        self.history_bytes += weight(&change);
        self.history.push_back(change);
        while self.history.len() > self.capacity(limit) || self.history_bytes > HISTORY_BYTES {
            let Some(oldest) = self.history.pop_front() else { break };
            self.history_bytes -= weight(&oldest);
            self.forgotten = oldest.version();
        }
    }
}

/// The bytes that only the history keeps alive.
fn weight(change: &Change) -> usize {
    let replaced = change.previous.as_ref().map_or(0, |previous| previous.json().len());
    replaced + if change.deleted { change.object.json().len() } else { 0 }
}
