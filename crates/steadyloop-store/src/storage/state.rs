//! All collections, their indexes, and the one function through which they change.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::{Arc, OnceLock};

use smol_str::ToSmolStr;

use super::collection::{Collection, HISTORY};
use super::disk::PendingWrites;
use crate::model::{
    Catalog, Change, DEFINITIONS, Filter, HistoryLimit, Object, Resource, Result, StatusError,
    Value, key, key_of,
};
use crate::storage::Allocations;

pub(crate) const EVENTS: &str = "events";
/// In seconds from an Event's last write, as on a real server.
const EVENT_TTL: i64 = 3600;
const WRITES_BETWEEN_BOOKMARKS: usize = 500;

/// Returns whether it wants to hear more.
type KindListener = Box<dyn Fn(&Resource) -> bool + Send>;

/// What tokens are checked against. No `Debug`, so that it cannot end up in a log.
#[derive(Default)]
pub(crate) struct Secrets {
    pub(crate) token_key: Vec<u8>,
    pub(crate) administrator_token: Option<String>,
}

#[derive(Default)]
pub(crate) struct ClusterState {
    pub(crate) secrets: Secrets,
    /// The short names of the stock controllers that are known to run.
    pub(crate) controllers: Vec<&'static str>,
    pub(crate) version: u64,
    pub(crate) catalog: Catalog,
    pub(crate) allocations: Allocations,
    /// The keys of the Events, oldest write first.
    events_by_age: BTreeSet<(i64, Arc<str>)>,
    /// Only a store with a data folder has these.
    pub(super) pending: Option<PendingWrites>,
    pub(super) collections: BTreeMap<Arc<str>, Collection>,
    kind_listeners: Vec<KindListener>,
    history_limit: HistoryLimit,
    /// Writes up to this version are forgotten for every kind.
    pub(crate) compacted: u64,
    print_buffer: Vec<u8>,
}

impl ClusterState {
    pub(crate) fn new(history_limit: HistoryLimit) -> Self {
        Self { history_limit, ..Self::default() }
    }

    pub(crate) fn get(&self, resource: &str, key: &str) -> Option<&Arc<Object>> {
        self.collections.get(resource)?.objects.get(key)
    }

    pub(super) fn edits(&self, resource: &str) -> u64 {
        self.collections.get(resource).map_or(0, |kind| kind.edits)
    }

    /// The objects of a kind in a namespace (all of them if that is empty) with a key past `after`.
    pub(crate) fn objects(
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
    ) -> Result<Vec<Arc<Object>>> {
        let mut before_changes = BTreeMap::new();
        for change in self.history(resource, version)?.filter(|each| *each.object.key > *after) {
            before_changes.entry(&change.object.key).or_insert(change.previous.as_ref());
        }
        let chosen = |object: &&Arc<Object>| filter.matches(&object.value);
        let unchanged = (self.objects(resource, &filter.namespace, after))
            .filter(|object| object.version <= version)
            .filter(chosen);
        let changed = before_changes.into_values().flatten().filter(chosen);
        let mut page: Vec<_> = unchanged.take(limit).chain(changed.take(limit)).cloned().collect();
        page.sort_by(|a, b| a.key.cmp(&b.key));
        page.truncate(limit);
        Ok(page)
    }

    /// A kind's writes after `version`, oldest first.
    pub(super) fn history(
        &self,
        resource: &str,
        version: u64,
    ) -> Result<impl Iterator<Item = &Change> + use<'_>> {
        let kind = self.collections.get(resource);
        let oldest = self.compacted.max(kind.map_or(0, |kind| kind.forgotten));
        if version < oldest {
            return Err(StatusError::expired(version, oldest));
        }
        self.check_reached(version)?;
        Ok(kind.into_iter().flat_map(move |kind| {
            let first = kind.history.partition_point(|change| change.version() <= version);
            kind.history.range(first..)
        }))
    }

    pub(crate) fn check_reached(&self, version: u64) -> Result<()> {
        if version > self.version {
            return Err(StatusError::from_the_future(version, self.version));
        }
        Ok(())
    }

    pub(crate) fn changes_since(&self, version: u64) -> Option<Vec<Change>> {
        let mut changes = Vec::new();
        // A simulation asks after every write, so most kinds have nothing new.
        let has_news = |kind: &Collection| {
            kind.history.back().map_or(kind.forgotten, Change::version) > version
        };
        if version < self.compacted || version > self.version {
            return None;
        }
        for (resource, _) in self.collections.iter().filter(|(_, kind)| has_news(kind)) {
            changes.extend(self.history(resource, version).ok()?.cloned());
        }
        changes.sort_by_key(Change::version);
        Some(changes)
    }

    /// The write that would store `value`, or delete it, as `version`.
    pub(super) fn draft(
        &mut self,
        resource: Arc<str>,
        mut value: Value,
        version: u64,
        now: i64,
        deleted: bool,
    ) -> Change {
        value["metadata"].set("resourceVersion", version.to_smolstr());
        self.print_buffer.clear();
        value.print(&mut self.print_buffer);
        let printed: Arc<[u8]> = self.print_buffer[..].into();
        let object = self.new_object(&resource, value, version, printed.len(), now);
        Change { resource, object, previous: None, deleted, printed: Some(printed), retained: 0 }
    }

    fn new_object(
        &mut self,
        resource: &Arc<str>,
        mut value: Value,
        version: u64,
        size: usize,
        now: i64,
    ) -> Arc<Object> {
        let key = self.collection(resource).deduplicate(&key_of(&value), &mut value);
        Arc::new(Object { key, version, value, size, written_at: now, json: OnceLock::new() })
    }

    /// Makes a write that has the next version.
    pub(crate) fn commit(&mut self, mut change: Change) {
        self.version = change.version();
        let present = (!change.deleted).then_some(&change.object);
        change.previous = self.place(&change.resource, &change.object.key, present);
        let kept: &Value = present.map_or(&Value::Null, |object| &object.value);
        change.retained = change.previous.as_ref().map_or(0, |old| old.value.bytes_beyond(kept));
        let limit = self.history_limit.writes;
        self.collection(&change.resource).remember(&change, limit);
        self.trim_history();
        match &mut self.pending {
            Some(pending) => pending.push(change),
            None => self.publish(&change),
        }
    }

    /// Keeps the history within a quarter of the objects' size, at the cost of its largest kind.
    fn trim_history(&mut self) {
        let total = |state: &Self, size: fn(&Collection) -> usize| {
            state.collections.values().map(size).sum::<usize>()
        };
        while let used = total(self, |kind| kind.history_bytes)
            && used > self.history_limit.bytes
            && used > total(self, |kind| kind.bytes) / 4
            && let Some(kind) = self.collections.values_mut().max_by_key(|kind| kind.history_bytes)
        {
            kind.forget_oldest();
        }
    }

    /// Undoes the newest write, which nobody has been shown.
    pub(super) fn take_back(&mut self, change: &Change) {
        let version = change.version() - 1;
        self.place(&change.resource, &change.object.key, change.previous.as_ref());
        (self.version, self.compacted) = (version, self.compacted.min(version));
        let kind = self.collection(&change.resource);
        kind.forgotten = kind.forgotten.min(version);
        kind.history_bytes -= kind.history.pop_back().map_or(0, |change| change.retained);
    }

    /// Deletes the Events whose time is up.
    pub(crate) fn expire_events(&mut self, now: i64) {
        while let Some((written_at, key)) = self.events_by_age.first()
            && now - written_at >= EVENT_TTL
            && let Some(event) = self.get(EVENTS, key)
        {
            let change =
                self.draft(EVENTS.into(), event.value.clone(), self.version + 1, now, true);
            self.commit(change);
        }
    }

    /// Begins at `version`, with no history.
    pub(super) fn start_at(&mut self, version: u64) {
        (self.version, self.compacted) = (version, version);
    }

    /// Puts back an object that was stored before this state began, if it can be read.
    pub(super) fn restore(&mut self, resource: &Arc<str>, json: &[u8], now: i64) -> Option<()> {
        let value: Value = serde_json::from_slice(json).ok()?;
        let version: u64 = value.at("metadata.resourceVersion").text().parse().ok()?;
        self.check_reached(version).ok()?;
        self.catalog.opened_at = self.version;
        let object = self.new_object(resource, value, version, json.len(), now);
        self.place(resource, &object.key, Some(&object));
        Some(())
    }

    /// The same objects at the same version, without history, watchers or pending writes.
    pub(crate) fn copy(&self) -> Self {
        let mut copy = Self::new(self.history_limit);
        copy.start_at(self.version);
        copy.catalog = self.catalog.clone();
        copy.controllers.clone_from(&self.controllers);
        copy.secrets.token_key.clone_from(&self.secrets.token_key);
        for (resource, kind) in &self.collections {
            for (key, object) in &kind.objects {
                copy.place(resource, key, Some(object));
            }
        }
        copy
    }

    /// Puts an object in its place or empties that, updates the indexes, and returns what was there.
    fn place(
        &mut self,
        resource: &Arc<str>,
        key: &Arc<str>,
        new: Option<&Arc<Object>>,
    ) -> Option<Arc<Object>> {
        let collection = self.collection(resource);
        let is_first: bool = new.is_some() && collection.objects.is_empty();
        let old = collection.place(key, new);
        let value =
            |object: Option<&Arc<Object>>| object.map(|it| it.value.clone()).unwrap_or_default();
        match &**resource {
            "services" => self.allocations.replace(&value(old.as_ref()), &value(new)),
            DEFINITIONS => self.catalog.define(key.trim_start_matches('/'), &value(new)),
            EVENTS => {
                if let Some(old) = &old {
                    self.events_by_age.remove(&(old.written_at, Arc::clone(key)));
                }
                self.events_by_age.extend(new.map(|new| (new.written_at, Arc::clone(key))));
            }
            _ => {}
        }
        if is_first && let Some(kind) = self.catalog.all().find(|kind| kind.id == *resource) {
            self.kind_listeners.retain(|listener| listener(kind));
        }
        old
    }

    /// Shows a write to watchers.
    pub(super) fn publish(&mut self, change: &Change) {
        let limit = self.history_limit.writes;
        self.collection(&change.resource).publish(change, limit);

        if *change.resource == *DEFINITIONS
            && (change.deleted || changes_spec(change))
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

    pub(crate) fn watches_are_drained(&self) -> bool {
        let mut subscribers = self.collections.values().flat_map(|kind| &kind.subscribers);
        self.pending.as_ref().is_none_or(PendingWrites::is_empty)
            && subscribers.all(|each| each.is_drained())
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

    pub(super) fn collection(&mut self, resource: &Arc<str>) -> &mut Collection {
        self.collections.entry(Arc::clone(resource)).or_default()
    }
}

/// A watch converts and defaults as its definition said when it began, so it ends when that changes.
fn changes_spec(definition: &Change) -> bool {
    let previous = definition.previous.as_ref();
    previous.is_some_and(|previous| previous.value["spec"] != definition.object.value["spec"])
}
